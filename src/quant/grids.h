/* The grids of the IQ1, IQ2 and IQ3 types, arranged for finding the nearest point. */
#ifndef QUERN_QUANT_GRIDS_H
#define QUERN_QUANT_GRIDS_H

#include "quant/block_format.h"

#define OCTET 8
#define MAX_GRID_LEVELS 8
/* Half a point is four values of 3 levels, or two of 8. Its code has their indices as digits. */
#define MAX_HALF_CODES 81
#define BUNDLE_POINTS 4

/* What is stored beside a point. */
enum grid_extra {
    ANY_SIGNS,
    EVEN_SIGNS,  /* an even number of each octet's values are negative */
    GROUP_SHIFT, /* the levels have signs, and all of a group's are moved up or down by 1 */
    OCTET_SHIFT  /* likewise for each octet */
};

/* Points that have the same last half. One is repeated if there are too few. */
struct point_bundle {
    uint8_t last_half, first_halves[BUNDLE_POINTS];
};

struct grid {
    enum type_id id;
    enum grid_extra extra;
    int point_values, level_count;
    int8_t levels[MAX_GRID_LEVELS];
    const struct point_bundle *bundles;
    size_t bundle_count;
};

/* NULL if the type has none. */
const struct grid *grid_of(enum type_id id);
/* The index of the point that has these values, whatever their signs or shift. */
unsigned grid_index(const struct grid *grid, const int8_t *values);

static inline bool grid_has_shift(const struct grid *grid) {
    return grid->extra == GROUP_SHIFT || grid->extra == OCTET_SHIFT;
}

#endif
