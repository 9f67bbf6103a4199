/* A case runs twice, on each back end with the same seeded data, and keeps what it computes. */
#ifndef QUERN_BACKEND_CHECK_TEST_HARNESS_H
#define QUERN_BACKEND_CHECK_TEST_HARNESS_H

#include "backend/handles.h"

enum { TEST_ROWS = 36, TEST_MATRICES = 8, TEST_SEGMENTS = 4, TEST_TOKENS = 160, TEST_PAGES = 8 };

/* Results may differ by this much of the largest in their row: only the order of sums differs. */
#define USUAL_TOLERANCE 1e-4f

struct kept {
    float value, allowance;
};

/* After a failure, test_rows returns NULL, and test_begin false. */
struct test_harness {
    struct backend *backend;
    bool brief; /* a case may leave out sizes that need no other kernel */
    bool failed;
    quern_error *error;
    uint64_t seed;
    char name[128];
    struct kept *kept;
    size_t kept_count, kept_capacity;

    struct rows *rows[TEST_ROWS];
    size_t rows_count;
    struct tensor tensors[TEST_MATRICES];
    const struct matrix *matrices[TEST_MATRICES];
    size_t matrix_count;

    struct batch_needs needs;
    struct batch batch;
    struct segment segments[TEST_SEGMENTS]; /* test_begin sets their rows and counts */
    int32_t ids[TEST_TOKENS];
    uint32_t output_rows[TEST_TOKENS];
};

PRINTF_LIKE(2) void test_name(struct test_harness *test, const char *format, ...);

enum filling {
    FILL_RANDOM, /* from -1 to 1, times a size for each row */
    /* Values that int8 holds exactly in blocks of any size, and weights of a norm that keep them
     * so. Back ends then round alike, though their blocks differ and their norms' last bits do. */
    FILL_WHOLE,
    FILL_SIGNS,
    FILL_NEGATIVE,
    FILL_STEPS /* multiples of a quarter, so that many are tied and none nearly so */
};

struct rows *test_rows(struct test_harness *test, size_t count, size_t width, enum filling filling);
void test_refill(struct test_harness *test, const struct rows *rows, enum filling filling);
/* Adds a matrix with random weights, which test_load puts next in `matrices`. */
void test_matrix(struct test_harness *test, enum type_id id, size_t columns, size_t rows,
                 size_t experts);
void test_load(struct test_harness *test);
/* Begins a batch of segments that long, up to the first 0, each going on from its last position.
 * Ids are below `vocabulary`. Every third row is an output. */
bool test_begin(struct test_harness *test, const size_t counts[TEST_SEGMENTS], size_t vocabulary);

/* All of the rows, so that a stray store shows too. */
void test_keep(struct test_harness *test, const struct rows *rows, float tolerance);
void test_keep_values(struct test_harness *test, const float *values, size_t count,
                      float tolerance);
void test_keep_blocks(struct test_harness *test, const struct weight_type *type,
                      const uint8_t *blocks, size_t count, float tolerance);
/* Frees all but what was kept, and the back end too. */
void test_close(struct test_harness *test);

/* Runs case `index`, or returns false if there is none. */
typedef bool test_case(struct test_harness *test, size_t index);

/* matmul_cases.c */
test_case weight_type_case, linear_case, norm_add_case, experts_case;
/* state_cases.c */
test_case attention_case, delta_net_case, step_case;

#endif
