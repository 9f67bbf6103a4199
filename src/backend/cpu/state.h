/* What the files of the CPU back end share. */
#ifndef QUERN_BACKEND_CPU_STATE_H
#define QUERN_BACKEND_CPU_STATE_H

#include "backend/cpu/kernels.h"
#include "backend/cpu/paging/sizes.h"
#include "backend/handles.h"
#include "base/pool.h"

/* Each NUMA node holds a share of every matrix's rows, which its threads multiply. */
struct cpu_matrix {
    struct matrix matrix;
    size_t share_rows, share_stride;
    uint8_t *panels;
    uint8_t *multipliers; /* of each row, if the matrix takes INPUT_I16 */
    const float *scales;  /* of each expert, or NULL */
    struct rotation rotation;
    struct paged_matrix *paged; /* if set, it stays in its file and has no panels */
};

static inline const struct cpu_matrix *cpu_matrix_of(const struct matrix *matrix) {
    return (const struct cpu_matrix *)matrix;
}

/* The size of one expert's rows in one node's share. */
static inline size_t expert_bytes(const struct matrix *matrix) {
    return round_up(cpu_matrix_of(matrix)->share_rows * matrix->row_bytes, PAGES_ALIGNMENT);
}

/* The panel that starts at `row`. */
static inline uint8_t *panel_at(const struct matrix *matrix, size_t expert, size_t row) {
    const struct cpu_matrix *own = cpu_matrix_of(matrix);
    return own->panels + row / own->share_rows * own->share_stride + expert * expert_bytes(matrix) +
           row % own->share_rows * matrix->row_bytes;
}

static inline uint8_t *multipliers_at(const struct matrix *matrix, size_t expert, size_t row) {
    return cpu_matrix_of(matrix)->multipliers +
           2 * (expert * round_up(matrix->rows, BAND_ROWS) + row);
}

static inline float *row_at(const struct rows *rows, size_t row) {
    return rows->data + row * rows->stride;
}

/* NULL if there are no rows. */
static inline float *columns_at(struct columns columns, size_t row) {
    return columns.rows ? row_at(columns.rows, row) + columns.first : NULL;
}

static inline float *state_at(const struct segment *segment, struct state_place place) {
    return row_at(segment->state, place.row) + place.first;
}

/* Memory that only grows. Growing loses its contents. */
struct scratch {
    uint8_t *data;
    size_t size;
};

bool scratch_reserve(struct scratch *scratch, size_t size, quern_error *error);
void scratch_free(const struct scratch *scratch);

/* How activations are prepared for a type. */
enum input_format {
    INPUT_FLOATS,
    INPUT_I16,
    INPUT_BLOCKS,
    INPUT_HALF_BLOCKS,
    INPUT_SUPERBLOCKS,
    INPUT_FORMATS
};

static inline enum input_format input_format_for(const struct weight_type *type, size_t columns) {
    if (type->block_values == 1)
        return type->id != TYPE_F32 && columns % 16 == 0 ? INPUT_I16 : INPUT_FLOATS;
    if (type->block_values == 256)
        return INPUT_SUPERBLOCKS;
    return has_half_scales(type) ? INPUT_HALF_BLOCKS : INPUT_BLOCKS;
}

static inline enum input_format format_of(const struct matrix *matrix) {
    return input_format_for(matrix->type, matrix->columns);
}

/* Packs an expert's rows from `first` on. `rows` must have room to be padded to whole panels. */
static inline void pack_rows(const struct kernels *kernels, const struct matrix *matrix,
                             size_t expert, size_t first, size_t count, uint8_t *rows,
                             uint8_t *panels) {
    memset(rows + count * matrix->row_bytes, 0, -count % PANEL_ROWS * matrix->row_bytes);
    for (size_t row = 0; row < count; row += PANEL_ROWS) {
        uint8_t *panel = panels + row * matrix->row_bytes;
        panel_pack(matrix->type, rows + row * matrix->row_bytes,
                   matrix->columns / matrix->type->block_values, panel);
        if (format_of(matrix) == INPUT_I16)
            kernels->measure_panel(panel, term_format_of(matrix->type), matrix->columns,
                                   multipliers_at(matrix, expert, first + row));
    }
}

/* The sizes that a model's matmuls need. */
struct matmul_needs {
    /* Of the widest row, for plain matrices and for experts. */
    size_t input_stride[INPUT_FORMATS], expert_stride[INPUT_FORMATS];
    size_t thread_bytes;
};

static inline size_t input_bytes(const struct matmul_needs *needs, enum input_format format,
                                 size_t count, size_t experts_used) {
    return count *
           max_size(needs->input_stride[format], experts_used * needs->expert_stride[format]);
}

/* How the batch's attention over one cache is shared out. */
struct cpu_attention_plan {
    const struct kv_cache *cache;
    struct scratch query_tiles, span_results;
    size_t query_tile_count, tile_queries; /* the second is the most that a tile has */
    size_t shared_spans; /* if not 0, a task is one of this many spans, not all of them */
    size_t score_stride; /* for an indexer, whose span_results are rows of scores */
};

/* Consecutive inputs of one expert, or of a plain matrix. */
struct token_run {
    size_t expert, first, end;
};

/* A multiple of every tile size, whose inputs stay in the second-level cache. */
#define RUN_ASSIGNMENTS ((size_t)144)

/* Which rows go to which experts, as the last routing chose. */
struct expert_assignments {
    struct scratch memory;
    size_t used;
    uint32_t *of_rows; /* [row][used] */
    uint32_t *rows;    /* for each assignment */
    float *weights;    /* likewise */
    uint32_t starts[MAX_EXPERTS + 1];
    struct token_run *runs; /* by ascending expert */
    size_t run_count;
};

