#include "engine/memory/memory_op.h"

#include "base/bytes.h"
#include "base/memory.h"
#include "engine/memory/migration.h"
#include "model/identity.h"

/* In canonical form, a device's layers are a slice of each position. */
static void move_page(const struct runner *runner, const struct device_context *device,
                      const struct memory_op *op) {
    const struct kv_layout *layout = &runner->layouts[op->which];
    struct kv_cache *cache = device->caches[op->which];
    struct slots slots = device->weights->slots[op->which];
    size_t whole = kv_position_bytes(layout), layer = whole / layout->layers;
    size_t own = slots.count * layer;
    if (op->kind == READ_PAGE)
        device->backend->kv_cache_read(cache, op->target, op->source, runner->page);
    if (op->kind == MIGRATE_PAGE)
        migrate_page(runner, device, op->which, op->source, op->data);
    for (size_t i = 0; op->kind != MIGRATE_PAGE && i < op->source; i++) {
        uint8_t *piece = op->data + i * whole + slots.first * layer;
        if (op->kind == READ_PAGE)
            memcpy(piece, runner->page + i * own, own);
        else
            memcpy(runner->page + i * own, piece, own);
    }
    if (op->kind != READ_PAGE)
        device->backend->kv_cache_write(cache, op->target, op->source, runner->page);
}

static bool apply_to_page(const struct runner *runner, struct device_context *device,
                          const struct memory_op *op, quern_error *error) {
    struct kv_cache *cache = device->caches[op->which];
    if (!cache)
        return true;
    if (op->kind == ALLOC_PAGE)
        return device->backend->kv_cache_alloc_page(cache, op->target, error);
    if (op->kind == FREE_PAGE)
        device->backend->kv_cache_free_page(cache, op->target);
    else if (op->kind == COPY_PAGE)
        device->backend->kv_cache_copy_page(cache, op->target, op->source);
    else
        move_page(runner, device, op);
    return true;
}

/* A state has a row for each of the device's recurrent layers, as wide as the widest needs. */
static void move_state(const struct runner *runner, const struct device_context *device,
                       struct rows *state, const struct memory_op *op) {
    const struct layer_config *layer = &runner->model->config.layers[op->which];
    struct slots slots = device->weights->slots[RECURRENT];
    size_t floats = layer->state.recurrent_floats;
    size_t row = layer->recurrent_slot - slots.first; /* wraps for an earlier device's layer */
    if (row >= slots.count)
        return;
    if (op->kind == READ_STATE) {
        type_encode(type_by_id(TYPE_F32), device->backend->rows_read(state, row), NULL, floats,
                    op->data);
    } else {
        type_decode(type_by_id(TYPE_F32), op->data, floats, runner->row);
        device->backend->rows_write(state, row, runner->row);
    }
}

static bool apply_to_state(const struct runner *runner, struct device_context *device,
                           const struct memory_op *op, quern_error *error) {
    struct backend *backend = device->backend;
    struct slots slots = device->weights->slots[RECURRENT];
    if (!slots.count)
        return true;
    if (!mem_reserve((void *)&device->states, &device->state_capacity, op->target + 1,
                     sizeof(struct rows *), error))
        return false;
    while (device->state_count <= op->target)
        device->states[device->state_count++] = NULL;
    struct rows **state = &device->states[op->target];
    if (op->kind == READ_STATE || op->kind == WRITE_STATE) {
        move_state(runner, device, *state, op);
        return true;
    }
    backend->rows_free(*state);
    *state = NULL;
    if (op->kind == FREE_STATE)
        return true;
    *state = backend->rows_new(backend, slots.count, runner->model->config.recurrent_floats, error);
    if (*state && op->source)
        backend->rows_copy(*state, device->states[op->source]);
    return *state != NULL;
}

static bool add_digest(const struct runner *runner, const struct device_context *device,
                       uint8_t *bytes, quern_error *error) {
    uint64_t digest;
    if (!weights_digest(runner->model, device->weights, &digest, error))
        return false;
    store_le64(bytes, load_le64(bytes) + digest);
    return true;
}

bool memory_apply(struct runner *runner, const struct memory_op *op, quern_error *error) {
    for (struct device_context *device = runner->forward.devices;
         device < runner->forward.devices + SIDES; device++) {
        if (!device->backend)
            continue;
        if (!(op->kind == IDENTIFY    ? add_digest(runner, device, op->data, error)
              : op->kind >= NEW_STATE ? apply_to_state(runner, device, op, error)
                                      : apply_to_page(runner, device, op, error)))
            return false;
    }
    return !op->data || runner_finish(runner, error);
}
