/* Joins each quantized type's unpacker to the matmuls for its shape. */
#ifndef QUERN_BACKEND_CPU_VECTOR_BLOCK_TYPES_H
#define QUERN_BACKEND_CPU_VECTOR_BLOCK_TYPES_H

#include "backend/cpu/vector/block_matmul.h"
#include "backend/cpu/vector/type_table.h"

/* Defines the shape's kernel SHAPE_tile. */
#define DEFINE_TILE_KERNEL(shape, ...)                                                             \
    static void shape##_tile(const struct weight_type *type, const struct tile *tile) {            \
        multiply_tile(type, shape_in_tiles(shape), tile);                                          \
    }

SHAPES(DEFINE_TILE_KERNEL)

/* Of a packed block of a whole band. */
#define READY_BYTES(values)                                                                        \
    (BAND_ROWS * 4 * ((values) == 256 ? READY_VECTORS(256) : (values) / 32 * READY_VECTORS(32)))

/* Defines the unpacker's kernels UNPACKER_one and UNPACKER_band, and their table. */
#define DEFINE_KERNELS(unpack, shape, block_values, block_bytes, few)                              \
    static INTERLEAVED void unpack##_one(const struct weight_type *type, const uint8_t *panels,    \
                                         size_t count, size_t blocks, const void *input,           \
                                         float *sums) {                                            \
        (void)type;                                                                                \
        multiply_packed(unpack, (struct packing){block_values, block_bytes}, shape, panels, count, \
                        blocks, 1, input, 0, panels, PANEL_ROWS *(block_bytes), sums);             \
    }                                                                                              \
    static void unpack##_band(const struct weight_type *type, const uint8_t *band, size_t blocks,  \
                              void *weights) {                                                     \
        (void)type;                                                                                \
        unpack_band(unpack, (struct packing){block_values, block_bytes}, shape_in_tiles(shape),    \
                    band, blocks, weights);                                                        \
    }                                                                                              \
    static const struct block_kernels unpack##_kernels = {                                         \
        unpack##_one, unpack##_band, shape##_tile, READY_BYTES(block_values), TILE_TOKENS, few};

/* The same, with UNPACKER_few. */
#define DEFINE_PLAIN_KERNELS(id, unpack, shape, block_values, block_bytes)                         \
    static void unpack##_few(const struct tile *tile) {                                            \
        multiply_few(unpack, (struct packing){block_values, block_bytes}, shape, tile);            \
    }                                                                                              \
    DEFINE_KERNELS(unpack, shape, block_values, block_bytes, unpack##_few)

#define DEFINE_CODEBOOK_KERNELS(id, ...) DEFINE_KERNELS(__VA_ARGS__, NULL)

PLAIN_TYPES(DEFINE_PLAIN_KERNELS)
CODEBOOK_TYPES(DEFINE_CODEBOOK_KERNELS)

#define KERNELS_CASE(id, unpack, ...)                                                              \
    case id:                                                                                       \
        return &unpack##_kernels;

static const struct block_kernels *for_type(const struct weight_type *type) {
    switch (type->id) {
        BLOCK_TYPES(KERNELS_CASE)
    default:
        return NULL; /* floats */
    }
}

#endif
