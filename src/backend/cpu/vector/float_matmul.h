/* Matmuls of floats. */
#ifndef QUERN_BACKEND_CPU_VECTOR_FLOAT_MATMUL_H
#define QUERN_BACKEND_CPU_VECTOR_FLOAT_MATMUL_H

#include "backend/cpu/vector/types.h"

#define FLOAT_TILE_ROWS 6
#define FLOAT_TILE_GROUPS 4

INLINE vfloat load_terms(enum term_format format, const uint8_t *group, size_t lane) {
    if (format == TERMS_F32)
        return (vfloat)little_endian(load_words(group + 4 * lane));
    if (format == TERMS_F16)
        return load_f16(group + 2 * lane);
    if (format == TERMS_F8) {
        vfloat values = load_e4m3_256ths(group + lane) * 256;
        return (vfloat)((vint)values | (magnitudes(values) > (vint)splat(448)));
    }
    return (vfloat)(load_u16(group + 2 * lane) << 16);
}

/* The format and the counts of rows and groups are constants. */
INLINE void float_tile(const struct float_matmul *matmul, enum term_format format, size_t first_row,
                       size_t rows, size_t first_group, size_t groups) {
    const float *factors = matmul->factors + first_row * matmul->factor_stride;
    const uint8_t *terms = matmul->terms + first_group * matmul->group_stride;
    const uint8_t *ahead = matmul->ahead ? matmul->ahead + (terms - matmul->terms) : terms;
    float *out = matmul->sums + first_row * matmul->sum_stride + 16 * first_group;
    size_t vectors = groups * GROUP_VECTORS, sum_stride = matmul->sum_stride;
    vfloat sums[FLOAT_TILE_ROWS][FLOAT_TILE_GROUPS * GROUP_VECTORS];
    UNROLL
    for (size_t i = 0; i < rows * vectors; i++) {
        size_t r = i / vectors, v = i % vectors;
        sums[r][v] = matmul->resume ? load_floats(out + r * sum_stride + v * LANES) : (vfloat){0};
    }
    for (size_t k = 0; k < matmul->depth;
         k++, terms += matmul->depth_stride, ahead += matmul->depth_stride) {
        vfloat loaded[FLOAT_TILE_GROUPS * GROUP_VECTORS];
        UNROLL
        for (size_t v = 0; v < vectors; v++) {
            const uint8_t *group = terms + v / GROUP_VECTORS * matmul->group_stride;
            if (v % GROUP_VECTORS == 0)
                __builtin_prefetch(ahead + (group - terms), 0, 2);
            loaded[v] = load_terms(format, group, v % GROUP_VECTORS * LANES);
        }
        UNROLL
        for (size_t i = 0; i < rows * vectors; i++) {
            size_t r = i / vectors, v = i % vectors;
            sums[r][v] =
                fused(splat(factors[r * matmul->factor_stride + k]), loaded[v], sums[r][v]);
        }
    }
    UNROLL
    for (size_t i = 0; i < rows * vectors; i++)
        store_floats(out + i / vectors * sum_stride + i % vectors * LANES,
                     sums[i / vectors][i % vectors]);
}

/* Takes tiles of `rows` rows while they fit, each as wide as the registers allow. */
INLINE void float_rows(const struct float_matmul *matmul, enum term_format format, size_t *row,
                       size_t rows) {
    for (; *row + rows <= matmul->rows; *row += rows) {
        size_t group = 0;
        UNROLL
        for (size_t halvings = 0; halvings < 3; halvings++) {
            size_t groups = FLOAT_TILE_GROUPS >> halvings;
            if (rows * groups * GROUP_VECTORS > FLOAT_ACCUMULATORS)
                continue;
            for (; group + groups <= matmul->groups; group += groups)
                float_tile(matmul, format, *row, rows, group, groups);
        }
    }
}

INLINE void float_matmul_of(const struct float_matmul *matmul, enum term_format format) {
    size_t row = 0;
    float_rows(matmul, format, &row, FLOAT_TILE_ROWS);
    float_rows(matmul, format, &row, 4);
    float_rows(matmul, format, &row, 2);
    float_rows(matmul, format, &row, 1);
}

static void multiply_floats(const struct float_matmul *matmul) {
    if (matmul->format == TERMS_F16)
        float_matmul_of(matmul, TERMS_F16);
    else if (matmul->format == TERMS_BF16)
        float_matmul_of(matmul, TERMS_BF16);
    else if (matmul->format == TERMS_F32)
        float_matmul_of(matmul, TERMS_F32);
    else /* only for rows whose length is no multiple of 16, which are too rare to tune for */
        float_rows(matmul, TERMS_F8, &(size_t){0}, 1);
}

#endif
