/* Arguments as Python writes them: KEY='VALUE', KEY=1). Some templates escape nothing in a string,
 * so one that is no valid literal is read as raw text. */
#include "chat/reply/calls/calls.h"

/* Takes a key and its sign. */
static bool take_keyword(struct scanner *scanner, struct slice *key, bool must_be_declared) {
    skip_blanks(scanner);
    if (take_declared_key(scanner, key))
        return true;
    *key = take_word(scanner, ENDS_NAME "=");
    return key->size && key->size <= MAX_NAME && take_after_blanks(scanner, "=") &&
           (!must_be_declared || !scanner->tool || trim_to_declared_key(scanner, key));
}

static bool take_end_of_calls(struct scanner *scanner) {
    return (take(scanner, "'") || take(scanner, "\"")) && take(scanner, ")") &&
           take(scanner, scanner->syntax->close);
}

/* Whether the call goes on after a string's closing quote. */
static bool structure_follows(struct scanner *scanner, json_object *given, bool is_raw) {
    struct scanner ahead = *scanner;
    struct tool_call next = {0};
    struct slice key;
    bool has_comma = take_after_blanks(&ahead, ","), follows;
    if (!take_after_blanks(&ahead, ")")) {
        follows = has_comma && take_keyword(&ahead, &key, is_raw) &&
                  !(is_raw && has_key(&ahead, given, key));
    } else if (take_after_blanks(&ahead, ahead.syntax->close)) {
        follows = !closer_follows(&ahead, take_end_of_calls);
    } else if (take_after_blanks(&ahead, ",")) {
        skip_blanks(&ahead);
        follows = take_name(&ahead, &next) && (next.tool || !is_raw) && take(&ahead, "(");
    } else {
        take_after_blanks(&ahead, "]");
        follows = nothing_else_follows(&ahead);
    }
    call_release(&next);
    scanner->ran_out = ahead.ran_out;
    return follows;
}

static bool read_string(struct scanner *scanner, json_object *given, json_object **value) {
    size_t start = scanner->at;
    int quote = peek(scanner);
    if (read_json_value(scanner, value) &&
        !memchr(scanner->text + start, '\n', scanner->at - start) &&
        structure_follows(scanner, given, false))
        return true;
    json_object_put(*value);
    *value = NULL;
    for (scanner->at = start + 1; peek(scanner) >= 0;) {
        if (scanner->skip_example(scanner) || (uint8_t)scanner->text[scanner->at++] != quote ||
            !structure_follows(scanner, given, true))
            continue;
        struct buffer text = {0};
        reply_spell(scanner->reply, start + 1, scanner->at - 1, &text);
        *value = new_string(scanner->reply, slice_of_buffer(&text));
        buffer_free(&text);
        return *value;
    }
    return false;
}

bool read_keyword_arguments(struct scanner *scanner, json_object **arguments) {
    bool ok = (*arguments = checked(scanner->reply, json_object_new_object()));
    while (ok && !take_after_blanks(scanner, ")")) {
        struct slice key;
        struct buffer name = {0};
        json_object *value = NULL;
        if (!take_keyword(scanner, &key, false))
            return false;
        append_key(scanner, key, &name);
        skip_blanks(scanner);
        ok = peek(scanner) == '"' || peek(scanner) == '\''
                 ? read_string(scanner, *arguments, &value)
                 : read_json_value(scanner, &value);
        if (ok)
            ok = add_argument(scanner->reply, *arguments, slice_of_buffer(&name), value);
        else
            json_object_put(value);
        buffer_free(&name);
        if (ok && !take_after_blanks(scanner, ","))
            return take_after_blanks(scanner, ")");
    }
    return ok;
}
