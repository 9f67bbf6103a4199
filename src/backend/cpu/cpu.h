/* The CPU back end. */
#ifndef QUERN_BACKEND_CPU_CPU_H
#define QUERN_BACKEND_CPU_CPU_H

#include "backend/backend.h"
#include "base/pool.h"

/* `isa` caps the kernels used, and may be NULL. The pool must outlive the back end. */
struct backend *cpu_backend_new(struct pool *pool, const char *isa, quern_error *error);
/* Once it has loaded its own matrices, lets it use another CPU back end's resident ones too. */
void cpu_backend_borrow(struct backend *backend, struct backend *lender);
/* Lets a cache that has no pages read those of another, whose layout may differ in its layers and
 * query heads. The lender must not change until they are given back, by a lender of NULL. */
void cpu_kv_cache_borrow(struct kv_cache *cache, const struct kv_cache *lender);

/* The working memory that batches of `count` rows need, for matrices of these types and sizes.
 * `caches` stand for the batch's own. */
size_t cpu_scratch_bytes(const struct tensor *const *tensors, size_t tensor_count, size_t count,
                         const struct batch_needs *batch, const struct kv_layout *caches,
                         size_t cache_count, int threads);
/* The most that attention adds to that, for one sequence of up to `context` positions. */
size_t cpu_attention_bytes(const struct kv_layout *layout, size_t context, int threads);

#endif
