#include "model/adapter/updates.h"

#include <stdlib.h>

void updates_free(struct adapter_updates *updates) {
    if (!updates || atomic_fetch_sub(&updates->keepers, 1))
        return;
    for (size_t i = 0; updates->by_role && i < updates->layer_count * ROLE_COUNT; i++)
        low_rank_free(updates->by_role[i]);
    free((void *)updates->by_role);
    free(updates->task_name);
    free(updates->prompt_prefix);
    free(updates);
}
