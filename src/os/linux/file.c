#include "os/file.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

static bool describe(const struct stat *status, struct os_file_info *info) {
    *info = (struct os_file_info){.is_regular = S_ISREG(status->st_mode),
                                  .is_folder = S_ISDIR(status->st_mode),
                                  .size = (uint64_t)status->st_size,
                                  .modified = (double)status->st_mtim.tv_sec +
                                              (double)status->st_mtim.tv_nsec / 1e9,
                                  .volume = status->st_dev,
                                  .number = status->st_ino};
    return true;
}

bool os_path_info(const char *path, struct os_file_info *info) {
    struct stat status;
    return !stat(path, &status) && describe(&status, info);
}

bool os_stream_info(FILE *stream, struct os_file_info *info) {
    struct stat status;
    return !fstat(fileno(stream), &status) && describe(&status, info);
}

bool os_is_link(const char *path) {
    struct stat status;
    return !lstat(path, &status) && S_ISLNK(status.st_mode);
}

bool os_may_read(const char *path) {
    return !access(path, R_OK);
}

bool os_may_write(const char *path) {
    return !access(path, W_OK);
}

char *os_resolve_path(const char *path) {
    return realpath(path, NULL);
}

bool os_read_link(const char *path, char target[OS_PATH_SIZE]) {
    ssize_t size = readlink(path, target, OS_PATH_SIZE - 1);
    target[size < 0 ? 0 : size] = '\0';
    return size >= 0;
}

static FILE *stream_of(int descriptor, const char *mode) {
    FILE *stream = descriptor < 0 ? NULL : fdopen(descriptor, mode);
    if (descriptor >= 0 && !stream)
        close(descriptor);
    return stream;
}

static FILE *open_stream(const char *path, int flags, mode_t permissions, const char *mode) {
    return stream_of(open(path, flags | O_CLOEXEC, permissions), mode);
}

FILE *os_open(const char *path, enum os_access access) {
    if (access == OS_APPEND || access == OS_LOCK)
        return open_stream(path, O_RDWR | O_CREAT | O_APPEND, access == OS_LOCK ? 0664 : 0666,
                           "a+");
    return open_stream(path, O_RDONLY | (access == OS_READ_AT_ONCE ? O_NONBLOCK : 0), 0, "r");
}

FILE *os_open_without_links(const char *path) {
    char names[OS_PATH_SIZE];
    snprintf(names, sizeof names, "%s", path);
    int descriptor = open("/", O_PATH | O_CLOEXEC);
    for (char *name = names + 1, *slash; descriptor >= 0 && name; name = slash ? slash + 1 : NULL) {
        if ((slash = strchr(name, '/')))
            *slash = '\0';
        int folder = descriptor, flags = slash ? O_PATH | O_DIRECTORY : O_RDONLY | O_NONBLOCK;
        descriptor = openat(folder, name, flags | O_NOFOLLOW | O_CLOEXEC);
        close(folder);
    }
    return stream_of(descriptor, "r");
}

static FILE *create(const char *path, int flags, const char *like) {
    FILE *stream = open_stream(path, flags | O_RDWR, 0666, "w");
    struct stat status;
    if (stream && !stat(like, &status))
        fchmod(fileno(stream), status.st_mode & 0777); /* some file systems have no modes */
    return stream;
}

FILE *os_create(const char *path, const char *like) {
    return create(path, O_CREAT | O_EXCL, like);
}

FILE *os_create_unnamed(const char *folder, const char *like, char path[OS_PATH_SIZE]) {
    FILE *stream = access("/proc/self/fd", F_OK) ? NULL : create(folder, O_TMPFILE, like);
    if (stream)
        snprintf(path, OS_PATH_SIZE, "/proc/self/fd/%d", fileno(stream));
    return stream;
}

bool os_name_unnamed(const char *path, const char *name) {
    return !linkat(AT_FDCWD, path, AT_FDCWD, name, AT_SYMLINK_FOLLOW);
}

