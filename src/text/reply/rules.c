/* The grammar of a whole reply: reasoning, and then content or calls. */
#include "base/c_locale.h"
#include "quern_grammar.h"
#include "text/encoder.h"
#include "text/reply/reply.h"

#include <stdio.h>

/* For a budget, where the end of the reasoning is not one token. */
enum { CHARACTERS_IN_TOKEN = 4 };

#define CONTENT_RULE "reply-content"

static void write_text(struct writer *writer, const char *text, size_t size) {
    writer->failed = writer->failed || !buffer_append(&writer->text, text, size, writer->error);
}

void write_literal(struct writer *writer, const quern_reply *reply, struct slice text) {
    write_gbnf(writer, " \"");
    for (const char *at = text.data; at < text.data + text.size; at++)
        if (is_code(*at))
            write_gbnf(writer, "\" <[%d]> \"", reply_format_token(&reply->format, *at));
        else if ((uint8_t)*at < ' ' || *at == '"' || *at == '\\')
            write_gbnf(writer, "\\x%02x", *at);
        else
            write_text(writer, at, 1);
    write_gbnf(writer, "\"");
}

static void write_marker(struct writer *writer, const quern_reply *reply, const char *text) {
    write_literal(writer, reply, slice_of(text));
}

/* A rule for text without the first tag of a marker, whose first character is not in it again.
 * `repeats` bounds its length. */
static void write_text_without(struct writer *writer, const char *rule, const char *text,
                               const char *repeats) {
    text += strspn(text, " \n");
    struct slice tag = {text, min_size(strcspn(text, ">]") + 1, strlen(text))};
    if (!*text || is_code(*text)) {
        write_gbnf(writer, "@%s ::= .%s\n", rule, repeats);
        return;
    }
    /* @RULE-begun is a start of the tag, and @RULE-broken one with a character that differs. */
    for (int broken = 0; broken < 2; broken++) {
        write_gbnf(writer, broken ? "@%s-broken ::=" : "@%s-begun ::=", rule);
        size_t depth = 0;
        for (size_t at = 0, next; (next = at + character_at(tag, at).size) < tag.size; at = next) {
            write_gbnf(writer, " [\\U%08x] (", character_at(tag, at).code);
            if (broken)
                write_gbnf(writer, "[^\\x%02x\\U%08x]", *text, character_at(tag, next).code);
            write_gbnf(writer, " |");
            depth++;
        }
        write_gbnf(writer, " []");
        while (depth--)
            write_gbnf(writer, ")");
        write_gbnf(writer, "\n");
    }
    write_gbnf(writer, "@%s ::= ([^\\x%02x] | @%s-begun{0,8} @%s-broken)%s @%s-begun{0,8}\n", rule,
               *text, rule, rule, repeats, rule);
}

/* Under a budget the model must open its reasoning, or no rule could tell that it had. */
static void write_reasoning(struct writer *writer, const quern_reply *reply, int32_t budget) {
    const struct reasoning_syntax *syntax = &reply->format.reasoning;
    bool is_open = reply->place == IN_REASONING;
    write_gbnf(writer, "@reasoning ::= (");
    write_marker(writer, reply, is_open ? "" : syntax->open);
    write_gbnf(writer, " @thought");
    write_marker(writer, reply, syntax->close);
    write_marker(writer, reply, syntax->gap);
    write_gbnf(writer, is_open || budget ? ")\n" : ")?\n");
    char repeats[32] = "*";
    if (budget)
        snprintf(repeats, sizeof repeats, "{0,%zu}",
                 min_size((size_t)budget * CHARACTERS_IN_TOKEN, MAX_REPEATS));
    if (budget && is_code(*syntax->close))
        write_gbnf(writer, "@thought ::= !<[%d]>{0,%zu}\n",
                   reply_format_token(&reply->format, *syntax->close),
                   min_size((size_t)budget, MAX_REPEATS));
    else
        write_text_without(writer, "thought", syntax->close, repeats);
}

/* Tools */

static void write_schema(struct writer *writer, char *rules) {
    writer->failed |= !rules;
    write_text(writer, rules, rules ? strlen(rules) : 0);
    free(rules);
}

static void write_arguments(struct writer *writer, const quern_reply *reply, size_t index) {
    const struct tool *tool = &reply->tools[index];
    char name[40];
    snprintf(name, sizeof name, "reply-tool%zu", index);
    quern_error cause;
    const char *schema = json_print(tool->parameters, JSON_C_TO_STRING_PLAIN, &cause);
    char *rules = schema ? quern_schema_rules(schema, name, tool->is_strict, &cause) : NULL;
    bool is_native = rules && reply->format.calls->body >= BODY_BARE;
    if (is_native) {
        free(rules); /* it has shown that the schema can be enforced */
        writer->name = name;
        write_native_arguments(writer, reply, tool);
        writer->name = "reply";
    } else if (rules) {
        write_schema(writer, rules);
    } else if (tool->is_strict || cause.out_of_memory) {
        writer->failed = !FAIL_WITH(writer->error, &cause);
    } else if (reply->format.calls->body >= BODY_BARE) {
        write_gbnf(writer, "%s ::= .*%s\n", name,
                   reply->format.calls->body == BODY_BARE ? " \"}\"" : "");
    } else {
        write_schema(writer,
                     quern_schema_rules("{\"type\":\"object\"}", name, false, writer->error));
    }
    if (writer->failed)
        error_prefix(writer->error, "the tool '%s'", tool->name);
}

