/* What the stages do to their pages and recurrent states. */
#include "engine/memory/devices.h"

#include "base/bytes.h"
#include "base/memory.h"
#include "model/identity.h"

/* In canonical form, a stage's layers are a piece of each position. */
static void move_page(const struct stages *stages, const struct stage *stage,
                      const struct order *order) {
    const struct kv_layout *shape = &stages->shapes[order->which];
    struct kv_cache *cache = stage->forward.caches[order->which];
    struct slots slots = stage->forward.part->slots[order->which];
    size_t whole = kv_position_bytes(shape), layer = whole / shape->layers;
    size_t own = slots.count * layer;
    if (order->kind == READ_PAGE)
        stage->backend->kv_cache_read(cache, order->target, order->source, stages->page);
    for (size_t i = 0; i < order->source; i++) {
        uint8_t *piece = order->data + i * whole + slots.first * layer;
        if (order->kind == READ_PAGE)
            memcpy(piece, stages->page + i * own, own);
        else
            memcpy(stages->page + i * own, piece, own);
    }
    if (order->kind == WRITE_PAGE)
        stage->backend->kv_cache_write(cache, order->target, order->source, stages->page);
}

static bool obey_for_page(const struct stages *stages, struct stage *stage,
                          const struct order *order, quern_error *error) {
    struct kv_cache *cache = stage->forward.caches[order->which];
    if (!cache)
        return true;
    if (order->kind == ADD_PAGE)
        return stage->backend->kv_cache_alloc_page(cache, order->target, error);
    if (order->kind == FREE_PAGE)
        stage->backend->kv_cache_free_page(cache, order->target);
    else if (order->kind == COPY_PAGE)
        stage->backend->kv_cache_copy_page(cache, order->target, order->source);
    else
        move_page(stages, stage, order);
    return true;
}

static bool obey_for_state(const struct stages *stages, struct stage *stage,
                           const struct order *order, quern_error *error) {
    struct backend *backend = stage->backend;
    struct slots slots = stage->forward.part->slots[MIXER_DELTA];
    if (!slots.count)
        return true;
    if (!mem_reserve((void *)&stage->states, &stage->state_capacity, order->target + 1,
                     sizeof(struct rows *), error))
        return false;
    while (stage->state_count <= order->target)
        stage->states[stage->state_count++] = NULL;
    struct rows **state = &stage->states[order->target];
    size_t floats = delta_state_floats(&stages->model->settings.delta);
    size_t row = order->which - slots.first; /* wraps for an earlier stage's */
    if (order->kind == NEW_STATE || order->kind == FREE_STATE) {
        backend->rows_free(*state);
        *state = NULL;
    }
    if (order->kind == NEW_STATE) {
        if (!(*state = backend->rows_new(backend, slots.count, floats, error)))
            return false;
        if (order->source)
            backend->rows_copy(*state, stage->states[order->source]);
    } else if (order->kind == READ_STATE && row < slots.count) {
        type_by_id(TYPE_F32)->encode(backend->rows_read(*state, row), NULL, floats, order->data);
    } else if (order->kind == WRITE_STATE && row < slots.count) {
        type_decode(type_by_id(TYPE_F32), order->data, floats, stages->row);
        backend->rows_write(*state, row, stages->row);
    }
    return true;
}

static bool add_digest(const struct stages *stages, const struct stage *stage, uint8_t *bytes,
                       quern_error *error) {
    uint64_t digest;
    if (!part_digest(stages->model, stage->forward.part, &digest, error))
        return false;
    store_le64(bytes, load_le64(bytes) + digest);
    return true;
}

bool stages_obey(struct stages *stages, const struct order *order, quern_error *error) {
    for (struct stage *stage = stages->sides; stage < stages->sides + SIDES; stage++) {
        if (!stage->backend)
            continue;
        if (!(order->kind == IDENTIFY    ? add_digest(stages, stage, order->data, error)
              : order->kind >= NEW_STATE ? obey_for_state(stages, stage, order, error)
                                         : obey_for_page(stages, stage, order, error)))
            return false;
    }
    return !order->data || stages_finish(stages, error);
}
