#include "backend/check/test_harness.h"

#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

/* Matrices draw from this many blocks, which is quicker than finding each anew. */
#define STOCK_BLOCKS 61

void rig_name(struct rig *rig, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(rig->name, sizeof rig->name, format, arguments);
    va_end(arguments);
}

static uint32_t draw(struct rig *rig) {
    rig->seed = rig->seed * 2862933555777941757u + 3037000493u;
    return (uint32_t)(rig->seed >> 33);
}

static float draw_unit(struct rig *rig) {
    return (float)(draw(rig) >> 7) * 0x1p-23f - 1;
}

static void *need(struct rig *rig, void *made) {
    rig->failed = rig->failed || !made;
    return made;
}

static float draw_value(struct rig *rig, enum filling filling, size_t row, size_t column) {
    float unit = draw_unit(rig), size = 1 + (float)(row % 5) / 4;
    switch (filling) {
    case FILL_WHOLE:
        return (column % 32 == row % 32 ? copysignf(127, unit) : roundf(127 * unit)) * size / 128;
    case FILL_SIGNS:
        return copysignf(0.75f, unit);
    case FILL_NEGATIVE:
        return -fabsf(unit);
    case FILL_STEPS:
        return roundf(12 * unit) / 4;
    default:
        return unit * size;
    }
}

static const struct rig_rows *find_rows(const struct rig *rig, const struct rows *rows) {
    const struct rig_rows *found = rig->rows;
    while (found->rows != rows)
        found++;
    return found;
}

void rig_refill(struct rig *rig, struct rows *rows, enum filling filling) {
    const struct rig_rows *own = find_rows(rig, rows);
    float *values = need(rig, mem_alloc(own->width, sizeof(float), rig->error));
    for (size_t row = 0; values && row < own->count; row++) {
        for (size_t i = 0; i < own->width; i++)
            values[i] = draw_value(rig, filling, row, i);
        rig->backend->rows_write(rows, row, values);
    }
    free(values);
}

struct rows *rig_rows(struct rig *rig, size_t count, size_t width, enum filling filling) {
    struct rows *rows =
        rig->failed ? NULL
                    : need(rig, rig->backend->rows_new(rig->backend, count, width, rig->error));
    if (rows) {
        rig->rows[rig->rows_count++] = (struct rig_rows){rows, count, width};
        rig_refill(rig, rows, filling);
    }
    return rows;
}

/* Any bytes whose values are of like size, so that no block's error hides behind another. */
static void draw_block(struct rig *rig, const struct weight_type *type, uint8_t *block) {
    float values[MAX_BLOCK_VALUES], largest = 0;
    while (!(largest > 0x1p-6f && largest < 0x1p-2f)) {
        for (size_t i = 0; i < type->block_bytes; i++)
            block[i] = (uint8_t)draw(rig);
        type_decode(type, block, type->block_values, values);
        largest = largest_magnitude(values, type->block_values);
    }
}

static bool read_bytes(const struct tensor *tensor, size_t first, size_t count, uint8_t *rows,
                       quern_error *error) {
    (void)error;
    size_t size = tensor_row_bytes(tensor);
    memcpy(rows, (const uint8_t *)tensor->source + first * size, count * size);
    return true;
}

size_t rig_matrix(struct rig *rig, enum type_id id, size_t columns, size_t rows, size_t experts) {
    const struct weight_type *type = type_by_id(id);
    struct tensor *tensor = &rig->tensors[rig->matrix_count];
    *tensor = (struct tensor){"a sample", type, 3, {columns, rows, experts, 1}, read_bytes, NULL};
    uint8_t stock[STOCK_BLOCKS][MAX_BLOCK_BYTES];
    uint8_t *bytes = need(rig, mem_alloc(tensor_bytes(tensor), 1, rig->error));
    for (size_t i = 0; i < STOCK_BLOCKS; i++)
        draw_block(rig, type, stock[i]);
    for (size_t i = 0; bytes && i < tensor_bytes(tensor); i += type->block_bytes)
        memcpy(bytes + i, stock[draw(rig) % STOCK_BLOCKS], type->block_bytes);
    tensor->source = bytes;
    return rig->matrix_count++;
}

bool rig_load(struct rig *rig) {
    const struct tensor *tensors[RIG_MATRICES];
    for (size_t i = 0; i < rig->matrix_count; i++)
        tensors[i] = &rig->tensors[i];
    rig->failed =
        rig->failed || !rig->backend->load_matrices(rig->backend, tensors, rig->matrix_count,
                                                    rig->matrices, NULL, rig->error);
    return !rig->failed;
}

bool rig_begin(struct rig *rig, const size_t counts[RIG_SEGMENTS], size_t vocabulary) {
    struct batch *batch = &rig->batch;
    for (size_t i = 0; i < batch->segment_count; i++)
        rig->segments[i].position += rig->segments[i].count;
    *batch = (struct batch){.ids = {rig->ids, rig->ids, rig->ids},
                            .segments = rig->segments,
                            .output_rows = rig->output_rows};
    for (size_t i = 0; i < RIG_SEGMENTS && counts[i]; i++, batch->segment_count++) {
        rig->segments[i].first_row = batch->count;
        rig->segments[i].count = counts[i];
        batch->count += counts[i];
    }
    for (size_t row = 0; row < batch->count; row++) {
        rig->ids[row] = (int32_t)(draw(rig) % vocabulary);
        if (row % 3 == 2)
            rig->output_rows[batch->output_count++] = (uint32_t)row;
    }
    rig->failed =
        rig->failed || !rig->backend->begin_batch(rig->backend, batch, &rig->needs, rig->error);
    return !rig->failed;
}

void rig_keep_values(struct rig *rig, const float *values, size_t count, float tolerance) {
    rig->failed =
        rig->failed || !mem_reserve(&rig->kept, &rig->kept_capacity, rig->kept_count + count,
                                    sizeof *rig->kept, rig->error);
    float allowance = tolerance * largest_magnitude(values, count);
    for (size_t i = 0; i < count && !rig->failed; i++)
        rig->kept[rig->kept_count++] = (struct kept){values[i], allowance};
}

void rig_keep(struct rig *rig, const struct rows *rows, float tolerance) {
    const struct rig_rows *own = find_rows(rig, rows);
    for (size_t row = 0; row < own->count; row++)
        rig_keep_values(rig, rig->backend->rows_read(rows, row), own->width, tolerance);
}

void rig_keep_blocks(struct rig *rig, const struct weight_type *type, const uint8_t *blocks,
                     size_t count, float tolerance) {
    float values[MAX_HEAD_SIZE];
    type_decode(type, blocks, count, values);
    rig_keep_values(rig, values, count, tolerance);
}

void rig_close(struct rig *rig) {
    struct backend *backend = rig->backend;
    rig->failed = rig->failed || !backend->finish(backend, rig->error);
    for (size_t i = 0; i < rig->rows_count; i++)
        backend->rows_free(rig->rows[i].rows);
    for (size_t i = 0; i < rig->matrix_count; i++)
        free((void *)rig->tensors[i].source);
    for (size_t index = 0; index < MAX_KV_CACHES; index++)
        backend->kv_cache_free(rig->needs.caches[index]);
    backend->free(backend);
}
