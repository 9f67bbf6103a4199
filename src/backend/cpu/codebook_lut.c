#include "backend/cpu/codebook_lut.h"

#include "base/memory.h"
#include "quant/codebooks.h"

struct codebook_lut codebook_lut;

/* A codebook's magnitudes are evenly spaced, so that dividing by `step` gives their levels. */
static void fill_lut(uint16_t *lut, size_t entries, const void *grid, size_t values, int step) {
    static const int places[8] = {0, 8, 4, 12, 2, 10, 6, 14};
    const uint8_t *magnitudes = grid;
    for (size_t i = 0; i < entries * values; i++)
        lut[i / values] |= (uint16_t)(magnitudes[i] / step << places[i % values]);
}

__attribute__((constructor)) static void fill_luts(void) {
    struct codebook_lut *luts = &codebook_lut;
    fill_lut(luts->iq2_xxs, COUNT_OF(luts->iq2_xxs), iq2_xxs_grid, 8, 16);
    fill_lut(luts->iq2_xs, COUNT_OF(luts->iq2_xs), iq2_xs_grid, 8, 16);
    fill_lut(luts->iq2_s, COUNT_OF(luts->iq2_s), iq2_s_grid, 8, 16);
    fill_lut(luts->iq3_xxs, COUNT_OF(luts->iq3_xxs), iq3_xxs_grid, 4, 8);
    fill_lut(luts->iq3_s, COUNT_OF(luts->iq3_s), iq3_s_grid, 4, 2);
    fill_lut(luts->iq1, COUNT_OF(luts->iq1), iq1_grid, 8, 1);
}
