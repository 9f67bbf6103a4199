/* A limit on memory, which its users count against before they allocate. Any thread may use it. */
#ifndef QUERN_ENGINE_MEMORY_BUDGET_H
#define QUERN_ENGINE_MEMORY_BUDGET_H

#include "os/thread.h"

#include <stdint.h>

struct budget_figures {
    uint64_t limit, used, peak;
};

/* Start from its limit. */
struct budget {
    struct budget_figures figures;
    os_mutex lock;
};

/* False, and takes nothing, if the limit would be passed. */
bool budget_take(struct budget *budget, uint64_t bytes);
/* Counts `now` in place of `before`, even past the limit: the memory is already in use. */
void budget_settle(struct budget *budget, uint64_t before, uint64_t now);
struct budget_figures budget_describe(struct budget *budget);
uint64_t budget_free_bytes(struct budget *budget);

#endif
