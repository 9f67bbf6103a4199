/* The grammar of tool calls, in the model's own syntax. */
#include "chat/reply/grammar.h"
#include "quern_grammar.h"

#include <stdio.h>

void write_schema(struct gbnf_writer *writer, char *rules) {
    writer->failed |= !rules;
    write_verbatim(writer, rules, rules ? strlen(rules) : 0);
    free(rules);
}

/* No text can be taken for a marker that has a control token. */
static const char *if_plain_text(const char *text) {
    for (const char *at = text; *at; at++)
        if (is_code(*at) || *at == *ANY_WORD)
            return NULL;
    return text;
}

/* The rule named as the writer is, for arguments that are not plain JSON. */
static void write_native_arguments(struct gbnf_writer *writer, const quern_reply *reply,
                                   const struct tool *tool) {
    const struct call_syntax *syntax = reply->format.calls;
    struct schema_options options = {.strict = tool->is_strict, .notation = NOTATION_KEYWORDS};
    if (syntax->body == BODY_KEYWORDS) {
        write_schema_rules(writer, tool->parameters, options);
        return;
    }
    marker key_end = "";
    memcpy(key_end, syntax->key_close, strcspn(syntax->key_close, CODES ANY_WORD));
    write_marker_rule(writer, reply, "key-open", syntax->key_open);
    write_marker_rule(writer, reply, "key-close", syntax->key_close);
    write_marker_rule(writer, reply, "quote", syntax->value_close);
    /* A forgotten closing tag leaves a value's end in doubt, so a strict tool must have it. */
    write_gbnf(writer, "@raw ::= reply--raw\n@value-close ::= %s\n",
               tool->is_strict || !pads_values(syntax) ? "reply--value-end"
                                                       : "reply--value-end | \"\\n\"");
    options.notation = syntax->body == BODY_BARE ? NOTATION_BARE_ARGUMENTS : NOTATION_TAGS;
    options.key_end = *key_end ? key_end : NULL;
    options.string_end = if_plain_text(syntax->value_close);
    write_schema_rules(writer, tool->parameters, options);
}

static void write_arguments(struct gbnf_writer *writer, const quern_reply *reply, size_t index) {
    const struct tool *tool = &reply->tools[index];
    char name[40];
    snprintf(name, sizeof name, "reply-tool%zu", index);
    quern_error cause;
    const char *schema = json_print(tool->parameters, JSON_C_TO_STRING_PLAIN, &cause);
    char *rules = schema ? quern_schema_rules(schema, name, tool->is_strict, &cause) : NULL;
    bool is_native = rules && has_raw_strings(reply->format.calls);
    if (is_native) {
        free(rules); /* it has shown that the schema can be enforced */
        writer->name = name;
        write_native_arguments(writer, reply, tool);
        writer->name = "reply";
    } else if (rules) {
        write_schema(writer, rules);
    } else if (tool->is_strict || cause.out_of_memory) {
        writer->failed = !FAIL_WITH(writer->error, &cause);
    } else if (has_raw_strings(reply->format.calls)) {
        write_gbnf(writer, "%s ::= .*%s\n", name,
                   reply->format.calls->body == BODY_BARE ? " \"}\"" : "");
    } else {
        write_schema(writer,
                     quern_schema_rules("{\"type\":\"object\"}", name, false, writer->error));
    }
    if (writer->failed)
        error_prefix(writer->error, "the tool '%s'", tool->name);
}

static void write_envelope_members(struct gbnf_writer *writer, const quern_reply *reply) {
    const struct call_syntax *syntax = reply->format.calls;
    write_gbnf(writer, "@indent ::= [ \\t\\r\\n]{0,16}\n@comma ::= \",\" @indent\n");
    write_markup(writer, reply, "@id ::= [\"] $ [\"] \":\" @gap [\"] @word [\"]\n",
                 *syntax->id_key ? syntax->id_key : "id");
    write_markup(
        writer, reply,
        "@name-key ::= [\"] $ [\"] \":\" @gap\n@arguments-key ::= [\"] $ [\"] \":\" @gap\n",
        syntax->name_key, syntax->arguments_key);
    for (size_t i = 0; i < reply->tool_count; i++) {
        write_gbnf(writer, "@name%zu ::= @name-key [\"]", i);
        write_json_literal(writer, slice_of(reply->tools[i].name));
        write_gbnf(writer, " [\"]\n@arguments%zu ::= @arguments-key reply-tool%zu\n", i, i);
        write_gbnf(
            writer,
            "@members%zu ::= @name%zu @comma @arguments%zu | @arguments%zu @comma @name%zu\n", i, i,
            i, i, i);
    }
}

