#include "base/json.h"

#include "base/file.h"
#include "base/text_file.h"
#include "os/text.h"

#include <errno.h>
#include <math.h>
#include <string.h>

enum { MAX_DEPTH = 64, MAX_SIZE = 256 << 20 };

static size_t line_of(const char *text, size_t offset) {
    size_t line = 1;
    for (size_t i = 0; i < offset; i++)
        line += text[i] == '\n';
    return line;
}

/* json-c would cut such a key short, and so lose it or replace another. The text is valid JSON, in
 * which a colon outside a string follows a key. */
static bool check_no_nul_in_keys(const char *text, size_t size, quern_error *error) {
    static const char nul[] = "\\u0000";
    if (!os_find_bytes(text, size, nul, strlen(nul)))
        return true;
    bool in_string = false, string_has_nul = false;
    for (size_t i = 0; i < size; i++) {
        if (text[i] == '"') {
            string_has_nul &= in_string;
            in_string = !in_string;
        } else if (text[i] == '\\') {
            string_has_nul |= size - i >= strlen(nul) && !memcmp(text + i, nul, strlen(nul));
            i++;
        } else if (text[i] == ':' && !in_string && string_has_nul) {
            return FAIL(error, "line %zu: a JSON key with \\u0000 in it is not supported",
                        line_of(text, i));
        }
    }
    return true;
}

static bool check_parse(json_tokener *tokener, json_object *value, const char *text, size_t size,
                        quern_error *error) {
    enum json_tokener_error status = json_tokener_get_error(tokener);
    size_t end = min_size(json_tokener_get_parse_end(tokener), size);
    /* Before version 0.17, json-c has no status for this. */
    if ((!value || end < size) && errno == ENOMEM)
        return FAIL_FOR_MEMORY(error);
    if ((status || end < size) && !text_check_no_nul(text, size, "the JSON", error))
        return false;
    if (status == json_tokener_continue)
        return FAIL(error, "line %zu: the JSON is cut short", line_of(text, end));
    if (status != json_tokener_success || end < size)
        return FAIL(error, "line %zu: not valid JSON: %s", line_of(text, end),
                    status ? json_tokener_error_desc(status) : "more follows its end");
    if (!json_object_is_type(value, json_type_object) &&
        !json_object_is_type(value, json_type_array))
        return FAIL(error, "the JSON is neither an object nor an array");
    return check_no_nul_in_keys(text, size, error);
}

json_object *json_parse(const char *text, size_t size, quern_error *error) {
    if (size >= 3 && !memcmp(text, BYTE_ORDER_MARK, 3)) {
        text += 3;
        size -= 3;
    }
    if (size == 0 || size > MAX_SIZE) {
        error_set(error, "the JSON is %s", size ? "larger than the limit of 256 MiB" : "empty");
        return NULL;
    }
    json_tokener *tokener = json_tokener_new_ex(MAX_DEPTH);
    if (!tokener) {
        error_shortage(error, "out of memory");
        return NULL;
    }
    json_tokener_set_flags(tokener, JSON_TOKENER_STRICT);
    errno = 0;
    json_object *value = json_tokener_parse_ex(tokener, text, (int)size);
    if (!check_parse(tokener, value, text, size, error)) {
        json_object_put(value);
        value = NULL;
    }
    json_tokener_free(tokener);
    return value;
}

json_object *json_read_file(const char *path, quern_error *error) {
    struct buffer text = {0};
    json_object *value = NULL;
    if (file_read_all(path, MAX_SIZE, &text, error)) {
        if (starts_with(text.data, LFS_POINTER_START))
            error_set(error, "not a JSON file: it is " LFS_POINTER_MEANING);
        else
            value = json_parse(text.data, text.size, error);
        if (!value)
            error_prefix(error, "%s", path);
    }
    buffer_free(&text);
    return value;
}

json_object *json_member(json_object *object, const char *key, json_type type) {
    json_object *value = NULL;
    json_object_object_get_ex(object, key, &value);
    return json_object_is_type(value, type) ? value : NULL;
}

const char *json_member_string(json_object *object, const char *key) {
    return json_object_get_string(json_member(object, key, json_type_string));
}

double json_number(json_object *value) {
    bool is_number =
        json_object_is_type(value, json_type_int) || json_object_is_type(value, json_type_double);
    return is_number ? json_object_get_double(value) : NAN;
}

bool json_add(json_object *parent, const char *key, json_object *value, quern_error *error) {
    if (parent && value &&
        (key ? json_object_object_add(parent, key, value) : json_object_array_add(parent, value)) ==
            0)
        return true;
    json_object_put(value);
    return FAIL_FOR_MEMORY(error);
}

const char *json_print(json_object *value, int style, quern_error *error) {
    const char *text = json_object_to_json_string_ext(value, style);
    if (!text)
        error_shortage(error, "out of memory");
    return text;
}

const char *json_shown(json_object *value) {
    const char *text = json_object_to_json_string(value);
    return text ? text : "a value";
}

const char *json_name(json_object *value) {
    return json_object_is_type(value, json_type_string) ? json_object_get_string(value)
                                                        : json_shown(value);
}
