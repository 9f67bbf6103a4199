/* Which of a repository's files make up the model that was asked for. */
#include "hub/repo.h"

#include "base/c_locale.h"
#include "base/json.h"
#include "formats/folder.h"
#include "formats/gguf/gguf.h"
#include "os/text.h"

#include <stdio.h>
#include <string.h>

#define NO_IMAGES "the model will read no images"
#define NO_HEAD "the model will run without its MTP head"

static int compare_paths(const void *a, const void *b) {
    return strcmp(((const struct hub_file *)a)->path, ((const struct hub_file *)b)->path);
}

void hub_sort_files(struct hub_repo *repo) {
    if (repo->file_count)
        qsort(repo->files, repo->file_count, sizeof *repo->files, compare_paths);
}

/* The files must be sorted. */
static struct hub_file *find_file(const struct hub_repo *repo, const char *path) {
    struct hub_file key = {.path = (char *)path};
    return repo->file_count
               ? bsearch(&key, repo->files, repo->file_count, sizeof key, compare_paths)
               : NULL;
}

static bool want(struct hub_repo *repo, const char *path) {
    struct hub_file *file = find_file(repo, path);
    if (file)
        file->wanted = true;
    return file != NULL;
}

static void want_matches(struct hub_repo *repo, const char *pattern) {
    for (size_t i = 0; i < repo->file_count; i++)
        repo->files[i].wanted |= os_matches_path(pattern, repo->files[i].path);
}

static bool require(struct hub_repo *repo, const char *path, quern_error *error) {
    return want(repo, path) || FAIL(error, "there is no file %.500s", path);
}

/* GGUF files */

static struct hub_shard gguf_shard_of(const char *path) {
    return hub_name_ends_with(path, ".gguf") ? hub_shard_of(path) : (struct hub_shard){0};
}

static void name_shard(const char *path, struct hub_shard shard, char name[OS_PATH_SIZE]) {
    snprintf(name, OS_PATH_SIZE, "%.*s" GGUF_SHARD_SUFFIX, (int)shard.stem, path, shard.number,
             shard.count);
}

bool hub_starts_whole_model(const struct hub_repo *repo, const char *path) {
    struct hub_shard shard = gguf_shard_of(path);
    if (shard.number > 1)
        return false;
    for (shard.number = 1; shard.number <= shard.count; shard.number++) {
        char name[OS_PATH_SIZE];
        name_shard(path, shard, name);
        if (!find_file(repo, name))
            return false;
    }
    return true;
}

/* The shard of that number, from 1, or the file itself if it is no shard. */
static struct hub_file *find_shard(const struct hub_repo *repo, const char *path, size_t number,
                                   quern_error *error) {
    struct hub_shard shard = gguf_shard_of(path);
    char name[OS_PATH_SIZE];
    shard.number = number;
    name_shard(path, shard, name);
    struct hub_file *file = find_file(repo, shard.count ? name : path);
    if (!file)
        error_set(error, "there is no file %.500s", shard.count ? name : path);
    return file;
}

static size_t shard_count(const char *path) {
    return max_size(gguf_shard_of(path).count, 1);
}

/* Only the first shard has the model's keys. */
static bool preview_shard(const struct hub_repo *repo, const struct hub_file *file, size_t number,
                          struct hub_preview *preview, quern_error *error) {
    struct metadata later = {0};
    bool ok =
        hub_read_header(repo, file, number > 1 ? &later : preview->meta, preview->store, error);
    meta_free(&later);
    preview->size += file->size;
    return ok;
}

static bool want_shards(struct hub_repo *repo, const char *path, struct hub_preview *preview,
                        quern_error *error) {
    for (size_t number = 1; number <= shard_count(path); number++) {
        struct hub_file *file = find_shard(repo, path, number, error);
        if (!file || (preview && !preview_shard(repo, file, number, preview, error)))
            return false;
        file->wanted = true;
    }
    return true;
}

/* Returns the first shard. */
static const char *get_with_shards(struct hub_repo *repo, const char *path,
                                   struct hub_preview *preview, quern_error *error) {
    bool ok = require(repo, path, error) && want_shards(repo, path, preview, error) &&
              (preview || hub_cache_fill(repo, error));
    return ok ? find_shard(repo, path, 1, NULL)->path : NULL;
}

