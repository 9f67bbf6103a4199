#include "backend/check/test_harness.h"

#include <math.h>
#include <stdio.h>

/* Matrices draw from this many blocks, which is quicker than finding each anew. */
#define STOCK_BLOCKS 61

void test_name(struct test_harness *test, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(test->name, sizeof test->name, format, arguments);
    va_end(arguments);
}

static uint32_t draw(struct test_harness *test) {
    test->seed = test->seed * 2862933555777941757u + 3037000493u;
    return (uint32_t)(test->seed >> 33);
}

static float draw_unit(struct test_harness *test) {
    return (float)(draw(test) >> 7) * 0x1p-23f - 1;
}

static void *need(struct test_harness *test, void *made) {
    test->failed = test->failed || !made;
    return made;
}

static float draw_value(struct test_harness *test, enum filling filling, size_t row,
                        size_t column) {
    float unit = draw_unit(test), size = 1 + (float)(row % 5) / 4;
    switch (filling) {
    case FILL_WHOLE: /* two neighbours' sum must not set the scale */
        if (column % 32 / 2 == row % 32 / 2)
            return column % 2 == row % 2 ? copysignf(127, unit) * size / 128 : 0;
        return roundf(63 * unit) * size / 128;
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

void test_refill(struct test_harness *test, const struct rows *rows, enum filling filling) {
    float *values = need(test, mem_alloc(rows->width, sizeof(float), test->error));
    for (size_t row = 0; values && row < rows->count; row++) {
        for (size_t i = 0; i < rows->width; i++)
            values[i] = draw_value(test, filling, row, i);
        test->backend->rows_write((struct rows *)rows, row, values);
    }
    free(values);
}

struct rows *test_rows(struct test_harness *test, size_t count, size_t width,
                       enum filling filling) {
    if (test->failed)
        return NULL;
    struct rows *rows =
        need(test, test->backend->rows_new(test->backend, count, width, test->error));
    if (rows) {
        test->rows[test->rows_count++] = rows;
        test_refill(test, rows, filling);
    }
    return rows;
}

/* Any bytes whose values are of like size, so that no block's error hides behind another. */
static void draw_block(struct test_harness *test, const struct weight_type *type, uint8_t *block) {
    float values[MAX_BLOCK_VALUES], largest = 0;
    while (!(largest > 0x1p-6f && largest < 0x1p-2f)) {
        for (size_t i = 0; i < type->block_bytes; i++)
            block[i] = (uint8_t)draw(test);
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

void test_matrix(struct test_harness *test, enum type_id id, size_t columns, size_t rows,
                 size_t experts) {
    const struct weight_type *type = type_by_id(id);
    struct tensor *tensor = &test->tensors[test->matrix_count++];
    *tensor = (struct tensor){.name = "a sample",
                              .type = type,
                              .rank = 3,
                              .shape = {columns, rows, experts, 1},
                              .read = read_bytes};
    uint8_t stock[STOCK_BLOCKS][MAX_BLOCK_BYTES];
    uint8_t *bytes = need(test, mem_alloc(tensor_bytes(tensor), 1, test->error));
    for (size_t i = 0; i < STOCK_BLOCKS; i++)
        draw_block(test, type, stock[i]);
    for (size_t i = 0; bytes && i < tensor_bytes(tensor); i += type->block_bytes)
        memcpy(bytes + i, stock[draw(test) % STOCK_BLOCKS], type->block_bytes);
    tensor->source = bytes;
}

void test_load(struct test_harness *test) {
    const struct tensor *tensors[TEST_MATRICES];
    for (size_t i = 0; i < test->matrix_count; i++)
        tensors[i] = &test->tensors[i];
    test->failed =
        test->failed || !test->backend->load_matrices(test->backend, tensors, test->matrix_count,
                                                      test->matrices, NULL, test->error);
}

bool test_begin(struct test_harness *test, const size_t counts[TEST_SEGMENTS], size_t vocabulary) {
    struct batch *batch = &test->batch;
    for (size_t i = 0; i < batch->segment_count; i++)
        test->segments[i].position += test->segments[i].count;
    *batch = (struct batch){.ids = {test->ids, test->ids, test->ids},
                            .segments = test->segments,
                            .output_rows = test->output_rows};
    for (size_t i = 0; i < TEST_SEGMENTS && counts[i]; i++, batch->segment_count++) {
        test->segments[i].first_row = batch->count;
        test->segments[i].count = counts[i];
        batch->count += counts[i];
    }
    for (size_t row = 0; row < batch->count; row++) {
        test->ids[row] = (int32_t)(draw(test) % vocabulary);
        if (row % 3 == 2)
            test->output_rows[batch->output_count++] = (uint32_t)row;
    }
    test->failed = test->failed ||
                   !test->backend->begin_batch(test->backend, batch, &test->needs, test->error);
    return !test->failed;
}

void test_keep_values(struct test_harness *test, const float *values, size_t count,
                      float tolerance) {
    test->failed =
        test->failed || !mem_reserve(&test->kept, &test->kept_capacity, test->kept_count + count,
                                     sizeof *test->kept, test->error);
    float allowance = tolerance * largest_magnitude(values, count);
    for (size_t i = 0; i < count && !test->failed; i++)
        test->kept[test->kept_count++] = (struct kept){values[i], allowance};
}

void test_keep(struct test_harness *test, const struct rows *rows, float tolerance) {
    for (size_t row = 0; row < rows->count; row++)
        test_keep_values(test, test->backend->rows_read(rows, row), rows->width, tolerance);
}

void test_keep_blocks(struct test_harness *test, const struct weight_type *type,
                      const uint8_t *blocks, size_t count, float tolerance) {
    float values[MAX_HEAD_SIZE];
    type_decode(type, blocks, count, values);
    test_keep_values(test, values, count, tolerance);
}

void test_close(struct test_harness *test) {
    struct backend *backend = test->backend;
    test->failed = test->failed || !backend->finish(backend, test->error);
    for (size_t i = 0; i < test->rows_count; i++)
        backend->rows_free(test->rows[i]);
    for (size_t i = 0; i < test->matrix_count; i++)
        free((void *)test->tensors[i].source);
    for (size_t index = 0; index < MAX_KV_CACHES; index++)
        backend->kv_cache_free(test->needs.caches[index]);
    backend->free(backend);
}
