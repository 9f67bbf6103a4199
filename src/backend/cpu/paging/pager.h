/* Reads slabs into the cache, on threads of its own, in the order in which they are wanted. But for
 * pager_read_row and pager_counts, calls come from the one thread that runs the operations. */
#ifndef QUERN_BACKEND_CPU_PAGING_PAGER_H
#define QUERN_BACKEND_CPU_PAGING_PAGER_H

#include "backend/cpu/paging/counts.h"
#include "backend/cpu/paging/size_classes.h"
#include "backend/cpu/state.h"

/* Takes over those of the back end's matrices that are not RESIDENT. */
struct pager *pager_new(struct cpu *cpu, const struct tensor *const *tensors,
                        const enum residence *residences, size_t count,
                        const struct paging_sizes *sizes, quern_error *error);
void pager_free(struct pager *pager);
const struct scratch *pager_cache(const struct pager *pager);

/* Each has the matrices of one layer's experts, in the order of their use. The first wants the
 * experts of the last routing, which must all be taken before the next. */
void pager_route(struct pager *pager, struct paged_matrix *const *matrices, size_t count,
                 const struct expert_assignments *assignments, size_t tokens);
void pager_guess(struct pager *pager, struct paged_matrix *const *matrices, size_t count,
                 const bool *is_likely);
/* Wants all of a plain matrix, and reads on into those that are expected to follow. */
void pager_stream(struct pager *pager, struct paged_matrix *matrix);
/* Reads the first streamed slabs, and returns how many bytes a second that took; or 0. */
double pager_measure(struct pager *pager);

/* Waits for some of the matrix's wanted slabs, and takes up to `max`: the next in order, or any
 * that are ready. Returns 0 once there are no more, or after a failure. */
size_t pager_take(struct pager *pager, const struct paged_matrix *matrix, bool in_order,
                  struct slab **slabs, size_t max);
void pager_release(struct pager *pager, struct slab *const *slabs, size_t count);

/* Reads one row of any paged matrix. After a failure it is zeros. Safe from many threads. */
void pager_read_row(struct pager *pager, const struct paged_matrix *matrix, size_t row,
                    uint8_t *blocks);
/* Reports the first failure since the last call. Reading stops from a failure until then. */
bool pager_check(struct pager *pager, quern_error *error);
void pager_resize(struct pager *pager, size_t expert_bytes);
struct paging_counts pager_counts(struct pager *pager);

#endif
