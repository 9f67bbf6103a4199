/* A paged model's contexts borrow their memory from its cache of experts, so that the cache has all
 * that they are not using. These do nothing for any other model. */
#ifndef QUERN_ENGINE_MEMORY_LOAN_H
#define QUERN_ENGINE_MEMORY_LOAN_H

#include "engine/context.h"

/* Before the context's sequences, results or images grow by that much. */
void loan_grow(quern_context *context, uint64_t bytes);
void loan_grow_sequence(const quern_sequence *sequence, size_t more);
/* Before a step with micro-batches of up to `rows`. */
void loan_begin_step(quern_context *context, size_t rows, size_t result_rows, size_t result_width);

#endif
