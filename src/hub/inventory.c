#include "hub/inventory.h"

#include "hub/repo.h"

#include <errno.h>

#define CACHE_PREFIX "models--"

/* As in PUBLISHER/MODEL/FILE.gguf, which is how several applications keep theirs. */
enum { MAX_DEPTH = 2 };

static void want_nothing(struct hub_repo *repo) {
    for (size_t i = 0; i < repo->file_count; i++)
        repo->files[i].wanted = false;
}

/* Wants the files that the tag stands for. *file is NULL if there are none. */
static bool choose(struct hub_repo *repo, const char *tag, const char **file, quern_error *error) {
    quern_error cause = {0};
    want_nothing(repo);
    *file = hub_choose(repo, &(struct hub_request){0}, tag, &cause);
    return *file || may_pass_over(&cause, error);
}

static size_t stem_length(const char *path) {
    struct hub_shard shard = hub_shard_of(path);
    return shard.count ? shard.stem : strlen(path) - strlen(".gguf");
}

/* The last word of the file's name, in capitals, as llama.cpp has it. Where that stands for another
 * file, it takes more words. It is left empty if no tag stands for this file. */
static bool find_tag(struct hub_repo *repo, const char *path, char tag[HUB_MAX_NAME + 1],
                     quern_error *error) {
    const char *name = path_name(path), *end = path + stem_length(path);
    for (const char *start = end; start-- > name && end - start <= HUB_MAX_NAME;) {
        if (start > name && !strchr("-. ", start[-1]))
            continue;
        snprintf(tag, HUB_MAX_NAME + 1, "%.*s", (int)(end - start), start);
        for (char *c = tag; *c; c++)
            *c = (char)(*c >= 'a' && *c <= 'z' ? *c - 'a' + 'A' : *c);
        const char *chosen;
        if (!choose(repo, tag, &chosen, error))
            return false;
        if (chosen && !strcmp(chosen, path))
            return true;
    }
    *tag = '\0';
    return true;
}

/* `file` is "" for a checkpoint. */
static bool visit_wanted(const struct hub_repo *repo, const char *name, const char *file,
                         bool is_default, const struct local_visitor *visitor, quern_error *error) {
    char path[OS_PATH_SIZE], projector_path[OS_PATH_SIZE], mtp_path[OS_PATH_SIZE];
    struct os_file_info info;
    if (!hub_cache_path(repo, file, path, NULL) || !os_path_info(path, &info))
        return true;
    struct local_model model = {.name = name,
                                .path = path,
                                .modified = info.modified,
                                .is_checkpoint = !*file,
                                .is_default = is_default};
    /* Loose files have no repository's name, and no sidecar is known to be theirs. */
    const struct hub_file *projector = *repo->name ? hub_sidecar_for(repo, file, HUB_MMPROJ) : NULL;
    const struct hub_file *head = NULL;
    if (*repo->name && !hub_find_missing_mtp(repo, file, &head, error))
        return false;
    if (projector && hub_cache_path(repo, projector->path, projector_path, NULL))
        model.projector = projector_path;
    if (head && hub_cache_path(repo, head->path, mtp_path, NULL))
        model.mtp = mtp_path;
    for (size_t i = 0; i < repo->file_count; i++) {
        model.size += repo->files[i].wanted ? repo->files[i].size : 0;
        model.sidecars |= hub_sidecar_of(repo->files[i].path);
    }
    return visitor->visit(visitor->user, &model, error);
}

/* Outside the cache, the default model goes by the folder's name alone, as in llama.cpp. */
static bool list_repo(struct hub_repo *repo, const char *name, const struct local_visitor *visitor,
                      quern_error *error) {
    const char *usual;
    hub_sort_files(repo);
    if (!hub_find_sidecars(repo, error) || !choose(repo, NULL, &usual, error))
        return false;
    bool in_cache = *repo->commit;
    if (usual && (!in_cache || !*usual) && !visit_wanted(repo, name, usual, true, visitor, error))
        return false;
    if (usual && *usual && in_cache) {
        quern_error cause = {0};
        want_nothing(repo);
        if (hub_want_checkpoint(repo, &cause) ? !visit_wanted(repo, name, "", false, visitor, error)
                                              : !may_pass_over(&cause, error))
            return false;
    }
    for (size_t i = 0; i < repo->file_count; i++) {
        const char *file = repo->files[i].path;
        char tag[HUB_MAX_NAME + 1], tagged[OS_PATH_SIZE];
        if (repo->files[i].kind == HUB_SIDECAR || !hub_starts_whole_model(repo, file) ||
            (!in_cache && file == usual))
            continue;
        if (!find_tag(repo, file, tag, error) ||
            (*tag && hub_format_path(tagged, NULL, "%s:%s", name, tag) &&
             !visit_wanted(repo, tagged, file, file == usual, visitor, error)))
            return false;
    }
    return true;
}

