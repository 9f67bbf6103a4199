/* What the searches must know of each quantized type. */
#ifndef QUERN_QUANT_ENCODING_H
#define QUERN_QUANT_ENCODING_H

#include "quant/blocks.h"

/* The numbers that a field can hold: floats, or integers if `precision` is 0. */
struct number_format {
    float low, high;
    float finest;    /* the smallest spacing */
    float precision; /* the spacing between 1 and 2 */
};

#define TABLE_SIZE 16

/* A value is stored as a level, and stands for scale * level + min. */
struct encoding {
    enum type_id id;
    block_packer *pack;
    int low, high;              /* of the levels */
    const int8_t *table;        /* TABLE_SIZE rising levels, or NULL for every integer */
    struct number_format scale; /* the block's */
    float scale_unit;           /* multiplies it */
    int group_low, group_high;  /* of a group's scale and minimum, if a block has several groups */
    /* Each try puts a group's extremes between `inside` levels short of the end levels and
     * `outside` levels beyond them. With a grid, only the first few tries do, and `tries` more
     * are made of the odd multiples that a group can store. */
    int tries;
    float inside, outside;
};

/* NULL for a float type. */
const struct encoding *encoding_of(enum type_id id);

/* Whether all of a block's values have the same scale. */
static inline bool has_one_scale(const struct weight_type *type, const struct encoding *encoding) {
    return !encoding->group_high && !has_half_scales(type);
}

typedef void block_search(const struct weight_type *type, const struct encoding *encoding,
                          const float *values, const float *importance, size_t count,
                          uint8_t *blocks);
/* One source, built for each instruction set. All give the same bytes. */
block_search search_portable, search_avx2, search_avx512;
/* Likewise for the types that have a grid. */
block_search search_grid_portable, search_grid_avx2, search_grid_avx512;

#endif
