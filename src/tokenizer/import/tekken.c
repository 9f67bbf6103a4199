/* Mistral's tekken.json: a split pattern, special tokens that take the first ids, and ranks. */
#include "tokenizer/import/import.h"

#include <stdio.h>

enum { MAX_SPECIAL_TOKENS = 1 << 16, LAST_VERSION_WITHOUT_LIST = 7 };

static const struct tokenizer_class tekken_class = {.add_bos = true,
                                                    .tokens = {[SPECIAL_BOS] = "<s>",
                                                               [SPECIAL_EOS] = "</s>",
                                                               [SPECIAL_UNK] = "<unk>",
                                                               [SPECIAL_PAD] = "<pad>"}};

/* clang-format off */
static const char *const unlisted_names[] = {
    "<unk>", "<s>", "</s>", "[INST]", "[/INST]", "[AVAILABLE_TOOLS]", "[/AVAILABLE_TOOLS]",
    "[TOOL_RESULTS]", "[/TOOL_RESULTS]", "[TOOL_CALLS]", "[IMG]", "<pad>", "[IMG_BREAK]",
    "[IMG_END]", "[PREFIX]", "[MIDDLE]", "[SUFFIX]", "[SYSTEM_PROMPT]", "[/SYSTEM_PROMPT]",
    "[TOOL_CONTENT]"};
/* clang-format on */

static bool read_count(const struct importer *importer, json_object *config, const char *key,
                       size_t min, size_t max, size_t *count) {
    int64_t value = importer_id_of(json_object_object_get(config, key));
    *count = (size_t)value;
    return (value >= (int64_t)min && value <= (int64_t)max) ||
           FAIL(importer->error, "config.%s must be a whole number from %zu to %zu", key, min, max);
}

/* The string under `key` in a list's entry, which must state its place as its rank. */
static json_object *ranked_string(const struct importer *importer, json_object *list, size_t rank,
                                  const char *key) {
    json_object *entry = json_object_array_get_idx(list, rank);
    json_object *string = json_member(entry, key, json_type_string);
    if (json_object_get_string_len(string) &&
        importer_id_of(json_object_object_get(entry, "rank")) == (int64_t)rank)
        return string;
    error_set(importer->error, "entry %zu must have that rank, and a %s", rank, key);
    return NULL;
}

static bool add_special(const struct importer *importer, json_object *added, const char *name) {
    json_object *entry = json_object_new_object();
    int id = (int)json_object_array_length(added);
    return importer_put(importer, added, NULL, entry) &&
           importer_put(importer, entry, "id", json_object_new_int(id)) &&
           importer_put(importer, entry, "content", json_object_new_string(name)) &&
           importer_put(importer, entry, "special", json_object_new_boolean(true));
}

static bool read_specials(struct importer *importer, json_object *list, size_t count) {
    size_t named = list ? json_object_array_length(list) : COUNT_OF(unlisted_names);
    if (named > count)
        return FAIL(importer->error, "there are more than default_num_special_tokens");
    json_object *added = json_object_new_array();
    bool ok = importer_put(importer, importer->tokenizer, "added_tokens", added);
    for (size_t id = 0; ok && id < count; id++) {
        char filler[32];
        snprintf(filler, sizeof filler, "<SPECIAL_%zu>", id);
        const char *name =
            id >= named ? filler
            : list      ? json_object_get_string(ranked_string(importer, list, id, "token_str"))
                        : unlisted_names[id];
        ok = name && add_special(importer, added, name);
    }
    return ok && importer_grow_table(importer, count);
}

/* The file has more ranks than its models use. */
static bool read_ranks(struct importer *importer, json_object *list, size_t count) {
    if (!list || json_object_array_length(list) < count)
        return FAIL(importer->error, "it must list at least %zu tokens", count);
    for (size_t rank = 0; rank < count; rank++) {
        json_object *bytes = ranked_string(importer, list, rank, "token_bytes");
        if (!bytes)
            return false;
        if (!importer_add_rank(importer, slice_of_string(bytes)))
            return FAIL_IN(importer->error, "entry %zu", rank);
    }
    return true;
}

static bool read_tokens(struct importer *importer, json_object *root, json_object *config) {
    json_object *specials = json_member(root, "special_tokens", json_type_array);
    const char *version = json_member_string(config, "version");
    if (!specials && version && *version &&
        strtol(version + 1, NULL, 10) > LAST_VERSION_WITHOUT_LIST)
        return FAIL(importer->error, "special_tokens is missing, and version %.20s needs it",
                    version);
    size_t first, count;
    return read_count(importer, config, "default_num_special_tokens", 0, MAX_SPECIAL_TOKENS,
                      &first) &&
           read_count(importer, config, "default_vocab_size", first, MAX_TOKENS, &count) &&
           (read_specials(importer, specials, first) ||
            FAIL_IN(importer->error, "special_tokens")) &&
           (read_ranks(importer, json_member(root, "vocab", json_type_array), count - first) ||
            FAIL_IN(importer->error, "vocab"));
}

static bool read_tekken(struct importer *importer, bool pattern_only) {
    json_object *root;
    if (!importer_read_json(importer, "tekken.json", &root))
        return false;
    json_object *config = json_member(root, "config", json_type_object);
    const char *pattern = json_member_string(config, "pattern");
    bool ok = pattern || FAIL(importer->error, "tekken.json's config.pattern is missing");
    ok = ok && (pattern_only ? importer_use_pattern(importer, pattern)
                             : read_tokens(importer, root, config) &&
                                   importer_finish_ranks(importer, pattern));
    json_object_put(root);
    return ok;
}

bool import_tekken(struct importer *importer) {
    importer->source = "tekken.json";
    importer->class = &tekken_class;
    return read_tekken(importer, false);
}

bool import_tekken_pattern(struct importer *importer) {
    return read_tekken(importer, true);
}