static bool list_models(const struct hub_repo *repo, enum hub_kind kind,
                        struct hub_preview *preview, quern_error *error) {
    preview->models =
        store_alloc(preview->store, repo->file_count * sizeof *preview->models, error);
    for (size_t i = 0; preview->models && i < repo->file_count; i++) {
        const char *path = repo->files[i].path;
        if (repo->files[i].kind != kind || !hub_starts_whole_model(repo, path))
            continue;
        char *copy = store_alloc(preview->store, strlen(path) + 1, error);
        if (!copy)
            return false;
        struct hub_model *model = &preview->models[preview->model_count++];
        model->path = memcpy(copy, path, strlen(path) + 1);
        for (size_t number = 1; number <= shard_count(path); number++)
            model->size += find_shard(repo, path, number, NULL)->size;
    }
    return preview->models != NULL;
}

/* The shortest name is the plain model among its variants. A model with a missing shard comes last,
 * and is taken only so that the error names that shard. `tag` is NULL for any. */
static const char *find_gguf(const struct hub_repo *repo, enum hub_kind kind, const char *tag) {
    const char *whole = NULL, *incomplete = NULL;
    for (size_t i = 0; i < repo->file_count; i++) {
        const char *path = repo->files[i].path;
        if (repo->files[i].kind != kind || (tag && !hub_name_has_tag(path, tag)))
            continue;
        const char **best = hub_starts_whole_model(repo, path) ? &whole : &incomplete;
        if (!*best || strlen(path) < strlen(*best))
            *best = path;
    }
    return whole ? whole : incomplete;
}

static const char *find_usual_gguf(const struct hub_repo *repo, enum hub_kind kind) {
    static const char *const tags[] = {"Q4_K_M", "Q8_0", "Q4_0"};
    for (size_t i = 0; i < COUNT_OF(tags); i++) {
        const char *file = find_gguf(repo, kind, tags[i]);
        if (file && hub_starts_whole_model(repo, file))
            return file;
    }
    return NULL;
}

/* That of the model's own type if there is one, or else the smallest. */
static const struct hub_file *find_drafting_head(const struct hub_repo *repo, unsigned kind,
                                                 const char *tag) {
    const struct hub_file *best = NULL;
    for (const struct hub_file *file = repo->files; file < repo->files + repo->file_count; file++) {
        if (hub_sidecar_of(file->path) != kind)
            continue;
        if (tag && hub_name_has_tag(file->path, tag))
            return file;
        if (!best || file->size < best->size)
            best = file;
    }
    return best;
}

/* One of each kind. */
static bool want_sidecars(struct hub_repo *repo, unsigned kinds, const char *model, const char *tag,
                          quern_error *error) {
    for (unsigned i = 0, kind = 1; hub_sidecar_kinds[i]; i++, kind *= 2) {
        if (!(kinds & kind))
            continue;
        const struct hub_file *file = kind <= HUB_MTP ? hub_sidecar_for(repo, model, kind) : NULL;
        if (!file && kind != HUB_MMPROJ)
            file = find_drafting_head(repo, kind, tag);
        if (file && !want_shards(repo, file->path, NULL, error))
            return false;
    }
    return true;
}

/* For a sidecar that the model can do without. `file` and `path` may be NULL. */
static bool try_sidecar(struct hub_repo *repo, const struct hub_file *file, const char *loss,
                        char *path, quern_error *error) {
    quern_error cause = {0};
    if (!file || (get_with_shards(repo, file->path, NULL, &cause) &&
                  (!path || hub_cache_path(repo, file->path, path, &cause))))
        return true;
    if (path)
        *path = '\0';
    /* The next sidecar must not fail for this one. */
    for (size_t i = 0; i < repo->file_count; i++)
        repo->files[i].wanted &= hub_sidecar_of(repo->files[i].path) != hub_sidecar_of(file->path);
    report_warning(repo->reporter, "%s: %s", loss, cause.message);
    return may_pass_over(&cause, error) && hub_may_continue(repo->watcher, error);
}

static const char *get_gguf(struct hub_repo *repo, const struct hub_request *request,
                            const char *path, const char *tag, quern_error *error) {
    const char *first = want_sidecars(repo, request->sidecars, path, tag, error)
                            ? get_with_shards(repo, path, request->preview, error)
                            : NULL;
    const struct hub_file *head = NULL;
    bool ok = first &&
              (!request->projector || try_sidecar(repo, hub_sidecar_for(repo, first, HUB_MMPROJ),
                                                  NO_IMAGES, request->projector, error)) &&
              (!(request->sidecars & HUB_MISSING_MTP) ||
               hub_find_missing_mtp(repo, first, &head, error)) &&
              try_sidecar(repo, head, NO_HEAD, request->mtp, error);
    return ok ? first : NULL;
}

