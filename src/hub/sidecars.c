/* Tells a repository's models from its sidecars by their names, sizes and cached headers. */
#include "hub/repo.h"

#include "formats/gguf/gguf.h"

#include <string.h>

/* Below this, a file's size says nothing of its weights. */
enum { MIN_WEIGHTS = 4096 };

static bool has_sidecars_keys(const struct metadata *meta) {
    static const char *const endings[] = {"clip", "eagle3", "dflash", "-assistant", "-dec"};
    const char *type = "model", *architecture = "";
    meta_get_string(meta, "general.type", &type, NULL);
    meta_get_string(meta, "general.architecture", &architecture, NULL);
    bool found = !strcmp(type, "adapter") || !strcmp(type, "imatrix");
    for (size_t i = 0; i < COUNT_OF(endings); i++)
        found |= hub_name_ends_with(architecture, endings[i]);
    return found;
}

/* An MTP head has only the layers after the model's, and a vocabulary has none. */
static bool lacks_first_layer(const struct hub_file *file, const struct tensor_store *store) {
    for (size_t i = 0; i < store->tensor_count; i++)
        if (strstr(store->tensors[i].name, "blk.0."))
            return false;
    return hub_shard_of(file->path).count <= 1 && (store->tensor_count || file->kind != HUB_MODEL);
}

/* A file that cannot be read is left for the loader to explain. */
bool hub_judge_header(const struct hub_repo *repo, struct hub_file *file, quern_error *error) {
    char path[OS_PATH_SIZE];
    struct metadata meta = {0};
    struct tensor_store store = {0};
    quern_error cause = {0};
    if (hub_cache_path(repo, file->path, path, &cause) &&
        gguf_read_file(path, false, &meta, &store, &cause) &&
        (has_sidecars_keys(&meta) || lacks_first_layer(file, &store)))
        file->kind = HUB_SIDECAR;
    meta_free(&meta);
    store_free(&store);
    return may_pass_over(&cause, error);
}

/* The files from `first` that are shards of one model, or else that file alone. */
struct shard_group {
    size_t count;
    double bits;
    bool is_whole;
};

static struct shard_group group_at(const struct hub_repo *repo, const struct hub_file *first) {
    struct hub_shard shard = hub_shard_of(first->path);
    struct shard_group group = {.count = 1, .bits = 8.0 * (double)first->size};
    for (const struct hub_file *next = first + 1;
         shard.count && next < repo->files + repo->file_count &&
         hub_shard_of(next->path).stem == shard.stem &&
         !strncmp(next->path, first->path, shard.stem);
         next++, group.count++)
        group.bits += 8.0 * (double)next->size;
    group.is_whole = group.count >= shard.count;
    return group;
}

bool hub_find_sidecars(struct hub_repo *repo, quern_error *error) {
    double weights = 0; /* the least number that the largest model can have */
    for (size_t i = 0; i < repo->file_count; i++)
        repo->files[i].kind = hub_name_ends_with(repo->files[i].path, ".gguf")
                                  ? hub_kind_of(repo, repo->files[i].path)
                                  : HUB_SIDECAR;
    struct shard_group group;
    for (size_t i = 0; i < repo->file_count; i += group.count) {
        struct hub_file *file = &repo->files[i];
        group = group_at(repo, file);
        if (file->kind != HUB_SIDECAR && !repo->client && !hub_judge_header(repo, file, error))
            return false;
        double min = group.bits / hub_bits_of(file->path).max;
        if (file->kind != HUB_SIDECAR && min > weights && min >= MIN_WEIGHTS)
            weights = min;
    }
    for (size_t i = 0; i < repo->file_count; i += group.count) {
        struct hub_file *file = &repo->files[i];
        group = group_at(repo, file);
        bool is_small = group.is_whole && 1.5 * group.bits / hub_bits_of(file->path).min < weights;
        for (size_t shard = 0; (is_small || file->kind == HUB_SIDECAR) && shard < group.count;
             shard++)
            file[shard].kind = HUB_SIDECAR;
    }
    return true;
}

/* As in llama.cpp, it lies in the model's folder or else in the nearest one above. Among those, it
 * is the first whose bits are closest to the model's. A head of the model's very type is closer
 * than any other. */
struct hub_file *hub_sidecar_for(const struct hub_repo *repo, const char *model, unsigned kind) {
    if (!hub_name_ends_with(model, ".gguf") || hub_sidecar_of(model) & (HUB_MMPROJ | kind))
        return NULL;
    struct hub_file *best = NULL;
    size_t best_depth = 0;
    int best_distance = 0;
    for (struct hub_file *file = repo->files; file < repo->files + repo->file_count; file++) {
        size_t depth = (size_t)(path_name(file->path) - file->path);
        if (hub_sidecar_of(file->path) != kind || hub_shard_of(file->path).number > 1 ||
            *path_name(file->path) == '.' || strncmp(file->path, model, depth) != 0)
            continue;
        int distance = kind != HUB_MMPROJ && hub_names_end_alike(file->path, model)
                           ? -1
                           : abs(hub_named_bits(file->path) - hub_named_bits(model));
        if (!best || depth > best_depth || (depth == best_depth && distance < best_distance)) {
            best = file;
            best_depth = depth;
            best_distance = distance;
        }
    }
    return best;
}

/* A file that cannot be read is left for the loader to explain, and needs no head. */
bool hub_find_missing_mtp(const struct hub_repo *repo, const char *model,
                          const struct hub_file **file, quern_error *error) {
    if (!(*file = hub_sidecar_for(repo, model, HUB_MTP)))
        return true;
    char path[OS_PATH_SIZE];
    struct metadata meta = {0};
    struct tensor_store store = {0};
    quern_error cause = {0};
    bool needs = hub_cache_path(repo, model, path, &cause) &&
                 gguf_read(path, false, &meta, &store, &cause) && !has_sidecars_keys(&meta);
    for (size_t i = 0; needs && i < store.tensor_count; i++)
        needs = !strstr(store.tensors[i].name, ".nextn.");
    *file = needs ? *file : NULL;
    meta_free(&meta);
    store_free(&store);
    return may_pass_over(&cause, error);
}
