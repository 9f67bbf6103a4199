/* What a thread multiplies at once: some rows of one matrix, by a run of prepared inputs. */
#ifndef QUERN_BACKEND_CPU_MATMUL_TASK_H
#define QUERN_BACKEND_CPU_MATMUL_TASK_H

#include "backend/cpu/state.h"

#define MAX_JOINED_ROWS ((size_t)1024)
/* Up to this many tokens multiply the weights as they stream by. */
#define STREAMING_TOKENS ((size_t)2 * FEW_TOKENS)
/* The tokens that share one rounding of float weights to int16, and the scratch for that. */
#define I16_TOKENS ((size_t)264)
#define I16_SCRATCH_BYTES (ROUNDED_BLOCK_BYTES + I16_TOKENS * FLOAT_ROWS * sizeof(float))

struct matmul_task {
    const struct kernels *kernels;
    const struct matmul *matmul;
    size_t first_row, end_row; /* multiples of BAND_ROWS, or for one token of PANEL_ROWS */
    const uint8_t *slab;       /* of a paged matrix: the panels from slab_row on */
    size_t slab_row;
    struct token_run run;
    const uint8_t *inputs;
    size_t input_stride;
    /* If not NULL, the inputs are assignments, whose weighted results go to their rows. */
    const struct expert_assignments *assignments;
    const struct reduced_inputs *reduced; /* for a matmul that has addends */
};

/* `scratch` has room for an unpacked band, or else I16_SCRATCH_BYTES. */
void matmul_task_run(const struct matmul_task *task, void *scratch);

#endif
