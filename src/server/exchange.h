/* One request and its answer. The first refusal stands, so a route reads all that it needs and
 * asks once whether it went well. */
#ifndef QUERN_SERVER_EXCHANGE_H
#define QUERN_SERVER_EXCHANGE_H

#include "base/json.h"
#include "server/server.h"
#include "server/writer.h"

#include <stdatomic.h>

enum http_status {
    HTTP_OK = 200,
    HTTP_NO_CONTENT = 204,
    HTTP_MOVED = 308,
    HTTP_BAD_REQUEST = 400,
    HTTP_UNAUTHORIZED = 401,
    HTTP_FORBIDDEN = 403,
    HTTP_NOT_FOUND = 404,
    HTTP_WRONG_METHOD = 405,
    HTTP_TOO_LARGE = 413,
    HTTP_FAILED = 500,
    HTTP_UNSUPPORTED = 501,
    HTTP_UNAVAILABLE = 503
};

#define IGNORED_HEADER "Quern-Ignored"

/* An answer that is sent as it is made. */
struct stream {
    /* Writes what has happened to exchange->out, after a short wait if need be. False once all is
     * written, or the client has hung up. */
    bool (*advance)(void *state);
    void (*release)(void *state);
    void *state;
};

struct exchange {
    const struct server_options *options;
    const struct route *route; /* NULL for a preflight, and for some refusals */
    const char *path;          /* without /v1 */
    const char *key;           /* the API key that let the caller in, or "" */
    struct registry *registry; /* NULL while the server starts */
    struct response_store *responses;
    struct downloader *downloader;
    const struct served_model *model;
    double keep_seconds; /* how long the model then stays loaded: NAN as usual, or up to INFINITY */
    struct MHD_Connection *connection;
    struct lease lease;
    int socket;
    struct replays *replays;
    const atomic_bool *is_cancelled; /* if it is set, it counts in place of a hang-up */
    json_object *body;
    struct json_writer out;
    const char *content_type;
    const char *header_name; /* of one more header, or NULL */
    char header_value[256];
    struct stream stream; /* if it is set, the rest of the answer comes from it */
    enum http_status status;
    const char *error_code;
    size_t excess_tokens; /* of a prompt that is refused as too long */
    quern_error error;
    char ignored[1024]; /* the request's fields that are not honoured, for IGNORED_HEADER */
};

static inline bool is_refused(const struct exchange *exchange) {
    return exchange->status >= HTTP_BAD_REQUEST;
}

PRINTF_LIKE(3)
void refuse(struct exchange *exchange, enum http_status status, const char *format, ...);
#define REFUSE(exchange, ...) refuse(exchange, HTTP_BAD_REQUEST, __VA_ARGS__)
/* A lack of memory is the server's fault, whatever `status` says. */
void refuse_with(struct exchange *exchange, enum http_status status, const quern_error *cause);
/* The message ends with `advice`. */
void refuse_long_prompt(struct exchange *exchange, size_t tokens, size_t limit, const char *advice);
/* Returns `allocated`, and refuses unless it is true. */
bool check_memory(struct exchange *exchange, bool allocated);
/* Refuses if the client has hung up, and returns whether the answer is still wanted. */
bool check_client(struct exchange *exchange);
/* The refusal, in a form that both OpenAI's and Anthropic's clients read. */
void put_refusal(struct exchange *exchange);

/* NULL if the address has no such argument. */
const char *query_argument(const struct exchange *exchange, const char *name);

/* Fields of the request. One that is absent or null gives NULL or the fallback, and one of the
 * wrong type is refused as well. `object` may be NULL. */
json_object *any_field(json_object *object, const char *key);
json_object *required_field(struct exchange *exchange, json_object *object, const char *key);
json_object *typed_field(struct exchange *exchange, json_object *object, const char *key,
                         json_type type);
const char *text_field(struct exchange *exchange, json_object *object, const char *key,
                       const char *fallback);
bool flag_field(struct exchange *exchange, json_object *object, const char *key, bool fallback);
float number_field(struct exchange *exchange, json_object *object, const char *key, float fallback);
int64_t integer_field(struct exchange *exchange, json_object *object, const char *key, int64_t min,
                      int64_t max, int64_t fallback);
/* A number in the body itself, from -1 on. A larger one than INT32_MAX counts as that. */
int32_t count_field(struct exchange *exchange, const char *key, int32_t fallback);
/* A string that must be there. It may hold NUL. */
json_object *string_field(struct exchange *exchange, json_object *object, const char *key);

bool is_string(json_object *value);
bool is_array(json_object *value);
/* Whether the object's "type" is that. */
bool has_type(json_object *object, const char *type);
/* Whether it is an array that holds that string. */
bool lists_word(json_object *array, const char *word);
/* 0 for anything but an array. */
size_t length_of(json_object *array);
json_object *item_at(json_object *array, size_t index);

#endif
