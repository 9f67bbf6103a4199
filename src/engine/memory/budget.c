#include "engine/memory/budget.h"

static void set_used(struct budget_figures *figures, uint64_t used) {
    figures->used = used;
    figures->peak = used > figures->peak ? used : figures->peak;
}

static uint64_t free_bytes(struct budget_figures figures) {
    return figures.limit > figures.used ? figures.limit - figures.used : 0;
}

bool budget_take(struct budget *budget, uint64_t bytes) {
    os_lock(&budget->lock);
    bool fits = bytes <= free_bytes(budget->figures);
    if (fits)
        set_used(&budget->figures, budget->figures.used + bytes);
    os_unlock(&budget->lock);
    return fits;
}

void budget_settle(struct budget *budget, uint64_t before, uint64_t now) {
    os_lock(&budget->lock);
    set_used(&budget->figures, budget->figures.used - before + now);
    os_unlock(&budget->lock);
}

struct budget_figures budget_describe(struct budget *budget) {
    os_lock(&budget->lock);
    struct budget_figures figures = budget->figures;
    os_unlock(&budget->lock);
    return figures;
}

uint64_t budget_free_bytes(struct budget *budget) {
    return free_bytes(budget_describe(budget));
}
