/* Embeddings, and what moves between rows. */
#ifndef QUERN_BACKEND_GPU_KERNELS_ROWS_CUH
#define QUERN_BACKEND_GPU_KERNELS_ROWS_CUH

#include "backend/gpu/kernels/unpack.cuh"

/* A block for each token. */
KERNEL(1) embed(embed_arguments job) {
    matrix_row row = row_of(job.matrix, 0, job.ids[blockIdx.x]);
    for (int index = thread_index(); index * HALF_CHUNK < job.columns; index += BLOCK_THREADS) {
        float values[HALF_CHUNK], *out = row_of(job.out, (int)blockIdx.x) + index * HALF_CHUNK;
        if (job.is_float) {
            widen(row, index, values);
        } else {
            chunk both = unpack(row, index / 2);
            bool second = index % 2;
            UNROLL for (int i = 0; i < HALF_CHUNK; i++) {
                uint32_t bytes = second ? both.words[4 + i / 4] : both.words[i / 4];
                values[i] = (second ? both.scales[1] : both.scales[0]) *
                                (float)(int8_t)(bytes >> i % 4 * 8) +
                            (second ? both.offsets[1] : both.offsets[0]);
            }
        }
        UNROLL for (int i = 0; i < HALF_CHUNK; i++) {
            if (index * HALF_CHUNK + i < job.columns)
                out[i] = values[i] * job.scale + (job.add ? out[i] : 0);
        }
    }
}

/* The grid is rows by the parts that are normalised apart. */
KERNEL(1) norm_add_rows(norm_add_arguments job) {
    int row = (int)blockIdx.x, first = (int)blockIdx.y * job.norm_width;
    const float *in = row_of(job.in, row) + first;
    float *out = row_of(job.out, row) + first;
    float gate = job.gates.data ? activate(row_of(job.gates, row)[(int)blockIdx.y * job.gate_step],
                                           job.gate_activation, 0)
                                : 1;
    scaling by = measure<BLOCK_THREADS>(in, job.norm_width, job.norm);
    for (int i = thread_index(); i < job.norm_width; i += BLOCK_THREADS)
        out[i] = (normed(in, i, job.norm, by) * gate + (job.add ? out[i] : 0)) * job.scale;
}

/* A thread for each column, since a row may move to where another was. */
KERNEL(1) keep_rows(keep_arguments job) {
    int column = (int)blockIdx.x * BLOCK_THREADS + thread_index();
    for (int i = 0; i < job.count && column < job.width; i++)
        row_of(job.rows, i)[column] = row_of(job.rows, (int)job.kept[i])[column];
}

#endif
