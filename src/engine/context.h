/* Contexts, and the sequences that share their pages. */
#ifndef QUERN_ENGINE_CONTEXT_H
#define QUERN_ENGINE_CONTEXT_H

#include "engine/images/encoder.h"
#include "engine/memory/pages.h"
#include "engine/mtp/feed.h"

#define DEFAULT_MICRO_BATCH 512

struct quern_context {
    const quern_model *model;
    struct runner runner;
    size_t limit, micro_batch;
    size_t shared_limit; /* for a scheduler's jobs together; learned positions do not bound it */
    struct page_pool pools[MAX_KV_CACHES];
    size_t pool_count;
    bool *states; /* which numbers are in use, from 1 on */
    size_t state_count, state_capacity;
    size_t result_count;
    quern_sequence *unsettled; /* a list of the sequences that have tentative tokens */
    struct loan *loan;         /* its model's */
    uint64_t borrowed_bytes;
    size_t planned_rows; /* of the last step's micro-batches */
    struct image_encoder encoder;
    struct mtp_feed mtp;

    uint64_t steps;
    uint64_t identity, identity_v1; /* 0 until a saved state needs them */
};

/* See memory/journal.h. */
struct tentative_tokens {
    size_t wanted;        /* this many of the last tokens of its next step, in one micro-batch */
    size_t count;         /* at the end of the sequence */
    size_t journal_token; /* where they start in the journal */
    quern_sequence *next; /* in the context's list */
};

struct quern_sequence {
    quern_context *context;
    quern_token *tokens;
    size_t count, token_capacity;
    struct media_span *spans; /* past `count` too, for the tokens that are yet to come */
    size_t span_count, span_capacity;
    quern_adapter *adapter; /* kept; may be NULL */
    uint64_t salt;
    struct page_table tables[MAX_KV_CACHES];
    uint32_t state;      /* the number of its recurrent layers' state; 0 while it has none */
    size_t second_start; /* as in quern_text */
    struct tentative_tokens tentative;
    struct mtp_track mtp;

    uint64_t last_step;
    size_t count_before_step;
};

bool context_options_check(const quern_context_options *options, quern_error *error);
size_t default_micro_batch(const quern_model *model);
/* The longest sequence that this config and these options allow. */
size_t context_limit(const struct model_config *config, const quern_context_options *options);

/* How many pages of tokens the fullest KV cache holds, leaving out `spare` of its own pages. */
size_t context_pages_used(const quern_context *context, size_t spare);
/* What one position takes in all the KV caches together. */
size_t context_position_bytes(const quern_context *context);
void context_observe_inputs(quern_context *context, input_observer *observer, void *user);

/* As quern_step, for any kind of result, which quern_logits then reads. With `from_start`, an
 * input's logit_rows count from its first token. */
bool context_step(quern_context *context, const quern_input *inputs, size_t input_count,
                  enum forward_result result, bool from_start, quern_error *error);

/* What a step would refuse. */
bool context_predicts(const quern_context *context, quern_error *error);
bool context_knows(const quern_context *context, const quern_token *tokens, size_t count,
                   quern_error *error);

/* Sets the identity, which reads all the weights the first time. */
bool context_identify(quern_context *context, quern_error *error);
/* Whether the file starts as a saved state does, of any model. */
bool is_saved_state(const char *path);
/* The size of a saved state of that many tokens and media spans. */
uint64_t state_bytes(const quern_context *context, size_t count, size_t span_count);
/* What a saved state holds; nothing if this context cannot restore it. Another model's state may
 * pass for one with a salt that no adapter has. */
struct sequence_content state_content(quern_context *context, const char *path);
void state_content_free(struct sequence_content content);

/* What the sequence has evaluated. It lasts until the sequence changes. */
struct sequence_content sequence_content(const quern_sequence *sequence);
/* How many of its tokens the sequence could keep, to go on as `content`. */
size_t sequence_reusable(const quern_sequence *sequence, struct sequence_content content);
/* Keeps those, and takes the content's media spans and adapter for the steps that follow. */
bool sequence_follow(quern_sequence *sequence, struct sequence_content content, quern_error *error);
/* Adds a span, after the others, for tokens that are yet to come. */
bool sequence_add_media(quern_sequence *sequence, struct media_span span, quern_error *error);
/* Forgets the spans whose tokens it does not have, and all that the others borrowed. */
void sequence_forget_pending_media(quern_sequence *sequence);
/* Fails if `more` tokens would take the sequence past the context's limit. */
bool sequence_admits(const quern_sequence *sequence, size_t more, quern_error *error);
/* Gives the sequence room of its own for `more` tokens. */
bool sequence_reserve(quern_sequence *sequence, size_t more, quern_error *error);
/* Releases what a sliding window has left behind, but for enough to go back by a page. */
void sequence_slide(quern_sequence *sequence);
/* Forgets tokens, and room, past `count`; or all of them, if it cannot go back that far. */
void sequence_rewind(quern_sequence *sequence, size_t count);

#endif
