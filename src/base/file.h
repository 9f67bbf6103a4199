/* Reading files, and writing them so that a failure leaves nothing behind. */
#ifndef QUERN_BASE_FILE_H
#define QUERN_BASE_FILE_H

#include "base/memory.h"
#include "os/file.h"
#include "os/thread.h"

/* What a clone without Git LFS has in place of a large file. */
#define LFS_POINTER_START "version https://git-lfs"
#define LFS_POINTER_MEANING "a Git LFS pointer; run `git lfs pull`, or download the file itself"

/* Aligned memory that threads take turns with, to read past the page cache. */
struct direct_buffers {
    os_mutex lock;
    os_condition returned;
    void *memory;
    size_t memory_bytes, size;
    void *first_free; /* each starts with the address of the next */
};

struct input_file {
    char *path;   /* NULL when closed, so {0} is safe to close */
    FILE *stream; /* only for os_read_at */
    uint64_t size;
    double modified;                /* when it was opened */
    bool is_watched;                /* a read fails if the file has changed by its end */
    struct direct_buffers *buffers; /* if set, large reads leave nothing in the page cache */
    FILE *direct;                   /* NULL where the file system cannot bypass that */
    /* For a file that is elsewhere: takes the place of the stream. It is never opened or closed. */
    bool (*fetch)(void *source, uint64_t offset, void *data, size_t size, quern_error *error);
    void *source;
};

/* Opens a regular file. Every error here names the path. */
bool input_open(struct input_file *file, const char *path, quern_error *error);
/* Reads exactly `size` bytes. Safe from many threads. */
bool input_read(const struct input_file *file, uint64_t offset, void *data, size_t size,
                quern_error *error);
/* Fails if the file has been written since it was opened. One that took its name is no harm. */
bool input_is_unchanged(const struct input_file *file, quern_error *error);
void input_close(struct input_file *file);

/* What holds `size` bytes from any offset, when they are read past the page cache. */
static inline size_t direct_buffer_bytes(size_t size) {
    return round_up(size, OS_DIRECT_ALIGNMENT) + OS_DIRECT_ALIGNMENT;
}

/* Makes `count` that each serve a read of `size` bytes. Start from {0}. */
bool direct_buffers_make(struct direct_buffers *buffers, size_t count, size_t size,
                         quern_error *error);
void direct_buffers_free(const struct direct_buffers *buffers);
/* The buffers must outlive the file. No read may be under way. */
void input_bypass_cache(struct input_file *file, struct direct_buffers *buffers);

/* Appends all of a file or pipe, refusing one of more than `limit` bytes. */
bool file_read_all(const char *path, size_t limit, struct buffer *contents, quern_error *error);
/* What follows the last slash. */
const char *path_name(const char *path);
bool path_exists(const char *path);
bool path_is_folder(const char *path);
/* Whether both exist and are one file, through whatever links. */
bool paths_are_same_file(const char *a, const char *b);
/* Always fails, for an output that is also an input. */
bool refuse_to_write_over(const char *input, quern_error *error);

/* Bytes go to a temporary file beside `path`, which takes that name only in output_commit. */
struct output_file;

struct output_file *output_open(const char *path, quern_error *error);
bool output_write(struct output_file *file, const void *data, size_t size, quern_error *error);
/* Flushes, and returns a path by which what was written can be read and checked. */
const char *output_preview(struct output_file *file, quern_error *error);
bool output_commit(struct output_file *file, quern_error *error);
/* Commits all, or puts back what was there. The first name is free until all the others are new. */
bool outputs_commit(struct output_file *const *files, size_t count, quern_error *error);
/* Discards the file unless it was committed. Accepts NULL. */
void output_close(struct output_file *file);

#endif
