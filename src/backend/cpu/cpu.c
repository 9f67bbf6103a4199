/* The CPU back end's table and its working memory. */
#include "backend/cpu/cpu.h"

#include "backend/cpu/isa.h"
#include "backend/cpu/paging/pager.h"

/* Operations are done when they return, and only their reading of paged weights can fail. */
static bool finish(struct backend *backend, quern_error *error) {
    struct pager *pager = cpu_of(backend)->pager;
    return !pager || pager_check(pager, error);
}

static bool begin_batch(struct backend *backend, const struct batch *batch,
                        const struct batch_needs *needs, quern_error *error) {
    struct cpu *cpu = cpu_of(backend);
    cpu->batch = batch;
    if (!finish(backend, error))
        return false;
    for (enum input_format format = 0; format < INPUT_FORMATS; format++)
        if (!scratch_reserve(&cpu->inputs[format],
                             input_bytes(&cpu->needs, format, batch->count, needs->experts_used),
                             error))
            return false;
    size_t thread_bytes = max_size(head_linear_thread_bytes(&cpu->needs, needs->head_columns),
                                   RECURRENCE_THREAD_BYTES);
    for (size_t index = 0; index < MAX_KV_CACHES; index++) {
        cpu->plans[index].cache = needs->caches[index];
        if (!needs->caches[index])
            continue;
        if (!attention_plan(cpu, &cpu->plans[index], error))
            return false;
        thread_bytes = max_size(thread_bytes, attention_thread_bytes(&cpu->plans[index]));
    }
    cpu->thread_bytes =
        round_up(max_size(thread_bytes, addend_thread_bytes(needs)), PAGES_ALIGNMENT);
    return scratch_reserve(&cpu->threads, cpu->thread_bytes * (size_t)pool_size(cpu->pool),
                           error) &&
           reduced_inputs_reserve(&cpu->reduced, batch->count, needs, error) &&
           assignments_reserve(&cpu->assignments, batch->count, needs->experts_used, error);
}

size_t cpu_scratch_bytes(const struct tensor *const *tensors, size_t tensor_count, size_t count,
                         const struct batch_needs *batch, const struct kv_layout *caches,
                         size_t cache_count, int threads) {
    struct matmul_needs needs = matmul_needs(best_kernels(), tensors, tensor_count);
    size_t bytes =
        max_size(head_linear_thread_bytes(&needs, batch->head_columns), RECURRENCE_THREAD_BYTES);
    for (size_t i = 0; i < cache_count; i++)
        bytes = max_size(bytes, usual_attention_thread_bytes(&caches[i]));
    bytes *= (size_t)threads;
    for (enum input_format format = 0; format < INPUT_FORMATS; format++)
        bytes += input_bytes(&needs, format, count, batch->experts_used);
    return bytes;
}

static void cpu_free(struct backend *backend) {
    struct cpu *cpu = cpu_of(backend);
    pager_free(cpu->pager);
    scratch_free(&cpu->weights);
    scratch_free(&cpu->multipliers);
    scratch_free(&cpu->threads);
    scratch_free(&cpu->assignments.memory);
    scratch_free(&cpu->reduced.memory);
    for (int format = 0; format < INPUT_FORMATS; format++)
        scratch_free(&cpu->inputs[format]);
    for (size_t index = 0; index < MAX_KV_CACHES; index++) {
        scratch_free(&cpu->plans[index].query_tiles);
        scratch_free(&cpu->plans[index].span_results);
    }
    free(cpu->matrices);
    free(cpu);
}

void cpu_backend_borrow(struct backend *backend, struct backend *lender) {
    struct matmul_needs *own = &cpu_of(backend)->needs;
    const struct matmul_needs *lent = &cpu_of(lender)->needs;
    for (enum input_format format = 0; format < INPUT_FORMATS; format++)
        own->input_stride[format] = max_size(own->input_stride[format], lent->input_stride[format]);
    own->thread_bytes = max_size(own->thread_bytes, lent->thread_bytes);
}

struct backend *cpu_backend_new(struct pool *pool, const char *isa_cap, quern_error *error) {
    size_t isa;
    struct cpu *cpu = isa_choose(isa_cap, &isa, error) ? mem_alloc(1, sizeof *cpu, error) : NULL;
    if (!cpu)
        return NULL;
    cpu->pool = pool;
    isa_kernels(isa, &cpu->kernels);
    cpu->backend = (struct backend){
        .name = isa_name(isa),
        .free = cpu_free,
        .finish = finish,
        .load_matrices = cpu_load_matrices,
        .lock_matrices = cpu_lock_matrices,
        .matrix_read = cpu_matrix_read,
        .rows_new = cpu_rows_new,
        .rows_free = cpu_rows_free,
        .rows_write = cpu_rows_write,
        .rows_copy = cpu_rows_copy,
        .rows_read = cpu_rows_read,
        .kv_cache_new = cpu_kv_cache_new,
        .kv_cache_free = kv_cache_destroy,
        .kv_cache_alloc_page = cpu_kv_cache_alloc_page,
        .kv_cache_free_page = cpu_kv_cache_free_page,
        .kv_cache_copy_page = cpu_kv_cache_copy_page,
        .kv_cache_read = kv_page_read,
        .kv_cache_write = kv_page_write,
        .begin_batch = begin_batch,
        .embed = cpu_embed,
        .linear = cpu_linear,
        .norm_add = cpu_norm_add,
        .attend = cpu_attend,
        .delta_net = cpu_delta_net,
        .route = cpu_route,
        .linear_to_experts = cpu_linear_to_experts,
        .linear_from_experts = cpu_linear_from_experts,
        .expert_assignments = cpu_expert_assignments,
        .keep_output_rows = cpu_keep_output_rows,
        .embed_addends = cpu_embed_addends,
        .head_linear = cpu_head_linear,
        .select = cpu_select,
        .delta_replay = cpu_delta_replay,
        .causal_conv = cpu_causal_conv,
        .ssm_scan = cpu_ssm_scan,
        .compress = cpu_compress,
        .mix_streams = cpu_mix_streams,
        .hyper_weights = cpu_hyper_weights,
        .match_streams = cpu_match_streams,
    };
    return &cpu->backend;
}
