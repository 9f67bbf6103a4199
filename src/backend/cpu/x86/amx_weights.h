/* Unpacks a band of weights into the tiles that AMX multiplies. A row of such a tile is four
 * columns of a panel's 16 rows, which is just what an unpacker gives. */
#ifndef QUERN_BACKEND_CPU_X86_AMX_WEIGHTS_H
#define QUERN_BACKEND_CPU_X86_AMX_WEIGHTS_H

#include "backend/cpu/x86/dot_int16.h"

#include "backend/cpu/vector/type_table.h"

#define BAND_PANELS (BAND_ROWS / PANEL_ROWS)

struct band_scales {
    float scales[BAND_ROWS], min_scales[BAND_ROWS];
};

struct amx_block {
    uint32_t values[BAND_PANELS][32 / 4][PANEL_ROWS];
    struct band_scales band;
};

/* A weight times its group's scale fits an int16. Its unsigned low byte and signed high byte are
 * multiplied apart, so that totals leave the tiles only once in 256 columns. */
struct amx_superblock {
    struct amx_planes {
        uint32_t low[BAND_PANELS][64 / 4][PANEL_ROWS], high[BAND_PANELS][64 / 4][PANEL_ROWS];
    } quarters[4];
    struct band_scales band;
    uint32_t min_pairs[MAX_BLOCK_GROUPS / 2][BAND_ROWS]; /* two groups' minimums, as int16 */
};

typedef int16_t vshort __attribute__((vector_size(4 * LANES)));

INLINE void put_vector(void *place, vword vector) {
    memcpy(place, &vector, sizeof vector);
}

INLINE vword without_bias(struct shape shape, vword values) {
    return add_to_bytes(values, (uint8_t)-total_bias(shape));
}

INLINE void put_scales(struct shape shape, const struct unpacked *chunk, size_t row,
                       struct band_scales *out) {
    store_floats(out->scales + row, chunk->scale);
    if (shape.has_mins)
        store_floats(out->min_scales + row, chunk->min_scale);
}

/* A halved block becomes two, each with zeros for the other half. */
INLINE void put_block(struct shape shape, const struct unpacked *chunk, size_t row,
                      struct amx_block *out) {
    UNROLL
    for (size_t i = 0; i < 8; i++) {
        size_t half = is_halved(shape) ? i / 4 : 0;
        put_vector(&out[half].values[row / PANEL_ROWS][i][row % PANEL_ROWS],
                   without_bias(shape, chunk->values[i]));
        if (is_halved(shape))
            put_vector(&out[!half].values[row / PANEL_ROWS][i][row % PANEL_ROWS], (vword){0});
    }
    put_scales(shape, chunk, row, &out->band);
    if (is_halved(shape))
        store_floats(out[1].band.scales + row, chunk->second_scale);
}

INLINE void put_planes(vword values, vint scale, uint32_t *low, uint32_t *high) {
    vshort scales = (vshort)pair_of(scale, scale);
    vhalf even = (vhalf)(((vshort)((vhalf)values << 8) >> 8) * scales);
    vhalf odd = (vhalf)(((vshort)values >> 8) * scales);
    put_vector(low, (vword)((even & 0x00ff) | odd << 8));
    put_vector(high, (vword)(even >> 8 | (odd & 0xff00)));
}

/* Chunks must come in order. */
INLINE void put_chunk(struct shape shape, const struct unpacked *chunk, size_t index, size_t row,
                      struct amx_superblock *out) {
    struct amx_planes *planes = &out->quarters[index / 2];
    size_t groups = chunk_groups(shape), panel = row / PANEL_ROWS;
    UNROLL
    for (size_t i = 0; i < 8; i++)
        put_planes(without_bias(shape, chunk->values[i]), chunk->group_scales[i * groups / 8],
                   &planes->low[panel][index % 2 * 8 + i][row % PANEL_ROWS],
                   &planes->high[panel][index % 2 * 8 + i][row % PANEL_ROWS]);
    for (size_t i = 0; shape.has_mins && i < groups; i++) {
        size_t group = groups * index + i;
        uint32_t *pair = &out->min_pairs[group / 2][row];
        vword min = (vword)chunk->group_mins[i];
        put_vector(pair, group % 2 ? load_words(pair) | min << 16 : min);
    }
    if (index == 0)
        put_scales(shape, chunk, row, &out->band);
}

INLINE void amx_unpack(unpacker *unpack, struct shape shape, size_t chunks, size_t block_bytes,
                       const uint8_t *band, size_t blocks, void *restrict weights) {
    for (size_t block = 0; block < blocks; block++) {
        for (size_t row = 0; row < BAND_ROWS; row += LANES) {
            const uint8_t *bytes =
                band + (row / PANEL_ROWS * blocks + block) * PANEL_ROWS * block_bytes;
            UNROLL
            for (size_t index = 0; index < chunks; index++) {
                struct unpacked chunk;
                unpack((struct packed){bytes, row % PANEL_ROWS, index}, &chunk);
                size_t place = (block * chunks + index) << is_halved(shape);
                if (shape.block_values == 32)
                    put_block(shape, &chunk, row, (struct amx_block *)weights + place);
                else
                    put_chunk(shape, &chunk, index, row, (struct amx_superblock *)weights + block);
            }
        }
    }
}

#endif
