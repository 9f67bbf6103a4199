#include "model/adapter/adapter.h"

#include "base/bytes.h"
#include "base/memory.h"

#include <math.h>
#include <xxhash.h>

static quern_adapter *adapter_new(size_t parts, quern_error *error) {
    quern_adapter *adapter =
        mem_alloc(1, sizeof *adapter + parts * sizeof(struct adapter_part), error);
    if (adapter)
        adapter->info.task_name = adapter->info.prompt_prefix = "";
    return adapter;
}

static int compare_parts(const void *left, const void *right) {
    const struct adapter_part *a = left, *b = right;
    if (a->updates->digest != b->updates->digest)
        return a->updates->digest < b->updates->digest ? -1 : 1;
    return (a->scale > b->scale) - (a->scale < b->scale);
}

/* The order of a sum changes its bits, so equal sets are put in one order. */
static void settle(quern_adapter *adapter) {
    qsort(adapter->parts, adapter->count, sizeof *adapter->parts, compare_parts);
    for (size_t i = 0; i < adapter->count; i++) {
        const struct adapter_part *part = &adapter->parts[i];
        uint8_t bytes[12];
        store_le64(bytes, part->updates->digest);
        store_le32(bytes + 8, float_to_bits(part->scale));
        adapter->salt = XXH3_64bits_withSeed(bytes, sizeof bytes, adapter->salt) | 1;
        adapter->info.weight_bytes += part->updates->bytes;
    }
}

quern_adapter *adapter_of(struct adapter_updates *updates, const quern_model *model,
                          quern_error *error) {
    quern_adapter *adapter = adapter_new(1, error);
    if (!adapter) {
        updates_free(updates);
        return NULL;
    }
    adapter->model = model;
    adapter->info.task_name = updates->task_name;
    adapter->info.prompt_prefix = updates->prompt_prefix;
    adapter->parts[adapter->count++] = (struct adapter_part){updates, 1};
    settle(adapter);
    return adapter;
}

static bool add_scaled(quern_adapter *sum, quern_scaled_adapter scaled, quern_error *error) {
    for (size_t i = 0; scaled.adapter && i < scaled.adapter->count; i++) {
        struct adapter_part part = scaled.adapter->parts[i];
        part.scale *= scaled.scale;
        if (!isfinite(part.scale))
            return FAIL(error, "an adapter's scale must be a finite number, not %g", part.scale);
        if (!adapter_serves(sum, scaled.adapter->model, error))
            return false;
        if (part.scale == 0)
            continue;
        sum->model = scaled.adapter->model;
        atomic_fetch_add(&part.updates->keepers, 1);
        sum->parts[sum->count++] = part;
    }
    return true;
}

quern_adapter *quern_adapter_combine(const quern_scaled_adapter *parts, size_t count,
                                     quern_error *error) {
    size_t total = 0;
    for (size_t i = 0; i < count; i++)
        total += parts[i].adapter ? parts[i].adapter->count : 0;
    quern_adapter *sum = adapter_new(total, error);
    for (size_t i = 0; sum && i < count; i++) {
        if (!add_scaled(sum, parts[i], error)) {
            quern_adapter_free(sum);
            return NULL;
        }
    }
    if (sum)
        settle(sum);
    return sum;
}

const quern_adapter_info *quern_adapter_describe(const quern_adapter *adapter) {
    return &adapter->info;
}

bool adapter_serves(const quern_adapter *adapter, const quern_model *model, quern_error *error) {
    return !adapter || !adapter->model || adapter->model == model ||
           FAIL(error, "the adapter was opened for another model");
}

quern_adapter *adapter_keep(const quern_adapter *adapter) {
    quern_adapter *kept = (quern_adapter *)adapter;
    if (kept)
        atomic_fetch_add(&kept->keepers, 1);
    return kept;
}

void quern_adapter_free(quern_adapter *adapter) {
    if (!adapter || atomic_fetch_sub(&adapter->keepers, 1))
        return;
    for (size_t i = 0; i < adapter->count; i++)
        updates_free(adapter->parts[i].updates);
    free(adapter);
}
