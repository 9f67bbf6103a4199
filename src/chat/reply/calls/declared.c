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
    size_t start = scanner->at, end = start + take_word(scanner, ENDS_NAME).size;
    for (const struct tool *tool = reply->tools; tool < reply->tools + reply->tool_count; tool++) {
        scanner->at = start;
        if (*tool->name == scanner->text[start] && take_exactly(scanner, tool->name) &&
            scanner->at >= end && !take_word(scanner, ENDS_NAME).size) {
            end = scanner->at;
            call->tool = tool;
        }
    }
    scanner->at = end;
    scanner->tool = call->tool;
    return end > start && (call->tool || end - start <= MAX_NAME) &&
           (call->name = new_string(scanner->reply, scanned_since(scanner, start)));
}

bool has_key(struct scanner *scanner, json_object *object, struct slice key) {
    struct buffer name = {0};
    append_scanned(scanner, key, &name);
    bool is_there = json_object_object_get_ex(object, slice_of_buffer(&name).data, NULL);
    buffer_free(&name);
    return is_there;
}

/* Adds the names in every "properties" of a schema, at any depth and in any branch. */
static bool gather_keys(json_object *schema, json_object *keys) {
    bool ok = true;
    for (size_t i = 0; ok && i < array_size(schema); i++)
        ok = gather_keys(json_object_array_get_idx(schema, i), keys);
    if (!json_object_is_type(schema, json_type_object))
        return ok;
    json_object *properties = json_member(schema, "properties", json_type_object);
    json_object_iter entry;
    if (properties)
        json_object_object_foreachC(properties, entry) {
            ok = ok && json_object_object_add(keys, entry.key, NULL) == 0 &&
                 gather_keys(entry.val, keys);
        }
    json_object_object_foreachC(schema, entry) {
        ok = ok && (entry.val == properties || gather_keys(entry.val, keys));
    }
    return ok;
}

static json_object *keys_of(quern_reply *reply, const struct tool *tool) {
    if (!reply->tool_keys)
        reply->tool_keys = json_object_new_object();
    json_object *keys = json_member(reply->tool_keys, tool->name, json_type_object);
    if (!keys)
        reply->failed |=
            !json_add(reply->tool_keys, tool->name, keys = json_object_new_object(), NULL) ||
            !gather_keys(tool->parameters, keys);
    return reply->failed ? NULL : keys;
}

bool trim_to_declared_key(struct scanner *scanner, struct slice *key) {
    json_object *keys = scanner->tool ? keys_of(scanner->reply, scanner->tool) : NULL;
    struct slice bare = *key;
    while (bare.size && strchr(" \"'", bare.data[0]))
        bare = slice_range(bare, 1, bare.size);
    while (bare.size && strchr(" \"'", bare.data[bare.size - 1]))
        bare.size--;
    if (!keys || !has_key(scanner, keys, bare))
        return false;
    *key = bare;
    return true;
}

/* A key may spell a control token. */
static bool take_spelled(struct scanner *scanner, const char *key) {
    for (struct slice next; *key && peek(scanner) >= 0; key += next.size, scanner->at++) {
        next = (struct slice){scanner->text + scanner->at, 1};
        if (is_code(*next.data))
            next.data = quern_token_text(scanner->reply->tokenizer,
                                         reply_token_at(scanner->reply, scanner->at), &next.size);
        if (strncmp(key, next.data, next.size) != 0)
            return false;
    }
    return !*key;
}

bool take_declared_key(struct scanner *scanner, struct slice *key) {
    json_object *keys = scanner->tool ? keys_of(scanner->reply, scanner->tool) : NULL;
    size_t start = scanner->at, end = start;
    if (!keys || peek(scanner) < 0)
        return false;
    json_object_iter entry;
    json_object_object_foreachC(keys, entry) {
        scanner->at = start;
        char first = scanner->text[start];
        if ((*entry.key && *entry.key != first && !is_code(first)) ||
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
