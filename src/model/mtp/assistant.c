#include "model/mtp/assistant.h"

/* Both list the full layers' cache first. */
bool assistant_fits(const struct model_config *assistant, const struct model_config *target,
                    quern_error *error) {
    for (size_t i = 0; i < assistant->cache_count; i++) {
        const struct kv_layout *own = &assistant->caches[i], *lent = &target->caches[i];
        if (own->kv_heads != lent->kv_heads || own->key_size != lent->key_size ||
            own->window != lent->window)
            return FAIL(
                error,
                "it is for a model whose cache has %zu KV heads of size %zu and a window of "
                "%zu, and this model's has %zu, %zu and %zu",
                own->kv_heads, own->key_size, own->window, lent->kv_heads, lent->key_size,
                lent->window);
    }
    return true;
}

/* Queries must make up for the factors with which the target's keys were stored. */
static bool copy_balance(quern_model *assistant, const struct layer_config *layer,
                         const struct rows *balance, quern_error *error) {
    struct device_weights *own = &assistant->weights[HOST];
    struct rows *copy = own->layers[layer->index].balance = own->backend->rows_new(
        own->backend, BALANCE_ROWS, layer->state.kv_heads * layer->state.key_size, error);
    if (copy)
        own->backend->rows_copy(copy, balance);
    return copy != NULL;
}

bool assistant_link(quern_model *assistant, quern_error *error) {
    const quern_model *target = assistant->target;
    for (size_t i = 0; i < assistant->config.layer_count; i++) {
        struct layer_config *layer = &assistant->config.layers[i];
        struct cache_slot *place = &layer->caches[MAIN_CACHE];
        place->slot = target->config.caches[place->cache].layers - 1;
        size_t owner = kv_owner(&target->config, place->cache, place->slot)->index;
        const struct rows *balance = target->weights[HOST].layers[owner].balance;
        if (balance && !copy_balance(assistant, layer, balance, error))
            return false;
    }
    return true;
}
