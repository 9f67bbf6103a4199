/* Arguments between tags, such as <parameter=KEY>VALUE</parameter>. Nothing in them is escaped, so
 * a tag is markup only if the structure goes on after it. */
#include "chat/reply/calls/calls.h"

/* Takes an opening tag. A key that is not declared runs to the end of a tag as the template spells
 * that, white space included, or else to the first in any spelling. */
static bool take_key(struct scanner *scanner, struct slice *key, bool *is_declared) {
    const struct call_syntax *syntax = scanner->syntax;
    size_t tag = scanner->at, first = 0;
    if (!take(scanner, syntax->key_open))
        return false;
    if ((*is_declared = take_declared_key(scanner, key)))
        return true;
    size_t start = scanner->at;
    for (; peek(scanner) >= 0 && scanner->at < start + MAX_NAME; scanner->at++) {
        if (comes_next(scanner, syntax->value_close) && first)
            break;
        size_t here = scanner->at;
        first = !first && comes_next(scanner, syntax->key_close) ? here : first;
        if (take_exactly(scanner, syntax->key_close)) {
            first = here;
            break;
        }
    }
    *key = (struct slice){scanner->text + start, first ? first - start : 0};
    scanner->at = first ? first : tag;
    *is_declared = first && take(scanner, syntax->key_close) && trim_to_declared_key(scanner, key);
    return first;
}

/* A value's closing tag, on a line of its own if a template writes it so, and more markup. */
static bool take_closing_line(struct scanner *scanner) {
    const struct call_syntax *syntax = scanner->syntax;
    if (!take_exactly(scanner, syntax->value_close))
        return false;
    if (!pads_values(syntax))
        skip_blanks(scanner);
    return (!pads_values(syntax) || take_exactly(scanner, "\n")) &&
           (take(scanner, syntax->key_open) || take(scanner, inner_close(syntax)));
}

