#include "model/mtp/blocks.h"

#include "base/memory.h"
#include "model/family.h"
#include "model/load/draft_kinds.h"

#include <stdio.h>
#include <string.h>

#define COUNT_KEY "nextn_predict_layers"
/* DeepSeek V4's head has these, which in a file of its own lose all up to "output". */
#define UNSHARED_PART "nextn.output_hc_"

/* The lists that have an item for a head too. The one of indexers has none. */
static const char *const block_lists[MTP_LISTS] = {
    "attention.head_count",       "attention.head_count_kv",
    "attention.compress_ratios",  "attention.sliding_window_pattern",
    "attention.recurrent_layers", "swiglu_clamp_exp",
    "swiglu_clamp_shexp"};

static size_t count_of(const struct checkpoint *checkpoint, const char *key) {
    const struct meta_entry *entry = checkpoint_setting(checkpoint, key);
    int64_t count = 0;
    if (entry)
        meta_get_int(&checkpoint->meta, entry->key, &count, NULL);
    return count > 0 && count <= INT32_MAX ? (size_t)count : 0;
}

size_t mtp_first_block(const struct checkpoint *checkpoint) {
    size_t blocks = count_of(checkpoint, "block_count"), heads = count_of(checkpoint, COUNT_KEY);
    return heads < blocks ? blocks - heads : blocks;
}

bool mtp_owns(const struct checkpoint *checkpoint, const struct tensor *tensor) {
    return starts_with(tensor->name, "blk.") && count_of(checkpoint, COUNT_KEY) &&
           strtoull(tensor->name + strlen("blk."), NULL, 10) >= mtp_first_block(checkpoint);
}

bool mtp_is_present(const struct checkpoint *checkpoint) {
    char name[TENSOR_NAME_SIZE];
    snprintf(name, sizeof name, "blk.%zu.nextn.eh_proj.weight", mtp_first_block(checkpoint));
    return checkpoint_find(checkpoint, name) != NULL;
}

static void spell_key(const struct checkpoint *checkpoint, const char *name, char key[256]) {
    const char *architecture = "";
    meta_get_string(&checkpoint->meta, "general.architecture", &architecture, NULL);
    snprintf(key, 256, "%s.%s", architecture, name);
}

static bool set_count(struct checkpoint *checkpoint, const char *name, size_t count,
                      quern_error *error) {
    char key[256];
    spell_key(checkpoint, name, key);
    if (!count)
        meta_remove(&checkpoint->meta, key);
    return !count || meta_set_u32(&checkpoint->meta, key, (uint32_t)count, error);
}

/* A folder's lists have one of these three types. */
static bool extend_list(struct checkpoint *checkpoint, const struct meta_entry *list, size_t count,
                        double value, quern_error *error) {
    size_t size = meta_type_size(list->type), total = list->count + count;
    void *values = mem_alloc(total, size, error);
    if (!values)
        return false;
    memcpy(values, list->values, list->count * size);
    for (size_t i = list->count; i < total; i++) {
        if (list->type == META_BOOL)
            ((bool *)values)[i] = value != 0;
        else if (list->type == META_F32)
            ((float *)values)[i] = (float)value;
        else
            ((uint32_t *)values)[i] = (uint32_t)value;
    }
    bool ok = meta_set_array(&checkpoint->meta, list->key, list->type, values, total, error);
    free(values);
    return ok;
}

bool mtp_add_blocks(struct checkpoint *checkpoint, size_t count, const struct mtp_item *items,
                    quern_error *error) {
    for (size_t i = 0; i < COUNT_OF(block_lists); i++) {
        const struct meta_entry *list = checkpoint_setting(checkpoint, block_lists[i]);
        const struct mtp_item *item = items;
        while (item->key && strcmp(item->key, block_lists[i]) != 0)
            item++;
        if (list && list->is_array &&
            !extend_list(checkpoint, list, count,
                         item->key ? item->value : meta_entry_number(list, list->count - 1), error))
            return false;
    }
    return set_count(checkpoint, "block_count", mtp_first_block(checkpoint) + count, error) &&
           set_count(checkpoint, COUNT_KEY, count, error);
}

/* Keeps the heads' tensors and those named by `shared`, or with none of those all the others. */
static void keep_tensors(struct checkpoint *checkpoint, const char *const *shared) {
    size_t kept = 0;
    for (size_t i = 0; i < checkpoint->tensor_count; i++) {
        const struct tensor *tensor = &checkpoint->tensors[i];
        bool is_kept = mtp_owns(checkpoint, tensor) == (shared != NULL);
        for (size_t j = 0; shared && shared[j]; j++)
            is_kept |= starts_with(tensor->name, shared[j]);
        if (is_kept)
            checkpoint->tensors[kept++] = *tensor;
    }
    checkpoint->tensor_count = kept;
}

bool mtp_remove(struct checkpoint *checkpoint, quern_error *error) {
    if (!count_of(checkpoint, COUNT_KEY))
        return true;
    size_t layers = mtp_first_block(checkpoint);
    keep_tensors(checkpoint, NULL);
    for (size_t i = 0; i < COUNT_OF(block_lists); i++) {
        const struct meta_entry *list = checkpoint_setting(checkpoint, block_lists[i]);
        if (list && list->count > layers && layers &&
            !meta_set_array(&checkpoint->meta, list->key, list->type, list->values, layers, error))
            return false;
    }
    return set_count(checkpoint, "block_count", layers, error) &&
           set_count(checkpoint, COUNT_KEY, 0, error);
}

bool mtp_can_share_file(const struct checkpoint *checkpoint) {
    for (size_t i = 0; i < checkpoint->tensor_count; i++)
        if (strstr(checkpoint->tensors[i].name, UNSHARED_PART))
            return false;
    return true;
}

bool mtp_isolate(struct checkpoint *checkpoint, quern_error *error) {
    if (!mtp_is_present(checkpoint)) /* an assistant is alone already */
        return checkpoint_is_head(checkpoint) ||
               FAIL(error, "the model has no next-token (MTP) head");
    keep_tensors(checkpoint, NAMES("token_embd.", "output_norm.", "output.", "rope_"));
    for (size_t i = 0; i < checkpoint->tensor_count; i++) {
        const char *part = strstr(checkpoint->tensors[i].name, UNSHARED_PART);
        if (part)
            checkpoint->tensors[i].name = part + strlen("nextn.");
    }
    /* No head reads the table of n-grams. */
    char prefix[256];
    spell_key(checkpoint, "ple.", prefix);
    for (size_t i = checkpoint->meta.count; i-- > 0;)
        if (starts_with(checkpoint->meta.entries[i].key, prefix))
            meta_remove(&checkpoint->meta, checkpoint->meta.entries[i].key);
    return true;
}
