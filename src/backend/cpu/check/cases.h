/* What the comparison of kernels runs, and on what data. */
#ifndef QUERN_BACKEND_CPU_CHECK_CASES_H
#define QUERN_BACKEND_CPU_CHECK_CASES_H

#include "backend/cpu/kernels.h"
#include "quant/weight_type.h"

#define SAMPLE_TOKENS ((size_t)24)
#define SAMPLE_INPUTS (2 * SAMPLE_TOKENS)
#define SAMPLE_COLUMNS ((size_t)1024)
#define SAMPLE_PANELS ((size_t)7)
#define SAMPLE_VALUES (SAMPLE_TOKENS * SAMPLE_COLUMNS)
#define SAMPLE_INPUT_STRIDE (SAMPLE_COLUMNS / I16_BLOCK * sizeof(struct input_i16_block))
#define RESULT_FLOATS ((size_t)8192)

enum pattern {
    PATTERN_ORDINARY,
    PATTERN_EXTREME, /* activations at their limits, against the largest weights and sub-scales */
    PATTERN_ZEROS,
    PATTERN_TIES, /* values halfway between two integers, or two F16 numbers */
    PATTERN_WIDE, /* from denormals to overflow */
    PATTERN_NOT_FINITE,
    PATTERN_COUNT
};

extern const char *const pattern_names[PATTERN_COUNT];

#define SPAN_SAMPLE_CHANNELS ((size_t)128)

/* A span of one head in a KV cache, and a group's queries. */
struct span_sample {
    struct span_plane planes[2]; /* by kv_part */
    _Alignas(64) uint8_t numbers[2][SPAN_POSITIONS * SPAN_SAMPLE_CHANNELS * 2];
    float queries[GROUP_QUERIES][SPAN_SAMPLE_CHANNELS + 16];
};

struct sample {
    _Alignas(64) float values[SAMPLE_VALUES], others[SAMPLE_VALUES];
    struct span_sample i16, q8; /* set only if there is no type */
    /* The rest is set only if there is a type. */
    _Alignas(64) uint8_t panels[SAMPLE_PANELS * PANEL_ROWS * SAMPLE_COLUMNS * sizeof(float)];
    _Alignas(64) uint8_t inputs[SAMPLE_INPUTS * SAMPLE_INPUT_STRIDE]; /* both arrays, quantized */
    uint8_t multipliers[2 * FLOAT_ROWS]; /* of whole rows of F16 or BF16 */
    const struct weight_type *type;
    void *unpacked; /* room for a band */
};

/* Fills the sample for its type. The same arguments always give the same data. */
void sample_fill(struct sample *sample, enum pattern pattern, const struct kernels *reference);

void span_sample_fill(struct span_sample *span, enum kv_type type, enum pattern pattern,
                      const struct sample *sample, const struct kernels *reference);

/* The multipliers of FLOAT_ROWS rows, if the panels are taken to be that wide. */
void measure_rows(const struct kernels *kernels, const struct sample *in, size_t columns,
                  uint8_t *multipliers);

enum weights_taken { TAKES_NO_WEIGHTS, TAKES_FLOATS, TAKES_BLOCKS };
enum {
    WRITES_BYTES = 1 /* and not floats, so nothing is taken for a NaN */,
    NEEDS_MATRIX_UNIT = 2,
    NEEDS_16_BITS = 4
};

struct kernel_case {
    const char *name;
    /* `out` has RESULT_FLOATS of room, starts as a copy of `others`, and is compared whole, so a
     * stray store shows. Returns the multiply-adds or values done. */
    size_t (*run)(const struct kernels *kernels, const struct sample *in, size_t size, float *out);
    const uint16_t *sizes; /* ends with 0; the last size is the one that is timed */
    enum weights_taken weights;
    int flags;
};

/* attention_cases.c. The size is a case, from 1 to SPAN_CASES. */
#define SPAN_CASES 12
size_t attend_i16(const struct kernels *kernels, const struct sample *in, size_t size, float *out);
size_t attend_q8(const struct kernels *kernels, const struct sample *in, size_t size, float *out);

/* Ends with {0}. */
extern const struct kernel_case kernel_cases[];

#endif