struct name_list {
    char text[350];
};

static struct name_list list_ggufs(const struct hub_repo *repo, enum hub_kind kind,
                                   bool of_that_kind) {
    struct name_list names = {""};
    for (size_t i = 0; i < repo->file_count; i++) {
        const char *path = repo->files[i].path;
        size_t used = strlen(names.text);
        if (hub_name_ends_with(path, ".gguf") && hub_shard_of(path).number <= 1 &&
            (repo->files[i].kind == kind) == of_that_kind)
            snprintf(names.text + used, sizeof names.text - used, "%s%s", used ? ", " : "", path);
    }
    return names;
}

static void explain_no_model(const struct hub_repo *repo, enum hub_kind kind, const char *tag,
                             quern_error *error) {
    struct name_list models = list_ggufs(repo, kind, true), others = list_ggufs(repo, kind, false);
    const char *hint = *others.text ? "; these seem to be draft models, projectors or the like, "
                                      "which only --hf-file chooses: "
                                    : "";
    if (*models.text)
        error_set(error, "no GGUF file is %s; there are %s%s%s", tag, models.text, hint,
                  others.text);
    else if (tag && !*hint)
        error_set(error, "there are no GGUF files; leave out \":%s\", and try --quant %s", tag,
                  tag);
    else
        error_set(error,
                  "there is no GGUF model, and no config.json with safetensors or PyTorch "
                  "weights%s%s",
                  hint, others.text);
}

/* Checkpoints */

static bool want_indexed_shards(struct hub_repo *repo, const char *index_name, quern_error *error) {
    char path[OS_PATH_SIZE];
    if (!hub_cache_fill(repo, error) || !hub_cache_path(repo, index_name, path, error))
        return false;
    json_object *index = json_read_file(path, error);
    if (!index)
        return false;
    json_object *map = json_member(index, "weight_map", json_type_object);
    bool ok = map || FAIL(error, "%s has no weight_map", index_name);
    if (ok) {
        json_object_object_foreach(map, tensor, shard) {
            ok = ok && (shard ? require(repo, json_name(shard), error)
                              : FAIL(error, "%s names no file for %.200s", index_name, tensor));
        }
    }
    json_object_put(index);
    return ok;
}

static const char *find_only_match(const struct hub_repo *repo, const char *pattern) {
    const char *found = NULL;
    size_t count = 0;
    for (size_t i = 0; i < repo->file_count; i++) {
        if (os_matches_path(pattern, repo->files[i].path)) {
            found = repo->files[i].path;
            count++;
        }
    }
    /* The only one may still be an adapter, or one shard of several whose index is missing. */
    return count == 1 && hub_kind_of(repo, found) < HUB_WORD_FIRST && hub_shard_of(found).count <= 1
               ? found
               : NULL;
}

static const char *find_weights(const struct hub_repo *repo) {
    const char *found = NULL;
    for (size_t i = 0; !found && find_file(repo, "config.json") && folder_weight_patterns[i]; i++)
        found = find_only_match(repo, folder_weight_patterns[i]);
    return found;
}

/* The small files come first, so that a cache with weights is never short of a setting. */
static bool get_checkpoint(struct hub_repo *repo, const char *weights, quern_error *error) {
    static const char *const settings[] = {"config.json",
                                           "generation_config.json",
                                           "tokenizer_config.json",
                                           "added_tokens.json",
                                           "chat_template.jinja",
                                           "special_tokens_map.json",
                                           "chat_template.json",
                                           "additional_chat_templates/tool_use.jinja",
                                           "modules.json",
                                           "sentence_bert_config.json",
                                           "config_sentence_transformers.json",
                                           "tekken.json",
                                           "hf_quant_config.json",
                                           "quantize_config.json",
                                           "quant_config.json",
                                           "hadamard_packing.json"};
    static const char *const older_tokenizer[] = {"tokenizer.model", "sentencepiece.bpe.model",
                                                  "tiktoken.model",  "*.tiktoken",
                                                  "vocab.json",      "merges.txt",
                                                  "vocab.txt"};
    for (size_t i = 0; i < COUNT_OF(settings); i++)
        want(repo, settings[i]);
    want_matches(repo, "*Pooling/config.json");
    want_matches(repo, "?_Dense/config.json");
    if (!want(repo, "tokenizer.json"))
        for (size_t i = 0; i < COUNT_OF(older_tokenizer); i++)
            want_matches(repo, older_tokenizer[i]);
    if (!hub_cache_fill(repo, error))
        return false;
    if (!weights)
        return true;
    want(repo, weights);
    want_matches(repo, "?_Dense/model.safetensors");
    if (hub_name_ends_with(weights, ".json") && !want_indexed_shards(repo, weights, error))
        return false;
    return hub_cache_fill(repo, error);
}