/* Each input's products with the A of its addends, for the operation under way. */
struct reduced_inputs {
    struct scratch memory;
    size_t stride;
    const uint32_t *rows; /* each input's row of the batch; NULL unless they are assignments */
};

struct cpu {
    struct backend backend; /* first, so that each converts to the other */
    struct pool *pool;
    struct kernels kernels;

    struct cpu_matrix *matrices;
    struct scratch weights, multipliers;
    struct matmul_needs needs;
    struct pager *pager; /* NULL if all matrices are resident */

    const struct batch *batch;
    struct scratch inputs[INPUT_FORMATS];
    struct scratch threads;
    size_t thread_bytes;
    struct cpu_attention_plan plans[MAX_KV_CACHES];
    struct expert_assignments assignments;
    struct reduced_inputs reduced;
};

static inline struct cpu *cpu_of(struct backend *backend) {
    return (struct cpu *)backend;
}

static inline void *thread_scratch(const struct cpu *cpu, int thread) {
    return cpu->threads.data + (size_t)thread * cpu->thread_bytes;
}

/* matrices.c */
/* `residences` may be NULL, for all. */
bool load_resident(struct cpu *cpu, const struct tensor *const *tensors,
                   const enum residence *residences, size_t count, const struct matrix **matrices,
                   const quern_reporter *reporter, quern_error *error);
OPERATION(load_matrices) cpu_load_matrices;
OPERATION(lock_matrices) cpu_lock_matrices;
OPERATION(matrix_read) cpu_matrix_read;
OPERATION(embed) cpu_embed;

/* rows.c */
OPERATION(rows_new) cpu_rows_new;
OPERATION(rows_free) cpu_rows_free;
OPERATION(rows_write) cpu_rows_write;
OPERATION(rows_copy) cpu_rows_copy;
OPERATION(rows_read) cpu_rows_read;
OPERATION(keep_output_rows) cpu_keep_output_rows;
OPERATION(norm_add) cpu_norm_add;
/* Normalises or, with no weights, copies. `out` may be `values`. */
void apply_norm(const struct kernels *kernels, struct norm norm, const float *values, size_t count,
                float *out);

/* linear.c */
size_t input_stride(enum input_format format, size_t columns);
void prepare_input(const struct kernels *kernels, enum input_format format, const float *values,
                   size_t count, void *out);
struct matmul_needs matmul_needs(const struct kernels *kernels, const struct tensor *const *tensors,
                                 size_t count);
OPERATION(linear) cpu_linear;
OPERATION(linear_to_experts) cpu_linear_to_experts;
OPERATION(linear_from_experts) cpu_linear_from_experts;

/* lora/addends.c */
struct reduction {
    enum { NO_EXPERTS, TO_EXPERTS, FROM_EXPERTS } path;
    const struct rows *in;
    size_t count;
    struct norm norm;
    const struct matmul *matmuls;
    size_t matmul_count;
};
size_t addend_thread_bytes(const struct batch_needs *needs);
bool reduced_inputs_reserve(struct reduced_inputs *reduced, size_t count,
                            const struct batch_needs *needs, quern_error *error);
/* Does nothing for matmuls that have no addends. */
void reduce_inputs(struct cpu *cpu, const struct reduction *reduction);
/* `sums` has a run's outputs from `row` on, as [token][rows]. */
void add_addend(const struct kernels *kernels, const struct reduced_inputs *reduced,
                const struct addend *addend, struct token_run run, size_t row, size_t rows,
                float *sums);
OPERATION(embed_addends) cpu_embed_addends;

/* routing.c */
bool assignments_reserve(struct expert_assignments *assignments, size_t count, size_t used,
                         quern_error *error);
OPERATION(route) cpu_route;
/* Sets the flag of each expert that `route` would choose, and leaves the assignments alone. */
void mark_chosen_experts(struct cpu *cpu, const struct router *router, size_t count, bool *flags);
OPERATION(expert_assignments) cpu_expert_assignments;

/* head_linear.c */
size_t head_linear_thread_bytes(const struct matmul_needs *needs, size_t columns);
OPERATION(head_linear) cpu_head_linear;

/* streams.c */
OPERATION(mix_streams) cpu_mix_streams;
OPERATION(hyper_weights) cpu_hyper_weights;
OPERATION(match_streams) cpu_match_streams;

/* recurrent/ */
#define RECURRENCE_THREAD_BYTES (SCAN_TOKENS * 2 * MAX_KDA_HEAD_SIZE * sizeof(float))
OPERATION(delta_net) cpu_delta_net;
OPERATION(delta_replay) cpu_delta_replay;
OPERATION(causal_conv) cpu_causal_conv;
OPERATION(ssm_scan) cpu_ssm_scan;
OPERATION(compress) cpu_compress;

/* kv_cache.c */
OPERATION(kv_cache_new) cpu_kv_cache_new;
OPERATION(kv_cache_alloc_page) cpu_kv_cache_alloc_page;
OPERATION(kv_cache_free_page) cpu_kv_cache_free_page;
OPERATION(kv_cache_copy_page) cpu_kv_cache_copy_page;

/* attention/ */
size_t attention_thread_bytes(const struct cpu_attention_plan *plan);
/* The same for the largest tiles and a cache of 16-bit numbers. */
size_t usual_attention_thread_bytes(const struct kv_layout *layout);
bool attention_plan(const struct cpu *cpu, struct cpu_attention_plan *plan, quern_error *error);
OPERATION(attend) cpu_attend;
OPERATION(select) cpu_select;

#endif
