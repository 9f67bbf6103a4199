/* The grammar of a whole reply: reasoning, and then content or calls. */
#include "chat/reply/grammar.h"

#include "base/c_locale.h"
#include "quern_grammar.h"
#include "tokenizer/encoder.h"

#include <stdio.h>

/* For a budget, where the end of the reasoning is not one token. */
enum { CHARACTERS_IN_TOKEN = 4 };

#define CONTENT_RULE "reply-content"

/* Content */

static size_t gbnf_word_size(const char *at) {
    size_t size = 0;
    if (*at == '#')
        return strcspn(at, "\r\n");
    if (*at == '<')
        return strcspn(at, ">\n");
    if (*at == '"' || *at == '[') {
        for (size = 1; at[size] && at[size] != (*at == '[' ? ']' : '"'); size++)
            size += at[size] == '\\' && at[size + 1];
        return size + (at[size] != '\0');
    }
    while (is_ascii_alphanumeric(at[size]) || at[size] == '-' || at[size] == '_')
        size++;
    return max_size(size, 1);
}

/* It is checked alone, so that an error names its own lines. Its root gets another name. */
static void write_user_grammar(struct gbnf_writer *writer, const quern_reply *reply,
                               const char *gbnf) {
    struct syntax syntax = {0};
    writer->failed = !gbnf_parse(&syntax, gbnf, &reply->tokenizer->vocabulary, writer->error);
    free(syntax.nodes);
    for (struct slice word = {gbnf, 0}; *word.data; word.data += word.size) {
        word.size = gbnf_word_size(word.data);
        struct slice copy = slice_equals(word, slice_of("root")) ? slice_of(CONTENT_RULE) : word;
        write_verbatim(writer, copy.data, copy.size);
    }
    write_gbnf(writer, "\n");
}

/* Where content has markers of its own. A prompt that lacks the usual header ends in the content.
 */
static void write_marked_answer(struct gbnf_writer *writer, const quern_reply *reply,
                                bool follows_reasoning) {
    const struct reply_format *format = &reply->format;
    bool has_messages = *format->content.header;
    bool is_open = has_messages && !follows_reasoning && !reply->has_header;
    const char *open = is_open ? "" : has_messages ? "@open" : "@open?";
    write_gbnf(writer, follows_reasoning ? " @header ([]" : " ([]");
    if (!reply->holds_content && !reply->holds_calls) {
        write_gbnf(writer, has_messages && !is_open ? "" : " | @text");
        write_gbnf(writer, *format->content.open ? " | @open @rest" : "");
        if (has_messages)
            write_markup(writer, reply, " | $ @rest", after_header(reply, format->calls->open));
    } else if (reply->holds_content && !reply->must_call) {
        write_gbnf(writer, " | %s " CONTENT_RULE " @close?", open);
    } else if (!reply->must_call) {
        write_gbnf(writer, " | %s @text (@close | @then-calls)?", open);
    }
    if (reply->holds_calls)
        write_gbnf(writer, " | %s @then-calls | %s @calls @close?", open, is_open ? "[]" : "");
    write_gbnf(writer, ")\n");
}