bool hub_list_repo(struct hub_repo *repo, const struct local_visitor *visitor, quern_error *error) {
    return list_repo(repo, repo->name, visitor, error);
}

/* The cache */

static bool list_cached_repo(const char *folder, const struct local_visitor *visitor,
                             quern_error *error) {
    if (!starts_with(folder, CACHE_PREFIX))
        return true;
    const char *owner = folder + strlen(CACHE_PREFIX), *dashes = strstr(owner, "--");
    char name[OS_PATH_SIZE];
    if (!dashes)
        return true;
    snprintf(name, sizeof name, "%.*s/%s", (int)(dashes - owner), owner, dashes + 2);
    struct hub_repo repo = {0};
    quern_error cause = {0};
    bool ok = hub_name_repo(&repo, name, &cause) && hub_cache_locate(&repo, &cause) &&
                      hub_cache_list(&repo, &cause)
                  ? hub_list_repo(&repo, visitor, error)
                  : may_pass_over(&cause, error);
    hub_forget_files(&repo);
    return ok;
}

bool hub_list_cache(const struct local_visitor *visitor, quern_error *error) {
    char root[OS_PATH_SIZE];
    if (!hub_cache_root(root, NULL))
        return true;
    struct os_listing listing;
    bool ok = os_list_folder(root, &listing) || errno != ENOMEM || FAIL_FOR_MEMORY(error);
    for (size_t i = 0; ok && i < listing.count; i++)
        ok = list_cached_repo(listing.names[i], visitor, error);
    os_listing_free(&listing);
    return ok;
}

/* Other folders */

/* Loose files have nothing to do with each other, so their sizes and most words say nothing. */
static bool list_loose_files(struct hub_repo *repo, const struct local_visitor *visitor,
                             quern_error *error) {
    hub_sort_files(repo);
    for (size_t i = 0; i < repo->file_count; i++) {
        struct hub_file *file = &repo->files[i];
        if (*file->path == '.' || !hub_name_ends_with(file->path, ".gguf") ||
            hub_sidecar_of(file->path) || !hub_starts_whole_model(repo, file->path))
            continue;
        if (!hub_judge_header(repo, file, error))
            return false;
        char name[OS_PATH_SIZE];
        snprintf(name, sizeof name, "%.*s", (int)stem_length(file->path), file->path);
        want_nothing(repo);
        if (file->kind != HUB_SIDECAR &&
            !(hub_get_model(repo, &(struct hub_request){.file = file->path}, NULL, error) &&
              visit_wanted(repo, name, file->path, false, visitor, error)))
            return false;
    }
    return true;
}

/* `name` is the end of `folder`. */
static bool list_files(const char *folder, const char *name, const struct local_visitor *visitor,
                       quern_error *error) {
    struct hub_repo repo = {0};
    snprintf(repo.name, sizeof repo.name, "%s", path_name(name));
    snprintf(repo.folder, sizeof repo.folder, "%s", folder);
    bool ok =
        hub_cache_list_commit(&repo, error) &&
        (*name ? list_repo(&repo, name, visitor, error) : list_loose_files(&repo, visitor, error));
    hub_forget_files(&repo);
    return ok;
}

/* Names start at `root` in the paths of the folders inside. */
static bool list_folders(const char *folder, size_t root, int depth,
                         const struct local_visitor *visitor, quern_error *error) {
    struct os_listing listing;
    bool ok = os_list_folder(folder, &listing) || (depth > 1 && errno != ENOMEM) ||
              FAIL_FOR_ERRNO(error, "cannot list %s", folder);
    for (size_t i = 0; ok && i < listing.count; i++) {
        char inner[OS_PATH_SIZE];
        if (*listing.names[i] != '.' &&
            hub_format_path(inner, NULL, "%s/%s", folder, listing.names[i]) &&
            path_is_folder(inner))
            ok = list_files(inner, inner + root, visitor, error) &&
                 (depth == MAX_DEPTH || list_folders(inner, root, depth + 1, visitor, error));
    }
    os_listing_free(&listing);
    return ok;
}

bool hub_list_folder(const char *folder, const struct local_visitor *visitor, quern_error *error) {
    return list_files(folder, "", visitor, error) &&
           list_folders(folder, strlen(folder) + 1, 1, visitor, error);
}
