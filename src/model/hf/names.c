#include "model/hf/names.h"

#include "base/memory.h"
#include "model/vision/hf/families.h"

#include <stdio.h>
#include <string.h>

#define HEAD_MARK "../"

/* Where the base model and its head lie: under one of the usual names, alone, or as the language
 * part of a larger model. */
static const struct name_layout {
    const char *base, *head;
} layouts[] = {
    {"model.", ""},
    {"", ""},
    {"transformer.", ""},
    {"gpt_neox.", ""},
    {"backbone.", ""},
    {"bert.", ""},
    {"roberta.", ""},
    {"nomic_bert.", ""},
    {"language_model.model.", "language_model."},
    {"model.language_model.", ""},
    {"model.text_model.", ""},
};

static int compare_tensors(const void *a, const void *b) {
    return strcmp((*(const struct tensor *const *)a)->name,
                  (*(const struct tensor *const *)b)->name);
}

static const struct tensor *find(const struct stored_names *names, const char *name, size_t length,
                                 const char *suffix) {
    char whole[2 * STORED_NAME_SIZE];
    snprintf(whole, sizeof whole, "%.*s%s", (int)length, name, suffix);
    const struct tensor *key = &(struct tensor){.name = whole};
    const struct tensor *const *found = (const struct tensor *const *)bsearch(
        (const void *)&key, (const void *)names->sorted, names->store->tensor_count,
        sizeof(struct tensor *), compare_tensors);
    return found ? *found : NULL;
}

static const struct tensor *take(const struct stored_names *names, const struct tensor *tensor) {
    if (tensor)
        names->used[tensor - names->store->tensors] = true;
    return tensor;
}

/* The length of X in X`suffix`, or else 0. */
static size_t stem_length(const char *name, const char *suffix) {
    const char *last = strrchr(name, '.');
    return last && strcmp(last, suffix) == 0 ? (size_t)(last - name) : 0;
}

/* Checkpoints that came from TensorFlow call a norm's weight gamma, and its bias beta. */
const struct tensor *names_take(const struct stored_names *names, const char *name,
                                const char *suffix) {
    const struct tensor *tensor = find(names, name, strlen(name), suffix);
    size_t stem = stem_length(name, ".weight");
    return take(names, tensor || !stem || *suffix ? tensor : find(names, name, stem, ".gamma"));
}

const struct tensor *names_take_bias(const struct stored_names *names, const char *name) {
    size_t stem = stem_length(name, ".weight");
    if (!stem)
        return names_take(names, name, "_bias");
    const struct tensor *bias = find(names, name, stem, ".bias");
    return take(names, bias ? bias : find(names, name, stem, ".beta"));
}

bool names_spell(const struct stored_names *names, const struct tensor_spec *spec, size_t spelling,
                 size_t layer, size_t expert, char name[STORED_NAME_SIZE]) {
    const char *own = spec->hf_name;
    for (; own && spelling; spelling--)
        own = strchr(own, '|') ? strchr(own, '|') + 1 : NULL;
    if (!own)
        return false;
    bool is_head = starts_with(own, HEAD_MARK);
    own += is_head ? strlen(HEAD_MARK) : 0;
    int used;
    if (!role_is_per_layer(spec->role))
        used = snprintf(name, STORED_NAME_SIZE, "%s",
                        is_head ? names->layout->head : names->layout->base);
    else if (is_head && names->mtp_root)
        used = snprintf(name, STORED_NAME_SIZE, "%.*s", (int)names->mtp_root, names->mtp_prefix);
    else
        used = snprintf(name, STORED_NAME_SIZE, "%s%zu.", names->layer_prefix,
                        names->first_layer + layer);
    int length = (int)strcspn(own, "|*+"), before = (int)strcspn(own, "#|*+");
    size_t room = (size_t)(STORED_NAME_SIZE - used);
    if (before < length)
        snprintf(name + used, room, "%.*s%zu%.*s", before, own, expert, length - before - 1,
                 own + before + 1);
    else
        snprintf(name + used, room, "%.*s", length, own);
    return true;
}

/* Takes the last layout that some layer's tensor has, or else the first. */
static void choose_layout(struct stored_names *names) {
    const char *own = names->hf->family->hf_layer_prefix;
    for (size_t choice = 2 * COUNT_OF(layouts); choice-- > 0;) {
        names->layout = &layouts[choice / 2];
        snprintf(names->layer_prefix, sizeof names->layer_prefix, "%s%s", names->layout->base,
                 own && choice % 2 == 0 ? own : "layers.");
        for (size_t i = 0; i < names->store->tensor_count; i++)
            if (starts_with(names->sorted[i]->name, names->layer_prefix))
                return;
    }
}

/* Heads lie under "mtp.", with or without "layers.", or else they follow the model's layers. */
static void find_mtp_heads(struct stored_names *names) {
    char next[STORED_NAME_SIZE];
    snprintf(next, sizeof next, "%s%zu.", names->layer_prefix, names->hf->layers);
    names->has_mtp = find(names, next, strlen(next), "enorm.weight");
    for (size_t i = 0; !names->has_mtp && i < names->store->tensor_count; i++) {
        const char *name = names->sorted[i]->name, *own = strstr(name, "mtp.");
        if (!own || own - name > TENSOR_NAME_SIZE / 2)
            continue;
        own += strlen("mtp.");
        const char *number = starts_with(own, "layers.") ? own + strlen("layers.") : own;
        if (!(names->has_mtp = starts_with(number, "0.")))
            continue;
        memcpy(names->mtp_prefix, name, (size_t)(number - name));
        names->mtp_root = (size_t)(own - name);
    }
}