/* What follows any reasoning. */
static void write_answer(struct gbnf_writer *writer, const quern_reply *reply,
                         bool follows_reasoning, bool has_budget) {
    const struct reply_format *format = &reply->format;
    const struct harmony_syntax *harmony = &format->harmony;
    const char *gap = follows_reasoning && !*format->content.open ? format->reasoning.gap : "";
    bool is_marked = *format->content.open || *format->content.close;
    write_gbnf(writer, follows_reasoning ? "@conclusion ::=" : "@answer ::=");
    if (!reply->holds_content && !reply->holds_calls && !is_marked) {
        write_gbnf(writer, " @text\n");
        return;
    }
    /* White space that only a call could follow would force one on a model that meant to answer. */
    if (format->is_harmony || reply->holds_content)
        write_literal(writer, reply, slice_of(gap));
    else if (reply->must_call && !*format->content.header)
        write_gbnf(writer, " @gap");
    if (is_marked) {
        write_marked_answer(writer, reply, follows_reasoning);
        return;
    }
    /* Messages may come before the last. */
    if (format->is_harmony && !reply->must_call && !reply->holds_content)
        write_markup(writer, reply,
                     has_budget ? " ($ \"commentary\" $ @text $ $)*"
                                : " ($ (\"commentary\" | \"analysis\") $ @text $ $)*",
                     harmony->channel, harmony->message, harmony->end, format->reasoning.gap);
    write_gbnf(writer, reply->holds_calls ? " (@calls" : " ([]");
    if (!reply->must_call) {
        write_gbnf(writer, " |");
        if (format->is_harmony)
            write_markup(writer, reply, "$ \"final\" (\" \" $ [A-Za-z]{1,16})? $", harmony->channel,
                         harmony->constrain, harmony->message);
        /* After the only call, the rest of its sentence may show that it was just mentioned. */
        write_gbnf(writer, reply->holds_content         ? " " CONTENT_RULE
                           : format->is_harmony         ? " @text"
                           : format->calls->is_unmarked ? " @text | @gap @calls"
                           : reply->one_call
                               ? " @text (@calls | @run \" \"? [^<\\[ \\t\\r\\nA-Z] @text)?"
                               : " @text (@calls @text)*");
    }
    write_gbnf(writer, ")\n");
}

/* Reasoning */

/* A grammar counts tokens up to one token, so the parser must not take its text for it. */
static void count_to_close(quern_reply *reply) {
    struct reply_format *format = &reply->format;
    quern_token token =
        vocabulary_find(&reply->tokenizer->vocabulary, slice_of(format->reasoning.close));
    if (token != QUERN_NO_TOKEN && reply_format_add_code(format, reply->tokenizer, token))
        snprintf(format->reasoning.close, MAX_MARKER, "%c", reply_format_code(format, token));
}

/* Under a budget gpt-oss must start by reasoning, since its header is not known until too late. */
static void write_reasoning(struct gbnf_writer *writer, const quern_reply *reply, size_t budget) {
    const struct reasoning_syntax *syntax = &reply->format.reasoning;
    bool must_reason = reply->in_reasoning || (budget && reply->format.is_harmony);
    write_gbnf(writer, must_reason ? "@whole ::=" : "@whole ::= @answer |");
    /* Some models decline to reason by writing the closing marker alone. */
    if (!must_reason && !reply->holds_content && !reply->format.is_harmony &&
        !*reply->format.content.header) {
        write_literal(writer, reply, slice_of(syntax->close));
        write_gbnf(writer, " @conclusion |");
    }
    write_gbnf(writer, syntax->starts_line && !reply->in_reasoning ? " \"\\n\"?" : "");
    write_literal(writer, reply,
                  slice_of(reply->in_reasoning ? "" : after_header(reply, syntax->open)));
    write_literal(writer, reply, slice_of(reply->in_reasoning ? "" : syntax->label));
    write_gbnf(writer, " @thought (");
    write_literal(writer, reply, slice_of(syntax->close));
    bool may_stay_open = reply->holds_calls && !reply->format.is_harmony &&
                         !reply->format.calls->is_unmarked && !*reply->format.content.open;
    write_gbnf(writer, may_stay_open ? " @conclusion | @calls)\n" : " @conclusion)\n");
    write_answer(writer, reply, true, budget);
    const struct harmony_syntax *harmony = &reply->format.harmony;
    char ends[6 * MAX_MARKER];
    snprintf(ends, sizeof ends, "%s\1%s\1%s\1%s\1%s", syntax->close, harmony->start,
             harmony->channel, harmony->message, harmony->call);
    if (!budget)
        write_free_text(writer, reply, (struct free_text){.rule = "thought", .banned = ends});
    else if (is_code(*syntax->close))
        write_gbnf(writer, "@thought ::= !<[%d]>{0,%zu}\n",
                   reply_format_token(&reply->format, *syntax->close),
                   min_size(budget, MAX_REPEATS));
    else
        write_short_text(writer, (struct free_text){.rule = "thought", .banned = syntax->close},
                         min_size(budget * CHARACTERS_IN_TOKEN, MAX_REPEATS));
}

