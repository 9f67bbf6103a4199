/* JSON as models write it. It may have bare keys, a comma at the end, Python's literals and quotes,
 * line breaks in a string, and Gemma 4's raw strings. Numbers keep their spelling. */
#include "chat/reply/calls/calls.h"

#include <ctype.h>
#include <utf8proc.h>

#define ENDS_WORD "{}[]<:,\"')"

static bool read_value(struct scanner *scanner, int depth, char closer, json_object **value);

bool add_argument(quern_reply *reply, json_object *object, struct slice key, json_object *value) {
    bool is_new =
        strlen(key.data) == key.size && !json_object_object_get_ex(object, key.data, NULL);
    if (is_new && json_object_object_add(object, key.data, value) == 0)
        return true;
    reply->failed |= is_new;
    json_object_put(value);
    return false;
}

void add_item(quern_reply *reply, json_object *list, json_object *value) {
    reply->failed |=
        value ? !json_add(list, NULL, value, NULL) : json_object_array_add(list, NULL) != 0;
}

static bool has_raw_quotes(const struct scanner *scanner) {
    return scanner->syntax && scanner->syntax->body == BODY_BARE;
}

/* Strings */

/* Reads an escape such as \uXXXX, or gives -1. */
static int32_t take_hex(struct scanner *scanner, const char *escape, size_t count) {
    size_t start = scanner->at;
    char digits[7] = "";
    bool ok = take_exactly(scanner, escape);
    for (size_t i = 0; ok && i < count; i++, scanner->at++)
        ok = isxdigit((uint8_t)(digits[i] = (char)peek(scanner)));
    long code = ok ? strtol(digits, NULL, 16) : -1;
    if (code >= 0 && code <= 0x10ffff)
        return (int32_t)code;
    scanner->at = start;
    return -1;
}

static int32_t take_code_unit(struct scanner *scanner) {
    int32_t code = take_hex(scanner, "\\u", 4);
    if (code < 0 && scanner->has_python_escapes && (code = take_hex(scanner, "\\x", 2)) < 0)
        code = take_hex(scanner, "\\U00", 6);
    return code;
}

/* False for half of a surrogate pair. */
static bool add_code_point(struct scanner *scanner, int32_t code, struct buffer *out) {
    int32_t low = code >> 10 == 0xd800 >> 10 ? take_code_unit(scanner) : -1;
    if (low >> 10 == 0xdc00 >> 10)
        code = 0x10000 + ((code & 0x3ff) << 10 | (low & 0x3ff));
    uint8_t bytes[4];
    size_t size = (size_t)utf8proc_encode_char(code, bytes);
    reply_append(scanner->reply, out, (struct slice){(const char *)bytes, size});
    return code >> 11 != 0xd800 >> 11;
}

/* An unknown escape keeps its backslash, as in \d. But then the model may not be escaping at all,
 * as in C:\docs\new, so a string that also has one such as \n or \\ cannot be read. */
static bool read_quoted(struct scanner *scanner, struct buffer *out) {
    static const char letters[] = "bfnrt\"'\\/", meanings[] = "\b\f\n\r\t\"'\\/";
    int quote = peek(scanner), byte;
    bool has_unknown = false, has_letter = false;
    for (scanner->at++; (byte = peek(scanner)) != quote;) {
        int32_t code = byte == '\\' ? take_code_unit(scanner) : -1;
        if (byte < 0 || (code >= 0 && !add_code_point(scanner, code, out)))
            return false;
        if (code >= 0)
            continue;
        if (byte != '\\') {
            append_scanned(scanner, (struct slice){scanner->text + scanner->at++, 1}, out);
            continue;
        }
        scanner->at++;
        const char *known = (byte = peek(scanner)) > 0 ? strchr(letters, byte) : NULL;
        reply_append(scanner->reply, out,
                     (struct slice){known ? meanings + (known - letters) : "\\", 1});
        scanner->at += known != NULL;
        has_unknown |= !known;
        has_letter |= known && (byte >= 'a' || byte == '\\');
    }
    scanner->at++;
    return !(has_unknown && has_letter);
}

/* Gemma 4's raw strings and bare keys, which may hold any of the format's punctuation */

static bool starts_value(struct scanner *scanner) {
    size_t start = scanner->at;
    skip_blanks(scanner);
    int byte = peek(scanner);
    bool starts =
        (byte > 0 && strchr("{[\"'", byte)) || comes_next(scanner, scanner->syntax->value_close);
    if (!starts) {
        json_object *word = NULL;
        starts = read_value(scanner, 0, 0, &word);
        json_object_put(word);
        skip_blanks(scanner);
        starts = starts && (byte = peek(scanner)) > 0 && strchr(",}]", byte);
    }
    scanner->at = start;
    return starts;
}

