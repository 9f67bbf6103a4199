#include "quant/grids.h"

#include "base/bytes.h"
#include "base/memory.h"
#include "os/thread.h"
#include "quant/codebooks.h"

#include <stdlib.h>

#define ALL_POINTS (512 + 256 + 1024 + 512 + 256 + 2 * 2048)
#define POINTS(table) (const uint8_t *)(table), COUNT_OF(table)

static struct grid_entry {
    struct grid grid;
    const uint8_t *points; /* in rising order, with the last value the most significant */
    unsigned point_count;
} entries[] = {
    /* clang-format off */
    {{TYPE_IQ3_S,   ANY_SIGNS,   4, 8, {1, 3, 5, 7, 9, 11, 13, 15},     NULL, 0}, POINTS(iq3_s_grid)},
    {{TYPE_IQ3_XXS, EVEN_SIGNS,  4, 8, {4, 12, 20, 28, 36, 44, 52, 62}, NULL, 0}, POINTS(iq3_xxs_grid)},
    {{TYPE_IQ2_S,   ANY_SIGNS,   8, 3, {8, 25, 43},                     NULL, 0}, POINTS(iq2_s_grid)},
    {{TYPE_IQ2_XS,  EVEN_SIGNS,  8, 3, {8, 25, 43},                     NULL, 0}, POINTS(iq2_xs_grid)},
    {{TYPE_IQ2_XXS, EVEN_SIGNS,  8, 3, {8, 25, 43},                     NULL, 0}, POINTS(iq2_xxs_grid)},
    {{TYPE_IQ1_M,   OCTET_SHIFT, 8, 3, {-8, 0, 8},                      NULL, 0}, POINTS(iq1_grid)},
    {{TYPE_IQ1_S,   GROUP_SHIFT, 8, 3, {-8, 0, 8},                      NULL, 0}, POINTS(iq1_grid)},
    /* clang-format on */
};

static uint8_t half_code(const struct grid *grid, const uint8_t *half) {
    int code = 0;
    for (int i = grid->point_values / 2 - 1; i >= 0; i--) {
        int digit = grid_has_shift(grid) ? half[i] : 0;
        while (!grid_has_shift(grid) && (uint8_t)grid->levels[digit] != half[i])
            digit++;
        code = code * grid->level_count + digit;
    }
    return (uint8_t)code;
}

static size_t bundle_points(const struct grid_entry *entry, struct point_bundle *bundles) {
    const struct grid *grid = &entry->grid;
    const uint8_t *point = entry->points;
    size_t count = 0, filled = BUNDLE_POINTS;
    for (unsigned index = 0; index < entry->point_count; index++, point += grid->point_values) {
        uint8_t last_half = half_code(grid, point + grid->point_values / 2);
        if (filled == BUNDLE_POINTS || bundles[count - 1].last_half != last_half) {
            bundles[count++].last_half = last_half;
            filled = 0;
        }
        memset(bundles[count - 1].first_halves + filled, half_code(grid, point),
               BUNDLE_POINTS - filled);
        filled++;
    }
    return count;
}

static void bundle_grids(void) {
    static struct point_bundle
        bundles[ALL_POINTS / BUNDLE_POINTS + COUNT_OF(entries) * MAX_HALF_CODES];
    for (size_t i = 0, used = 0; i < COUNT_OF(entries); i++) {
        entries[i].grid.bundles = bundles + used;
        entries[i].grid.bundle_count = bundle_points(&entries[i], bundles + used);
        used += entries[i].grid.bundle_count;
    }
}

const struct grid *grid_of(enum type_id id) {
    static os_once once;
    for (size_t i = 0; i < COUNT_OF(entries); i++)
        if (entries[i].grid.id == id) {
            os_run_once(&once, bundle_grids);
            return &entries[i].grid;
        }
    return NULL;
}

static uint64_t point_key(const struct grid *grid, const uint8_t *point) {
    return grid->point_values == OCTET ? load_le64(point) : load_le32(point);
}

unsigned grid_index(const struct grid *grid, const int8_t *values) {
    const struct grid_entry *entry = (const struct grid_entry *)grid;
    uint8_t point[OCTET] = {0};
    for (int i = 0; i < grid->point_values; i++)
        point[i] = (uint8_t)(grid_has_shift(grid) ? (values[i] + 9) / 8 : abs(values[i]));
    uint64_t key = point_key(grid, point);
    unsigned index = 0;
    for (unsigned step = entry->point_count / 2; step; step /= 2) {
        const uint8_t *probe = entry->points + (size_t)(index + step) * (size_t)grid->point_values;
        index += point_key(grid, probe) <= key ? step : 0;
    }
    return index;
}
