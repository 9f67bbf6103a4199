/* Requests to the hub over HTTP, with their retries. */
#ifndef QUERN_HUB_CLIENT_H
#define QUERN_HUB_CLIENT_H

#include "base/json.h"
#include "hub/repo.h"

#include <curl/curl.h>

struct hub_client {
    CURL *curl;
    char *endpoint; /* ends in a slash */
    char *token;    /* or NULL */
    const struct hub_watcher *watcher;
    char detail[CURL_ERROR_SIZE];
};

/* Where an answer goes: to memory, or with `file` to the end of a partial download. */
struct sink {
    struct buffer text;
    const struct hub_repo *repo;
    const struct hub_file *file;
    FILE *stream; /* with no buffer, so that `size` is what the file holds */
    uint64_t size, limit;
    /* If set, the client that is to bring `text` up to a longer file's first `limit` bytes. */
    const struct hub_client *range_of;
    bool is_answered; /* the current request has begun to deliver */
    quern_error *error;
};

bool sink_empty(struct sink *sink);
/* Returns false, with errno as the cause. */
bool sink_cannot_store(const struct sink *sink);

/* If not `patient`, these give up at the first failure. A NULL url gives no JSON. */
bool hub_ask(struct hub_client *client, const char *url, struct sink *sink, bool patient);
json_object *hub_ask_json(struct hub_client *client, const char *url, bool patient,
                          quern_error *error);
/* Of the last answer; "" if it had none. */
const char *hub_answer_header(const struct hub_client *client, const char *name);

#endif
