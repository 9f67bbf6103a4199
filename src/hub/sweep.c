/* A snapshot's file is a link to its repository's blob. huggingface_hub may have made that a link
 * in turn, into the store that repositories share:
 *
 *   blobs/HA/HASH        the bytes
 *   blobs/HA/HASH.refs   the repositories' blobs that have been linked to them, one to a line
 *   blobs/HA/HASH.lock   held while either changes
 */
#include "hub/sweep.h"

#include <errno.h>

enum { MAX_LINKS = 40, MAX_REFS_BYTES = 16 << 20 };

/* In the order of removal, so that an interruption leaves no broken link. */
enum swept_kind { SNAPSHOT_FILE, OWN_BLOB, SHARED_BLOB, ELSEWHERE };

struct swept_path {
    char *path;
    enum swept_kind kind;
    bool is_needed;
};

/* Leaves no link in the path but its last part, so that one entry of a folder has one spelling. It
 * is left empty if it leads nowhere. */
static bool resolve_folder(char path[OS_PATH_SIZE], quern_error *error) {
    char name[OS_PATH_SIZE];
    size_t start = (size_t)(path_name(path) - path);
    snprintf(name, sizeof name, "%s", path + start);
    path[start] = '\0';
    char *folder = os_resolve_path(path);
    bool ok = folder || errno != ENOMEM || FAIL_FOR_MEMORY(error);
    if (!folder || !hub_format_path(path, NULL, "%s/%s", folder, name))
        *path = '\0';
    free(folder);
    return ok;
}

/* Replaces a link's path by that of its target, and any other by "". */
static bool follow_link(char path[OS_PATH_SIZE], quern_error *error) {
    char target[OS_PATH_SIZE];
    bool is_link = os_read_link(path, target);
    size_t start = *target == '/' ? 0 : (size_t)(path_name(path) - path);
    if (!is_link || start + strlen(target) >= OS_PATH_SIZE) {
        *path = '\0';
        return true;
    }
    memcpy(path + start, target, strlen(target) + 1);
    return resolve_folder(path, error);
}

static struct swept_path *find_path(const struct sweep *sweep, const char *path) {
    for (size_t i = 0; i < sweep->count; i++)
        if (!strcmp(sweep->paths[i].path, path))
            return &sweep->paths[i];
    return NULL;
}

/* What follows FOLDER/ in the path, or "". */
static const char *inside(const char *path, const char *folder) {
    size_t length = strlen(folder);
    return starts_with(path, folder) && path[length] == '/' ? path + length + 1 : "";
}

static enum swept_kind kind_of(const struct sweep *sweep, const struct hub_repo *repo,
                               const char *path) {
    const char *in_cache = inside(path, sweep->root),
               *in_repo = inside(in_cache, path_name(repo->folder));
    return *inside(in_repo, "snapshots") ? SNAPSHOT_FILE
           : *inside(in_repo, "blobs")   ? OWN_BLOB
           : *inside(in_cache, "blobs")  ? SHARED_BLOB
                                         : ELSEWHERE;
}

static bool find_root(struct sweep *sweep, quern_error *error) {
    char root[OS_PATH_SIZE];
    return sweep->root ||
           (hub_cache_root(root, error) && ((sweep->root = os_resolve_path(root)) ||
                                            FAIL_FOR_ERRNO(error, "cannot open %s", root)));
}

bool sweep_add(struct sweep *sweep, const struct hub_repo *repo, const char *file,
               quern_error *error) {
    char path[OS_PATH_SIZE];
    if (!hub_cache_path(repo, file, path, error))
        return false;
    if (!path_exists(path))
        return true;
    if (!find_root(sweep, error) || !resolve_folder(path, error))
        return false;
    enum swept_kind kind = kind_of(sweep, repo, path);
    if (kind != SNAPSHOT_FILE)
        return FAIL(error, "%.800s is outside the cache, which only links to it", path);
    sweep->files++;
    for (enum swept_kind earlier = kind; kind != ELSEWHERE && !find_path(sweep, path);
         earlier = kind) {
        struct swept_path swept = {.path = mem_format(error, "%s", path), .kind = kind};
        if (!swept.path ||
            !mem_reserve(&sweep->paths, &sweep->capacity, sweep->count + 1, sizeof swept, error)) {
            free(swept.path);
            return false;
        }
        sweep->paths[sweep->count++] = swept;
        if (!follow_link(path, error))
            return false;
        /* A link to another snapshot's file does not own that file. */
        if ((kind = kind_of(sweep, repo, path)) <= earlier)
            break;
    }
    return true;
}

void sweep_free(struct sweep *sweep) {
    for (size_t i = 0; i < sweep->count; i++)
        free(sweep->paths[i].path);
    free(sweep->paths);
    free(sweep->root);
}

/* What is still needed */

static bool mark_targets(struct sweep *sweep, char path[OS_PATH_SIZE], quern_error *error) {
    if (!resolve_folder(path, error))
        return false;
    if (find_path(sweep, path))
        return true;
    for (int links = 0; *path && links < MAX_LINKS; links++) {
        if (!follow_link(path, error))
            return false;
        struct swept_path *target = find_path(sweep, path);
        if (target)
            target->is_needed = true;
    }
    return true;
}

/* Another user's folder may be closed to us. It can lead only to shared blobs, whose own lists
 * protect them. */
