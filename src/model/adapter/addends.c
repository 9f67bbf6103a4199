#include "model/adapter/addends.h"

#include "base/memory.h"
#include "model/adapter/adapter.h"

static void measure(struct addend_plan *plan, const quern_adapter *adapter,
                    struct batch_needs *needs) {
    size_t ranks = 0;
    for (size_t i = 0; i < adapter->count; i++) {
        const struct adapter_updates *updates = adapter->parts[i].updates;
        ranks += updates->max_ranks;
        needs->addend_columns = max_size(needs->addend_columns, updates->max_columns);
    }
    plan->ranks = max_size(plan->ranks, ranks);
    plan->parts += adapter->count;
}

bool addends_plan(struct addend_plan *plan, const struct batch *batch,
                  const quern_adapter *const *adapters, struct batch_needs *needs,
                  quern_error *error) {
    plan->run_count = plan->parts = plan->ranks = 0;
    for (size_t i = 0; adapters && i < batch->segment_count; i++) {
        size_t first = batch->segments[i].first_row, end = first + batch->segments[i].count;
        if (!adapter_salt(adapters[i]))
            continue;
        /* Neighbours with one adapter then read its weights once. */
        if (i && adapter_salt(adapters[i - 1]) == adapter_salt(adapters[i])) {
            plan->runs[plan->run_count - 1].end = end;
            continue;
        }
        if (!mem_reserve(&plan->runs, &plan->run_capacity, plan->run_count + 1, sizeof *plan->runs,
                         error))
            return false;
        plan->runs[plan->run_count++] = (struct adapted_rows){adapters[i], first, end};
        measure(plan, adapters[i], needs);
    }
    needs->addend_ranks = MAX_MATMULS * plan->ranks;
    return !plan->run_count || mem_reserve(&plan->addends, &plan->addend_capacity,
                                           MAX_MATMULS * plan->parts, sizeof *plan->addends, error);
}

void addends_release(struct addend_plan *plan) {
    free(plan->runs);
    free(plan->addends);
}

void addends_keep_output_rows(struct addend_plan *plan, const struct batch *batch) {
    for (size_t i = 0, kept = 0; i < 2 * plan->run_count; i++) {
        size_t *border = i % 2 ? &plan->runs[i / 2].end : &plan->runs[i / 2].first;
        while (kept < batch->output_count && batch->output_rows[kept] < *border)
            kept++;
        *border = kept;
    }
}

const struct addend *addends_for(const struct addend_plan *plan, size_t layer,
                                 enum tensor_role role, size_t place, float scale, size_t *count) {
    struct addend *addends = plan->run_count ? plan->addends + place * plan->parts : NULL;
    *count = 0;
    for (size_t i = 0; i < plan->run_count; i++) {
        const struct adapted_rows *run = &plan->runs[i];
        size_t rank = place * plan->ranks;
        for (size_t j = 0; j < run->adapter->count && run->first < run->end; j++) {
            const struct adapter_part *part = &run->adapter->parts[j];
            const struct low_rank *update = *update_at(part->updates, layer, role);
            if (!update)
                continue;
            addends[(*count)++] = (struct addend){.update = update,
                                                  .scale = update->scale * part->scale * scale,
                                                  .first_row = run->first,
                                                  .end_row = run->end,
                                                  .first_rank = rank};
            rank += update->a.outputs;
        }
    }
    return addends;
}
