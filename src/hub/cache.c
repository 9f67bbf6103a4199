/* The cache that Hugging Face's own tools keep:
 *
 *   models--OWNER--REPO/blobs/HASH              a file's bytes
 *   models--OWNER--REPO/snapshots/COMMIT/PATH   a link to its blob
 *   models--OWNER--REPO/refs/main               the latest commit seen
 *   .locks/models--OWNER--REPO/HASH.lock        held while the blob is downloaded
 */
#include "hub/repo.h"

#include "os/clock.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

#define LOCK_POLL_SECONDS 0.1

static bool cannot_write(const char *path, quern_error *error) {
    return FAIL_FOR_ERRNO(error, "cannot write %s", path);
}

bool hub_is_hash(const char *text, size_t digits) {
    return text && strlen(text) == digits && strspn(text, "0123456789abcdef") == digits;
}

bool hub_add_file(struct hub_repo *repo, const char *path, uint64_t size, const char *hash,
                  quern_error *error) {
    if (!mem_reserve(&repo->files, &repo->file_capacity, repo->file_count + 1, sizeof *repo->files,
                     error))
        return false;
    struct hub_file *file = &repo->files[repo->file_count];
    *file = (struct hub_file){.path = mem_format(error, "%s", path), .size = size};
    snprintf(file->hash, sizeof file->hash, "%s", hash);
    repo->file_count += file->path != NULL;
    return file->path != NULL;
}

void hub_forget_files(struct hub_repo *repo) {
    while (repo->file_count)
        free(repo->files[--repo->file_count].path);
    free(repo->files);
    repo->files = NULL;
    repo->file_capacity = 0;
}

bool hub_name_repo(struct hub_repo *repo, const char *name, quern_error *error) {
    const char *bare = hub_without_address(name);
    size_t length = hub_repo_length(bare);
    snprintf(repo->name, sizeof repo->name, "%.*s", (int)length, bare);
    return length || FAIL(error,
                          "\"%.200s\" is not a hub name, which has the form owner/repo[:QUANT]; "
                          "--hf-file chooses a file there",
                          name);
}

bool hub_cache_locate(struct hub_repo *repo, quern_error *error) {
    char root[OS_PATH_SIZE], name[OS_PATH_SIZE];
    int owner = (int)strcspn(repo->name, "/");
    return hub_cache_root(root, error) &&
           hub_format_path(name, error, "models--%.*s--%s", owner, repo->name,
                           repo->name + owner + 1) &&
           hub_format_path(repo->folder, error, "%s/%s", root, name) &&
           hub_format_path(repo->locks, error, "%s/.locks/%s", root, name);
}

bool hub_cache_path(const struct hub_repo *repo, const char *file, char path[OS_PATH_SIZE],
                    quern_error *error) {
    return hub_format_path(path, error, "%s%s%s%s%s", repo->folder,
                           *repo->commit ? "/snapshots/" : "", repo->commit, *file ? "/" : "",
                           file);
}

/* Reading */

static bool read_main_commit(const struct hub_repo *repo, char commit[SHA1_DIGITS + 1],
                             quern_error *error) {
    char path[OS_PATH_SIZE];
    struct buffer text = {0};
    quern_error cause = {0};
    *commit = '\0';
    if (hub_format_path(path, NULL, "%s/refs/main", repo->folder) &&
        file_read_all(path, 100, &text, &cause))
        snprintf(commit, SHA1_DIGITS + 1, "%s", text.data);
    buffer_free(&text);
    return hub_is_hash(commit, SHA1_DIGITS) ||
           (may_pass_over(&cause, error) &&
            FAIL(error, "it has not been downloaded to %.500s", repo->folder));
}

/* Names start at `root` in the path. */
static bool add_cached_files(struct hub_repo *repo, const char *path, size_t root,
                             quern_error *error) {
    struct os_listing folder;
    bool ok = os_list_folder(path, &folder) || errno != ENOMEM || FAIL_FOR_MEMORY(error);
    for (size_t i = 0; ok && i < folder.count; i++) {
        char *inner = mem_format(error, "%s/%s", path, folder.names[i]);
        struct os_file_info info;
        ok = inner != NULL;
        if (ok && *repo->commit && path_is_folder(inner) && !os_is_link(inner))
            ok = add_cached_files(repo, inner, root, error);
        else if (ok && os_path_info(inner, &info) && info.is_regular)
            ok = hub_add_file(repo, inner + root, info.size, "", error);
        free(inner);
    }
    os_listing_free(&folder);
    return ok;
}

bool hub_cache_list_commit(struct hub_repo *repo, quern_error *error) {
    char snapshot[OS_PATH_SIZE];
    return hub_cache_path(repo, "", snapshot, error) &&
           add_cached_files(repo, snapshot, strlen(snapshot) + 1, error);
}

bool hub_cache_list(struct hub_repo *repo, quern_error *error) {
    return read_main_commit(repo, repo->commit, error) && hub_cache_list_commit(repo, error);
}

