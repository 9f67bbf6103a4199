/* The bytes of the host's memory that a context's sequences take, or will take. */
#ifndef QUERN_ENGINE_MEMORY_FOOTPRINT_H
#define QUERN_ENGINE_MEMORY_FOOTPRINT_H

#include "engine/context.h"

/* Its pages, spare ones included, its recurrent states and its rows of results. */
uint64_t context_footprint(const quern_context *context);
/* Frees the spare pages and the rows of results, so quern_logits has none afterwards. */
void context_trim(quern_context *context);

/* What a fork copies: a recurrent state, and what an MTP head has yet to read. */
uint64_t fork_footprint(const quern_context *context);
/* A sequence of `count` tokens, less the full pages of the first `shared`. The last `pending` are
 * yet to be evaluated, which a sliding window needs room for. */
uint64_t sequence_footprint(const quern_context *context, size_t count, size_t shared,
                            size_t pending);
/* The most by which the footprint grows when a sequence takes `more` tokens. */
uint64_t sequence_growth(const quern_sequence *sequence, size_t more);
/* Rows of floats, such as a step's results. */
uint64_t rows_footprint(size_t rows, size_t width);

/* How many positions two sequences of one context hold in the very same pages. */
size_t sequences_overlap(const quern_sequence *a, const quern_sequence *b);

#endif
