#include "formats/folder.h"

#include "base/json.h"
#include "formats/pytorch/pytorch.h"
#include "formats/safetensors.h"
#include "os/text.h"

#include <stdio.h>
#include <string.h>

const char *const folder_weight_patterns[] = {"model.safetensors",
                                              "model.safetensors.index.json",
                                              "*.safetensors.index.json",
                                              "pytorch_model.bin",
                                              "pytorch_model.bin.index.json",
                                              "*.safetensors",
                                              NULL};

static const char *const settings_patterns[] = {"*.json",     "*.jinja",   "*.model",
                                                "merges.txt", "vocab.txt", "*.tiktoken"};

static bool matches(const char *pattern, const char *name) {
    return *name != '.' && os_matches(pattern, name);
}

static bool list_folder(struct os_listing *listing, const char *folder, quern_error *error) {
    return os_list_folder(folder, listing) || FAIL_FOR_ERRNO(error, "cannot list %s", folder);
}

static size_t count_matches(const struct os_listing *listing, const char *pattern,
                            const char **first) {
    size_t count = 0;
    for (size_t i = 0; i < listing->count; i++)
        if (matches(pattern, listing->names[i]) && count++ == 0)
            *first = listing->names[i];
    return count;
}

static bool read_weights(struct tensor_store *store, const char *path, quern_error *error) {
    struct store_file *file = store_open_file(store, path, error);
    if (!file)
        return false;
    bool is_pytorch = os_matches("*.bin", path);
    return (is_pytorch ? pytorch_read : safetensors_read)(store, file, error) ||
           FAIL_IN(error, "%s", path);
}

static bool is_open(const struct tensor_store *store, const char *path) {
    for (size_t i = 0; i < store->file_count; i++)
        if (strcmp(store->files[i]->input.path, path) == 0)
            return true;
    return false;
}

/* A head has names of its own, or is a further layer that has a norm for the next token. */
bool folder_is_mtp_tensor(const char *name, bool (*has)(const void *names, const char *name),
                          const void *names) {
    const char *layer = strstr(name, "layers.");
    const char *end = layer ? strchr(layer + strlen("layers."), '.') : NULL;
    char norm[256];
    snprintf(norm, sizeof norm, "%.*s.enorm.weight", end ? (int)(end - name) : 0, name);
    return strstr(name, "mtp.") || (end && has(names, norm));
}

static bool index_has(const void *map, const char *name) {
    return json_object_object_get_ex(map, name, NULL);
}

static bool read_shard(struct tensor_store *store, const char *folder, const char *index_path,
                       json_object *name_value, bool is_optional, quern_error *error) {
    const char *name = json_name(name_value);
    if (!json_object_is_type(name_value, json_type_string) || name[0] == '/' || strstr(name, "../"))
        return FAIL(error, "%.600s lists %.200s, which is not a file inside the folder", index_path,
                    name);
    char *path = mem_format(error, "%s/%s", folder, name);
    bool ok = path != NULL;
    if (ok && !is_open(store, path))
        ok = path_exists(path)
                 ? read_weights(store, path, error)
                 : is_optional || FAIL(error, "a shard is missing: download %.800s", path);
    free(path);
    return ok;
}

static bool read_index(struct tensor_store *store, const char *folder, const char *path,
                       quern_error *error) {
    json_object *index = json_read_file(path, error);
    json_object *map = json_member(index, "weight_map", json_type_object);
    bool ok = map || (index && FAIL(error, "%.800s has no weight_map", path));
    if (ok) {
        json_object_object_foreach(map, tensor, file) {
            ok = ok && read_shard(store, folder, path, file,
                                  folder_is_mtp_tensor(tensor, index_has, map), error);
        }
    }
    json_object_put(index);
    return ok;
}

static bool read_named(struct tensor_store *store, const char *folder, const char *name,
                       quern_error *error) {
    char *path = mem_format(error, "%s/%s", folder, name);
    bool ok = path && (matches("*.json", name) ? read_index(store, folder, path, error)
                                               : read_weights(store, path, error));
    ok = ok && (store_check_unique_names(store, error) || FAIL_IN(error, "%s", path));
    free(path);
    return ok;
}

static bool is_only_match(const struct os_listing *listing, const char *pattern,
                          const char **name) {
    return count_matches(listing, pattern, name) == 1 && !matches("*-of-*", *name);
}

static bool find_weights(const char *folder, const struct os_listing *listing, const char **name,
                         quern_error *error) {
    for (size_t i = 0; folder_weight_patterns[i]; i++)
        if (is_only_match(listing, folder_weight_patterns[i], name))
            return true;
    if (count_matches(listing, "*-of-*.safetensors", name) ||
        count_matches(listing, "*-of-*.bin", name))
        return FAIL(error, "%.600s has shards such as %s but no index; download its .index.json",
                    folder, *name);
    return FAIL(error,
                "%.600s has no weights: download model.safetensors or pytorch_model.bin, or their "
                "shards and index",
                folder);
}

static bool note_settings_files(const char *folder, const struct os_listing *listing,
                                struct tensor_store *store, quern_error *error) {
    bool ok = true;
    for (size_t i = 0; ok && i < listing->count; i++) {
        const char *name = listing->names[i];
        bool is_settings = false;
        for (size_t p = 0; p < COUNT_OF(settings_patterns); p++)
            is_settings |= matches(settings_patterns[p], name);
        if (is_settings) {
            char *path = mem_format(error, "%s/%s", folder, name);
            ok = path && store_note_input(store, path, error);
            free(path);
        }
    }
    return ok;
}

/* A fine-tune that is saved into its base model's folder can leave the old weights beside the new.
 * A set that does not open, such as an index whose shards are gone, is no rival. */
static bool check_rival(const char *folder, const struct tensor_store *store, const char *chosen,
                        const char *name, quern_error *error) {
    struct tensor_store rival = {0};
    quern_error reason;
    bool differ = false;
    bool ok = read_named(&rival, folder, name, &reason)
                  ? stores_differ(store, &rival, &differ, error)
                  : !reason.out_of_memory || FAIL_FOR_MEMORY(error);
    store_free(&rival);
    return ok && (!differ || FAIL(error,
                                  "%.500s has two different sets of weights, in %.100s and in "
                                  "%.100s; move the one that you do not want out of the folder",
                                  folder, chosen, name));
}

bool folder_read_tensors(const char *folder, struct tensor_store *store, quern_error *error) {
    struct os_listing listing;
    if (!list_folder(&listing, folder, error))
        return false;
    const char *chosen = NULL, *name = NULL;
    bool ok =
        find_weights(folder, &listing, &chosen, error) && read_named(store, folder, chosen, error);
    for (size_t i = 0; ok && folder_weight_patterns[i]; i++)
        if (is_only_match(&listing, folder_weight_patterns[i], &name) && name != chosen)
            ok = check_rival(folder, store, chosen, name, error);
    ok = ok && note_settings_files(folder, &listing, store, error);
    os_listing_free(&listing);
    return ok;
}

void folder_explain_no_model(const char *folder, quern_error *error) {
    struct os_listing listing;
    const char *name = NULL;
    if (!list_folder(&listing, folder, error))
        return;
    if (count_matches(&listing, "*.gguf", &name))
        error_set(error, "%.600s is a folder; name a GGUF file in it, such as %s", folder, name);
    else if (count_matches(&listing, "adapter_config.json", &name))
        error_set(error,
                  "%.600s is a folder with a LoRA adapter; give it to its base model with --lora",
                  folder);
    else
        error_set(error, "%.600s is a folder with no model: it has no config.json and no GGUF file",
                  folder);
    os_listing_free(&listing);
}
