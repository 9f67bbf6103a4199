/* The cache that Hugging Face's own tools keep:
 *
 *   models--OWNER--REPO/blobs/HASH              a file's bytes
 *   models--OWNER--REPO/snapshots/COMMIT/PATH   a link to its blob
 *   models--OWNER--REPO/refs/main               the latest commit seen
 *   .locks/models--OWNER--REPO/HASH.lock        held while the blob is downloaded
 */
#include "hub/repo.h"

#include "base/file.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

PRINTF_LIKE(3)
static bool format_path(char path[PATH_MAX], quern_error *error, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(path, PATH_MAX, format, arguments);
    va_end(arguments);
    return length < PATH_MAX || FAIL(error, "the path %.200s... is too long", path);
}

static bool cannot_write(const char *path, quern_error *error) {
    return FAIL_FOR_ERRNO(error, "cannot write %s", path);
}

const char *hub_setting(const char *variable) {
    const char *value = getenv(variable);
    return value && *value ? value : NULL;
}

bool hub_home_path(const char *variable, const char *name, char path[PATH_MAX],
                   quern_error *error) {
    const char *root = hub_setting(variable), *between = "/";
    if (root) {
        between = name = "";
    } else if (!(root = hub_setting("HF_HOME"))) {
        root = hub_setting("XDG_CACHE_HOME") ? hub_setting("XDG_CACHE_HOME") : "~/.cache";
        between = "/huggingface/";
    }
    bool in_home = !strncmp(root, "~/", 2);
    const char *home = in_home ? hub_setting("HOME") : "";
    if (!home)
        return FAIL(error, "neither HOME nor HF_HOME says where the cache is");
    return format_path(path, error, "%s%s%s%s", home, root + in_home, between, name);
}

bool hub_is_hash(const char *text, size_t digits) {
    return text && strlen(text) == digits && strspn(text, "0123456789abcdef") == digits;
}

struct hub_file *hub_add_file(struct hub_repo *repo, const char *path, quern_error *error) {
    if (!mem_reserve(&repo->files, &repo->file_capacity, repo->file_count + 1, sizeof *repo->files,
                     error))
        return NULL;
    repo->files[repo->file_count] = (struct hub_file){.path = mem_format(error, "%s", path)};
    return repo->files[repo->file_count].path ? &repo->files[repo->file_count++] : NULL;
}

bool hub_cache_locate(struct hub_repo *repo, quern_error *error) {
    char root[PATH_MAX], name[PATH_MAX];
    int owner = (int)strcspn(repo->name, "/");
    return hub_home_path(hub_setting("HF_HUB_CACHE") ? "HF_HUB_CACHE" : "HUGGINGFACE_HUB_CACHE",
                         "hub", root, error) &&
           format_path(name, error, "models--%.*s--%s", owner, repo->name,
                       repo->name + owner + 1) &&
           format_path(repo->folder, error, "%s/%s", root, name) &&
           format_path(repo->locks, error, "%s/.locks/%s", root, name);
}

bool hub_cache_path(const struct hub_repo *repo, const char *file, char path[PATH_MAX],
                    quern_error *error) {
    return format_path(path, error, "%s/snapshots/%s%s%s", repo->folder, repo->commit,
                       *file ? "/" : "", file);
}

/* Reading */

static bool read_main_commit(const struct hub_repo *repo, char commit[SHA1_DIGITS + 1],
                             quern_error *error) {
    char path[PATH_MAX];
    struct buffer text = {0};
    quern_error cause = {0};
    *commit = '\0';
    if (format_path(path, NULL, "%s/refs/main", repo->folder) &&
        file_read_all(path, 100, &text, &cause))
        snprintf(commit, SHA1_DIGITS + 1, "%s", text.data);
    buffer_free(&text);
    return hub_is_hash(commit, SHA1_DIGITS) ||
           (may_pass_over(&cause, error) &&
            FAIL(error, "it has not been downloaded to %.500s", repo->folder));
}

/* Names start at `root` in the path. glibc's fts_open would crash for lack of memory. */
static bool add_cached_files(struct hub_repo *repo, const char *path, size_t root,
                             quern_error *error) {
    DIR *folder = opendir(path);
    if (!folder)
        return errno != ENOMEM || FAIL_FOR_MEMORY(error);
    bool ok = true;
    for (const struct dirent *entry; ok && (entry = readdir(folder));) {
        if (!strcmp(entry->d_name, ".") || !strcmp(entry->d_name, ".."))
            continue;
        char *inner = mem_format(error, "%s/%s", path, entry->d_name);
        struct stat status;
        ok = inner != NULL;
        if (ok && !lstat(inner, &status) && S_ISDIR(status.st_mode)) {
            ok = add_cached_files(repo, inner, root, error);
        } else if (ok && !stat(inner, &status) && S_ISREG(status.st_mode)) {
            struct hub_file *file = hub_add_file(repo, inner + root, error);
            ok = file != NULL;
            if (ok)
                file->size = (uint64_t)status.st_size;
        }
        free(inner);
    }
    closedir(folder);
    return ok;
}

