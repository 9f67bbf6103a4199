#include "engine/context.h"

#include "base/memory.h"

static const struct weight_type *cache_type(const char *name, quern_error *error) {
    const struct weight_type *type = type_by_name(name ? name : "f16");
    if (type && (type->id == TYPE_F16 || type->id == TYPE_F32 || type->id == TYPE_Q8_0))
        return type;
    error_set(error, "the cache type '%.40s' is not f16, f32 or q8_0", name);
    return NULL;
}

bool context_cache_shapes(const struct model_settings *settings,
                          const quern_context_options *options,
                          struct cache_shape shapes[CACHE_KINDS], quern_error *error) {
    const struct weight_type *keys = cache_type(options->key_type, error);
    const struct weight_type *values = keys ? cache_type(options->value_type, error) : NULL;
    for (int kind = 0; values && kind < CACHE_KINDS; kind++) {
        const struct attention_settings *own = &settings->attention[kind];
        shapes[kind] = (struct cache_shape){settings->slots[kind],
                                            settings->heads,
                                            own->kv_heads,
                                            own->head_size,
                                            own->window,
                                            keys,
                                            values};
        if (shapes[kind].layers &&
            own->head_size % max_size(keys->block_values, values->block_values))
            return FAIL(
                error,
                "a q8_0 cache needs a head size that is a multiple of 32, and this model's is %zu",
                own->head_size);
    }
    return values != NULL;
}

size_t context_limit(const struct model_settings *settings, const quern_context_options *options) {
    size_t limit = options->context > 0 ? (size_t)options->context : settings->context;
    /* Learned positions end where their table does. */
    return family_tensor(settings->family, ROLE_POSITION_EMBEDDING)
               ? min_size(limit, settings->positions)
               : limit;
}

static bool open_caches(quern_context *context, const quern_context_options *options,
                        quern_error *error) {
    struct forward *forward = &context->forward;
    struct backend *backend = context->backend;
    struct cache_shape shapes[CACHE_KINDS];
    if (!context_cache_shapes(&forward->model->settings, options, shapes, error))
        return false;
    for (enum cache_kind kind = 0; kind < CACHE_KINDS; kind++) {
        rope_init(&forward->ropes[kind], forward->model, kind, context->limit);
        if (shapes[kind].layers &&
            !(forward->caches[kind] = backend->cache_new(backend, &shapes[kind], error)))
            return false;
        context->pools[kind] =
            (struct page_pool){backend, shapes[kind], .cache = forward->caches[kind]};
    }
    return true;
}

quern_context *quern_context_new(quern_model *model, const quern_context_options *options,
                                 quern_error *error) {
    const quern_context_options defaults = {0};
    if (!options)
        options = &defaults;
    if (options->context < 0 || options->micro_batch < 0) {
        error_set(error, "the context and the micro-batch cannot be negative");
        return NULL;
    }
    quern_context *context = mem_alloc(1, sizeof *context, error);
    if (!context)
        return NULL;
    context->backend = model->backend;
    context->limit = context_limit(&model->settings, options);
    context->shared_limit = options->context > 0 ? (size_t)options->context : context->limit;
    context->micro_batch =
        options->micro_batch ? (size_t)options->micro_batch : DEFAULT_MICRO_BATCH;
    context->forward.model = model;
    context->forward.observe_layer = options->observer;
    context->forward.layer_user = options->observer_user;
    if (open_caches(context, options, error))
        return context;
    quern_context_free(context);
    return NULL;
}

void quern_context_free(quern_context *context) {
    if (!context)
        return;
    forward_release(&context->forward);
    for (int kind = 0; kind < CACHE_KINDS; kind++) {
        context->backend->cache_free(context->forward.caches[kind]);
        free(context->pools[kind].users);
    }
    context->backend->rows_free(context->results);
    free(context);
}

int32_t quern_context_limit(const quern_context *context) {
    return (int32_t)context->limit;
}

void context_observe_inputs(quern_context *context, input_observer *observer, void *user) {
    context->forward.observe_input = observer;
    context->forward.input_user = user;
}