static void want_processor(struct hub_repo *repo) {
    want(repo, "preprocessor_config.json");
    want(repo, "processor_config.json");
}

/* Text runs without these files, which a cache may lack and be unable to get. */
static bool get_processor(struct hub_repo *repo, const struct hub_request *request,
                          quern_error *error) {
    quern_error cause = {0};
    want_processor(repo);
    if (hub_cache_fill(repo, &cause))
        return true;
    if (request->only_downloads || request->sidecars & HUB_MMPROJ)
        return FAIL_WITH(error, &cause);
    if (request->projector)
        report_warning(repo->reporter, NO_IMAGES ": %s", cause.message);
    return may_pass_over(&cause, error);
}

static bool is_accepted(struct hub_repo *repo, const struct hub_request *request,
                        quern_error *error) {
    char folder[OS_PATH_SIZE];
    return !request->accepts || !repo->client ||
           (get_checkpoint(repo, NULL, error) && hub_cache_path(repo, "", folder, error) &&
            request->accepts(folder, error));
}

bool hub_want_checkpoint(struct hub_repo *repo, quern_error *error) {
    const char *weights = find_weights(repo);
    want_processor(repo);
    return weights ? get_checkpoint(repo, weights, error) : FAIL(error, "there is no checkpoint");
}

const char *hub_choose(struct hub_repo *repo, const struct hub_request *request, const char *tag,
                       quern_error *error) {
    struct hub_preview *preview = request->preview;
    const char *weights = find_weights(repo);
    /* A doubtful name is taken for the model only where there is no other. */
    enum hub_kind kind = HUB_MODEL;
    while (kind < HUB_WORD_FIRST && (tag || !weights) && !find_gguf(repo, kind, NULL))
        kind++;
    const char *file = tag ? find_gguf(repo, kind, tag) : find_usual_gguf(repo, kind);
    if (!file && !tag) {
        /* An earlier preview leaves only the settings in the cache. */
        if ((request->tokenizer_only &&
             (weights || find_file(repo, "tokenizer.json") || find_file(repo, "tekken.json"))) ||
            (preview && (weights || (!repo->client && find_file(repo, "config.json") &&
                                     !find_gguf(repo, kind, NULL)))))
            return get_checkpoint(repo, NULL, error) ? "" : NULL;
        if (weights)
            return is_accepted(repo, request, error) && get_checkpoint(repo, weights, error) &&
                           get_processor(repo, request, error)
                       ? ""
                       : NULL;
        file = find_gguf(repo, kind, NULL);
    }
    if (file && preview && !tag && !list_models(repo, kind, preview, error))
        return NULL;
    if (file)
        return get_gguf(repo, request, file, tag, error);
    explain_no_model(repo, kind, tag, error);
    return NULL;
}

static void take_heads_for_models(struct hub_repo *repo) {
    struct hub_file *end = repo->files + repo->file_count;
    for (const struct hub_file *file = repo->files; file < end; file++)
        if (file->kind != HUB_SIDECAR)
            return;
    for (struct hub_file *file = repo->files; file < end; file++)
        if (hub_sidecar_of(file->path) == HUB_MTP ||
            (hub_name_ends_with(file->path, ".gguf") &&
             contains_in_any_case(file->path, "assistant")))
            file->kind = HUB_MODEL;
}

const char *hub_get_model(struct hub_repo *repo, const struct hub_request *request, const char *tag,
                          quern_error *error) {
    struct hub_preview *preview = request->preview;
    if (preview) { /* which may hold what the cache had, before the hub answered */
        meta_free(preview->meta);
        store_free(preview->store);
        *preview = (struct hub_preview){.meta = preview->meta, .store = preview->store};
    }
    if (request->projector)
        *request->projector = '\0';
    if (request->mtp)
        *request->mtp = '\0';
    hub_sort_files(repo);
    if (request->file)
        return get_gguf(repo, request, request->file, tag, error);
    if (!hub_find_sidecars(repo, error))
        return NULL;
    if (request->may_be_head && repo->file_count && !find_weights(repo))
        take_heads_for_models(repo);
    return hub_choose(repo, request, tag, error);
}