bool hub_cache_list(struct hub_repo *repo, quern_error *error) {
    char snapshot[PATH_MAX];
    return read_main_commit(repo, repo->commit, error) &&
           hub_cache_path(repo, "", snapshot, error) &&
           add_cached_files(repo, snapshot, strlen(snapshot) + 1, error);
}

/* Writing */

static bool make_parents(char *path, quern_error *error) {
    bool ok = true;
    for (char *slash = path; ok && (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = '\0';
        ok = !mkdir(path, 0777) || errno == EEXIST || cannot_write(path, error);
    }
    return ok;
}

static bool has_size(const char *path, uint64_t size) {
    struct stat status;
    return !stat(path, &status) && (uint64_t)status.st_size == size;
}

/* Returns a descriptor to close, or -1. Where files cannot be locked, the hash still guards. */
static int lock_blob(const struct hub_repo *repo, const struct hub_file *file, quern_error *error) {
    char path[PATH_MAX];
    if (!format_path(path, error, "%s/%s.lock", repo->locks, file->hash) ||
        !make_parents(path, error))
        return -1;
    int lock = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0664);
    if (lock < 0) {
        cannot_write(path, error);
    } else if (flock(lock, LOCK_EX | LOCK_NB) && errno == EWOULDBLOCK) {
        report_warning(repo->reporter, "waiting for another download of %s", file->path);
        while (flock(lock, LOCK_EX) && errno == EINTR)
            continue;
    }
    return lock;
}

static bool blob_path(const struct hub_repo *repo, const struct hub_file *file, char path[PATH_MAX],
                      quern_error *error) {
    return format_path(path, error, "%s/blobs/%s", repo->folder, file->hash);
}

static bool download_blob(const struct hub_repo *repo, const struct hub_file *file, char *blob,
                          quern_error *error) {
    char partial[PATH_MAX];
    return make_parents(blob, error) && format_path(partial, error, "%s.incomplete", blob) &&
           hub_client_download(repo, file, partial, error) &&
           (!rename(partial, blob) || cannot_write(blob, error));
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
        unlink(link);
        ok = !symlink(target.data, link) || (errno == EPERM && !rename(blob, link)) ||
             cannot_write(link, error);
    }
    buffer_free(&target);
    return ok;
}

static bool store_file(const struct hub_repo *repo, const struct hub_file *file,
                       quern_error *error) {
    char link[PATH_MAX], blob[PATH_MAX];
    if (!hub_cache_path(repo, file->path, link, error) || !blob_path(repo, file, blob, error))
        return false;
    if (has_size(link, file->size))
        return true;
    if (!*file->hash)
        return FAIL(error, HUB_GATED);
    int lock = lock_blob(repo, file, error);
    if (lock < 0)
        return false;
    /* Whoever held the lock may have done it all. */
    bool ok = has_size(link, file->size) ||
              ((has_size(blob, file->size) || download_blob(repo, file, blob, error)) &&
               link_blob(file, blob, link, error));
    close(lock);
    return ok;
}

bool hub_cache_fill(const struct hub_repo *repo, quern_error *error) {
    for (size_t i = 0; repo->client && i < repo->file_count; i++)
        if (repo->files[i].wanted && !store_file(repo, &repo->files[i], error))
            return FAIL_IN(error, "%s", repo->files[i].path);
    return true;
}

bool hub_cache_advance(const struct hub_repo *repo, quern_error *error) {
    char path[PATH_MAX], previous[SHA1_DIGITS + 1];
    if (read_main_commit(repo, previous, NULL) && !strcmp(previous, repo->commit))
        return true;
    /* Files fetched for earlier commits, such as other quantizations, stay usable offline. */
    for (const struct hub_file *file = repo->files; file < repo->files + repo->file_count; file++)
        if (*file->hash && blob_path(repo, file, path, NULL) && has_size(path, file->size) &&
            !store_file(repo, file, error))
            return false;
    if (!format_path(path, error, "%s/refs/main", repo->folder) || !make_parents(path, error))
        return false;
    struct output_file *ref = output_open(path, error);
    bool ok =
        ref && output_write(ref, repo->commit, SHA1_DIGITS, error) && output_commit(ref, error);
    output_close(ref);
    return ok;
}
