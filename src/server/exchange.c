#include "server/exchange.h"

#include "os/socket.h"

#include <math.h>
#include <microhttpd.h>
#include <stdarg.h>
#include <string.h>

void refuse(struct exchange *exchange, enum http_status status, const char *format, ...) {
    if (is_refused(exchange))
        return;
    va_list arguments;
    va_start(arguments, format);
    error_set_list(&exchange->error, format, arguments);
    va_end(arguments);
    exchange->status = status;
}

void refuse_with(struct exchange *exchange, enum http_status status, const quern_error *cause) {
    refuse(exchange, cause->out_of_memory ? HTTP_FAILED : status, "%s", cause->message);
}

void refuse_long_prompt(struct exchange *exchange, size_t tokens, size_t limit,
                        const char *advice) {
    /* Agents look for these words. */
    REFUSE(exchange,
           "prompt is too long: %zu tokens > %zu maximum, so it exceeds the available "
           "context size%s",
           tokens, limit, advice);
    exchange->excess_tokens = tokens;
    exchange->error_code = "context_length_exceeded";
}

bool check_memory(struct exchange *exchange, bool allocated) {
    if (!allocated)
        refuse(exchange, HTTP_FAILED, "out of memory");
    return allocated;
}

bool check_client(struct exchange *exchange) {
    if (exchange->is_cancelled && *exchange->is_cancelled)
        REFUSE(exchange, "the request was cancelled");
    else if (!exchange->is_cancelled && os_peer_has_hung_up(exchange->socket))
        REFUSE(exchange, "the client hung up");
    return !is_refused(exchange);
}

void put_refusal(struct exchange *exchange) {
    static const char *const types[HTTP_UNAVAILABLE + 1] = {
        [HTTP_UNAUTHORIZED] = "authentication_error",
        [HTTP_FORBIDDEN] = "permission_error",
        [HTTP_NOT_FOUND] = "not_found_error",
        [HTTP_TOO_LARGE] = "request_too_large",
        [HTTP_FAILED] = "api_error",
        [HTTP_UNAVAILABLE] = "overloaded_error"};
    const char *type = types[exchange->status] ? types[exchange->status] : "invalid_request_error";
    /* llama.cpp's type for it is unknown to Anthropic's clients. */
    if (exchange->excess_tokens && !starts_with(exchange->path, "/messages"))
        type = "exceed_context_size_error";
    put(&exchange->out, "{'type':'error','error':{'type':%s,'message':%s,'code':%s,'param':null",
        type, exchange->error.message, exchange->error_code);
    if (exchange->error_code) /* where Anthropic's clients look for it */
        put(&exchange->out, ",'details':{'error_code':%s}", exchange->error_code);
    if (exchange->excess_tokens)
        put(&exchange->out, ",'n_prompt_tokens':%zu,'n_ctx':%zu", exchange->excess_tokens,
            exchange->model->context_size);
    put(&exchange->out, "}}");
}

const char *query_argument(const struct exchange *exchange, const char *name) {
    return MHD_lookup_connection_value(exchange->connection, MHD_GET_ARGUMENT_KIND, name);
}

json_object *any_field(json_object *object, const char *key) {
    return json_object_object_get(object, key);
}

json_object *required_field(struct exchange *exchange, json_object *object, const char *key) {
    json_object *value = any_field(object, key);
    if (!value)
        REFUSE(exchange, "'%s' is missing", key);
    return value;
}

json_object *typed_field(struct exchange *exchange, json_object *object, const char *key,
                         json_type type) {
    static const char *const names[] = {[json_type_boolean] = "true or false",
                                        [json_type_double] = "a number",
                                        [json_type_object] = "an object",
                                        [json_type_array] = "an array",
                                        [json_type_string] = "a string"};
    json_object *value = any_field(object, key);
    if (!value || json_object_is_type(value, type) ||
        (type == json_type_double && json_object_is_type(value, json_type_int)))
        return value;
    REFUSE(exchange, "'%s' must be %s", key, names[type]);
    return NULL;
}

const char *text_field(struct exchange *exchange, json_object *object, const char *key,
                       const char *fallback) {
    json_object *value = typed_field(exchange, object, key, json_type_string);
    if (!value)
        return fallback;
    const char *text = json_object_get_string(value);
    if (strlen(text) != (size_t)json_object_get_string_len(value))
        REFUSE(exchange, "'%s' cannot hold \\u0000", key);
    return text;
}

/* Some clients write a flag as 0 or 1, or in quotes. */
bool flag_field(struct exchange *exchange, json_object *object, const char *key, bool fallback) {
    json_object *value = any_field(object, key);
    if (json_object_is_type(value, json_type_int) && (uint64_t)json_object_get_int64(value) <= 1)
        return json_object_get_boolean(value);
    const char *word = json_member_string(object, key);
    if (word && (strcmp(word, "true") == 0 || strcmp(word, "false") == 0))
        return *word == 't';
    value = typed_field(exchange, object, key, json_type_boolean);
    return value ? json_object_get_boolean(value) : fallback;
}

float number_field(struct exchange *exchange, json_object *object, const char *key,
                   float fallback) {
    json_object *value = typed_field(exchange, object, key, json_type_double);
    return value ? (float)json_object_get_double(value) : fallback;
}

int64_t integer_field(struct exchange *exchange, json_object *object, const char *key, int64_t min,
                      int64_t max, int64_t fallback) {
    json_object *value = typed_field(exchange, object, key, json_type_double);
    if (!value)
        return fallback;
    double real = json_object_get_double(value);
    /* json-c saturates, except at 2^63 itself. */
    int64_t whole = real >= 0x1p63 || isnan(real) ? INT64_MAX : json_object_get_int64(value);
    if (real != floor(real))
        REFUSE(exchange, "'%s' must be a whole number", key);
    else if (whole < min || whole > max)
        REFUSE(exchange, "'%s' must be at %s %lld", key, whole < min ? "least" : "most",
               (long long)(whole < min ? min : max));
    else
        return whole;
    return fallback;
}

int32_t count_field(struct exchange *exchange, const char *key, int32_t fallback) {
    int64_t count = integer_field(exchange, exchange->body, key, -1, INT64_MAX, fallback);
    return count < INT32_MAX ? (int32_t)count : INT32_MAX;
}

json_object *string_field(struct exchange *exchange, json_object *object, const char *key) {
    required_field(exchange, object, key);
    return typed_field(exchange, object, key, json_type_string);
}

bool is_string(json_object *value) {
    return json_object_is_type(value, json_type_string);
}

bool is_array(json_object *value) {
    return json_object_is_type(value, json_type_array);
}

bool has_type(json_object *object, const char *type) {
    const char *actual = json_member_string(object, "type");
    return actual && strcmp(actual, type) == 0;
}

size_t length_of(json_object *array) {
    return is_array(array) ? json_object_array_length(array) : 0;
}

json_object *item_at(json_object *array, size_t index) {
    return index < length_of(array) ? json_object_array_get_idx(array, index) : NULL;
}

bool lists_word(json_object *array, const char *word) {
    for (size_t i = 0; i < length_of(array); i++)
        if (is_string(item_at(array, i)) &&
            !strcmp(json_object_get_string(item_at(array, i)), word))
            return true;
    return false;
}
