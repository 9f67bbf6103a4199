#include "base/file.h"

#include "os/process.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>

static bool cannot(const char *action, const char *path, quern_error *error) {
    return FAIL_FOR_ERRNO(error, "cannot %s %s", action, path);
}

static bool require_regular(const struct os_file_info *info, const char *path, quern_error *error) {
    if (info->is_regular)
        return true;
    const char *kind = info->is_folder ? "a folder" : "a device, pipe or socket";
    return FAIL(error, "%.800s is %s, not a file", path, kind);
}

bool input_open(struct input_file *file, const char *path, quern_error *error) {
    *file = (struct input_file){0};
    FILE *stream = os_open(path, OS_READ_AT_ONCE);
    if (!stream)
        return cannot("open", path, error);
    struct os_file_info info;
    if (!os_stream_info(stream, &info))
        cannot("open", path, error);
    else if (require_regular(&info, path, error))
        *file = (struct input_file){.path = mem_format(error, "%s", path),
                                    .stream = stream,
                                    .size = info.size,
                                    .modified = info.modified};
    if (!file->path)
        fclose(stream);
    return file->path != NULL;
}

/* Reads `size` bytes, or as few as `needed` where the file ends. */
static bool read_from(const struct input_file *file, FILE *stream, uint64_t offset, void *data,
                      size_t size, size_t needed, quern_error *error) {
    for (size_t done = 0; done < needed;) {
        ptrdiff_t count = 0;
        if (offset <= file->size)
            count = os_read_at(stream, offset + done, (char *)data + done, size - done);
        if (count > 0)
            done += (size_t)count;
        else if (count == 0)
            return FAIL(error, "%.800s is cut short: it lacks the %zu bytes at offset %" PRIu64,
                        file->path, needed, offset);
        else
            return cannot("read", file->path, error);
    }
    return true;
}

static void *take_buffer(struct direct_buffers *buffers) {
    os_lock(&buffers->lock);
    while (!buffers->first_free)
        os_wait(&buffers->returned, &buffers->lock);
    void *buffer = buffers->first_free;
    memcpy((void *)&buffers->first_free, buffer, sizeof buffer);
    os_unlock(&buffers->lock);
    return buffer;
}

static void give_buffer(struct direct_buffers *buffers, void *buffer) {
    os_lock(&buffers->lock);
    memcpy(buffer, (void *)&buffers->first_free, sizeof buffer);
    buffers->first_free = buffer;
    os_wake_one(&buffers->returned);
    os_unlock(&buffers->lock);
}

bool direct_buffers_make(struct direct_buffers *buffers, size_t count, size_t size,
                         quern_error *error) {
    buffers->size = direct_buffer_bytes(size);
    buffers->memory_bytes = count * buffers->size + OS_DIRECT_ALIGNMENT;
    uint8_t *memory = buffers->memory = pages_alloc(buffers->memory_bytes, error);
    for (size_t i = 0; memory && i < count; i++)
        give_buffer(buffers, memory + -(uintptr_t)memory % OS_DIRECT_ALIGNMENT + i * buffers->size);
    return memory != NULL;
}

void direct_buffers_free(const struct direct_buffers *buffers) {
    pages_free(buffers->memory, buffers->memory_bytes);
}

void input_bypass_cache(struct input_file *file, struct direct_buffers *buffers) {
    file->buffers = buffers;
    file->direct = os_reopen_direct(file->stream);
    os_expect_random_reads(file->stream);
}

static bool read_direct(const struct input_file *file, uint64_t offset, uint8_t *data, size_t size,
                        quern_error *error) {
    uint8_t *buffer = take_buffer(file->buffers);
    bool ok = true;
    for (size_t done = 0, part; ok && done < size; done += part) {
        size_t lead = (offset + done) % OS_DIRECT_ALIGNMENT;
        part = min_size(size - done, file->buffers->size - lead);
        ok = read_from(file, file->direct, offset + done - lead, buffer,
                       round_up(lead + part, OS_DIRECT_ALIGNMENT), lead + part, error);
        if (ok)
            memcpy(data + done, buffer + lead, part);
    }
    give_buffer(file->buffers, buffer);
    return ok;
}

/* A smaller read is a row of a table, or a row that a view puts in another place. Those are better
 * served by the page cache. */
#define MIN_DIRECT_BYTES ((size_t)32 << 10)

/* A write sets the file's time before it changes a byte, so checking afterwards leaves no gap. */
bool input_read(const struct input_file *file, uint64_t offset, void *data, size_t size,
                quern_error *error) {
    if (file->fetch)
        return file->fetch(file->source, offset, data, size, error);
    bool bypasses = file->buffers && size >= MIN_DIRECT_BYTES;
    bool ok = bypasses && file->direct
                  ? read_direct(file, offset, data, size, error)
                  : read_from(file, file->stream, offset, data, size, size, error);
    if (bypasses && !file->direct)
        os_uncache(file->stream, offset, size);
    return (!file->is_watched || input_is_unchanged(file, error)) && ok;
}

bool input_is_unchanged(const struct input_file *file, quern_error *error) {
    struct os_file_info info;
    if (!os_stream_info(file->stream, &info))
        return cannot("read", file->path, error);
    return (info.size == file->size && info.modified == file->modified) ||
           FAIL(error, "%.800s has changed since it was opened", file->path);
}

void input_close(struct input_file *file) {
    if (file->path)
        fclose(file->stream);
    if (file->direct)
        fclose(file->direct);
    free(file->path);
    *file = (struct input_file){0};
}