/* Writing */

static bool make_parents(char *path, quern_error *error) {
    bool ok = true;
    for (char *slash = path; ok && (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = '\0';
        ok = os_make_folder(path, false) || cannot_write(path, error);
    }
    return ok;
}

static bool has_size(const char *path, uint64_t size) {
    struct os_file_info info;
    return os_path_info(path, &info) && info.size == size;
}

/* Returns a stream to close, or NULL. Where files cannot be locked, the hash still guards. */
static FILE *lock_blob(const struct hub_repo *repo, const struct hub_file *file,
                       quern_error *error) {
    char path[OS_PATH_SIZE];
    if (!hub_format_path(path, error, "%s/%s.lock", repo->locks, file->hash) ||
        !make_parents(path, error))
        return NULL;
    FILE *lock = os_open(path, OS_LOCK);
    if (!lock) {
        cannot_write(path, error);
    } else if (!os_lock_file(lock, false)) {
        report_warning(repo->reporter, "waiting for another download of %s", file->path);
        while (!os_lock_file(lock, !repo->watcher)) {
            if (!hub_may_continue(repo->watcher, error)) {
                fclose(lock);
                return NULL;
            }
            os_sleep(LOCK_POLL_SECONDS);
        }
    }
    return lock;
}

static bool blob_path(const struct hub_repo *repo, const struct hub_file *file,
                      char path[OS_PATH_SIZE], quern_error *error) {
    return hub_format_path(path, error, "%s/blobs/%s", repo->folder, file->hash);
}

static bool download_blob(const struct hub_repo *repo, const struct hub_file *file, char *blob,
                          quern_error *error) {
    char partial[OS_PATH_SIZE];
    return make_parents(blob, error) &&
           hub_format_path(partial, error, "%s" HUB_PARTIAL_SUFFIX, blob) &&
           hub_client_download(repo, file, partial, error) &&
           (os_rename(partial, blob) || cannot_write(blob, error));
}

/* The link is relative, so that the cache can move. Where there are no links, the blob moves in. */
static bool link_blob(const struct hub_file *file, const char *blob, char *link,
                      quern_error *error) {
    struct buffer target = {0};
    bool ok = make_parents(link, error);
    for (const char *slash = file->path; ok && (slash = strchr(slash, '/')); slash++)
        ok = buffer_append_string(&target, "../", error);
    ok = ok && buffer_append_string(&target, "../../blobs/", error) &&
         buffer_append_string(&target, file->hash, error);
    if (ok) {
        remove(link);
        ok = os_make_link(target.data, link) || (errno == EPERM && os_rename(blob, link)) ||
             cannot_write(link, error);
    }
    buffer_free(&target);
    return ok;
}

static bool store_file(const struct hub_repo *repo, const struct hub_file *file,
                       quern_error *error) {
    char link[OS_PATH_SIZE], blob[OS_PATH_SIZE];
    if (!hub_cache_path(repo, file->path, link, error) || !blob_path(repo, file, blob, error))
        return false;
    if (has_size(link, file->size))
        return true;
    if (!*file->hash)
        return FAIL(error, HUB_GATED);
    FILE *lock = lock_blob(repo, file, error);
    if (!lock)
        return false;
    /* Whoever held the lock may have done it all. */
    bool ok = has_size(link, file->size) ||
              ((has_size(blob, file->size) || download_blob(repo, file, blob, error)) &&
               link_blob(file, blob, link, error));
    fclose(lock);
    return ok;
}

bool hub_cache_fill(const struct hub_repo *repo, quern_error *error) {
    for (size_t i = 0; repo->client && i < repo->file_count; i++)
        if (repo->files[i].wanted)
            hub_tell_watcher(repo, &repo->files[i], 0);
    for (size_t i = 0; repo->client && i < repo->file_count; i++) {
        const struct hub_file *file = &repo->files[i];
        if (file->wanted && !store_file(repo, file, error))
            return FAIL_IN(error, "%s", file->path);
        if (file->wanted)
            hub_tell_watcher(repo, file, file->size);
    }
    return true;
}

bool hub_cache_advance(const struct hub_repo *repo, quern_error *error) {
    char path[OS_PATH_SIZE], previous[SHA1_DIGITS + 1];
    if (read_main_commit(repo, previous, NULL) && !strcmp(previous, repo->commit))
        return true;
    /* Files fetched for earlier commits, such as other quantizations, stay usable offline. */
    for (const struct hub_file *file = repo->files; file < repo->files + repo->file_count; file++)
        if (*file->hash && blob_path(repo, file, path, NULL) && has_size(path, file->size) &&
            !store_file(repo, file, error))
            return false;
    if (!hub_format_path(path, error, "%s/refs/main", repo->folder) || !make_parents(path, error))
        return false;
    struct output_file *ref = output_open(path, error);
    bool ok =
        ref && output_write(ref, repo->commit, SHA1_DIGITS, error) && output_commit(ref, error);
    output_close(ref);
    return ok;
}
