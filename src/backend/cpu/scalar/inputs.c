#include "backend/cpu/scalar/inputs.h"

#include <math.h>

void sum_input_halves(struct input_block *blocks, size_t count) {
    for (struct input_block *block = blocks; block < blocks + count / 32; block++) {
        int16_t first = 0;
        for (size_t i = 0; i < 16; i++)
            first = (int16_t)(first + block->values[i]);
        block->offsets[0] = -16 * first;
        block->offsets[1] -= block->offsets[0];
    }
}

typedef float four_floats __attribute__((vector_size(16), aligned(4), may_alias));

/* The fast Walsh-Hadamard transform of each block, not normalised. */
static void transform(float *values, size_t count, size_t block) {
    for (size_t i = 0; block == 2 && i < count; i += 2) {
        float a = values[i], b = values[i + 1];
        values[i] = a + b, values[i + 1] = a - b;
    }
    for (float *at = values; block >= 4 && at < values + count; at += 4) {
        float a = at[0] + at[1], b = at[0] - at[1], c = at[2] + at[3], d = at[2] - at[3];
        at[0] = a + c, at[1] = b + d, at[2] = a - c, at[3] = b - d;
    }
    for (size_t span = 1; 4 * span < block; span *= 2) {
        for (size_t first = 0; first < count / 4; first += 2 * span) {
            four_floats *quads = (four_floats *)values + first;
            for (size_t i = 0; i < span; i++) {
                four_floats a = quads[i], b = quads[i + span];
                quads[i] = a + b, quads[i + span] = a - b;
            }
        }
    }
}

void rotate_input(const struct rotation *rotation, const float *values, size_t count, float *out) {
    size_t size = count / rotation->heads, sharing = rotation->heads / rotation->groups;
    float factor = 1 / sqrtf((float)rotation->block);
    for (size_t head = 0; head < rotation->heads; head++) {
        const float *dealt = values + (head % sharing * rotation->groups + head / sharing) * size;
        const int8_t *signs = rotation->signs + head * size;
        for (size_t i = 0; i < size; i++)
            out[head * size + i] = dealt[i] * (factor * (float)signs[i]);
    }
    transform(out, count, rotation->block);
}

void undo_rotation(const struct rotation *rotation, float *values, size_t count) {
    float factor = 1 / sqrtf((float)rotation->block);
    transform(values, count, rotation->block);
    for (size_t i = 0; i < count; i++)
        values[i] *= factor * (float)rotation->signs[i];
}
