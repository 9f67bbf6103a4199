#include "engine/context.h"

#include "base/memory.h"
#include "base/options.h"
#include "engine/pipeline/ranks.h"

size_t context_limit(const struct model_config *config, const quern_context_options *options) {
    size_t limit = options->context > 0 ? (size_t)options->context : config->context;
    /* Learned positions end where their table does. */
    return family_tensor(config->family, ROLE_POSITION_EMBEDDING)
               ? min_size(limit, config->positions)
               : limit;
}

size_t default_micro_batch(const quern_model *model) {
    return model->allowance.micro_batch ? model->allowance.micro_batch : DEFAULT_MICRO_BATCH;
}

bool context_options_check(const quern_context_options *options, quern_error *error) {
    return OPTIONS_ARE_KNOWN(quern_context_options, options, error) &&
           ((options->context >= 0 && options->micro_batch >= 0) ||
            FAIL(error, "the context and the micro-batch cannot be negative"));
}

quern_context *quern_context_new(quern_model *model, const quern_context_options *options,
                                 quern_error *error) {
    options = options ? options : &(quern_context_options){0};
    if (!context_options_check(options, error))
        return NULL;
    quern_context *context = mem_alloc(1, sizeof *context, error);
    if (!context)
        return NULL;
    context->model = context->encoder.model = model;
    context->loan = &model->allowance.loan;
    context->limit = context_limit(&model->config, options);
    context->shared_limit = options->context > 0 ? (size_t)options->context : context->limit;
    context->micro_batch =
        options->micro_batch ? (size_t)options->micro_batch : default_micro_batch(model);
    quern_context_options resolved = *options;
    resolved.context = (int32_t)context->limit;
    if (!runner_open(&context->runner, model, &resolved, error) ||
        (model->ranks && !ranks_open_context(&context->runner, context->limit, error))) {
        quern_context_free(context);
        return NULL;
    }
    /* RoPE's settings stay those of the model's own context, whatever the memory. */
    if (!options->context && model->allowance.context)
        context->limit = context->shared_limit = min_size(context->limit, model->allowance.context);
    context->encoder.is_exact = context->runner.layouts->key_type == KV_F32;
    context->pool_count = model->config.family->assists ? 0 : model->config.cache_count;
    for (uint32_t i = 0; i < context->pool_count; i++)
        context->pools[i] = (struct page_pool){
            .runner = &context->runner, .cache = i, .layout = context->runner.layouts[i]};
    return context;
}

void quern_context_free(quern_context *context) {
    if (!context)
        return;
    if (context->runner.rank_context)
        ranks_close_context(&context->runner);
    context->loan->borrowed_bytes -= context->borrowed_bytes;
    quern_context_free(context->mtp.head);
    free(context->mtp.rows);
    encoder_clear(&context->encoder);
    runner_close(&context->runner);
    for (size_t cache = 0; cache < context->pool_count; cache++)
        free(context->pools[cache].users);
    free(context->states);
    free(context);
}

int32_t quern_context_limit(const quern_context *context) {
    return (int32_t)context->limit;
}

size_t context_pages_used(const quern_context *context, size_t spare) {
    /* The pages of a cache with still larger groups are too coarse to count by. */
    size_t finest = SIZE_MAX, pages = 0;
    const struct page_pool *end = context->pools + context->pool_count;
    for (const struct page_pool *pool = context->pools; pool < end; pool++)
        if (!pool->layout.window)
            finest = min_size(finest, max_size(pool->layout.ratio, 1));
    for (const struct page_pool *pool = context->pools; pool < end; pool++) {
        size_t ratio = max_size(pool->layout.ratio, 1), used = pages_used(pool);
        if (ratio <= finest)
            pages = max_size(pages, (used - min_size(used, spare)) * ratio);
    }
    return pages;
}

size_t context_position_bytes(const quern_context *context) {
    size_t bytes = 0;
    for (size_t i = 0; i < context->pool_count; i++)
        bytes +=
            kv_entries(&context->pools[i].layout, kv_position_bytes(&context->pools[i].layout));
    return bytes;
}

void context_observe_inputs(quern_context *context, input_observer *observer, void *user) {
    context->runner.forward.observe_input = observer;
    context->runner.forward.input_user = user;
}
