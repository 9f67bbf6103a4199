#include "engine/scheduler/prefix_disk.h"

#include "base/bytes.h"
#include "engine/memory/footprint.h"
#include "model/identity.h"
#include "os/text.h"

#include <inttypes.h>
#include <string.h>
#include <xxhash.h>

/* Nothing else in the folder is ever read or removed. */
#define NAME_FORMAT "prefix-%016" PRIx64 ".state"
#define NAME_PATTERN "prefix-????????????????.state"
#define NOTE_FORMAT "identity-%016" PRIx64

struct prefix_file {
    char *path;
    uint64_t bytes;
    double used;
    /* Empty for a state that this context cannot restore, which still counts towards the size. */
    struct sequence_content content;
};

static void release(struct prefix_file file) {
    free(file.path);
    state_content_free(file.content);
}

static struct prefix_file take(struct prefix_disk *disk, size_t index) {
    struct prefix_file file = disk->files[index];
    memmove(disk->files + index, disk->files + index + 1, (--disk->count - index) * sizeof file);
    return file;
}

static void discard(struct prefix_disk *disk, size_t index) {
    remove(disk->files[index].path);
    release(take(disk, index));
}

static void touch(struct prefix_disk *disk, size_t index) {
    struct prefix_file file = take(disk, index);
    os_touch(file.path);
    disk->files[disk->count++] = file;
}

static void make_room(struct prefix_disk *disk, uint64_t bytes) {
    for (size_t i = 0; i < disk->count; i++)
        bytes += disk->files[i].bytes;
    for (; disk->count && bytes > disk->max_bytes; discard(disk, 0))
        bytes -= disk->files->bytes;
}

/* Takes over `path`. */
static bool add(struct prefix_disk *disk, char *path, quern_error *error) {
    struct os_file_info info;
    bool ok = path && mem_reserve(&disk->files, &disk->capacity, disk->count + 1,
                                  sizeof *disk->files, error);
    if (!ok || !os_path_info(path, &info) || !info.is_regular) {
        free(path);
        return ok;
    }
    struct prefix_file file = {.path = path, .bytes = info.size, .used = info.modified};
    file.content = state_content(disk->context, path);
    disk->files[disk->count++] = file;
    return true;
}

static int compare_use(const void *left, const void *right) {
    const struct prefix_file *a = left, *b = right;
    return (a->used > b->used) - (a->used < b->used);
}

/* Hashing weights that stay in their file means reading them all, so the result is noted for the
 * next start. A note has both identities and a checksum, and one that cannot be used is made anew.
 */
static bool identify(const struct prefix_disk *disk, quern_error *error) {
    quern_context *context = disk->context;
    uint64_t stamp = weights_stamp(context->model);
    if (!stamp)
        return context_identify(context, error);
    uint64_t key = model_identity(&context->model->config, context->runner.forward.ropes, stamp);
    char path[OS_PATH_SIZE];
    snprintf(path, sizeof path, "%s/" NOTE_FORMAT, disk->path, key);
    uint8_t note[24];
    struct input_file in;
    bool is_sound = input_open(&in, path, NULL) && input_read(&in, 0, note, sizeof note, NULL) &&
                    load_le64(note + 16) == XXH3_64bits_withSeed(note, 16, key);
    input_close(&in);
    if (is_sound) {
        context->identity = load_le64(note);
        context->identity_v1 = load_le64(note + 8);
        return true;
    }
    if (!context_identify(context, error))
        return false;
    store_le64(note, context->identity);
    store_le64(note + 8, context->identity_v1);
    store_le64(note + 16, XXH3_64bits_withSeed(note, 16, key));
    struct output_file *out = output_open(path, NULL);
    if (out && output_write(out, note, sizeof note, NULL))
        output_commit(out, NULL);
    output_close(out);
    return true;
}

