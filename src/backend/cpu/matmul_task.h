/* What a thread multiplies at once: some rows of one matrix, by a run of prepared inputs. */
#ifndef QUERN_BACKEND_CPU_MATMUL_TASK_H
#define QUERN_BACKEND_CPU_MATMUL_TASK_H

#include "backend/cpu/state.h"

#define MAX_JOINED_ROWS ((size_t)1024)
/* The rows that a matmul of float weights takes at once. */
#define FLOAT_ROWS ((size_t)64)

struct matmul_task {
    const struct kernels *kernels;
    const struct matmul *matmul;
    size_t first_row, end_row; /* multiples of BAND_ROWS */
    struct token_run run;
    const uint8_t *inputs;
    size_t input_stride;
    /* If not NULL, the inputs are assignments, whose weighted results go to their rows. */
    const struct expert_assignments *assignments;
};

/* `scratch` has room for an unpacked band. */
void matmul_task_run(const struct matmul_task *task, void *scratch);

#endif
