#include "engine/scheduler/prefix_disk.h"

#include "base/file.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

/* Nothing else in the folder is ever read or removed. */
#define NAME_FORMAT "prefix-%016" PRIx64 ".state"
#define NAME_PATTERN "prefix-????????????????.state"

struct prefix_file {
    char *path;
    uint64_t bytes;
    double used;
    /* None for a state that this context cannot restore, which still counts towards the size. */
    quern_token *tokens;
    size_t count;
};

static void release(struct prefix_file file) {
    free(file.path);
    free(file.tokens);
}

static struct prefix_file take(struct prefix_disk *folder, size_t index) {
    struct prefix_file file = folder->files[index];
    memmove(folder->files + index, folder->files + index + 1,
            (--folder->count - index) * sizeof file);
    return file;
}

static void discard(struct prefix_disk *folder, size_t index) {
    unlink(folder->files[index].path);
    release(take(folder, index));
}

static void touch(struct prefix_disk *folder, size_t index) {
    struct prefix_file file = take(folder, index);
    utimensat(AT_FDCWD, file.path, NULL, 0);
    folder->files[folder->count++] = file;
}

static void make_room(struct prefix_disk *folder, uint64_t bytes) {
    for (size_t i = 0; i < folder->count; i++)
        bytes += folder->files[i].bytes;
    for (; folder->count && bytes > folder->max_bytes; discard(folder, 0))
        bytes -= folder->files->bytes;
}

/* Takes over `path`. */
static bool add(struct prefix_disk *folder, char *path, quern_error *error) {
    struct stat status;
    bool ok = path && mem_reserve(&folder->files, &folder->capacity, folder->count + 1,
                                  sizeof *folder->files, error);
    if (!ok || stat(path, &status) != 0 || !S_ISREG(status.st_mode)) {
        free(path);
        return ok;
    }
    struct prefix_file file = {path, (uint64_t)status.st_size,
                               .used = (double)status.st_mtim.tv_sec +
                                       (double)status.st_mtim.tv_nsec / 1e9};
    file.tokens = state_tokens(folder->context, path, &file.count);
    folder->files[folder->count++] = file;
    return true;
}

static int compare_use(const void *left, const void *right) {
    const struct prefix_file *a = left, *b = right;
    return (a->used > b->used) - (a->used < b->used);
}

bool prefix_disk_open(struct prefix_disk *folder, quern_error *error) {
    if (!folder->path)
        return true;
    /* States hold what users wrote. */
    bool exists = mkdir(folder->path, 0700) == 0 || errno == EEXIST;
    DIR *listing = exists && access(folder->path, W_OK) == 0 ? opendir(folder->path) : NULL;
    if (!listing)
        return FAIL_FOR_ERRNO(error, "cannot keep prefixes in %s", folder->path);
    bool ok = context_identify(folder->context, error);
    for (const struct dirent *entry; ok && (entry = readdir(listing));)
        if (fnmatch(NAME_PATTERN, entry->d_name, 0) == 0)
            ok = add(folder, mem_format(error, "%s/%s", folder->path, entry->d_name), error);
    closedir(listing);
    if (folder->count)
        qsort(folder->files, folder->count, sizeof *folder->files, compare_use);
    make_room(folder, 0);
    return ok;
}

void prefix_disk_close(struct prefix_disk *folder) {
    for (size_t i = 0; i < folder->count; i++)
        release(folder->files[i]);
    free(folder->files);
    free(folder->path);
}

/* How much of `wanted` a restored state of `saved` would give. */
static size_t reusable(const struct prefix_disk *folder, const quern_token *saved,
                       size_t saved_count, const quern_token *wanted, size_t wanted_count) {
    size_t shared = shared_prefix(saved, saved_count, wanted, wanted_count);
    return shared == saved_count || folder->context->model->info.rewinds ? shared : 0;
}

static char *path_for(const struct prefix_disk *folder, const quern_sequence *sequence,
                      quern_error *error) {
    const struct kv_layout *shape = &folder->context->pools->shape;
    uint64_t seed = folder->context->identity ^ shape->key_type->id ^ shape->value_type->id << 16;
    uint64_t hash =
        XXH3_64bits_withSeed(sequence->tokens, sequence->count * sizeof(quern_token), seed);
    return mem_format(error, "%s/" NAME_FORMAT, folder->path, hash);
}

void prefix_disk_save(struct prefix_disk *folder, const quern_sequence *sequence) {
    uint64_t bytes = state_bytes(folder->context, sequence->count);
    if (!folder->path || bytes > folder->max_bytes)
        return;
    for (size_t i = 0; i < folder->count; i++) {
        const struct prefix_file *file = &folder->files[i];
        if (reusable(folder, file->tokens, file->count, sequence->tokens, sequence->count) ==
            sequence->count) {
            touch(folder, i);
            return;
        }
    }
    quern_error error;
    char *path = path_for(folder, sequence, &error);
    for (size_t i = folder->count; path && i-- > 0;) {
        const struct prefix_file *file = &folder->files[i];
        size_t served =
            reusable(folder, sequence->tokens, sequence->count, file->tokens, file->count);
        if ((served && served == file->count) || strcmp(file->path, path) == 0)
            discard(folder, i);
    }
    make_room(folder, bytes);
    if (path && !quern_sequence_save(sequence, path, &error)) {
        free(path);
        path = NULL;
    }
    if (!add(folder, path, &error))
        report_warning(&folder->reporter, "a prefix was not kept: %s", error.message);
}

quern_sequence *prefix_disk_load(struct prefix_disk *folder, const quern_token *tokens,
                                 size_t count, size_t min) {
    size_t best = folder->count;
    for (size_t i = 0; i < folder->count; i++) {
        const struct prefix_file *file = &folder->files[i];
        size_t length = reusable(folder, file->tokens, file->count, tokens, count);
        /* Reading a token's state is far quicker than computing it, but not free. */
        if (length > min + file->count / 64) {
            min = length;
            best = i;
        }
    }
    if (best == folder->count)
        return NULL;
    quern_error error;
    quern_sequence *sequence = quern_sequence_new(folder->context, &error);
    if (sequence && quern_sequence_restore(sequence, folder->files[best].path, &error)) {
        touch(folder, best);
        return sequence;
    }
    bool is_sound = error.out_of_memory;
    report_warning(&folder->reporter, "a prefix was %s: %s", is_sound ? "not read" : "dropped",
                   error.message);
    if (!is_sound)
        discard(folder, best);
    quern_sequence_free(sequence);
    return NULL;
}