static void write_call(struct gbnf_writer *writer, const quern_reply *reply, size_t index) {
    const struct call_syntax *syntax = reply->format.calls;
    struct slice name = slice_of(reply->tools[index].name);
    if (syntax->body == BODY_ENVELOPE) {
        write_gbnf(
            writer,
            " \"{\" @indent (@id @comma @members%zu | @members%zu (@comma @id)?) @indent \"}\"",
            index, index);
    } else {
        write_literal(writer, reply, name);
        write_gbnf(writer, " @separator reply-tool%zu", index);
    }
}

/* The recipient may come before the channel, which may be that of reasoning. */
static void write_harmony_calls(struct gbnf_writer *writer, const quern_reply *reply) {
    const struct harmony_syntax *syntax = &reply->format.harmony;
    write_markup(writer, reply,
                 "@calls ::= @channel? \" to=functions.\" @call\n"
                 "@channel ::= $ (\"commentary\" | \"analysis\")\n"
                 "@separator ::= @channel? (\" \" ($ \" \"?)? (\"json\" | \"code\"))? $\n",
                 syntax->channel, syntax->constrain, syntax->message);
}

/* Calls may share their markers, as models write them, or the later ones would be lost. */
static void write_marked_calls(struct gbnf_writer *writer, const quern_reply *reply) {
    const struct call_syntax *syntax = reply->format.calls;
    bool is_envelope = syntax->body == BODY_ENVELOPE;
    const char *more = reply->one_call ? "{0}" : "*";
    write_markup(writer, reply, "@between ::= $\n", syntax->between);
    write_gbnf(writer, "@shared ::= @call (@gap %s @call)%s\n",
               is_envelope                         ? "([,;] @gap)?"
               : syntax->shares_markers            ? *syntax->between ? "@between @gap" : ""
               : has_tags(syntax) && *syntax->head ? ""
                                                   : "[]",
               more);
    write_markup(writer, reply,
                 syntax->is_unmarked ? "@group ::= ($)? @shared $\n"
                 : is_envelope       ? "@group ::= $ (@shared | \"[\" @gap @shared @gap \"]\") $\n"
                                     : "@group ::= $ @shared $\n",
                 after_header(reply, syntax->open), syntax->close);
    /* Without the gap, a line break after the last call would force another. */
    write_gbnf(writer, "@calls ::= @run @gap\n@groups ::= @group (@gap %s @header @group)%s\n",
               syntax->shares_markers ? "[]" : "@between", more);
    write_markup(writer, reply,
                 *syntax->end ? "@run ::= $ @groups @gap $\n" : "@run ::= $ @groups\n",
                 after_header(reply, syntax->begin), syntax->end);
    write_markup(writer, reply,
                 *syntax->id ? "@separator ::= ($ [0-9A-Za-z]{1,16})? $\n" : "@separator ::= $ $\n",
                 syntax->id, syntax->separator);
}

/* A raw string holds anything but its own end, and that too inside an example of a call. */
static void write_raw_strings(struct gbnf_writer *writer, const quern_reply *reply) {
    const struct call_syntax *syntax = reply->format.calls;
    const char *end = syntax->value_close, *last = inner_close(syntax);
    char ends[8 * MAX_MARKER];
    if (syntax->body == BODY_TAGS)
        snprintf(ends, sizeof ends, "%s %s\1%s %s", end, syntax->key_open, end, last);
    else if (syntax->body == BODY_ELEMENTS)
        snprintf(ends, sizeof ends, "%s", syntax->key_open);
    else
        snprintf(ends, sizeof ends, "%s ,\1%s }\1%s ]", end, end, end);
    write_free_text(writer, reply, (struct free_text){.rule = "plain", .banned = ends});
    write_free_text(writer, reply, (struct free_text){.rule = "example", .banned = last});
    write_markup(writer, reply, "@raw ::= @plain ($ $ @example $ @plain)*\n",
                 *syntax->foot && *syntax->head ? "" : syntax->open, syntax->head, last);
    write_markup(writer, reply,
                 pads_values(syntax) ? "@value-end ::= \"\\n\"? $ @gap\n"
                                     : "@value-end ::= $ @gap\n",
                 end + pads_values(syntax));
}

