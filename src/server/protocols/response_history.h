/* What the Responses API does with its store. */
#ifndef QUERN_SERVER_PROTOCOLS_RESPONSE_HISTORY_H
#define QUERN_SERVER_PROTOCOLS_RESPONSE_HISTORY_H

#include "server/generation.h"

/* Rewrites the body's "input" as a client would send it to a server that stores nothing: with the
 * history of previous_response_id in front, and each item_reference replaced by its item. */
void expand_input(struct generation *generation);
/* `lines` has the response and then each item of its output, as lines of JSON. This adds the input
 * to it, and frees it. Returns whether the response is now stored. */
bool store_response(struct generation *generation, struct json_writer *lines);

/* The routes under /responses/ID. */
void serve_stored_response(struct exchange *exchange);
void serve_response_deletion(struct exchange *exchange);
void serve_input_items(struct exchange *exchange);

#endif
