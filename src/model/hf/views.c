#include "model/hf/views.h"

#include "base/bytes.h"
#include "base/memory.h"

#include <math.h>
#include <string.h>

struct tensor_view {
    struct tensor inner;
    union {
        const uint32_t *order;
        struct strip_cache *strips;
        row_change *change;
        const struct tensor *scales;
        struct tensor partner;
        struct tensor_walk walk;
    };
};

static struct tensor_view *wrap(struct checkpoint *checkpoint, struct tensor *tensor,
                                tensor_reader *read, quern_error *error) {
    struct tensor_view *view = checkpoint_alloc(checkpoint, sizeof *view, error);
    if (view) {
        view->inner = *tensor;
        tensor->read = read;
        tensor->source = view;
    }
    return view;
}

/* A copy of some rows, to be freed. NULL on failure. */
static uint8_t *copy_rows(const struct tensor *tensor, size_t first, size_t count,
                          quern_error *error) {
    uint8_t *rows = mem_alloc(count, tensor_row_bytes(tensor), error);
    if (rows && tensor->read(tensor, first, count, rows, error))
        return rows;
    free(rows);
    return NULL;
}

static bool read_chosen_rows(const struct tensor *tensor, size_t first, size_t count, uint8_t *rows,
                             quern_error *error) {
    const struct tensor_view *view = tensor->source;
    for (size_t done = 0, run; done < count; done += run) {
        size_t matrix = (first + done) / tensor->shape[1], row = (first + done) % tensor->shape[1];
        size_t max = min_size(count - done, tensor->shape[1] - row);
        for (run = 1; run < max && view->order[row + run] == view->order[row] + run;)
            run++;
        if (!view->inner.read(&view->inner, matrix * view->inner.shape[1] + view->order[row], run,
                              rows + done * tensor_row_bytes(tensor), error))
            return false;
    }
    return true;
}

static bool read_chosen_columns(const struct tensor *tensor, size_t first, size_t count,
                                uint8_t *rows, quern_error *error) {
    const struct tensor_view *view = tensor->source;
    size_t size = tensor->type->block_bytes, step = tensor->type->block_values;
    uint8_t *whole = copy_rows(&view->inner, first, count, error);
    if (!whole)
        return false;
    for (size_t row = 0; row < count; row++)
        for (size_t i = 0; i < tensor->shape[0]; i += step, rows += size)
            memcpy(rows, whole + (row * view->inner.shape[0] + view->order[i]) / step * size, size);
    free(whole);
    return true;
}

static bool keeps_blocks(const uint32_t *order, size_t count, size_t size) {
    for (size_t i = 0; i < count; i++)
        if (i % size ? order[i] != order[i - 1] + 1 : order[i] % size)
            return false;
    return count % size == 0;
}

bool view_chosen(struct checkpoint *checkpoint, struct tensor *tensor, int axis,
                 const uint32_t *order, size_t count, quern_error *error) {
    if (!axis && !keeps_blocks(order, count, tensor->type->block_values) &&
        !view_changed(checkpoint, tensor, TYPE_F32, NULL, error))
        return false;
    struct tensor_view *view =
        wrap(checkpoint, tensor, axis ? read_chosen_rows : read_chosen_columns, error);
    if (!view)
        return false;
    view->order = order;
    tensor->shape[axis] = count;
    return true;
}

/* So many stored rows fill whole cache lines of the transposed ones. */
#define TRANSPOSED_BAND ((size_t)64)

/* Fills `width` columns of `count` rows, from the stored rows in `band`. */
static void copy_transposed(const struct tensor *tensor, const uint8_t *band, size_t width,
                            size_t count, uint8_t *rows) {
    size_t size = tensor->type->block_bytes, stride = tensor->shape[1] * size;
    for (size_t row = 0; row < count; row++) {
        const uint8_t *from = band + row * size;
        uint8_t *to = rows + row * tensor->shape[0] * size;
        for (size_t column = 0; size == 1 && column < width; column++)
            to[column] = from[column * stride];
        for (size_t column = 0; size > 1 && column < width; column++)
            for (size_t half = 0; half < size; half += 2)
                memcpy(to + column * size + half, from + column * stride + half, 2);
    }
}

