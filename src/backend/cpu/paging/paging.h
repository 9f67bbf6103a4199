/* Matrices of a CPU back end that stay in their file, and are read as operations need them. A read
 * that fails leaves the results undefined, and `finish` or the next `begin_batch` reports it. */
#ifndef QUERN_BACKEND_CPU_PAGING_PAGING_H
#define QUERN_BACKEND_CPU_PAGING_PAGING_H

#include "backend/backend.h"
#include "backend/cpu/paging/counts.h"
#include "backend/cpu/paging/sizes.h"

/* As load_matrices. The tensors that are not RESIDENT must outlive the back end, and matrix_read
 * cannot read them. Plain ones are first expected to be used in this order. */
bool cpu_load_paged(struct backend *backend, const struct tensor *const *tensors,
                    const enum residence *residences, size_t count,
                    const struct paging_sizes *sizes, const struct matrix **matrices,
                    const quern_reporter *reporter, quern_error *error);

#define EXPERT_MATRICES 3

/* Both take a layer's paged experts in the order of their use, with NULL for a matrix that it
 * lacks. The first must follow `route`, and starts reading what that chose. The second reads what
 * the router would choose, once there is nothing else to read and if such guesses have been right.
 */
void cpu_fetch_experts(struct backend *backend, const struct matrix *const *matrices, size_t count);
void cpu_guess_experts(struct backend *backend, const struct matrix *const *matrices,
                       const struct router *router, size_t count);

/* Between batches, gives the cache of experts that many bytes: from a slot of each size, up to what
 * it was loaded with. */
void cpu_resize_experts(struct backend *backend, size_t bytes);

/* Reads the first of the streamed matrices, and returns the bytes a second; 0 if there are none. */
double cpu_measure_stream(struct backend *backend);
struct paging_counts cpu_paging_counts(struct backend *backend);

#endif
