/* What ISO C's streams lack for files and folders. A failure sets errno. */
#ifndef QUERN_OS_FILE_H
#define QUERN_OS_FILE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

#define OS_PATH_SIZE 4096
/* Of the offset, the size and the memory of a read that bypasses the page cache. */
#define OS_DIRECT_ALIGNMENT ((size_t)4096)

struct os_file_info {
    bool is_regular, is_folder;
    uint64_t size;
    double modified;         /* in seconds since 1970 */
    uint64_t volume, number; /* which together identify the file */
};

/* Follows links. */
bool os_path_info(const char *path, struct os_file_info *info);
bool os_stream_info(FILE *stream, struct os_file_info *info);
bool os_is_link(const char *path);
bool os_may_read(const char *path);
bool os_may_write(const char *path);
/* The absolute path with no links in it, to be freed. */
char *os_resolve_path(const char *path);
/* What a link holds. False for anything but a link. */
bool os_read_link(const char *path, char target[OS_PATH_SIZE]);

enum os_access {
    OS_READ,
    OS_READ_AT_ONCE, /* never waits for a pipe's writer */
    OS_APPEND,       /* and read; creates the file if need be */
    OS_LOCK          /* creates a file for os_lock_file if need be */
};

/* No other program inherits the streams that are opened here. Close them with fclose. */
FILE *os_open(const char *path, enum os_access access);
/* As OS_READ_AT_ONCE, for what os_resolve_path gave. Fails if a link has since come into it. */
FILE *os_open_without_links(const char *path);
/* These two create a file to write, with the permissions of `like` if that exists. */
FILE *os_create(const char *path, const char *like);
/* A file with no name vanishes with the process, however that ends. Until then `path` leads to it.
 * Not every file system has them. */
FILE *os_create_unnamed(const char *folder, const char *like, char path[OS_PATH_SIZE]);
/* Fails if the name is taken. */
bool os_name_unnamed(const char *path, const char *name);
/* Creates an empty, private file in the system's folder for them. Sets `path` even if it fails. */
bool os_create_temporary(const char *prefix, char path[OS_PATH_SIZE]);

/* Bypasses the stream's buffer and position, and so is safe from many threads. Returns the count,
 * which may be short, and is 0 at the end; or -1. */
ptrdiff_t os_read_at(FILE *stream, uint64_t offset, void *data, size_t size);
/* Opens the same file again, for os_read_at past the page cache. NULL where that cannot be done. */
FILE *os_reopen_direct(FILE *stream);
/* Hints: that the system should read no more than is asked, and drop these bytes from its cache. */
void os_expect_random_reads(FILE *stream);
void os_uncache(FILE *stream, uint64_t offset, size_t size);
uint64_t os_position(FILE *stream);
bool os_empty_file(FILE *stream);
/* Waits until the disk has what was flushed. */
bool os_sync(FILE *stream);
/* On the stream's disk; UINT64_MAX if that is not known. */
uint64_t os_free_space(FILE *stream);
/* Holds until the stream is closed. False only if another process has it and this does not wait:
 * where files cannot be locked, it succeeds. */
bool os_lock_file(FILE *stream, bool wait);

/* Replaces any file at `to`, in one step. */
bool os_rename(const char *from, const char *to);
/* errno is EPERM where there are no symbolic links. */
bool os_make_link(const char *target, const char *path);
/* Succeeds if the name exists. */
bool os_make_folder(const char *path, bool is_private);
/* Sets the time of modification to now. */
void os_touch(const char *path);
/* From now on, what this process creates is closed to other users. */
void os_create_privately(void);

/* A folder's names but for . and .., sorted with the numbers in them by value. */
struct os_listing {
    char **names;
    size_t count;
};

/* The listing is safe to free after a failure. */
bool os_list_folder(const char *path, struct os_listing *listing);
void os_listing_free(struct os_listing *listing);

#endif