void write_calls(struct gbnf_writer *writer, const quern_reply *reply) {
    const struct call_syntax *syntax = reply->format.calls;
    if (syntax->body == BODY_HARMONY)
        write_harmony_calls(writer, reply);
    else
        write_marked_calls(writer, reply);
    write_markup(writer, reply, "@call ::= $ ([]", syntax->head);
    for (size_t i = 0; i < reply->tool_count; i++) {
        write_gbnf(writer, " |");
        write_call(writer, reply, i);
    }
    write_markup(writer, reply,
                 syntax->shares_markers && syntax->body == BODY_JSON ? ") @gap $\n" : ") $\n",
                 syntax->foot);
    if (syntax->body == BODY_ENVELOPE)
        write_envelope_members(writer, reply);
    if (has_raw_strings(syntax) && syntax->body != BODY_KEYWORDS)
        write_raw_strings(writer, reply);
    for (size_t i = 0; i < reply->tool_count && !writer->failed; i++)
        write_arguments(writer, reply, i);
}

/* Texts that do not go on from `length` bytes of this tool's name to a whole name and a quote. */
static void write_other_names(struct gbnf_writer *writer, const quern_reply *reply, size_t index,
                              size_t length) {
    const char *start = reply->tools[index].name;
    write_gbnf(writer, "@other%zu-%zu ::= \"\" | [^", index, length);
    for (size_t i = index; i < reply->tool_count; i++) {
        struct slice name = slice_of(reply->tools[i].name);
        if (slice_starts_with(name, (struct slice){start, length}))
            write_gbnf(writer, "\\U%08x",
                       length < name.size ? character_at(name, length).code : '"');
    }
    write_gbnf(writer, "] @free");
}

/* The first tool whose name starts with `length` bytes of this one's. */
static size_t first_with_start(const quern_reply *reply, size_t index, size_t length) {
    size_t first = 0;
    while (strncmp(reply->tools[first].name, reply->tools[index].name, length) != 0)
        first++;
    return first;
}

/* With no marker, a call is a reply that starts with an envelope and a tool's name. */
static void write_text_unlike_envelope(struct gbnf_writer *writer, const quern_reply *reply) {
    static const char start[] = "{\"name\": \"";
    write_free_text(writer, reply, (struct free_text){.rule = "free", .banned = ""});
    write_gbnf(writer, "@text ::=");
    for (const char *at = start; *at; at++)
        write_gbnf(writer, " (\"\" | [^\\x%02x] @free | [\\x%02x]", *at, *at);
    write_gbnf(writer, " @other0-0%.*s\n", (int)strlen(start), "))))))))))))))))");
    for (size_t i = 0; i < reply->tool_count && !writer->failed; i++) {
        struct slice name = slice_of(reply->tools[i].name);
        for (size_t at = 0; at <= name.size;
             at += at < name.size ? character_at(name, at).size : 1) {
            if (first_with_start(reply, i, at) != i)
                continue;
            write_other_names(writer, reply, i, at);
            for (size_t j = i; j < reply->tool_count; j++) {
                struct slice other = slice_of(reply->tools[j].name);
                if (other.size <= at || strncmp(other.data, name.data, at) != 0)
                    continue;
                struct character next = character_at(other, at);
                if (first_with_start(reply, j, at + next.size) == j)
                    write_gbnf(writer, " | [\\U%08x] @other%zu-%zu", next.code, j, at + next.size);
            }
            write_gbnf(writer, "\n");
        }
    }
}

void write_text_beside_calls(struct gbnf_writer *writer, const quern_reply *reply,
                             const char *banned_start) {
    const struct call_syntax *syntax = reply->format.calls;
    if (syntax->is_unmarked) {
        write_text_unlike_envelope(writer, reply);
        return;
    }
    char start[4 * MAX_MARKER];
    if (*syntax->begin)
        snprintf(start, sizeof start, "%s", syntax->begin);
    else if (syntax->body == BODY_ENVELOPE)
        snprintf(start, sizeof start, "%s{\1%s[ {", syntax->open, syntax->open);
    else
        snprintf(start, sizeof start, "%s%s", syntax->open, syntax->head);
    write_free_text(
        writer, reply,
        (struct free_text){
            .rule = "text", .banned = start, .may_quote = *start, .banned_start = banned_start});
}
