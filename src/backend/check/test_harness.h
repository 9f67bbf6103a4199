/* A case runs twice, on each back end with the same seeded data, and keeps what it computes. */
#ifndef QUERN_BACKEND_CHECK_TEST_HARNESS_H
#define QUERN_BACKEND_CHECK_TEST_HARNESS_H

#include "backend/backend.h"
#include "base/memory.h"

enum { RIG_ROWS = 24, RIG_MATRICES = 8, RIG_SEGMENTS = 4, RIG_TOKENS = 160, RIG_PAGES = 8 };

/* Results may differ by this much of the largest in their row: only the order of sums differs. */
#define USUAL_TOLERANCE 1e-4f

struct kept {
    float value, allowance;
};

/* After a failure, calls that make something return NULL, and rig_load and rig_begin false. */
struct rig {
    struct backend *backend;
    bool brief; /* a case may leave out sizes that need no other kernel */
    bool failed;
    quern_error *error;
    uint64_t seed;
    char name[128];
    struct kept *kept;
    size_t kept_count, kept_capacity;

    struct rig_rows {
        struct rows *rows;
        size_t count, width;
    } rows[RIG_ROWS];
    size_t rows_count;
    struct tensor tensors[RIG_MATRICES];
    const struct matrix *matrices[RIG_MATRICES];
    size_t matrix_count;

    struct batch_needs needs;
    struct batch batch;
    struct segment segments[RIG_SEGMENTS]; /* rig_begin sets their rows and counts */
    int32_t ids[RIG_TOKENS];
    uint32_t output_rows[RIG_TOKENS];
};

PRINTF_LIKE(2) void rig_name(struct rig *rig, const char *format, ...);

enum filling {
    FILL_RANDOM, /* from -1 to 1, times a size for each row */
    /* Values that int8 holds exactly in blocks of any size, and weights of a norm that keep them
     * so. Back ends then round alike, though their blocks differ and their norms' last bits do. */
    FILL_WHOLE,
    FILL_SIGNS,
    FILL_NEGATIVE,
    FILL_STEPS /* multiples of a quarter, so that many are tied and none nearly so */
};

struct rows *rig_rows(struct rig *rig, size_t count, size_t width, enum filling filling);
void rig_refill(struct rig *rig, struct rows *rows, enum filling filling);
/* Adds one with random weights for rig_load, and returns its index. */
size_t rig_matrix(struct rig *rig, enum type_id id, size_t columns, size_t rows, size_t experts);
bool rig_load(struct rig *rig);
/* Begins a batch of segments that long, up to the first 0, each going on from its last position.
 * Ids are below `vocabulary`. Every third row is an output. */
bool rig_begin(struct rig *rig, const size_t counts[RIG_SEGMENTS], size_t vocabulary);

/* All of the rows, so that a stray store shows too. */
void rig_keep(struct rig *rig, const struct rows *rows, float tolerance);
void rig_keep_values(struct rig *rig, const float *values, size_t count, float tolerance);
void rig_keep_blocks(struct rig *rig, const struct weight_type *type, const uint8_t *blocks,
                     size_t count, float tolerance);
/* Frees all but what was kept, and the back end too. */
void rig_close(struct rig *rig);

/* Runs case `index`, or returns false if there is none. */
typedef bool rig_case(struct rig *rig, size_t index);

/* product_cases.c */
rig_case weight_type_case, linear_case, norm_add_case, experts_case;
/* state_cases.c */
rig_case attention_case, delta_net_case, step_case;

#endif