static bool mark_folder(struct sweep *sweep, const char *folder, bool is_own, quern_error *error) {
    struct os_listing listing;
    bool ok = os_list_folder(folder, &listing) || errno == ENOENT || (!is_own && errno != ENOMEM) ||
              FAIL_FOR_ERRNO(error, "cannot list %s", folder);
    for (size_t i = 0; ok && i < listing.count; i++) {
        char path[OS_PATH_SIZE];
        ok = hub_format_path(path, error, "%s/%s", folder, listing.names[i]) &&
             (!os_is_link(path) ? !path_is_folder(path) || mark_folder(sweep, path, is_own, error)
                                : mark_targets(sweep, path, error));
    }
    os_listing_free(&listing);
    return ok;
}

static bool mark_needed(struct sweep *sweep, const struct hub_repo *repo, quern_error *error) {
    struct os_listing repos;
    bool ok =
        os_list_folder(sweep->root, &repos) || FAIL_FOR_ERRNO(error, "cannot list %s", sweep->root);
    for (size_t i = 0; ok && i < repos.count; i++) {
        char path[OS_PATH_SIZE];
        ok = hub_format_path(path, error, "%s/%s/snapshots", sweep->root, repos.names[i]) &&
             mark_folder(sweep, path, !strcmp(repos.names[i], path_name(repo->folder)), error);
    }
    os_listing_free(&repos);
    for (size_t i = 0; ok && i < sweep->count; i++)
        if (sweep->paths[i].is_needed && sweep->paths[i].kind == SNAPSHOT_FILE)
            return FAIL(error, "another file of the cache is a link to %.800s",
                        sweep->paths[i].path);
    return ok;
}

/* Removing */

/* Without its list, a shared blob counts as used. */
static bool has_references(const struct sweep *sweep, const char *blob, const char *refs_path) {
    struct buffer refs = {0};
    bool found = !file_read_all(refs_path, MAX_REFS_BYTES, &refs, NULL);
    for (char *rest = refs.data, path[OS_PATH_SIZE]; !found && rest;)
        found = hub_format_path(path, NULL, "%s/%s", sweep->root, cut_field(&rest, '\n')) &&
                paths_are_same_file(path, blob);
    buffer_free(&refs);
    return found;
}

static bool remove_shared_blob(const struct sweep *sweep, const char *blob) {
    char lock_path[OS_PATH_SIZE], refs_path[OS_PATH_SIZE];
    FILE *lock = hub_format_path(lock_path, NULL, "%s.lock", blob) &&
                         hub_format_path(refs_path, NULL, "%s.refs", blob) && !os_is_link(lock_path)
                     ? os_open(lock_path, OS_LOCK)
                     : NULL;
    if (!lock)
        return false;
    bool is_removed =
        os_lock_file(lock, true) && !has_references(sweep, blob, refs_path) && !remove(blob);
    if (is_removed)
        remove(refs_path);
    fclose(lock);
    return is_removed;
}

static bool remove_path(struct sweep *sweep, const struct swept_path *swept, quern_error *error) {
    struct os_file_info info;
    uint64_t size = !os_is_link(swept->path) && os_path_info(swept->path, &info) ? info.size : 0;
    bool stays = swept->is_needed;
    if (!stays && swept->kind == SHARED_BLOB)
        stays = !remove_shared_blob(sweep, swept->path);
    else if (!stays && remove(swept->path))
        return FAIL_FOR_ERRNO(error, "cannot remove %s", swept->path);
    *(stays ? &sweep->kept_bytes : &sweep->freed_bytes) += size;
    return true;
}

/* These two follow no link, and take what they cannot list for a file. */
static bool holds_files(const char *path) {
    struct os_listing listing = {0};
    bool found = os_is_link(path) || (!os_list_folder(path, &listing) && errno != ENOENT);
    for (size_t i = 0; !found && i < listing.count; i++) {
        char inner[OS_PATH_SIZE];
        found =
            !hub_format_path(inner, NULL, "%s/%s", path, listing.names[i]) || holds_files(inner);
    }
    os_listing_free(&listing);
    return found;
}

static bool remove_tree(const char *path) {
    struct os_listing listing = {0};
    if (!os_is_link(path))
        os_list_folder(path, &listing);
    for (size_t i = 0; i < listing.count; i++) {
        char inner[OS_PATH_SIZE];
        if (hub_format_path(inner, NULL, "%s/%s", path, listing.names[i]))
            remove_tree(inner);
    }
    os_listing_free(&listing);
    return !remove(path) || errno == ENOENT;
}

/* Removing the folder of blobs fails if it holds any, such as that of a download on its way. */
static void remove_repo_if_empty(const struct hub_repo *repo) {
    static const char *const records[] = {"trees", ".no_exist", "refs", "snapshots"};
    char path[OS_PATH_SIZE];
    if (os_is_link(repo->folder) || !hub_format_path(path, NULL, "%s/snapshots", repo->folder) ||
        holds_files(path) || !hub_format_path(path, NULL, "%s/blobs", repo->folder) ||
        (remove(path) && errno != ENOENT))
        return;
    for (size_t i = 0; i < COUNT_OF(records); i++)
        if (!hub_format_path(path, NULL, "%s/%s", repo->folder, records[i]) || !remove_tree(path))
            return;
    /* huggingface_hub takes a repository with no snapshots folder for a damaged one. */
    if (remove(repo->folder) && hub_format_path(path, NULL, "%s/snapshots", repo->folder))
        os_make_folder(path, false);
}

bool sweep_run(struct sweep *sweep, const struct hub_repo *repo, quern_error *error) {
    if (sweep->count && !mark_needed(sweep, repo, error))
        return false;
    for (enum swept_kind kind = SNAPSHOT_FILE; kind < ELSEWHERE; kind++)
        for (size_t i = 0; i < sweep->count; i++)
            if (sweep->paths[i].kind == kind && !remove_path(sweep, &sweep->paths[i], error))
                return false;
    remove_repo_if_empty(repo);
    return true;
}