/* A key ends at the first colon that a value follows. */
static bool take_bare_key(struct scanner *scanner, struct slice *key) {
    size_t start = scanner->at;
    bool has_colon = false;
    for (int byte; (byte = peek(scanner)) >= 0 && scanner->at < start + MAX_NAME;) {
        size_t here = scanner->at;
        bool ends_string = take(scanner, scanner->syntax->value_close) &&
                           (take(scanner, ",") || take(scanner, "}") || take(scanner, "]"));
        scanner->at = here;
        if (ends_string || (has_colon && byte == ','))
            break;
        *key = scanned_since(scanner, start);
        scanner->at++;
        has_colon |= byte == ':';
        if (byte == ':' && starts_value(scanner))
            return true;
    }
    scanner->at = start;
    return false;
}

static bool take_end_of_arguments(struct scanner *scanner) {
    return take(scanner, "}") && take(scanner, scanner->syntax->close);
}

/* Whether the structure goes on after a quote, in the container that `closer` ends. */
static bool structure_follows(struct scanner *scanner, int depth, char closer) {
    struct slice key;
    if (!closer)
        return take_after_blanks(scanner, ":");
    if (take_after_blanks(scanner, ",")) {
        if (closer == '}' && take_declared_key(scanner, &key))
            return true;
        skip_blanks(scanner);
        if (closer == '}' ? peek(scanner) != '}' && take_bare_key(scanner, &key)
                          : starts_value(scanner))
            return true;
    }
    if (!take_after_blanks(scanner, (char[]){closer, '\0'}))
        return false;
    skip_blanks(scanner);
    int byte = peek(scanner);
    if (depth > 1)
        return byte > 0 && strchr(",}]", byte);
    return take(scanner, scanner->syntax->close) ? !closer_follows(scanner, take_end_of_arguments)
                                                 : nothing_else_follows(scanner);
}

/* Whether a key comes just before this quote, so that the string's own end was miswritten. */
static bool follows_key(struct scanner *scanner, size_t start, size_t quote) {
    struct slice before = {scanner->text + start, quote - start};
    while (before.size && before.data[before.size - 1] == ' ')
        before.size--;
    if (!before.size || !strchr(":=", before.data[--before.size]))
        return false;
    size_t word = before.size;
    while (word && before.size - word < MAX_NAME && !is_code(before.data[word - 1]) &&
           !strchr(" ,>\n", before.data[word - 1]))
        word--;
    struct slice key = slice_range(before, word, before.size);
    return word && trim_to_declared_key(scanner, &key);
}

/* `closer` is that of the container, or 0 for a key. */
static bool read_raw(struct scanner *scanner, int depth, char closer, struct buffer *out) {
    for (size_t start = scanner->at; peek(scanner) >= 0;) {
        size_t here = scanner->at;
        if (scanner->skip_example(scanner))
            continue;
        if (take(scanner, scanner->syntax->value_close)) {
            size_t after = scanner->at;
            bool ends = structure_follows(scanner, depth, closer);
            scanner->at = after;
            if (ends) {
                reply_spell(scanner->reply, start, here, out);
                return true;
            }
            if (follows_key(scanner, start, here))
                return false;
        }
        scanner->at = here + 1;
    }
    return false;
}

/* Values */

bool read_json_key(struct scanner *scanner, struct buffer *key) {
    struct slice bare = slice_of("");
    buffer_free(key);
    bool is_raw = has_raw_quotes(scanner), ok = is_raw && take_declared_key(scanner, &bare);
    if (!ok)
        skip_blanks(scanner);
    size_t start = scanner->at;
    if (ok || (is_raw && take_declared_key(scanner, &bare))) {
        append_scanned(scanner, bare, key);
        return true;
    }
    if (is_raw && take(scanner, scanner->syntax->value_close))
        ok = read_raw(scanner, 0, 0, key);
    else if (peek(scanner) == '"' || peek(scanner) == '\'')
        ok = read_quoted(scanner, key);
    if (ok && take_after_blanks(scanner, ":"))
        return true;
    scanner->at = start;
    buffer_free(key);
    ok = is_raw ? take_bare_key(scanner, &bare)
                : (bare = take_word(scanner, ENDS_WORD)).size && take_after_blanks(scanner, ":");
    if (ok && is_raw)
        trim_to_declared_key(scanner, &bare);
    if (ok)
        append_scanned(scanner, bare, key);
    return ok;
}

