/* Loads a block into each lane, and says how much each value's error counts. */
#ifndef QUERN_QUANT_LANE_BLOCKS_H
#define QUERN_QUANT_LANE_BLOCKS_H

#include "quant/lines.h"

#define MIN_IMPORTANCE 1e-7f /* relative to the block's greatest */

/* Least squares alone shrinks large weights, an error that adds up from layer to layer. So a value
 * counts this much more for each multiple of its block's mean square. */
#define SIZE_EMPHASIS 0.3f

struct lane_blocks {
    lanes values[MAX_BLOCK_VALUES], weights[MAX_BLOCK_VALUES];
};

/* Lanes past the last block repeat it. */
static inline void transpose(const float *rows, size_t blocks, size_t size, lanes *columns) {
    for (size_t lane = 0; lane < LANES; lane++) {
        const float *row = rows + (lane < blocks ? lane : blocks - 1) * size;
        for (size_t i = 0; i < size; i++)
            ((float *)columns)[i * LANES + lane] = row[i];
    }
}

/* Takes up to LANES blocks of `size` values. `importance` may be NULL. */
static inline void load_blocks(struct lane_blocks *out, const float *values,
                               const float *importance, size_t blocks, size_t size) {
    lanes energy = splat(0), greatest = splat(0);
    transpose(values, blocks, size, out->values);
    if (importance)
        transpose(importance, blocks, size, out->weights);
    for (size_t i = 0; i < size; i++) {
        lanes value = clamp(out->values[i], -LARGEST_VALUE, LARGEST_VALUE);
        out->values[i] = value = choose(magnitude(value) < SMALLEST_VALUE, splat(0), value);
        energy += value * value;
        out->weights[i] = importance ? clamp(out->weights[i], 0, 1e30f) : splat(1);
        greatest = greater(greatest, out->weights[i]);
    }
    lanes per_greatest = ratio(splat(1), greatest), per_energy = ratio(splat((float)size), energy);
    for (size_t i = 0; i < size; i++) {
        lanes relative = out->values[i] * out->values[i] * per_energy;
        lanes weight = out->weights[i] * per_greatest + MIN_IMPORTANCE;
        out->weights[i] = weight * (1 + SIZE_EMPHASIS * relative);
    }
}

#endif