/* The rows are all of one matrix. */
static bool transpose_rows(const struct tensor *tensor, size_t first, size_t count, uint8_t *rows,
                           quern_error *error) {
    const struct tensor_view *view = tensor->source;
    size_t size = tensor->type->block_bytes, columns = tensor->shape[0];
    size_t matrix = first / tensor->shape[1], row = first % tensor->shape[1];
    for (size_t column = 0; column < columns; column += TRANSPOSED_BAND) {
        size_t width = min_size(TRANSPOSED_BAND, columns - column);
        uint8_t *band = copy_rows(&view->inner, matrix * columns + column, width, error);
        if (!band)
            return false;
        copy_transposed(tensor, band + row * size, width, count, rows + column * size);
        free(band);
    }
    return true;
}

static bool read_transposed(const struct tensor *tensor, size_t first, size_t count, uint8_t *rows,
                            quern_error *error) {
    const struct tensor_view *view = tensor->source;
    struct tensor uncached = *tensor;
    uncached.read = transpose_rows;
    return strips_read(view->strips, &uncached, tensor->shape[1], first, count, rows, error);
}

bool view_transposed(struct checkpoint *checkpoint, struct tensor *tensor, quern_error *error) {
    struct tensor_view *view = wrap(checkpoint, tensor, read_transposed, error);
    if (!view)
        return false;
    view->strips = &checkpoint->storage->strips;
    tensor->shape[0] = view->inner.shape[1];
    tensor->shape[1] = view->inner.shape[0];
    tensor->strip_bytes =
        max_size(tensor->strip_bytes, tensor->shape[1] * tensor_row_bytes(tensor));
    return true;
}

/* Where step `index` of the walk lies, and how many steps up to `end` stay in the innermost loop.
 */
static size_t walk_to(const struct tensor_walk *walk, size_t index, size_t end, size_t *run) {
    size_t place = walk->first;
    *run = min_size(end - index, walk->counts[0] - index % walk->counts[0]);
    for (size_t loop = 0; loop < TENSOR_MAX_RANK; index /= walk->counts[loop++])
        place += index % walk->counts[loop] * walk->strides[loop];
    return place;
}

static bool read_walked(const struct tensor *tensor, size_t first, size_t count, uint8_t *rows,
                        quern_error *error) {
    const struct tensor_view *view = tensor->source;
    size_t start = first * tensor->shape[0], end = start + count * tensor->shape[0], run;
    size_t size = tensor->type->block_bytes, stride = view->walk.strides[0];
    size_t columns = view->inner.shape[0], top = tensor_rows(&view->inner) - 1, bottom = 0;
    for (size_t index = start; index < end; index += run) {
        size_t place = walk_to(&view->walk, index, end, &run);
        top = min_size(top, place / columns);
        bottom = max_size(bottom, (place + (run - 1) * stride) / columns);
    }
    uint8_t *held = copy_rows(&view->inner, top, max_size(top, bottom) - top + 1, error);
    for (size_t index = start; held && index < end; index += run) {
        const uint8_t *from =
            held + (walk_to(&view->walk, index, end, &run) - top * columns) * size;
        size_t piece = stride == 1 ? run : 1;
        for (size_t i = 0; i < run; i += piece)
            memcpy(rows + (index - start + i) * size, from + i * stride * size, piece * size);
    }
    free(held);
    return held != NULL;
}

