#include "engine/context.h"

#include "base/memory.h"
#include "base/options.h"
#include "engine/pipeline/ranks.h"

size_t context_limit(const struct model_config *settings, const quern_context_options *options) {
    size_t limit = options->context > 0 ? (size_t)options->context : settings->context;
    /* Learned positions end where their table does. */
    return family_tensor(settings->family, ROLE_POSITION_EMBEDDING)
               ? min_size(limit, settings->positions)
               : limit;
}

quern_context *quern_context_new(quern_model *model, const quern_context_options *options,
                                 quern_error *error) {
    const quern_context_options defaults = {0};
    if (!options)
        options = &defaults;
    if (!OPTIONS_ARE_KNOWN(quern_context_options, options, error))
        return NULL;
    if (options->context < 0 || options->micro_batch < 0) {
        error_set(error, "the context and the micro-batch cannot be negative");
        return NULL;
    }
    quern_context *context = mem_alloc(1, sizeof *context, error);
    if (!context)
        return NULL;
    context->model = model;
    context->limit = context_limit(&model->settings, options);
    context->shared_limit = options->context > 0 ? (size_t)options->context : context->limit;
    context->micro_batch =
        options->micro_batch ? (size_t)options->micro_batch : DEFAULT_MICRO_BATCH;
    quern_context_options resolved = *options;
    resolved.context = (int32_t)context->limit;
    if (!stages_open(&context->stages, model, &resolved, error) ||
        (model->ranks && !(context->number = ranks_open_context(model->ranks, &context->stages,
                                                                context->limit, error)))) {
        quern_context_free(context);
        return NULL;
    }
    for (enum cache_kind kind = 0; kind < CACHE_KINDS; kind++)
        context->pools[kind] =
            (struct page_pool){context, kind, .shape = context->stages.shapes[kind]};
    return context;
}

void quern_context_free(quern_context *context) {
    if (!context)
        return;
    if (context->number)
        ranks_close_context(context->model->ranks, context->number);
    stages_close(&context->stages);
    for (int kind = 0; kind < CACHE_KINDS; kind++)
        free(context->pools[kind].users);
    free(context->states);
    free(context);
}

int32_t quern_context_limit(const quern_context *context) {
    return (int32_t)context->limit;
}

void context_observe_inputs(quern_context *context, input_observer *observer, void *user) {
    for (enum side side = HOST; side < SIDES; side++) {
        context->stages.sides[side].forward.observe_input = observer;
        context->stages.sides[side].forward.input_user = user;
    }
}

bool context_order(quern_context *context, struct order order, quern_error *error) {
    return stages_obey(&context->stages, &order, error) &&
           (!context->number || ranks_order(context->model->ranks, context->number, &order, error));
}
