/* Contexts, and the sequences that share their pages. */
#ifndef QUERN_ENGINE_CONTEXT_H
#define QUERN_ENGINE_CONTEXT_H

#include "model/forward.h"

#define DEFAULT_MICRO_BATCH 512

struct quern_context {
    struct forward forward;
    struct backend *backend;
    struct cache_shape shape;
    size_t limit, micro_batch;

    uint32_t *page_users; /* how many sequences hold each page */
    size_t page_count, page_capacity;
    size_t first_free_page; /* none before it is free */

    struct rows *logits;
    size_t logit_count, logit_capacity;

    uint64_t steps;
    uint64_t identity; /* 0 until a saved state needs it */
};

struct quern_sequence {
    quern_context *context;
    quern_token *tokens;
    size_t count, token_capacity;
    uint32_t *pages;
    size_t page_count, page_capacity;
    uint64_t last_step;
};

/* The cache that these settings and options call for. */
bool context_cache_shape(const struct model_settings *settings,
                         const quern_context_options *options, struct cache_shape *shape,
                         quern_error *error);

void context_observe_inputs(quern_context *context, input_observer *observer, void *user);

/* Gives the sequence room, in pages of its own, for `more` tokens. */
bool sequence_reserve(quern_sequence *sequence, size_t more, quern_error *error);
/* Forgets tokens, and room, past `count`. */
void sequence_truncate(quern_sequence *sequence, size_t count);

#endif
