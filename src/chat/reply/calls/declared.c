/* Holding a call up against the request's tools. */
#include "chat/reply/calls/calls.h"
#include "grammar/automaton.h"
#include "quern_grammar.h"
#include "tokenizer/encoder.h"

void call_release(struct tool_call *call) {
    json_object_put(call->name);
    json_object_put(call->arguments);
    *call = (struct tool_call){0};
}

bool take_name(struct scanner *scanner, struct tool_call *call) {
    const quern_reply *reply = scanner->reply;
    char ends[] = ENDS_NAME " ";
    if (scanner->syntax)
        ends[sizeof ends - 2] = *scanner->syntax->separator;
    size_t start = scanner->at, end = start + take_word(scanner, ends).size;
    for (const struct tool *tool = reply->tools; tool < reply->tools + reply->tool_count; tool++) {
        scanner->at = start;
        if (*tool->name == scanner->text[start] && take_exactly(scanner, tool->name) &&
            scanner->at >= end && !take_word(scanner, ends).size) {
            end = scanner->at;
            call->tool = tool;
        }
    }
    scanner->at = end;
    scanner->tool = call->tool;
    return end > start && (call->tool || end - start <= MAX_NAME) &&
           (call->name = new_string(scanner->reply, scanned_since(scanner, start)));
}

static const struct entity {
    const char *spelling;
    char byte;
} entities[] = {{"&amp;", '&'}, {"&quot;", '"'}, {"&#39;", '\''}, {"&lt;", '<'}, {"&gt;", '>'}};

void append_key(struct scanner *scanner, struct slice key, struct buffer *out) {
    append_scanned(scanner, key, out);
    if (!scanner->tool || !memchr(key.data, '&', key.size) || scanner->reply->failed ||
        json_object_object_get_ex(scanner->tool->keys, out->data, NULL))
        return;
    size_t size = 0;
    for (const char *at = out->data; at < out->data + out->size;) {
        size_t i = 0;
        while (i < COUNT_OF(entities) && !starts_with(at, entities[i].spelling))
            i++;
        out->data[size++] = *(i < COUNT_OF(entities) ? &entities[i].byte : at);
        at += i < COUNT_OF(entities) ? strlen(entities[i].spelling) : 1;
    }
    out->data[out->size = size] = '\0';
}

bool has_key(struct scanner *scanner, json_object *object, struct slice key) {
    struct buffer name = {0};
    append_key(scanner, key, &name);
    bool is_there = json_object_object_get_ex(object, slice_of_buffer(&name).data, NULL);
    buffer_free(&name);
    return is_there;
}

bool trim_to_declared_key(struct scanner *scanner, struct slice *key) {
    struct slice bare = *key;
    while (bare.size && strchr(" \"'", bare.data[0]))
        bare = slice_range(bare, 1, bare.size);
    while (bare.size && strchr(" \"'", bare.data[bare.size - 1]))
        bare.size--;
    if (!scanner->tool || !has_key(scanner, scanner->tool->keys, bare))
        return false;
    *key = bare;
    return true;
}

static bool take_entity(struct scanner *scanner, const char *key) {
    for (size_t i = 0; scanner->syntax->body == BODY_TAGS && i < COUNT_OF(entities); i++)
        if (*key == entities[i].byte && !starts_with(key, entities[i].spelling) &&
            take_exactly(scanner, entities[i].spelling))
            return true;
    return false;
}

/* A key may spell a control token. */
static bool take_spelled(struct scanner *scanner, const char *key) {
    while (*key && peek(scanner) >= 0) {
        struct slice next = reply_spelling_at(scanner->reply, scanner->at);
        if (take_entity(scanner, key)) {
            key++;
        } else if (strncmp(key, next.data, next.size) == 0) {
            key += next.size;
            scanner->at++;
        } else {
            return false;
        }
    }
    return !*key;
}

bool take_declared_key(struct scanner *scanner, struct slice *key) {
    size_t start = scanner->at, end = start;
    if (!scanner->tool || peek(scanner) < 0)
        return false;
    json_object_iter entry;
    json_object_object_foreachC(scanner->tool->keys, entry) {
        scanner->at = start;
        char first = scanner->text[start];
        if ((*entry.key && *entry.key != first && first != '&' && !is_code(first)) ||
            !take_spelled(scanner, entry.key))
            continue;
        struct slice found = scanned_since(scanner, start);
        if (take(scanner, scanner->syntax->key_close) && scanner->at > end) {
            *key = found;
            end = scanner->at;
        }
    }
    scanner->at = end;
    return end > start;
}

/* A grammar holds only the calls that are written in its own form. This covers the slips too. */
static bool passes_schema(quern_reply *reply, const struct tool *tool, const char *arguments) {
    quern_error error = {0};
    struct syntax syntax = {0};
    struct automaton automaton = {0};
    const char *schema = json_print(tool->parameters, JSON_C_TO_STRING_PLAIN, &error);
    char *gbnf = schema ? quern_schema_rules(schema, "root", true, &error) : NULL;
    uint32_t state = DEAD;
    if (gbnf && gbnf_parse(&syntax, gbnf, &reply->tokenizer->vocabulary, &error) &&
        syntax_link(&syntax, gbnf, &error))
        state = automaton_start(&automaton, &syntax);
    for (; *arguments && state != DEAD; arguments++) {
        automaton_moves(&automaton, state);
        state = automaton_step(&automaton, state, (uint8_t)*arguments);
        if (state != DEAD)
            automaton_settle(&automaton, &state);
    }
    bool passes = state != DEAD && automaton_moves(&automaton, state)->may_end;
    reply->failed |= error.out_of_memory || automaton.error.out_of_memory;
    automaton_free(&automaton);
    free(syntax.nodes);
    free(gbnf);
    return passes;
}

bool announce_call(quern_reply *reply, const struct tool_call *call) {
    const char *arguments = json_print(call->arguments, JSON_C_TO_STRING_NOSLASHESCAPE, NULL);
    reply->failed |= !arguments;
    if (!arguments || (reply->one_call && reply->call_count) ||
        (call->tool ? call->tool->is_strict && !passes_schema(reply, call->tool, arguments)
                    : reply->holds_calls))
        return false;
    reply_emit(reply, QUERN_PART_TOOL_NAME, slice_of_string(call->name));
    reply_emit(reply, QUERN_PART_TOOL_ARGUMENTS, slice_of(arguments));
    reply->call_count++;
    reply->at = call->end;
    reply->blanks = 0;
    reply->quoting = (struct quoting){0};
    reply->follows_call = true;
    reply->owes_break = reply->has_content;
    reply->in_reasoning = false;
    return true;
}
