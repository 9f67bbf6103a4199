/* The responses that later requests may continue. Each holds only its own items and names the one
 * before it, so a conversation takes memory in proportion to its length. */
#ifndef QUERN_SERVER_PROTOCOLS_RESPONSE_STORE_H
#define QUERN_SERVER_PROTOCOLS_RESPONSE_STORE_H

#include "base/unicode.h"
#include "os/thread.h"

enum { MAX_STORED_RESPONSES = 10000, RESPONSE_ID_SIZE = 32, RESPONSE_BUCKETS = 1024 };

struct stored_response {
    char id[RESPONSE_ID_SIZE], previous_id[RESPONSE_ID_SIZE]; /* the second may be "" */
    const char *key;                                          /* the API key that made it */
    bool is_private;                                          /* stays out of the prefix cache */
    size_t outputs;                                           /* how many of its items */
    /* The store sets the rest. */
    struct slice json;
    struct slice *items; /* of its output, and then of its input */
    size_t item_count, bytes;
    struct stored_response *older, *newer, *next_in_bucket;
    struct stored_response *next_turn; /* see response_store_chain */
};

/* Start from {0}. Hold the lock for each call, and for as long as its result is read. */
struct response_store {
    os_mutex lock;
    struct stored_response *buckets[RESPONSE_BUCKETS];
    struct stored_response *oldest, *newest; /* by their last use */
    size_t count, bytes;
};

/* Copies `response`, and evicts the least recently used to stay within `limit` bytes. `lines` has
 * the response's JSON and then each item's, and each ends in a newline. *is_kept is false if it
 * would not fit together with the responses before it. Fails only for lack of memory. */
bool response_store_add(struct response_store *store, const struct stored_response *response,
                        struct slice lines, uint64_t limit, bool *is_kept);
/* NULL if there is none, or another key made it. */
struct stored_response *response_store_find(struct response_store *store, const char *key,
                                            const char *id);
/* Puts it last in the order of eviction. */
void response_store_use(struct response_store *store, struct stored_response *response);
/* Marks `last` and the responses before it as used. Returns the earliest that is still stored,
 * from which `next_turn` leads to `last`. It has a `previous_id` only if the chain is broken. */
struct stored_response *response_store_chain(struct response_store *store,
                                             struct stored_response *last);
void response_store_remove(struct response_store *store, struct stored_response *response);
void response_store_clear(struct response_store *store);

#endif
