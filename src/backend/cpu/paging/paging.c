#include "backend/cpu/paging/paging.h"

#include "backend/cpu/paging/pager.h"

bool cpu_load_paged(struct backend *backend, const struct tensor *const *tensors,
                    const enum residence *residences, size_t count,
                    const struct paging_sizes *sizes, const struct matrix **matrices,
                    const quern_reporter *reporter, quern_error *error) {
    struct cpu *cpu = cpu_of(backend);
    return load_resident(cpu, tensors, residences, count, matrices, reporter, error) &&
           (cpu->pager = pager_new(cpu, tensors, residences, count, sizes, error));
}

static size_t list_paged(const struct matrix *const *matrices, struct paged_matrix **paged) {
    size_t count = 0;
    for (size_t i = 0; i < EXPERT_MATRICES; i++)
        if (matrices[i])
            paged[count++] = cpu_matrix_of(matrices[i])->paged;
    return count;
}

void cpu_fetch_experts(struct backend *backend, const struct matrix *const *matrices,
                       size_t count) {
    struct cpu *cpu = cpu_of(backend);
    struct paged_matrix *paged[EXPERT_MATRICES];
    pager_route(cpu->pager, paged, list_paged(matrices, paged), &cpu->assignments, count);
}

void cpu_guess_experts(struct backend *backend, const struct matrix *const *matrices,
                       const struct router *router, size_t count) {
    struct cpu *cpu = cpu_of(backend);
    struct paged_matrix *paged[EXPERT_MATRICES];
    bool is_likely[MAX_EXPERTS] = {0};
    mark_chosen_experts(cpu, router, count, is_likely);
    pager_guess(cpu->pager, paged, list_paged(matrices, paged), is_likely);
}

void cpu_resize_experts(struct backend *backend, size_t bytes) {
    pager_resize(cpu_of(backend)->pager, bytes);
}

double cpu_measure_stream(struct backend *backend) {
    return pager_measure(cpu_of(backend)->pager);
}

struct paging_counts cpu_paging_counts(struct backend *backend) {
    return pager_counts(cpu_of(backend)->pager);
}
