/* Arguments as <KEY>VALUE</KEY>, where a value is raw text or more such elements. Nothing tells a
 * number from a string, or an empty list from an empty object, except the tool's schema. */
#include "chat/reply/calls/calls.h"

static bool read_element(struct scanner *scanner, struct slice key, struct argument_path *path,
                         size_t depth, json_object **value);

/* Takes an opening tag. */
static bool take_key(struct scanner *scanner, struct slice *key) {
    const struct call_syntax *syntax = scanner->syntax;
    size_t start = scanner->at;
    skip_blanks(scanner);
    bool ok = !comes_next(scanner, syntax->value_close) && take(scanner, syntax->key_open) &&
              (take_declared_key(scanner, key) ||
               ((*key = take_word(scanner, "<>/")).size && key->size <= MAX_NAME &&
                take(scanner, syntax->key_close)));
    if (!ok)
        scanner->at = start;
    return ok;
}

/* A grammar cannot make the closing tag repeat the key, so any word will do but the call's own. */
static bool take_closing_tag(struct scanner *scanner, struct slice key) {
    const struct call_syntax *syntax = scanner->syntax;
    size_t start = scanner->at, size = strcspn(syntax->value_close, ANY_WORD), matched = 0;
    marker opening = "";
    memcpy(opening, syntax->value_close, size);
    if (!take(scanner, opening))
        return false;
    for (; matched < key.size && peek(scanner) == (uint8_t)key.data[matched]; matched++)
        scanner->at++;
    if (matched == key.size && take(scanner, syntax->key_close))
        return true;
    scanner->at = start;
    return !comes_next(scanner, inner_close(syntax)) && take(scanner, syntax->value_close);
}

/* Reads elements into an object or a list for as long as there are any. */
static bool read_children(struct scanner *scanner, struct argument_path *path, size_t depth,
                          json_object *container) {
    quern_reply *reply = scanner->reply;
    bool is_list = json_object_is_type(container, json_type_array);
    bool ok = container && depth < MAX_ARGUMENT_DEPTH;
    for (struct slice key; ok && take_key(scanner, &key);) {
        struct buffer name = {0};
        json_object *value = NULL;
        append_key(scanner, key, &name);
        path[depth] = (struct argument_path){is_list ? NULL : slice_of_buffer(&name).data,
                                             array_size(container)};
        ok = (!is_list || slice_equals(key, slice_of(scanner->syntax->item_key))) &&
             read_element(scanner, key, path, depth + 1, &value);
        if (!ok)
            json_object_put(value);
        else if (is_list)
            add_item(reply, container, value);
        else
            ok = add_argument(reply, container, slice_of_buffer(&name), value);
        buffer_free(&name);
    }
    skip_blanks(scanner);
    return ok;
}

/* An example's outer markers would look like elements too. */
static bool skip_examples(struct scanner *scanner) {
    size_t start = scanner->at, count = 0;
    if (*scanner->syntax->head && take(scanner, scanner->syntax->open))
        skip_blanks(scanner);
    for (size_t end = start;; count++) {
        if (!scanner->skip_example(scanner)) {
            scanner->at = end;
            break;
        }
        end = scanner->at;
        skip_blanks(scanner);
    }
    if (count)
        take_after_blanks(scanner, scanner->syntax->close);
    return count;
}

static bool read_text(struct scanner *scanner, struct slice key, const struct argument_path *path,
                      size_t depth, json_object **value) {
    quern_reply *reply = scanner->reply;
    size_t start = scanner->at, end = start;
    for (; !take_closing_tag(scanner, key); end = scanner->at) {
        if (skip_examples(scanner))
            continue;
        if (peek(scanner) < 0 || comes_next(scanner, scanner->syntax->key_open))
            return false;
        scanner->at++;
    }
    struct buffer spelled = {0};
    reply_spell(reply, start, end, &spelled);
    json_object *text = new_string(reply, slice_of_buffer(&spelled));
    buffer_free(&spelled);
    unsigned types = tool_types_at(reply, scanner->tool, path, depth, text);
    if (end > start || types & TYPE_STRING || !(types & (TYPE_ARRAY | TYPE_OBJECT | TYPE_NULL)))
        *value = typed_value(scanner, text, types);
    else if (types & (TYPE_ARRAY | TYPE_OBJECT))
        read_json_text(scanner, slice_of(types & TYPE_ARRAY ? "[]" : "{}"), value);
    json_object_put(text);
    return !reply->failed;
}

static bool read_element(struct scanner *scanner, struct slice key, struct argument_path *path,
                         size_t depth, json_object **value) {
    quern_reply *reply = scanner->reply;
    size_t start = scanner->at;
    struct slice first;
    bool nests = take_key(scanner, &first);
    scanner->at = start;
    if (!nests)
        return read_text(scanner, key, path, depth, value);
    bool is_list = slice_equals(first, slice_of(scanner->syntax->item_key));
    if (is_list) {
        unsigned types = tool_types_at(reply, scanner->tool, path, depth, NULL);
        is_list = types & TYPE_ARRAY || !(types & TYPE_OBJECT);
    }
    *value = checked(reply, is_list ? json_object_new_array() : json_object_new_object());
    return read_children(scanner, path, depth, *value) && take_closing_tag(scanner, key);
}

bool read_element_arguments(struct scanner *scanner, json_object **arguments) {
    struct argument_path path[MAX_ARGUMENT_DEPTH];
    *arguments = checked(scanner->reply, json_object_new_object());
    return read_children(scanner, path, 0, *arguments) &&
           (take(scanner, scanner->syntax->foot) ||
            (!*scanner->syntax->foot && comes_next(scanner, scanner->syntax->close)));
}