static void write_calls(struct writer *writer, const quern_reply *reply, bool only_one) {
    const struct call_syntax *syntax = reply->format.calls;
    write_gbnf(writer, "@calls ::=");
    write_marker(writer, reply, syntax->first);
    write_gbnf(writer, " @call");
    if (!only_one && *syntax->next) {
        write_gbnf(writer, " (");
        write_marker(writer, reply, syntax->next);
        write_gbnf(writer, " @call)*");
    }
    write_marker(writer, reply, syntax->end);
    write_gbnf(writer, "\n@call ::= ([]");
    for (size_t i = 0; i < reply->tool_count; i++) {
        struct slice name = slice_of(reply->tools[i].name);
        if (syntax->body == BODY_ENVELOPE) {
            write_gbnf(writer, " | \"{\\\"name\\\": \\\"\"");
            write_string_part(writer, name);
            write_gbnf(writer, " \"\\\", \\\"%s\\\": \" reply-tool%zu \"}\"", syntax->arguments_key,
                       i);
        } else {
            write_gbnf(writer, " |");
            write_literal(writer, reply, name);
            write_marker(writer, reply, syntax->aside);
            write_marker(writer, reply, syntax->separator);
            write_gbnf(writer, " reply-tool%zu", i);
        }
    }
    write_gbnf(writer, ")");
    write_marker(writer, reply, syntax->close);
    write_gbnf(writer, "\n");
    write_text_without(writer, "raw", syntax->value_close, "*");
    for (size_t i = 0; i < reply->tool_count && !writer->failed; i++)
        write_arguments(writer, reply, i);
}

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
static void write_user_grammar(struct writer *writer, const quern_reply *reply, const char *gbnf) {
    struct syntax syntax = {0};
    writer->failed = !gbnf_parse(&syntax, gbnf, &reply->tokenizer->vocabulary, writer->error);
    free(syntax.nodes);
    for (struct slice word = {gbnf, 0}; *word.data; word.data += word.size) {
        word.size = gbnf_word_size(word.data);
        struct slice copy = slice_equals(word, slice_of("root")) ? slice_of(CONTENT_RULE) : word;
        write_text(writer, copy.data, copy.size);
    }
    write_gbnf(writer, "\n");
}

static void write_answer(struct writer *writer, const quern_reply *reply, bool must_call) {
    const struct call_syntax *syntax = reply->format.calls;
    write_gbnf(writer, reply->holds_calls ? "@answer ::= @calls" : "@answer ::= []");
    if (!must_call && (reply->holds_content || reply->holds_calls)) {
        write_gbnf(writer, " |");
        write_marker(writer, reply, reply->format.reasoning.headers[0]);
        write_gbnf(writer, reply->holds_content ? " " CONTENT_RULE "\n"
                           : *syntax->first     ? " @text @calls?\n"
                                                : " ([^{ \\t\\r\\n] @text)?\n");
        write_text_without(writer, "text", syntax->first, "*");
    } else {
        write_gbnf(writer, must_call ? "\n" : " | (!<[0]> | <[0]>)*\n");
    }
}

/* A grammar counts tokens up to one token, so the parser must not take its text for it. */
static void count_to_close(quern_reply *reply) {
    struct reply_format *format = &reply->format;
    quern_token token =
        vocabulary_find(&reply->tokenizer->vocabulary, slice_of(format->reasoning.close));
    if (token == QUERN_NO_TOKEN || format->control_count == CODE_COUNT)
        return;
    reply->counted_close = format->controls[format->control_count++] = token;
    snprintf(format->reasoning.close, MAX_MARKER, "%c", reply_format_code(format, token));
}

bool reply_set_grammar(quern_reply *reply, const quern_reply_options *options, quern_error *error) {
    if (options->schema && options->grammar)
        return FAIL(error, "a JSON schema and a grammar cannot both be given");
    bool must_call = options->tool_name || options->tool_choice == QUERN_TOOLS_REQUIRED;
    bool reasons = reply->place == IN_REASONING || (reply->may_reason && reply->format.reasons);
    int32_t budget = reasons && options->reasoning_budget > 0 ? options->reasoning_budget : 0;
    reply->holds_content = options->schema || options->grammar;
    for (size_t i = 0; i < reply->tool_count; i++)
        reply->holds_calls |= must_call || reply->holds_content || options->one_tool_call ||
                              reply->tools[i].is_strict;
    if (!reply->holds_content && !reply->holds_calls && !budget)
        return true;
    reply->may_reason = reasons;
    if (options->grammar && !reasons && !reply->holds_calls && !*reply->format.reasoning.headers[0])
        return (reply->grammar =
                    mem_copy_string(options->grammar, strlen(options->grammar), error));
    if (budget)
        count_to_close(reply);

    struct writer writer = {.name = "reply", .error = error};
    if (options->grammar)
        write_user_grammar(&writer, reply, options->grammar);
    if (options->schema)
        write_schema(&writer, quern_schema_rules(options->schema, CONTENT_RULE,
                                                 !options->widen_schema, error));
    write_gbnf(&writer, reasons ? "root ::= @reasoning @answer\n" : "root ::= @answer\n");
    if (reasons)
        write_reasoning(&writer, reply, budget);
    write_answer(&writer, reply, must_call);
    if (reply->holds_calls)
        write_calls(&writer, reply, options->one_tool_call || options->tool_name);
    reply->grammar = writer.text.data;
    return !writer.failed;
}
