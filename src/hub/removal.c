/* Which files make up what is to be removed. sweep.c removes them. */
#include "hub/removal.h"

#include "base/c_locale.h"
#include "hub/inventory.h"
#include "hub/repo.h"
#include "hub/sweep.h"

struct search {
    struct hub_removal *removal;
    struct hub_repo *repo;
    struct sweep sweep;
    bool is_found;
    char others[400]; /* the names of the repository's other models */
};

static bool is_gguf(const struct hub_file *file) {
    return hub_name_ends_with(file->path, ".gguf");
}

static bool is_last_gguf(const struct hub_repo *repo) {
    for (const struct hub_file *file = repo->files; file < repo->files + repo->file_count; file++)
        if (is_gguf(file) && !file->wanted && !hub_sidecar_of(file->path))
            return false;
    return true;
}

/* A checkpoint is the whole folder, with any other forms of its weights, but for the GGUF files. */
static bool take_model(void *user, const struct local_model *model, quern_error *error) {
    struct search *search = user;
    const struct hub_repo *repo = search->repo;
    if (!equal_in_any_case(model->name, hub_without_address(search->removal->name))) {
        size_t used = strlen(search->others);
        snprintf(search->others + used, sizeof search->others - used, "%s%s",
                 used ? ", " : "; it has ", model->name);
        return true;
    }
    search->is_found = true;
    unsigned only = search->removal->sidecars;
    bool is_last = !model->is_checkpoint && is_last_gguf(repo);
    for (const struct hub_file *file = repo->files; file < repo->files + repo->file_count; file++) {
        bool goes = only                   ? (hub_sidecar_of(file->path) & only) != 0
                    : model->is_checkpoint ? !is_gguf(file)
                                           : file->wanted || (is_last && is_gguf(file));
        if (goes && !sweep_add(&search->sweep, repo, file->path, error))
            return false;
    }
    return true;
}

static bool search_main(struct search *search, quern_error *error) {
    quern_error cause = {0};
    return hub_cache_list(search->repo, &cause)
               ? hub_list_repo(search->repo, &(struct local_visitor){take_model, search}, error)
               : may_pass_over(&cause, error);
}

static bool search_all(struct search *search, quern_error *error) {
    struct hub_repo *repo = search->repo;
    char path[OS_PATH_SIZE];
    if (!hub_format_path(path, error, "%s/snapshots", repo->folder))
        return false;
    struct os_listing commits;
    bool ok = os_list_folder(path, &commits) || !path_exists(path) ||
              FAIL_FOR_ERRNO(error, "cannot list %s", path);
    for (size_t i = 0; ok && i < commits.count; i++) {
        if (!hub_is_hash(commits.names[i], SHA1_DIGITS))
            continue;
        hub_forget_files(repo);
        memcpy(repo->commit, commits.names[i], sizeof repo->commit);
        ok = hub_cache_list_commit(repo, error) &&
             hub_list_repo(repo, &(struct local_visitor){take_model, search}, error);
    }
    os_listing_free(&commits);
    return ok;
}

bool hub_remove(struct hub_removal *removal, quern_error *error) {
    struct hub_repo repo = {0};
    struct search search = {.removal = removal, .repo = &repo};
    bool is_name = hub_name_repo(&repo, removal->name, NULL);
    bool ok = !is_name || (hub_cache_locate(&repo, error) &&
                           (removal->all_revisions ? search_all : search_main)(&search, error));
    ok = ok && (search.is_found ||
                FAIL(error, "%.300s is not found in the cache%s", removal->name, search.others));
    ok = ok && sweep_run(&search.sweep, &repo, error);
    removal->files = search.sweep.files;
    removal->freed_bytes = search.sweep.freed_bytes;
    removal->kept_bytes = search.sweep.kept_bytes;
    sweep_free(&search.sweep);
    hub_forget_files(&repo);
    return ok;
}

/* Another download of the same bytes holds the lock, and goes on with them. */
static bool remove_partial(const struct hub_repo *repo, const char *hash, quern_error *error) {
    char partial[OS_PATH_SIZE], lock_path[OS_PATH_SIZE];
    if (!hub_format_path(partial, error, "%s/blobs/%s" HUB_PARTIAL_SUFFIX, repo->folder, hash) ||
        !hub_format_path(lock_path, error, "%s/%s.lock", repo->locks, hash))
        return false;
    if (!path_exists(partial))
        return true;
    FILE *lock = os_open(lock_path, OS_LOCK);
    bool ok = (lock && (!os_lock_file(lock, false) || !remove(partial))) ||
              FAIL_FOR_ERRNO(error, "cannot remove %s", partial);
    if (lock)
        fclose(lock);
    return ok;
}

bool hub_discard(const char *name, const struct hub_transfer *files, size_t count,
                 quern_error *error) {
    struct hub_repo repo = {0};
    struct sweep sweep = {0};
    bool ok = hub_name_repo(&repo, name, error) && hub_cache_locate(&repo, error), is_whole = true;
    for (size_t i = 0; ok && i < count; i++) {
        snprintf(repo.commit, sizeof repo.commit, "%s", files[i].commit);
        char path[OS_PATH_SIZE];
        ok = remove_partial(&repo, files[i].hash, error) &&
             hub_cache_path(&repo, files[i].path, path, error);
        is_whole &= ok && (hub_sidecar_of(files[i].path) || path_exists(path));
    }
    /* Other models may share the sidecars, and a whole model is not this download's to remove. */
    for (size_t i = 0; ok && !is_whole && i < count; i++)
        ok = hub_sidecar_of(files[i].path) || sweep_add(&sweep, &repo, files[i].path, error);
    ok = ok && sweep_run(&sweep, &repo, error);
    sweep_free(&sweep);
    return ok;
}