bool file_read_all(const char *path, size_t limit, struct buffer *contents, quern_error *error) {
    FILE *stream = os_open(path, OS_READ);
    if (!stream)
        return cannot("open", path, error);
    struct os_file_info info;
    bool too_long = os_stream_info(stream, &info) && info.is_regular && info.size > limit;
    bool ok = true;
    for (size_t total = 0; ok && !too_long && !feof(stream);) {
        char chunk[16384];
        size_t count = fread(chunk, 1, sizeof chunk, stream);
        total += count;
        too_long = total > limit;
        ok = ferror(stream) ? cannot("read", path, error)
                            : buffer_append(contents, chunk, count, error);
    }
    fclose(stream);
    return too_long ? FAIL(error, "%.800s is larger than the limit of %zu bytes", path, limit) : ok;
}

const char *path_name(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

bool path_exists(const char *path) {
    return os_path_info(path, &(struct os_file_info){0});
}

bool path_is_folder(const char *path) {
    struct os_file_info info;
    return os_path_info(path, &info) && info.is_folder;
}

bool paths_are_same_file(const char *a, const char *b) {
    struct os_file_info first, second;
    return os_path_info(a, &first) && os_path_info(b, &second) && first.volume == second.volume &&
           first.number == second.number;
}

bool refuse_to_write_over(const char *input, quern_error *error) {
    return FAIL(error, "%.800s is an input, and is never written over; choose another name", input);
}

struct output_file {
    char *path, *folder;
    char *temporary; /* NULL while the file has no name */
    char *replaced;  /* where an earlier file of that name waits, during a joint commit */
    char unnamed[OS_PATH_SIZE];
    FILE *stream;
};

/* A link is followed, as the shell's > would. Only a regular file is ever replaced. */
static bool locate_output(struct output_file *file, const char *path, quern_error *error) {
    struct os_file_info info;
    if (os_path_info(path, &info)) {
        if (!require_regular(&info, path, error))
            return false;
        if (!os_may_write(path) || !(file->path = os_resolve_path(path)))
            return cannot("write", path, error);
    } else if (errno != ENOENT || !*path) {
        return cannot("write", path, error);
    } else if (os_is_link(path)) {
        return FAIL(error, "%.800s is a link to a file that does not exist", path);
    } else if (!(file->path = mem_format(error, "%s", path))) {
        return false;
    }
    const char *slash = strrchr(file->path, '/');
    file->folder = slash ? mem_copy_string(file->path, (size_t)(slash + 1 - file->path), error)
                         : mem_format(error, "./");
    return file->folder != NULL;
}

static char *temporary_name(const struct output_file *file, quern_error *error) {
    uint64_t noise;
    os_random(&noise, sizeof noise);
    return mem_format(error, "%squern-%016" PRIx64 ".tmp", file->folder, noise);
}

static bool open_temporary(struct output_file *file, quern_error *error) {
    if ((file->stream = os_create_unnamed(file->folder, file->path, file->unnamed)))
        return true;
    return (file->temporary = temporary_name(file, error)) &&
           ((file->stream = os_create(file->temporary, file->path)) ||
            cannot("write", file->path, error));
}

struct output_file *output_open(const char *path, quern_error *error) {
    struct output_file *file = mem_alloc(1, sizeof *file, error);
    if (file && locate_output(file, path, error) && open_temporary(file, error))
        return file;
    output_close(file);
    return NULL;
}

bool output_write(struct output_file *file, const void *data, size_t size, quern_error *error) {
    return !size || fwrite(data, size, 1, file->stream) == 1 || cannot("write", file->path, error);
}

const char *output_preview(struct output_file *file, quern_error *error) {
    if (ferror(file->stream))
        error_set(error, "cannot finish %.800s: part of it could not be written", file->path);
    else if (fflush(file->stream))
        cannot("write", file->path, error);
    else
        return file->temporary ? file->temporary : file->unnamed;
    return NULL;
}

bool output_commit(struct output_file *file, quern_error *error) {
    if (!output_preview(file, error))
        return false;
    if (!os_sync(file->stream))
        return cannot("write", file->path, error);
    if (!file->temporary) {
        if (os_name_unnamed(file->unnamed, file->path))
            return true;
        /* Only rename can replace a file. */
        if (!(file->temporary = temporary_name(file, error)))
            return false;
        if (!os_name_unnamed(file->unnamed, file->temporary))
            return cannot("write", file->path, error);
    }
    if (!os_rename(file->temporary, file->path))
        return cannot("write", file->path, error);
    free(file->temporary);
    file->temporary = NULL;
    return true;
}

static bool set_aside(struct output_file *file, quern_error *error) {
    char *name = temporary_name(file, error);
    if (name && os_rename(file->path, name)) {
        file->replaced = name;
        return true;
    }
    bool ok = name && (errno == ENOENT || cannot("replace", file->path, error));
    free(name);
    return ok;
}

bool outputs_commit(struct output_file *const *files, size_t count, quern_error *error) {
    bool ok = true;
    for (size_t i = 0; ok && count > 1 && i < count; i++)
        ok = set_aside(files[i], error);
    size_t waiting = count;
    while (ok && waiting && (ok = output_commit(files[waiting - 1], error)))
        waiting--;
    for (size_t i = count; i-- > 0;) {
        const struct output_file *file = files[i];
        if (ok && file->replaced)
            remove(file->replaced);
        else if (file->replaced)
            os_rename(file->replaced, file->path);
        else if (!ok && i >= waiting)
            remove(file->path);
    }
    return ok;
}

void output_close(struct output_file *file) {
    if (!file)
        return;
    if (file->stream)
        fclose(file->stream);
    if (file->temporary)
        remove(file->temporary);
    free(file->temporary);
    free(file->replaced);
    free(file->folder);
    free(file->path);
    free(file);
}
