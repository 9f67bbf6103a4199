/* Streams that outlive their connections, so that a client can come back for the rest. Each is
 * known by its conversation's id, and only to the API key that started it. */
#ifndef QUERN_SERVER_HTTP_REPLAYS_H
#define QUERN_SERVER_HTTP_REPLAYS_H

#include "os/thread.h"
#include "server/exchange.h"

/* Start from {0}. */
struct replays {
    os_mutex lock;
    os_condition changed;
    struct stream_replay *newest;
};

/* Cancels any other stream of that id. From now on only a cancellation ends the request. NULL after
 * a refusal. */
struct stream_replay *replay_start(struct exchange *exchange, const char *id);
/* Adds what exchange->out holds. */
void replay_record(struct stream_replay *replay, struct exchange *exchange);
void replay_end(struct exchange *exchange, struct stream_replay *replay);
/* Once no request is left. */
void replays_free(struct replays *replays);

void serve_replay(struct exchange *exchange);
void serve_replay_stop(struct exchange *exchange);
void serve_replay_lookup(struct exchange *exchange);

#endif