/* Whether the call ends here, with or without the last value's closing tag before it. */
static bool ends_function(struct scanner *scanner, bool is_closed) {
    const struct call_syntax *syntax = scanner->syntax;
    size_t start = scanner->at;
    bool has_foot = take_after_blanks(scanner, inner_close(syntax)), ends;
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
            if (comes_next(scanner, inner_close(scanner->syntax)) && ends_function(scanner, false))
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
    bool is_enclosed;  /* by the syntax's `string_open` */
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

static bool may_start_tag(const struct call_syntax *syntax, int byte) {
    const char *const tags[] = {inner_open(syntax), syntax->key_open, syntax->value_close,
                                syntax->foot, syntax->close};
    for (size_t i = 0; i < COUNT_OF(tags); i++)
        if (byte == (uint8_t)tags[i][*tags[i] == '\n'])
            return true;
    return false;
}

static bool ends_enclosed(const struct scanner *scanner, const struct tag_value *value) {
    return slice_ends_with(scanned_since(scanner, value->start),
                           slice_of(scanner->syntax->string_close));
}

/* Moves to the tag that ends the value. */
static bool find_end(struct scanner *scanner, struct tag_value *value) {
    for (int byte; (byte = peek(scanner)) >= 0;) {
        size_t tag = scanner->at;
        struct slice key;
        bool ends = false, is_declared, starts_line = scanner->text[tag - 1] == '\n';
        if (!may_start_tag(scanner->syntax, byte)) {
            scanner->at++;
            continue;
        }
        if (scanner->skip_example(scanner))
            continue;
        if (value->is_enclosed) {
            ends = ends_enclosed(scanner, value) && take(scanner, scanner->syntax->value_close) &&
                   closes_value(scanner, value, tag);
        } else if (take(scanner, scanner->syntax->value_close)) {
            ends = closes_value(scanner, value, tag);
            value->open_tags -= !ends && value->open_tags;
            value->open_lines -= !ends && starts_line && value->open_lines;
        } else if (take_key(scanner, &key, &is_declared)) {
            ends = (starts_line || !pads_values(scanner->syntax)) && is_declared &&
                   !has_key(scanner, value->given, key) && starts_argument(scanner, key);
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

/* Without the line break before its closing tag, and that tag's indentation. */
static size_t trimmed_end(const struct scanner *scanner, size_t start) {
    size_t end = scanner->at;
    while (end > start && scanner->text[end - 1] == ' ')
        end--;
    return end > start && scanner->text[end - 1] == '\n' ? end - 1 : scanner->at;
}

/* Returns whether the line ends with a carriage return too. */
static bool skip_line_break(struct scanner *scanner) {
    size_t start = scanner->at;
    while (peek(scanner) == ' ')
        scanner->at++;
    bool has_return = take_exactly(scanner, "\r\n");
    if (!has_return && !take_exactly(scanner, "\n"))
        scanner->at = start;
    return has_return;
}

static bool is_tagged_as_string(struct scanner *scanner, struct slice key) {
    struct scanner tag = *scanner;
    tag.at = (size_t)(key.data - scanner->text) + key.size;
    return take(&tag, scanner->syntax->string_key_close);
}

/* `strings` gets the key if the markup says that the value is a string. */
static bool read_argument(struct scanner *scanner, json_object *texts, json_object *strings,
                          struct slice key) {
    const struct call_syntax *syntax = scanner->syntax;
    quern_reply *reply = scanner->reply;
    struct buffer name = {0}, text = {0};
    append_key(scanner, key, &name);
    bool has_returns = pads_values(syntax) && skip_line_break(scanner);
    bool is_enclosed = take(scanner, syntax->string_open);
    struct tag_value value = {.given = texts, .start = scanner->at, .is_enclosed = is_enclosed};
    bool ok = !reply->failed && add_argument(reply, texts, slice_of_buffer(&name), NULL) &&
              find_end(scanner, &value);
    if (ok) {
        size_t end = is_enclosed           ? scanner->at - strlen(syntax->string_close)
                     : pads_values(syntax) ? trimmed_end(scanner, value.start)
                                           : scanner->at;
        end -= has_returns && end > value.start && scanner->text[end - 1] == '\r';
        reply_spell(reply, value.start, end, &text);
        reply->failed |=
            !json_add(texts, name.data, new_string(reply, slice_of_buffer(&text)), NULL);
        if (is_enclosed || is_tagged_as_string(scanner, key))
            add_argument(reply, strings, slice_of_buffer(&name), NULL);
        take(scanner, syntax->value_close);
    }
    buffer_free(&name);
    buffer_free(&text);
    return ok;
}

/* Values get their types last, since any argument may tell which branch of a union is meant. */
bool read_tag_arguments(struct scanner *scanner, json_object **arguments) {
    quern_reply *reply = scanner->reply;
    json_object *texts = checked(reply, json_object_new_object());
    json_object *strings = checked(reply, json_object_new_object());
    *arguments = checked(reply, json_object_new_object());
    struct slice key;
    bool is_declared, ok = !reply->failed;
    for (skip_blanks(scanner); ok && take_key(scanner, &key, &is_declared); skip_blanks(scanner))
        ok = read_argument(scanner, texts, strings, key);
    ok =
        ok && (take(scanner, scanner->syntax->foot) || comes_next(scanner, scanner->syntax->close));
    for (struct lh_entry *entry = first_entry(texts); ok && !reply->failed && entry;
         entry = lh_entry_next(entry)) {
        const char *name = lh_entry_k(entry);
        unsigned types = tool_types(reply, scanner->tool, texts, name);
        if (types & TYPE_STRING && json_object_object_get_ex(strings, name, NULL))
            types = TYPE_STRING;
        ok = add_argument(reply, *arguments, slice_of(name),
                          typed_value(scanner, lh_entry_v(entry), types));
    }
    json_object_put(texts);
    json_object_put(strings);
    return ok;
}