bool prefix_disk_open(struct prefix_disk *disk, const char *path, quern_error *error) {
    if (!(disk->path = mem_format(error, "%s", path)))
        return false;
    struct os_listing listing = {0};
    /* States hold what users wrote, so the folder is private. */
    bool ok = ((os_make_folder(disk->path, true) && os_may_write(disk->path) &&
                os_list_folder(disk->path, &listing)) ||
               FAIL_FOR_ERRNO(error, "cannot keep prefixes in %s", disk->path)) &&
              identify(disk, error);
    for (size_t i = 0; ok && i < listing.count; i++)
        if (os_matches(NAME_PATTERN, listing.names[i]))
            ok = add(disk, mem_format(error, "%s/%s", disk->path, listing.names[i]), error);
    os_listing_free(&listing);
    if (disk->count)
        qsort(disk->files, disk->count, sizeof *disk->files, compare_use);
    make_room(disk, 0);
    return ok;
}

void prefix_disk_close(struct prefix_disk *disk) {
    for (size_t i = 0; i < disk->count; i++)
        release(disk->files[i]);
    free(disk->files);
    free(disk->path);
}

/* How much of `wanted` a restored state of `saved` would give. */
static size_t reusable(const struct prefix_disk *disk, struct sequence_content saved,
                       struct sequence_content wanted) {
    size_t shared = shared_prefix(saved, wanted);
    return shared == saved.count || disk->context->model->info.rewinds ? shared : 0;
}

static char *path_for(const struct prefix_disk *disk, const quern_sequence *sequence,
                      quern_error *error) {
    const struct kv_layout *layout = disk->context->runner.layouts;
    uint64_t seed = disk->context->identity ^ sequence->salt ^ layout->key_type ^
                    (uint64_t)layout->value_type << 16;
    uint64_t hash =
        XXH3_64bits_withSeed(sequence->tokens, sequence->count * sizeof(quern_token), seed);
    for (size_t i = 0; i < sequence->span_count && sequence->spans[i].first < sequence->count; i++)
        hash = XXH3_64bits_withSeed(sequence->spans[i].digest, MEDIA_DIGEST_BYTES, hash);
    return mem_format(error, "%s/" NAME_FORMAT, disk->path, hash);
}

void prefix_disk_save(struct prefix_disk *disk, const quern_sequence *sequence) {
    uint64_t bytes = state_bytes(disk->context, sequence->count, sequence->span_count);
    if (!disk->path || bytes > disk->max_bytes)
        return;
    for (size_t i = 0; i < disk->count; i++) {
        const struct prefix_file *file = &disk->files[i];
        if (reusable(disk, file->content, sequence_content(sequence)) == sequence->count) {
            touch(disk, i);
            return;
        }
    }
    quern_error error;
    char *path = path_for(disk, sequence, &error);
    for (size_t i = disk->count; path && i-- > 0;) {
        const struct prefix_file *file = &disk->files[i];
        size_t served = reusable(disk, sequence_content(sequence), file->content);
        if ((served && served == file->content.count) || strcmp(file->path, path) == 0)
            discard(disk, i);
    }
    make_room(disk, bytes);
    if (path && !quern_sequence_save(sequence, path, &error)) {
        free(path);
        path = NULL;
    }
    if (!add(disk, path, &error))
        report_warning(&disk->reporter, "a prefix was not kept: %s", error.message);
}

quern_sequence *prefix_disk_load(struct prefix_disk *disk, struct sequence_content prompt,
                                 size_t min) {
    size_t best = disk->count;
    for (size_t i = 0; i < disk->count; i++) {
        const struct prefix_file *file = &disk->files[i];
        size_t length = reusable(disk, file->content, prompt);
        /* Reading a token's state is far quicker than computing it, but not free. */
        if (length > min + file->content.count / 64 &&
            sequence_footprint(disk->context, file->content.count, 0, 0) <= disk->room) {
            min = length;
            best = i;
        }
    }
    if (best == disk->count)
        return NULL;
    quern_error error;
    quern_sequence *sequence = quern_sequence_new(disk->context, &error);
    if (sequence && quern_sequence_set_adapter(sequence, prompt.adapter, &error) &&
        quern_sequence_restore(sequence, disk->files[best].path, &error)) {
        touch(disk, best);
        return sequence;
    }
    bool is_sound = error.out_of_memory;
    report_warning(&disk->reporter, "a prefix was %s: %s", is_sound ? "not read" : "dropped",
                   error.message);
    if (!is_sound)
        discard(disk, best);
    quern_sequence_free(sequence);
    return NULL;
}