struct stored_names names_of_mtp_head(const struct stored_names *names, size_t head) {
    struct stored_names own = *names;
    if (names->mtp_root)
        memcpy(own.layer_prefix, names->mtp_prefix, sizeof own.layer_prefix);
    own.first_layer = head + (names->mtp_root ? 0 : names->hf->layers);
    return own;
}

static bool has_mtp_head(const struct stored_names *names, size_t head) {
    struct stored_names own = names_of_mtp_head(names, head);
    char prefix[STORED_NAME_SIZE];
    snprintf(prefix, sizeof prefix, "%s%zu.", own.layer_prefix, own.first_layer);
    for (size_t i = 0; i < names->store->tensor_count; i++)
        if (starts_with(names->sorted[i]->name, prefix))
            return true;
    return false;
}

size_t names_count_mtp_heads(const struct stored_names *names) {
    size_t count = 0;
    while (names->has_mtp && count < MAX_LAYERS && has_mtp_head(names, count))
        count++;
    return count;
}

static bool is_past_layers(const struct stored_names *names, const char *name) {
    return starts_with(name, names->layer_prefix) &&
           strtoull(name + strlen(names->layer_prefix), NULL, 10) >= names->hf->layers;
}

bool names_is_in_mtp(const struct stored_names *names, const char *name) {
    return names->has_mtp && (names->mtp_root ? !strncmp(name, names->mtp_prefix, names->mtp_root)
                                              : is_past_layers(names, name));
}

void name_unwrap(char *name) {
    static const char *const wrappers[] = {"_orig_mod.",
                                           "module.",
                                           "base_model.model.",
                                           "base_layer.",
                                           "_fsdp_wrapped_module.",
                                           "_checkpoint_wrapped_module.",
                                           "pretrained_model."};
    for (char *part = name; part;) {
        size_t length = 0;
        for (size_t i = 0; i < COUNT_OF(wrappers); i++)
            if (starts_with(part, wrappers[i]))
                length = strlen(wrappers[i]);
        if (length)
            memmove(part, part + length, strlen(part + length) + 1);
        else if ((part = strchr(part, '.')))
            part++;
    }
}

bool names_open(struct stored_names *names, struct checkpoint *checkpoint,
                const struct hf_config *hf, quern_error *error) {
    size_t count = checkpoint->storage->tensor_count;
    *names = (struct stored_names){.hf = hf,
                                   .store = checkpoint->storage,
                                   .sorted = (const struct tensor **)checkpoint_alloc(
                                       checkpoint, count * sizeof(struct tensor *), error),
                                   .used = checkpoint_alloc(checkpoint, count, error)};
    if (!names->sorted || !names->used)
        return false;
    for (size_t i = 0; i < count; i++) {
        names->sorted[i] = &names->store->tensors[i];
        name_unwrap(((struct stored_tensor *)names->sorted[i]->source)->name);
    }
    if (!store_check_unique_names(names->store, error))
        return false;
    qsort((void *)names->sorted, count, sizeof(struct tensor *), compare_tensors);
    choose_layout(names);
    if (family_tensor(hf->family, ROLE_MTP_PROJECTION))
        find_mtp_heads(names);
    return true;
}

/* Whether the model gives the same results without it. */
static bool is_harmless(const struct stored_names *names, const char *name) {
    if (starts_with(name, names->layer_prefix))
        return is_past_layers(names, name);
    /* Reinforcement learning adds a value head, which generating never uses. */
    if (tensor_is_companion(name) || starts_with(name, "v_head."))
        return true;
    /* The towers of multimodal models have many names, but lie outside the language model. */
    size_t stem = stem_length(name, ".bias");
    const struct tensor *weight = stem ? find(names, name, stem, ".weight") : NULL;
    return names->hf->is_multimodal && !(weight && names->used[weight - names->store->tensors]) &&
           (!strstr(names->layout->base, "_model.") || !starts_with(name, names->layout->base));
}

const char *names_find_similar(const struct stored_names *names, const char *name) {
    const char *end =
        starts_with(name, names->layout->base) ? name + strlen(names->layout->base) : name;
    for (size_t i = 0; i < names->store->tensor_count; i++) {
        const char *own = names->store->tensors[i].name, *found = strstr(own, end);
        if (found && !names->used[i] && (found == own || found[-1] == '.'))
            return own;
    }
    return NULL;
}

/* Old checkpoints saved RoPE's frequencies and tables, which follow from config.json. */
bool names_is_ignored(const struct stored_names *names, const char *name) {
    return name_has_part(name, names->hf->family->hf_ignored) ||
           name_has_part(name, names->hf->family->companions) || strstr(name, "rotary_emb.");
}

bool names_check_leftovers(const struct stored_names *names, const quern_reporter *reporter,
                           quern_error *error) {
    const char *example = NULL;
    size_t count = 0;
    for (size_t i = 0; i < names->store->tensor_count; i++) {
        const char *name = names->store->tensors[i].name;
        if (names->used[i] || names_is_ignored(names, name) || names_is_in_mtp(names, name))
            continue;
        if (strstr(name, ".lora_"))
            return FAIL(
                error,
                "the tensor %.200s belongs to a LoRA adapter; merge that into the model's weights",
                name);
        if (names->hf->tower && hf_tower_part(names->hf->tower, name))
            continue;
        if (!is_harmless(names, name))
            return FAIL(error, "the tensor %.200s has no place in a %s model", name,
                        names->hf->family->name);
        example = count++ ? example : name;
    }
    if (example)
        report_warning(
            reporter,
            "leaving out what the language model does not use: %zu of the tensors, such as %.200s",
            count, example);
    return true;
}