static bool ends_container(struct scanner *scanner, char closer) {
    size_t start = scanner->at;
    struct slice key;
    bool is_key = closer == '}' && has_raw_quotes(scanner) && take_declared_key(scanner, &key);
    scanner->at = start;
    return !is_key && take_after_blanks(scanner, (char[]){closer, '\0'});
}

static bool read_container(struct scanner *scanner, int depth, json_object **container) {
    quern_reply *reply = scanner->reply;
    char closer = scanner->text[scanner->at++] == '{' ? '}' : ']';
    *container = checked(reply, closer == '}' ? json_object_new_object() : json_object_new_array());
    struct buffer key = {0};
    bool ok = *container && depth <= MAX_ARGUMENT_DEPTH;
    while (ok && !ends_container(scanner, closer)) {
        json_object *value = NULL;
        ok = (closer == ']' || read_json_key(scanner, &key)) &&
             read_value(scanner, depth, closer, &value);
        if (!ok)
            json_object_put(value);
        else if (closer == '}')
            ok = add_argument(reply, *container, slice_of_buffer(&key), value);
        else
            add_item(reply, *container, value);
        if (ok && !take_after_blanks(scanner, ",")) {
            ok = take_after_blanks(scanner, (char[]){closer, '\0'});
            break;
        }
    }
    buffer_free(&key);
    return ok;
}

static bool skip_digits(const char **at) {
    size_t count = strspn(*at, "0123456789");
    *at += count;
    return count;
}

static bool is_number(const char *at) {
    at += *at == '-';
    if (*at == '0')
        at++;
    else if (!skip_digits(&at))
        return false;
    if (*at == '.' && (at++, !skip_digits(&at)))
        return false;
    if (*at != 'e' && *at != 'E')
        return !*at;
    at += 1 + (at[1] == '+' || at[1] == '-');
    return skip_digits(&at) && !*at;
}

static bool read_word(quern_reply *reply, const char *word, json_object **value) {
    bool is_true = strcmp(word, "true") == 0 || strcmp(word, "True") == 0;
    if (is_true || strcmp(word, "false") == 0 || strcmp(word, "False") == 0)
        *value = checked(reply, json_object_new_boolean(is_true));
    else if (is_number(word))
        *value = checked(reply, json_object_new_double_s(0, word));
    return *value || strcmp(word, "null") == 0 || strcmp(word, "None") == 0;
}

/* The value lies in `depth` containers, of which `closer` ends the innermost. */
static bool read_value(struct scanner *scanner, int depth, char closer, json_object **value) {
    skip_blanks(scanner);
    int byte = peek(scanner);
    if (byte == '{' || byte == '[')
        return read_container(scanner, depth + 1, value);
    struct buffer text = {0};
    bool ok, is_raw = has_raw_quotes(scanner) && take(scanner, scanner->syntax->value_close);
    if (is_raw || byte == '"' || byte == '\'') {
        ok = is_raw ? read_raw(scanner, depth, closer, &text) : read_quoted(scanner, &text);
        ok = ok && (*value = new_string(scanner->reply, slice_of_buffer(&text)));
    } else {
        reply_append(scanner->reply, &text, take_word(scanner, ENDS_WORD));
        ok = read_word(scanner->reply, slice_of_buffer(&text).data, value);
    }
    buffer_free(&text);
    return ok;
}

bool read_json_value(struct scanner *scanner, json_object **value) {
    return read_value(scanner, 0, 0, value);
}

bool read_json_object(struct scanner *scanner, json_object **object) {
    skip_blanks(scanner);
    return peek(scanner) == '{' && read_container(scanner, 1, object);
}

bool read_json_text(struct scanner *scanner, struct slice text, json_object **value) {
    struct scanner inner = {.reply = scanner->reply,
                            .text = text.data,
                            .end = text.size,
                            .has_python_escapes = scanner->has_python_escapes};
    bool ok = read_json_value(&inner, value);
    skip_blanks(&inner);
    return ok && inner.at == text.size;
}

/* A value that is not of a type that its schema allows stays text, for the tool to refuse. */
json_object *typed_value(struct scanner *scanner, json_object *text, unsigned types) {
    json_object *value = NULL;
    types &= ~(unsigned)TYPE_STRING;
    if (types && read_json_text(scanner, slice_of_string(text), &value) &&
        types & (json_object_is_type(value, json_type_double) ? TYPE_NUMBER : type_of(value)))
        return value;
    json_object_put(value);
    return json_object_get(text);
}
