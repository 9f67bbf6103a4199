/* Arguments as <parameter=KEY>VALUE</parameter>. Nothing in them is escaped, so a tag is markup
 * only if the structure goes on after it. */
#include "chat/reply/calls/calls.h"

/* Takes an opening tag. A key that is not declared runs to the > that ends a line, unless its value
 * is on the same one. */
static bool take_key(struct scanner *scanner, struct slice *key, bool *is_declared) {
    size_t tag = scanner->at, first = 0;
    if (!take(scanner, scanner->syntax->key_open))
        return false;
    if ((*is_declared = take_declared_key(scanner, key)))
        return true;
    size_t start = scanner->at;
    for (int byte; (byte = peek(scanner)) >= 0 && scanner->at < start + MAX_NAME; scanner->at++) {
        if (comes_next(scanner, scanner->syntax->value_close) && first)
            break;
        size_t here = scanner->at;
        first = !first && byte == '>' ? here : first;
        if (take_exactly(scanner, ">\n")) {
            first = here;
            break;
        }
    }
    *key = (struct slice){scanner->text + start, first ? first - start : 0};
    scanner->at = first ? first + 1 : tag;
    *is_declared = first && trim_to_declared_key(scanner, key);
    return first;
}

/* A value's closing tag on a line of its own, as a template writes it, and more markup. */
static bool take_closing_line(struct scanner *scanner) {
    const struct call_syntax *syntax = scanner->syntax;
    return take_exactly(scanner, syntax->value_close) && take_exactly(scanner, "\n") &&
           (take(scanner, syntax->key_open) || take(scanner, syntax->foot));
}

/* Whether the call ends here, with or without the last value's closing tag before it. */
static bool ends_function(struct scanner *scanner, bool is_closed) {
    const struct call_syntax *syntax = scanner->syntax;
    size_t start = scanner->at;
    bool has_foot = take_after_blanks(scanner, syntax->foot), ends;
    if (has_foot && is_closed)
        ends = !closer_follows(scanner, take_closing_line);
    else if (take_after_blanks(scanner, syntax->close))
        ends = (has_foot || is_closed) && nothing_else_follows(scanner);
    else
        ends = has_foot && nothing_else_follows(scanner);
    scanner->at = start;
    return ends;
}

/* After an opening tag in a value: whether it starts an argument, the value's own closing tag being
 * forgotten. It does not if it is closed within the value, or the argument comes later. */
static bool starts_argument(struct scanner *scanner, struct slice key) {
    for (bool is_first = true; peek(scanner) >= 0;) {
        struct slice later;
        bool is_declared;
        if (!take(scanner, scanner->syntax->value_close)) {
            if (comes_next(scanner, scanner->syntax->foot) && ends_function(scanner, false))
                return true;
            scanner->at++;
            continue;
        }
        if (ends_function(scanner, true))
            return true;
        skip_blanks(scanner);
        if (take_key(scanner, &later, &is_declared) ? slice_equals(later, key) : is_first)
            return false;
        is_first = false;
    }
    return false;
}

struct tag_value {
    json_object *given; /* the arguments so far, this one among them */
    size_t start;
    size_t open_tags;  /* opened in the value, and not yet closed */
    size_t open_lines; /* those of them that start a line */
    size_t first_end;  /* the first closing tag that one of those took, or 0 */
};

/* After the closing tag that starts at `tag`: whether it ends the value. */
static bool closes_value(struct scanner *scanner, struct tag_value *value, size_t tag) {
    struct slice key;
    bool is_declared;
    if (ends_function(scanner, true))
        return true;
    bool ends_line = take_exactly(scanner, "\n") && !is_blank(peek(scanner));
    skip_blanks(scanner);
    if (!take_key(scanner, &key, &is_declared))
        return false;
    if (is_declared && !has_key(scanner, value->given, key))
        return true;
    /* Any other key may be part of the value. Unless the tags are laid out as a template has them,
     * they are if they close one that the value opened, or lie within one of its lines. */
    bool starts_line = scanner->text[tag - 1] == '\n';
    bool is_inside_line = !starts_line && !ends_line && peek(scanner) != '\n' &&
                          scanner->text[value->start - 1] == '\n';
    if (!starts_line || !ends_line)
        return !value->open_tags && !is_inside_line;
    if (value->open_lines && !value->first_end)
        value->first_end = tag;
    return !value->open_lines;
}