bool view_walked(struct checkpoint *checkpoint, struct tensor *tensor,
                 const struct tensor_walk *walk, quern_error *error) {
    if ((tensor->type->block_values > 1 || tensor->scales) &&
        !view_changed(checkpoint, tensor, TYPE_F32, NULL, error))
        return false;
    struct tensor_view *view = wrap(checkpoint, tensor, read_walked, error);
    if (view)
        view->walk = *walk;
    return view != NULL;
}

void scale_to_unit(float *row, size_t count) {
    double squares = 0;
    for (size_t i = 0; i < count; i++)
        squares += (double)row[i] * row[i];
    for (size_t i = 0; i < count; i++)
        row[i] = (float)(row[i] / fmax(sqrt(squares), 1e-12));
}

static bool read_changed(const struct tensor *tensor, size_t first, size_t count, uint8_t *rows,
                         quern_error *error) {
    const struct tensor_view *view = tensor->source;
    size_t columns = tensor->shape[0];
    float *values = mem_alloc(count, columns * sizeof *values, error);
    bool ok = values && tensor_read_floats(&view->inner, first, count, values, error);
    for (size_t row = 0; ok && view->change && row < count; row++)
        view->change(values + row * columns, columns);
    if (ok && tensor->type->id == TYPE_F32) /* an encoder would hide an infinity */
        tensor_read_memory(&(struct tensor){.shape = {columns}, .source = values}, 0, count, rows,
                           error);
    else if (ok)
        type_encode(tensor->type, values, NULL, count * columns, rows);
    free(values);
    return ok;
}

bool view_changed(struct checkpoint *checkpoint, struct tensor *tensor, enum type_id type,
                  row_change *change, quern_error *error) {
    struct tensor_view *view = wrap(checkpoint, tensor, read_changed, error);
    if (!view)
        return false;
    view->change = change;
    tensor->type = type_by_id(type == TYPE_F8_E4M3 || type == TYPE_NVFP4 ? TYPE_F32 : type);
    tensor->scales = NULL;
    return true;
}

static bool read_as_i32(const struct tensor *tensor, size_t first, size_t count, uint8_t *rows,
                        quern_error *error) {
    const struct tensor_view *view = tensor->source;
    size_t size = view->inner.type->block_bytes;
    uint8_t *stored = copy_rows(&view->inner, first, count, error);
    for (size_t i = 0; stored && i < count * tensor->shape[0]; i++)
        store_le32(rows + 4 * i, size > 4 && load_le32(stored + size * i + 4)
                                     ? UINT32_MAX
                                     : load_le32(stored + size * i));
    free(stored);
    return stored != NULL;
}

bool view_as_i32(struct checkpoint *checkpoint, struct tensor *tensor, quern_error *error) {
    if (strcmp(tensor->type->name, "I32") != 0 && strcmp(tensor->type->name, "I64") != 0)
        return FAIL(error, "the tensor %.200s has the type %.40s, not I32 or I64", tensor->name,
                    tensor->type->name);
    if (!wrap(checkpoint, tensor, read_as_i32, error))
        return false;
    tensor->type = type_by_id(TYPE_I32);
    return true;
}

static bool read_product(const struct tensor *tensor, size_t first, size_t count, uint8_t *rows,
                         quern_error *error) {
    const struct tensor_view *view = tensor->source;
    size_t size = count * tensor->shape[0];
    float *values = mem_alloc(size, 2 * sizeof *values, error);
    bool ok = values && tensor_read_floats(&view->inner, first, count, values, error) &&
              tensor_read_floats(&view->partner, first, count, values + size, error);
    for (size_t i = 0; ok && i < size; i++)
        values[i] *= values[size + i];
    if (ok)
        tensor_read_memory(&(struct tensor){.shape = {size}, .source = values}, 0, 1, rows, error);
    free(values);
    return ok;
}

bool view_product(struct checkpoint *checkpoint, struct tensor *tensor, const struct tensor *factor,
                  quern_error *error) {
    struct tensor_view *view = wrap(checkpoint, tensor, read_product, error);
    if (!view)
        return false;
    view->partner = *factor;
    tensor->type = type_by_id(TYPE_F32);
    return true;
}

