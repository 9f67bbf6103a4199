#include "engine/context.h"

#include "base/memory.h"

static const struct weight_type *cache_type(const char *name, quern_error *error) {
    const struct weight_type *type = type_by_name(name ? name : "f16");
    if (type && (type->id == TYPE_F16 || type->id == TYPE_F32))
        return type;
    error_set(error, "the cache type '%.40s' is not f16 or f32", name);
    return NULL;
}

bool context_cache_shape(const struct model_settings *settings,
                         const quern_context_options *options, struct cache_shape *shape,
                         quern_error *error) {
    *shape = (struct cache_shape){settings->layers, settings->kv_heads, settings->head_size,
                                  cache_type(options->key_type, error),
                                  cache_type(options->value_type, error)};
    return shape->key_type && shape->value_type;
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
    context->limit = options->context ? (size_t)options->context : model->settings.context;
    context->micro_batch =
        options->micro_batch ? (size_t)options->micro_batch : DEFAULT_MICRO_BATCH;
    context->forward.model = model;
    context->forward.observe_layer = options->observer;
    context->forward.layer_user = options->observer_user;
    rope_init(&context->forward.rope, model, context->limit);
    if (context_cache_shape(&model->settings, options, &context->shape, error))
        context->forward.cache = model->backend->cache_new(model->backend, &context->shape, error);
    if (context->forward.cache)
        return context;
    quern_context_free(context);
    return NULL;
}

void quern_context_free(quern_context *context) {
    if (!context)
        return;
    forward_release(&context->forward);
    context->backend->cache_free(context->forward.cache);
    context->backend->rows_free(context->logits);
    free(context->page_users);
    free(context);
}

int32_t quern_context_limit(const quern_context *context) {
    return (int32_t)context->limit;
}

void context_observe_inputs(quern_context *context, input_observer *observer, void *user) {
    context->forward.observe_input = observer;
    context->forward.input_user = user;
}
