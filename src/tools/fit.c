#include "tools/fit.h"

#include "backend/cpu/cpu.h"
#include "base/machine.h"
#include "base/memory.h"
#include "engine/context.h"
#include "text/tokenizer.h"

/* A row of logits, and the sampler's copy, weights and candidates. */
#define BYTES_PER_LOGIT (5 * sizeof(float))

struct plan {
    struct model_settings settings;
    struct model_tensors tensors;
    struct cache_shape caches[CACHE_KINDS];
    size_t micro_batch;
    int threads;
    uint64_t program;
};

/* A window starts within a page, and has another to go back by. Beside it is the micro-batch in
 * hand or, during a long reply, the window of the checkpoint. */
static size_t positions_held(const struct plan *plan, size_t window, size_t context) {
    size_t kept = round_up(window, PAGE_POSITIONS) + 2 * PAGE_POSITIONS;
    return window ? min_size(context, kept + max_size(plan->micro_batch, kept)) : context;
}

/* A model that cannot rewind has a checkpoint: a fork made at the end of the prompt. */
static uint64_t cache_bytes(const struct plan *plan, size_t context) {
    uint64_t bytes = 2 * plan->settings.slots[MIXER_DELTA] *
                     delta_state_floats(&plan->settings.delta) * sizeof(float);
    for (const struct cache_shape *shape = plan->caches; shape < plan->caches + CACHE_KINDS;
         shape++)
        bytes += (uint64_t)round_up(positions_held(plan, shape->window, context), PAGE_POSITIONS) *
                 cache_position_bytes(shape);
    return bytes;
}

static struct memory_needs needs_for(const struct plan *plan, size_t context) {
    const struct model_settings *settings = &plan->settings;
    /* An encoder takes a text whole, and gives a state for each token. */
    size_t rows = (settings->is_encoder ? max_size : min_size)(plan->micro_batch, context);
    size_t results = settings->is_encoder ? rows * settings->width * sizeof(float)
                                          : settings->vocabulary * BYTES_PER_LOGIT;
    return (struct memory_needs){
        .context = context,
        .weights = plan->tensors.bytes,
        .cache = cache_bytes(plan, settings->is_encoder ? rows : context),
        .working = rows * forward_token_bytes(settings) + results +
                   cpu_scratch_bytes(plan->tensors.sources, plan->tensors.matrix_count, rows,
                                     settings->routing.used, plan->threads),
        .program = plan->program};
}

static bool fits(const struct plan *plan, size_t context, uint64_t memory) {
    struct memory_needs needs = needs_for(plan, context);
    /* A product of a damaged file's sizes could wrap. */
    return cache_position_bytes(&plan->caches[CACHE_FULL]) <= memory / context &&
           memory_total(&needs) <= memory;
}

/* A shorter context is whole pages, since a part of one costs as much. */
static size_t longest_context(const struct plan *plan, size_t asked, uint64_t memory) {
    if (fits(plan, asked, memory))
        return asked;
    size_t fitting = 0, too_many = divide_up(asked, PAGE_POSITIONS);
    while (fitting + 1 < too_many) {
        size_t middle = (fitting + too_many) / 2;
        *(fits(plan, middle * PAGE_POSITIONS, memory) ? &fitting : &too_many) = middle;
    }
    return fitting * PAGE_POSITIONS;
}

/* Building the tokenizer both checks it and shows what it takes. */
static bool measure_program(const struct checkpoint *checkpoint, const quern_model_options *options,
                            uint64_t *bytes, quern_error *error) {
    quern_tokenizer *tokenizer =
        tokenizer_new(&checkpoint->meta, options->pretokenizer, &options->reporter, error);
    bool ok = tokenizer != NULL;
    *bytes = resident_memory();
    tokenizer_free(tokenizer);
    return ok;
}

bool fit_model(const char *source, const quern_model_options *model_options,
               const quern_context_options *context_options, uint64_t memory, struct fit *fit,
               quern_error *error) {
    struct checkpoint *checkpoint = model_open_checkpoint(source, model_options, error);
    if (!checkpoint)
        return false;
    struct plan plan = {
        .micro_batch = context_options->micro_batch > 0 ? (size_t)context_options->micro_batch
                                                        : DEFAULT_MICRO_BATCH,
        .threads = model_options->threads > 0 ? model_options->threads : usable_cores()};
    bool ok = settings_read(checkpoint, &plan.settings, error) &&
              rope_override(&plan.settings, model_options, error) &&
              model_find_tensors(checkpoint, &plan.settings, &plan.tensors, error) &&
              context_cache_shapes(&plan.settings, context_options, plan.caches, error) &&
              measure_program(checkpoint, model_options, &plan.program, error);
    if (ok) {
        size_t asked = context_limit(&plan.settings, context_options);
        fit->asked = needs_for(&plan, asked);
        fit->fitted = needs_for(&plan, longest_context(&plan, asked, memory));
    }
    model_tensors_free(&plan.tensors);
    checkpoint_free(checkpoint);
    return ok || FAIL_IN(error, "%s", source);
}
