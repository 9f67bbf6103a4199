#include "engine/memory/migration.h"

static enum kv_type type_v1(enum kv_type type) {
    return type == KV_I16 ? KV_F16 : type == KV_Q8 ? KV_Q8_BLOCKS : type;
}

struct kv_layout kv_layout_v1(struct kv_layout layout) {
    layout.key_type = type_v1(layout.key_type);
    layout.value_type = type_v1(layout.value_type);
    return layout;
}

/* Moves both pointers past the head. `balance` may be NULL. */
static void migrate_head(enum kv_type type, enum kv_part part, size_t size, const float *balance,
                         const uint8_t **from, uint8_t **to) {
    float values[MAX_HEAD_SIZE];
    if (kv_is_integer(type)) {
        kv_decode(type_v1(type), *from, size, values);
        for (size_t i = 0; balance && i < size; i++)
            values[i] *= balance[i];
        kv_encode(type, part, values, size, *to);
    } else {
        memcpy(*to, *from, kv_head_bytes(type, size));
    }
    *from += kv_head_bytes(type_v1(type), size);
    *to += kv_head_bytes(type, size);
}

void migrate_page(const struct runner *runner, const struct device_context *device, size_t cache,
                  size_t count, const uint8_t *data) {
    const struct kv_layout *layout = &runner->layouts[cache], old = kv_layout_v1(*layout);
    struct slots slots = device->weights->slots[cache];
    size_t old_bytes = kv_position_bytes(&old) / old.layers;
    size_t new_bytes = kv_position_bytes(layout) / layout->layers;
    for (size_t slot = 0; slot < slots.count; slot++) {
        size_t layer = kv_owner(&runner->model->config, cache, slots.first + slot)->index;
        const struct rows *rows = device->weights->layers[layer].balance;
        const float *balance = rows ? device->backend->rows_read(rows, BALANCE_KEYS) : NULL;
        for (size_t i = 0; i < count; i++) {
            const uint8_t *from = data + (i * old.layers + slots.first + slot) * old_bytes;
            uint8_t *to = runner->page + (i * slots.count + slot) * new_bytes;
            for (size_t head = 0; head < layout->kv_heads; head++) {
                migrate_head(layout->key_type, KV_KEY, layout->key_size,
                             balance ? balance + head * layout->key_size : NULL, &from, &to);
                migrate_head(layout->value_type, KV_VALUE, layout->value_size, NULL, &from, &to);
            }
        }
    }
}