bool os_create_temporary(const char *prefix, char path[OS_PATH_SIZE]) {
    const char *folder = getenv("TMPDIR");
    snprintf(path, OS_PATH_SIZE, "%s/%sXXXXXX", folder && *folder ? folder : "/tmp", prefix);
    int descriptor = mkstemp(path);
    return descriptor >= 0 && !close(descriptor);
}

ptrdiff_t os_read_at(FILE *stream, uint64_t offset, void *data, size_t size) {
    return TEMP_FAILURE_RETRY(pread(fileno(stream), data, size, (off_t)offset));
}

/* Some file systems take the flag, and refuse only the reads. */
FILE *os_reopen_direct(FILE *stream) {
    char path[32];
    _Alignas(OS_DIRECT_ALIGNMENT) char probe[OS_DIRECT_ALIGNMENT];
    snprintf(path, sizeof path, "/proc/self/fd/%d", fileno(stream));
    FILE *direct = open_stream(path, O_RDONLY | O_DIRECT, 0, "r");
    if (!direct || os_read_at(direct, 0, probe, sizeof probe) >= 0)
        return direct;
    fclose(direct);
    return NULL;
}

void os_expect_random_reads(FILE *stream) {
    posix_fadvise(fileno(stream), 0, 0, POSIX_FADV_RANDOM);
}

/* Only whole pages are dropped. */
void os_uncache(FILE *stream, uint64_t offset, size_t size) {
    uint64_t page = (uint64_t)sysconf(_SC_PAGESIZE), lead = offset % page, length = lead + size;
    posix_fadvise(fileno(stream), (off_t)(offset - lead), (off_t)(length + -length % page),
                  POSIX_FADV_DONTNEED);
}

uint64_t os_position(FILE *stream) {
    return (uint64_t)ftello(stream);
}

bool os_empty_file(FILE *stream) {
    return !ftruncate(fileno(stream), 0);
}

bool os_sync(FILE *stream) {
    return !fsync(fileno(stream));
}

uint64_t os_free_space(FILE *stream) {
    struct statvfs disk;
    bool is_known = !fstatvfs(fileno(stream), &disk) && disk.f_blocks;
    return is_known ? (uint64_t)disk.f_bfree * disk.f_frsize : UINT64_MAX;
}

bool os_lock_file(FILE *stream, bool wait) {
    return !TEMP_FAILURE_RETRY(flock(fileno(stream), LOCK_EX | (wait ? 0 : LOCK_NB))) ||
           errno != EWOULDBLOCK;
}

bool os_rename(const char *from, const char *to) {
    return !rename(from, to);
}

bool os_make_link(const char *target, const char *path) {
    return !symlink(target, path);
}

bool os_make_folder(const char *path, bool is_private) {
    return !mkdir(path, is_private ? 0700 : 0777) || errno == EEXIST;
}

void os_touch(const char *path) {
    utimensat(AT_FDCWD, path, NULL, 0);
}

void os_create_privately(void) {
    umask(S_IRWXG | S_IRWXO);
}

static int is_inside(const struct dirent *entry) {
    return strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0;
}

bool os_list_folder(const char *path, struct os_listing *listing) {
    struct dirent **entries = NULL;
    int count = scandir(path, &entries, is_inside, versionsort);
    *listing =
        (struct os_listing){.names = (char **)entries, .count = count < 0 ? 0 : (size_t)count};
    /* Each name moves to the start of its entry's block, so that it can be freed. */
    for (int i = 0; i < count; i++)
        memmove(entries[i], entries[i]->d_name, strlen(entries[i]->d_name) + 1);
    return count >= 0;
}

void os_listing_free(struct os_listing *listing) {
    for (size_t i = 0; i < listing->count; i++)
        free(listing->names[i]);
    free((void *)listing->names);
}