/* The whole */

/* The rules that markers and their wildcards stand for. */
static void write_common_rules(struct gbnf_writer *writer, const quern_reply *reply) {
    const struct content_syntax *content = &reply->format.content;
    /* In @rest, the characters finish the token that the text is in. */
    write_gbnf(writer, "@gap ::= [ \\t\\r\\n]{0,8}\n@word ::= [0-9A-Za-z_./:-]{1,64}\n"
                       "@rest ::= .* (!<[0]> | <[0]>)*\n@tool ::= []");
    for (size_t i = 0; i < reply->tool_count; i++) {
        write_gbnf(writer, " |");
        write_raw_literal(writer, slice_of(reply->tools[i].name));
    }
    write_gbnf(writer, "\n");
    write_marker_rule(writer, reply, "header", content->header);
    write_marker_rule(writer, reply, "open", after_header(reply, content->open));
    write_marker_rule(writer, reply, "close", content->close);
    if (reply->holds_calls)
        write_gbnf(writer, "@then-calls ::= @close%s @gap @header @calls @close?\n",
                   *content->header ? "" : "?");
}

/* A grammar knows only the tokenizer's own ends of a reply. */
static void write_root(struct gbnf_writer *writer, const quern_reply *reply, bool reasons) {
    write_gbnf(writer, "root ::= @%s", reasons ? "whole" : "answer");
    write_markup(writer, reply, " ($)? (\"\" |", reply->format.content.end);
    write_literal(writer, reply, slice_of(reply->end_text));
    for (size_t i = 0; i < reply->end_tokens.count; i++)
        write_gbnf(writer, " | <[%d]>", reply->end_tokens.items[i]);
    write_gbnf(writer, ")\n");
}

bool reply_set_grammar(quern_reply *reply, const quern_reply_options *options, quern_error *error) {
    if (options->schema && options->grammar)
        return FAIL(error, "a JSON schema and a grammar cannot both be given");
    bool reasons = reply->in_reasoning || (reply->may_reason && reply->format.reasons);
    size_t budget =
        reasons && options->reasoning_budget > 0 ? (size_t)options->reasoning_budget : 0;
    reply->must_call = options->tool_name || options->tool_choice == QUERN_TOOLS_REQUIRED;
    reply->one_call = options->tool_name || options->one_tool_call;
    reply->holds_content = options->schema || options->grammar;
    for (size_t i = 0; i < reply->tool_count; i++)
        reply->holds_calls |= reply->must_call || reply->holds_content || reply->one_call ||
                              reply->tools[i].is_strict;
    if (!reply->holds_content && !reply->holds_calls && !budget)
        return true;
    reply->may_reason = reasons;
    if (options->grammar && !reasons && !reply->holds_calls && !reply->format.is_harmony &&
        !*reply->format.content.open && !*reply->end_text && !reply->end_tokens.count)
        return (reply->grammar =
                    mem_copy_string(options->grammar, strlen(options->grammar), error));
    if (budget)
        count_to_close(reply);

    struct gbnf_writer writer = {.name = "reply", .error = error};
    if (options->grammar)
        write_user_grammar(&writer, reply, options->grammar);
    if (options->schema)
        write_schema(&writer, quern_schema_rules(options->schema, CONTENT_RULE,
                                                 !options->widen_schema, error));
    write_common_rules(&writer, reply);
    write_root(&writer, reply, reasons);
    if (reasons)
        write_reasoning(&writer, reply, budget);
    write_answer(&writer, reply, false, budget);
    /* Text must not pass for reasoning that no budget counts. */
    const char *opening = budget && !reply->format.is_harmony ? reply->format.reasoning.open : "";
    if (!reply->holds_calls && !reply->holds_content)
        write_free_text(
            &writer, reply,
            (struct free_text){
                .rule = "text", .banned = "", .banned_start = opening, .frees_rest = true});
    else if (!reply->must_call && !reply->holds_content)
        write_text_beside_calls(&writer, reply, opening);
    if (reply->holds_calls)
        write_calls(&writer, reply);
    reply->grammar = writer.text.data;
    return !writer.failed;
}
