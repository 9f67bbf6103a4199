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
#define SAMPLE_INPUT_STRIDE (SAMPLE_COLUMNS / 32 * sizeof(struct input_block))
#define RESULT_FLOATS ((size_t)8192)

enum pattern {
    PATTERN_ORDINARY,
    PATTERN_EXTREME, /* activations all at +-127, against the largest weights and sub-scales */
    PATTERN_ZEROS,
    PATTERN_TIES, /* values halfway between two integers, or two F16 numbers */
    PATTERN_WIDE, /* from denormals to overflow */
    PATTERN_NOT_FINITE,
    PATTERN_COUNT
};

extern const char *const pattern_names[PATTERN_COUNT];

struct sample {
    _Alignas(64) float values[SAMPLE_VALUES], others[SAMPLE_VALUES];
    /* The rest is set only if there is a type. */
    _Alignas(64) uint8_t panels[SAMPLE_PANELS * PANEL_ROWS * SAMPLE_COLUMNS * sizeof(float)];
    _Alignas(64) uint8_t inputs[SAMPLE_INPUTS * SAMPLE_INPUT_STRIDE]; /* both arrays, quantized */
    const struct weight_type *type;
    void *unpacked; /* room for a band */
};

/* Fills the sample for its type. The same arguments always give the same data. */
void sample_fill(struct sample *sample, enum pattern pattern, const struct kernels *reference);

enum weights_taken { TAKES_NO_WEIGHTS, TAKES_FLOATS, TAKES_BLOCKS };
enum {
    WRITES_BYTES = 1 /* and not floats, so nothing is taken for a NaN */,
    NEEDS_MATRIX_UNIT = 2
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

/* Ends with {0}. */
extern const struct kernel_case kernel_cases[];

#endif
