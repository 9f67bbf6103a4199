/* Speculative decoding. A step also evaluates guesses at the next tokens, and each right guess
 * saves a step. Every token is still sampled from the model's own logits, so no output changes. */
#ifndef QUERN_DRAFT_H
#define QUERN_DRAFT_H

#include "quern.h"

#ifdef __cplusplus
extern "C" {
#endif

/* What lasts from one reply to the next. It belongs to its context's thread. */
typedef struct quern_drafter quern_drafter;
/* One reply. It belongs to that thread too. */
typedef struct quern_draft quern_draft;

#define QUERN_MAX_DRAFT 32

/* All zeros makes no guesses. */
typedef struct quern_draft_options {
    bool ngrams;            /* guess what followed the latest tokens when they came before */
    quern_context *context; /* of a smaller model that guesses, and that must outlive the drafter */
    int32_t most;           /* guesses in a step; by default 16, and never past QUERN_MAX_DRAFT */
    int32_t least;          /* a step has this many, or none */
    float least_probability; /* that a head or the smaller model must give a guess */
    quern_reporter reporter; /* hears if either fails, since a reply goes on without it */
    bool mtp;                /* guess with the model's next-token head, if it was opened with one */
    /* Do not time the steps to learn what guesses cost. A reply then makes the same ones each time.
     */
    bool assume_costs;
    uint8_t unused[6];
    uint64_t reserved[15];
} quern_draft_options;

typedef struct quern_draft_counts {
    size_t drafted, accepted;
} quern_draft_counts;

/* Fails if the smaller model has another vocabulary. */
quern_drafter *quern_drafter_new(quern_context *context, const quern_draft_options *options,
                                 quern_error *error);
void quern_drafter_free(quern_drafter *drafter);

/* Takes charge of *sequence, which it may replace, and of the context's steps until it is finished.
 * The smaller model's guesses are drawn by the reply's own sampler. */
quern_draft *quern_draft_new(quern_drafter *drafter, quern_sequence **sequence,
                             quern_sampler *sampler, quern_error *error);
/* Appends a token, and returns the logits that follow it, which last until the next call. That
 * takes a step unless the token was guessed. At most `more` tokens will be appended after it. */
const float *quern_draft_append(quern_draft *draft, quern_token token, size_t more,
                                quern_error *error);
/* The sequence's tokens and those appended; valid until the next is. */
const quern_token *quern_draft_tokens(const quern_draft *draft, size_t *count);
quern_draft_counts quern_draft_describe(const quern_draft *draft);
/* Leaves just those tokens in the sequence. */
bool quern_draft_finish(quern_draft *draft, quern_error *error);
void quern_draft_free(quern_draft *draft);

#ifdef __cplusplus
}
#endif

#endif