static bool read_side_by_side(const struct tensor *tensor, size_t first, size_t count,
                              uint8_t *rows, quern_error *error) {
    const struct tensor_view *view = tensor->source;
    size_t half = tensor_row_bytes(&view->inner);
    uint8_t *left = copy_rows(&view->inner, first, count, error);
    uint8_t *right = left ? copy_rows(&view->partner, first, count, error) : NULL;
    bool ok = right != NULL;
    for (size_t row = 0; ok && row < count; row++) {
        memcpy(rows + 2 * row * half, left + row * half, half);
        memcpy(rows + (2 * row + 1) * half, right + row * half, half);
    }
    free(left);
    free(right);
    return ok;
}

bool view_side_by_side(struct checkpoint *checkpoint, struct tensor *tensor,
                       const struct tensor *right, quern_error *error) {
    struct tensor other = *right;
    if ((tensor->type != other.type || tensor->scales || other.scales) &&
        !(view_changed(checkpoint, tensor, TYPE_F32, NULL, error) &&
          view_changed(checkpoint, &other, TYPE_F32, NULL, error)))
        return false;
    struct tensor_view *view = wrap(checkpoint, tensor, read_side_by_side, error);
    if (!view)
        return false;
    view->partner = other;
    tensor->shape[0] *= 2;
    return true;
}

static bool read_stacked(const struct tensor *tensor, size_t first, size_t count, uint8_t *rows,
                         quern_error *error) {
    const struct tensor *const *matrices = (const struct tensor *const *)tensor->source;
    for (size_t done = 0, run; done < count; done += run) {
        size_t height = matrices[0]->shape[1], row = (first + done) % height;
        const struct tensor *matrix = matrices[(first + done) / height];
        run = min_size(count - done, height - row);
        if (!matrix->read(matrix, row, run, rows + done * tensor_row_bytes(tensor), error))
            return false;
    }
    return true;
}

void view_stacked(struct tensor *tensor, const struct tensor *const *matrices, size_t count) {
    *tensor = *matrices[0];
    tensor->rank = 3;
    tensor->shape[2] = count;
    tensor->read = read_stacked;
    tensor->source = (const void *)matrices;
}

/* GGUF's block is the exponent, then value i and value i + 16 in one byte. */
static bool read_mxfp4(const struct tensor *tensor, size_t first, size_t count, uint8_t *rows,
                       quern_error *error) {
    const struct tensor_view *view = tensor->source;
    size_t blocks = view->scales->shape[0];
    uint8_t *pairs = copy_rows(&view->inner, first * blocks, count * blocks, error);
    uint8_t *exponents = pairs ? copy_rows(view->scales, first, count, error) : NULL;
    bool ok = exponents != NULL;
    for (size_t block = 0; ok && block < count * blocks; block++) {
        const uint8_t *low = pairs + 16 * block, *high = low + 8;
        *rows++ = exponents[block];
        for (size_t i = 0; i < 8; i++) {
            *rows++ = (uint8_t)((low[i] & 0x0f) | high[i] << 4);
            *rows++ = (uint8_t)(low[i] >> 4 | (high[i] & 0xf0));
        }
    }
    free(pairs);
    free(exponents);
    return ok;
}

bool view_mxfp4(struct checkpoint *checkpoint, struct tensor *tensor, const struct tensor *scales,
                quern_error *error) {
    struct tensor_view *view = wrap(checkpoint, tensor, read_mxfp4, error);
    if (!view)
        return false;
    view->scales = scales;
    tensor->type = type_by_id(TYPE_MXFP4);
    tensor->rank = scales->rank;
    memcpy(tensor->shape, scales->shape, sizeof tensor->shape);
    tensor->shape[0] *= tensor->type->block_values;
    return true;
}
