#include "engine/memory/loan.h"

#include "backend/cpu/paging/paging.h"
#include "engine/memory/activations.h"
#include "engine/memory/footprint.h"
#include "os/memory.h"

/* Shrinking the cache loses what was in it, so it does not grow back by less than this part. */
enum { MIN_GROWTH_PARTS = 32 };
/* A batch that is this many times smaller than the last gives up that one's activations. */
enum { MUCH_SMALLER = 8, MIN_RELEASED_ROWS = 64 };

static size_t rows_held(const quern_context *context) {
    return context->runner.forward.devices[HOST].row_capacity;
}

void loan_grow(quern_context *context, uint64_t bytes) {
    struct loan *loan = context->loan;
    if (!loan->shared_bytes)
        return;
    loan->borrowed_bytes -= context->borrowed_bytes;
    context->borrowed_bytes =
        max_size(rows_held(context), context->planned_rows) * loan->activation_bytes;
    if (loan->covers_sequences)
        context->borrowed_bytes +=
            context_footprint(context) + encoder_bytes(&context->encoder) + bytes;
    loan->borrowed_bytes += context->borrowed_bytes;
    /* The back end keeps its scratch. */
    uint64_t used = loan->borrowed_bytes + loan->most_rows * loan->scratch_bytes;
    uint64_t left =
        max_size(loan->shared_bytes - min_size(loan->shared_bytes, used), loan->least_cache_bytes);
    left = min_size(left, context->model->paging.sizes.expert_bytes);
    if (left >= loan->cache_bytes &&
        left - loan->cache_bytes <= loan->cache_bytes / MIN_GROWTH_PARTS)
        return;
    if (left > loan->cache_bytes)
        os_trim_heap();
    loan->cache_bytes = left;
    cpu_resize_experts(context->model->weights[HOST].backend, left);
}

void loan_grow_sequence(const quern_sequence *sequence, size_t more) {
    if (sequence->context->loan->covers_sequences)
        loan_grow(sequence->context, sequence_growth(sequence, more));
}

void loan_begin_step(quern_context *context, size_t rows, size_t result_rows, size_t result_width) {
    struct loan *loan = context->loan;
    if (!loan->shared_bytes)
        return;
    struct forward *forward = &context->runner.forward;
    if (rows_held(context) >= max_size(MUCH_SMALLER * rows, MIN_RELEASED_ROWS))
        activations_release(forward);
    context->planned_rows = rows;
    loan->most_rows = max_size(loan->most_rows, rows);
    uint64_t held = rows_footprint(forward->output_capacity, forward->output_width);
    uint64_t results = rows_footprint(result_rows, result_width);
    loan_grow(context, results - min_size(results, held));
}