/* Moves to the tag that ends the value. */
static bool find_end(struct scanner *scanner, struct tag_value *value) {
    for (int byte; (byte = peek(scanner)) >= 0;) {
        size_t tag = scanner->at;
        struct slice key;
        bool ends = false, is_declared, starts_line = scanner->text[tag - 1] == '\n';
        if (byte != '<' && !is_code((char)byte)) {
            scanner->at++;
            continue;
        }
        if (scanner->skip_example(scanner))
            continue;
        if (take(scanner, scanner->syntax->value_close)) {
            ends = closes_value(scanner, value, tag);
            value->open_tags -= !ends && value->open_tags;
            value->open_lines -= !ends && starts_line && value->open_lines;
        } else if (take_key(scanner, &key, &is_declared)) {
            ends = starts_line && is_declared && !has_key(scanner, value->given, key) &&
                   starts_argument(scanner, key);
            value->open_tags += !ends;
            value->open_lines += !ends && starts_line;
        } else {
            ends = ends_function(scanner, false);
        }
        scanner->at = !ends                                   ? tag + 1
                      : value->open_lines && value->first_end ? value->first_end
                                                              : tag;
        if (ends)
            return true;
    }
    return false;
}

/* A value that is not of a type that its schema allows stays text, for the tool to refuse. */
static json_object *typed_value(struct scanner *scanner, json_object *texts, const char *key) {
    unsigned types = tool_json_types(scanner->reply, scanner->tool, texts, key);
    struct slice text = slice_of_string(member_of(texts, key));
    json_object *value = NULL;
    if (types && read_json_text(scanner, text, &value) &&
        types & (json_object_is_type(value, json_type_double) ? TYPE_NUMBER : type_of(value)))
        return value;
    json_object_put(value);
    return json_object_get(member_of(texts, key));
}

/* Without the line break before its closing tag, and that tag's indentation. */
static size_t trimmed_end(const struct scanner *scanner, size_t start) {
    size_t end = scanner->at;
    while (end > start && scanner->text[end - 1] == ' ')
        end--;
    return end > start && scanner->text[end - 1] == '\n' ? end - 1 : scanner->at;
}

static bool read_argument(struct scanner *scanner, json_object *arguments, struct slice key) {
    quern_reply *reply = scanner->reply;
    struct buffer name = {0}, text = {0};
    append_scanned(scanner, key, &name);
    size_t start = scanner->at;
    while (peek(scanner) == ' ')
        scanner->at++;
    bool has_returns = take_exactly(scanner, "\r\n");
    if (!has_returns && !take_exactly(scanner, "\n"))
        scanner->at = start;
    struct tag_value value = {.given = arguments, .start = scanner->at};
    bool ok = !reply->failed && add_argument(reply, arguments, slice_of_buffer(&name), NULL) &&
              find_end(scanner, &value);
    if (ok) {
        size_t end = trimmed_end(scanner, value.start);
        end -= has_returns && end > value.start && scanner->text[end - 1] == '\r';
        reply_spell(reply, value.start, end, &text);
        json_object *string = new_string(reply, slice_of_buffer(&text));
        reply->failed |= !json_add(arguments, name.data, string, NULL);
        take(scanner, scanner->syntax->value_close);
    }
    buffer_free(&name);
    buffer_free(&text);
    return ok;
}

/* Values get their types last, since any argument may tell which branch of a union is meant. */
bool read_tag_arguments(struct scanner *scanner, json_object **arguments) {
    quern_reply *reply = scanner->reply;
    json_object *texts = json_object_new_object();
    reply->failed |= !(*arguments = json_object_new_object()) || !texts;
    struct slice key;
    bool is_declared, ok = !reply->failed;
    for (skip_blanks(scanner); ok && take_key(scanner, &key, &is_declared); skip_blanks(scanner))
        ok = read_argument(scanner, texts, key);
    ok =
        ok && (take(scanner, scanner->syntax->foot) || comes_next(scanner, scanner->syntax->close));
    for (struct lh_entry *entry = first_entry(texts); ok && !reply->failed && entry;
         entry = lh_entry_next(entry))
        ok = add_argument(reply, *arguments, slice_of(lh_entry_k(entry)),
                          typed_value(scanner, texts, lh_entry_k(entry)));
    json_object_put(texts);
    return ok;
}
