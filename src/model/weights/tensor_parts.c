#include "model/weights/tensor_parts.h"

#include "base/memory.h"

static struct tensor *start(struct tensor_part *part, const struct tensor *whole,
                            tensor_reader *read) {
    *part = (struct tensor_part){.tensor = *whole, .whole = *whole, .row_step = 1};
    part->tensor.read = read;
    part->tensor.source = part;
    return &part->tensor;
}

static bool read_rows(const struct tensor *tensor, size_t first, size_t count, uint8_t *rows,
                      quern_error *error) {
    const struct tensor_part *part = tensor->source;
    size_t whole_rows = tensor_rows(&part->whole) / tensor->shape[2];
    for (size_t row = first, run; row < first + count; row += run) {
        size_t matrix = row / tensor->shape[1], within = row % tensor->shape[1];
        run = part->row_step > 1 ? 1 : min_size(first + count - row, tensor->shape[1] - within);
        size_t stored = matrix * whole_rows + part->first_row + within * part->row_step;
        if (!part->whole.read(&part->whole, stored, run,
                              rows + (row - first) * tensor_row_bytes(tensor), error))
            return false;
    }
    return true;
}

const struct tensor *part_of_rows(struct tensor_part *part, const struct tensor *whole,
                                  size_t first, size_t step, size_t count) {
    start(part, whole, read_rows)->shape[1] = count;
    part->first_row = first;
    part->row_step = step;
    return &part->tensor;
}

/* A key head has a query, a key, and the values and gates of its value heads; or their betas and
 * alphas. */
size_t row_by_key_head(const struct delta_shape *delta, enum tensor_role role, size_t row) {
    size_t sharing = delta->value_heads / delta->key_heads, size = delta->head_size;
    if (role == ROLE_DELTA_BETA || role == ROLE_DELTA_ALPHA)
        return (row / sharing * 2 + (role == ROLE_DELTA_ALPHA)) * sharing + row % sharing;
    size_t keys = delta->key_heads * size, values = sharing * size, step = 2 * (size + values);
    if (role == ROLE_DELTA_QKV && row < 2 * keys)
        return row % keys / size * step + row / keys * size + row % size;
    row -= role == ROLE_DELTA_QKV ? 2 * keys : 0;
    return row / values * step + 2 * size + (role == ROLE_DELTA_GATE) * values + row % values;
}

static bool read_by_key_head(const struct tensor *tensor, size_t first, size_t count, uint8_t *rows,
                             quern_error *error) {
    const struct tensor_part *part = tensor->source;
    for (size_t row = first; row < first + count; row++, rows += tensor_row_bytes(tensor))
        if (!part->whole.read(&part->whole, row_by_key_head(&part->delta, part->role, row), 1, rows,
                              error))
            return false;
    return true;
}

const struct tensor *part_by_key_head(struct tensor_part *part, const struct tensor *whole,
                                      const struct delta_shape *delta, enum tensor_role role,
                                      size_t count) {
    start(part, whole, read_by_key_head)->shape[1] = count;
    part->delta = *delta;
    part->role = role;
    return &part->tensor;
}

const struct tensor *part_as_stack(struct tensor_part *part, const struct tensor *whole,
                                   size_t count) {
    struct tensor *tensor = start(part, whole, read_rows);
    tensor->rank = 3;
    tensor->shape[1] = tensor_rows(whole) / count;
    tensor->shape[2] = count;
    tensor->shape[3] = 1;
    return tensor;
}

static bool read_transposed(const struct tensor *tensor, size_t first, size_t count, uint8_t *rows,
                            quern_error *error) {
    const struct tensor_part *part = tensor->source;
    size_t key_rows = tensor->shape[0], latent = tensor->shape[1];
    size_t head_rows = tensor_rows(&part->whole) / tensor->shape[2];
    float *head = mem_alloc(key_rows, (latent + 1) * sizeof(float), error);
    bool ok = head != NULL;
    for (size_t row = first; ok && row < first + count; row++, rows += tensor_row_bytes(tensor)) {
        float *column = head + key_rows * latent;
        if (row == first || row % latent == 0)
            ok = tensor_read_floats(&part->whole, row / latent * head_rows, key_rows, head, error);
        for (size_t i = 0; i < key_rows; i++)
            column[i] = head[i * latent + row % latent];
        type_encode(tensor->type, column, NULL, key_rows, rows);
    }
    free(head);
    return ok;
}

const struct tensor *part_of_latent_up(struct tensor_part *part, const struct tensor *whole,
                                       size_t heads, size_t key_rows, bool for_keys) {
    struct tensor *tensor = &part->tensor;
    part_as_stack(part, whole, heads);
    if (!for_keys) {
        part->first_row = key_rows;
        tensor->shape[1] -= key_rows;
        return tensor;
    }
    tensor->read = read_transposed;
    tensor->shape[0] = key_rows;
    tensor->shape[1] = whole->shape[0];
    tensor->scales = NULL;
    /* Blocks run the other way now, so they are made anew, with 8 bits to lose little more. */
    if (whole->scales || type_bytes(whole->type, MAX_BLOCK_VALUES) < 2 * MAX_BLOCK_VALUES)
        tensor->type = type_by_id(key_rows % 32 ? TYPE_F16 : TYPE_Q8_0);
    return tensor;
}

const struct tensor *part_keep(struct tensor_part *room, const struct tensor *tensor) {
    if (tensor->read != read_rows && tensor->read != read_by_key_head &&
        tensor->read != read_transposed)
        return tensor;
    *room = *(const struct tensor_part *)tensor->source;
    room->tensor.source = room;
    return &room->tensor;
}
