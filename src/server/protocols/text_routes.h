/* The handlers of text_routes. */
#ifndef QUERN_SERVER_PROTOCOLS_TEXT_ROUTES_H
#define QUERN_SERVER_PROTOCOLS_TEXT_ROUTES_H

#include "server/routes.h"

extern const struct protocol chat_protocol, completions_protocol, messages_protocol, llama_protocol,
    infill_protocol;
route_handler serve_template, serve_input_tokens, serve_token_count, serve_embeddings,
    serve_embedding_rows, serve_rerank, serve_tokenize, serve_detokenize, serve_health, serve_props,
    serve_slots, serve_slot_action, serve_metrics, serve_page;

/* Reads the body as /v1/embeddings does, writes an array for each text, and counts the tokens. */
size_t put_embedding_arrays(struct exchange *exchange);

#endif
