#include "cli/terminal/piped_input.h"

#include "cli/options/groups.h"

#include <errno.h>
#include <glob.h>
#include <poll.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

enum { PATIENCE_SECONDS = 5 };

bool input_is_piped(void) {
    struct stat input;
    return fstat(STDIN_FILENO, &input) == 0 &&
           (S_ISFIFO(input.st_mode) || S_ISSOCK(input.st_mode) || S_ISREG(input.st_mode));
}

static bool is_readable(int milliseconds) {
    return poll(&(struct pollfd){.fd = STDIN_FILENO, .events = POLLIN}, 1, milliseconds) > 0;
}

/* A link in /proc/PID/fd is writable if the descriptor is. */
static bool writes_to(long process, const struct stat *pipe) {
    char pattern[64];
    snprintf(pattern, sizeof pattern, "/proc/%ld/fd/*", process);
    glob_t links = {0};
    bool found = false;
    if (glob(pattern, GLOB_NOSORT, NULL, &links) == 0) {
        for (char **path = links.gl_pathv; *path && !found; path++) {
            struct stat link, file;
            found = lstat(*path, &link) == 0 && link.st_mode & S_IWUSR && stat(*path, &file) == 0 &&
                    file.st_dev == pipe->st_dev && file.st_ino == pipe->st_ino;
        }
    }
    globfree(&links);
    return found;
}

/* 0 if it has none, or that is not known. */
static long parent_of(long process) {
    char text[256];
    snprintf(text, sizeof text, "/proc/%ld/status", process);
    FILE *status = fopen(text, "re");
    long parent = 0;
    while (status && !parent && fgets(text, sizeof text, status))
        if (starts_with(text, "PPid:"))
            parent = strtol(text + strlen("PPid:"), NULL, 10);
    if (status)
        fclose(status);
    return parent;
}

/* In a shell's pipeline the writer is a sibling, however slow. Shells make no sockets. */
static bool comes_from_caller(void) {
    struct stat input;
    if (fstat(STDIN_FILENO, &input) != 0 || S_ISSOCK(input.st_mode))
        return true;
    for (long process = getpid(); process > 0; process = parent_of(process))
        if (writes_to(process, &input))
            return true;
    return false;
}

bool await_piped_input(void) {
    if (is_readable(PATIENCE_SECONDS * 1000))
        return true;
    if (!comes_from_caller()) {
        print_note("waiting for standard input; with </dev/null, nothing is read");
        return true;
    }
    print_warning("nothing came on standard input in %d seconds, so the prompt goes without it; "
                  "</dev/null skips this wait, and -f /dev/stdin waits for as long as it takes",
                  PATIENCE_SECONDS);
    return false;
}

bool read_piped_input(struct buffer *text, quern_error *error) {
    for (;;) {
        char chunk[16384];
        is_readable(-1); /* the caller may have made it non-blocking */
        ssize_t size = read(STDIN_FILENO, chunk, sizeof chunk);
        if (size < 0 && (errno == EINTR || errno == EAGAIN))
            continue;
        if (size < 0)
            return FAIL_FOR_ERRNO(error, "cannot read standard input");
        if (text->size + (size_t)size > PROMPT_LIMIT)
            return FAIL(error, "standard input is larger than the limit of %zu bytes",
                        PROMPT_LIMIT);
        if (!buffer_append(text, chunk, (size_t)size, error))
            return false;
        if (size == 0)
            return true;
    }
}

bool check_no_late_input(quern_error *error) {
    int waiting = 0;
    return ioctl(STDIN_FILENO, FIONREAD, &waiting) != 0 || !waiting ||
           FAIL(error, "standard input came too late, and the model did not see it: "
                       "-f /dev/stdin waits for it");
}

void warn_of_unread_input(void) {
    int waiting = 0;
    if (input_is_piped() && ioctl(STDIN_FILENO, FIONREAD, &waiting) == 0 &&
        (waiting > 0 || (!is_readable(0) && !comes_from_caller())))
        print_warning("standard input is not read: -f /dev/stdin reads it, and </dev/null ends "
                      "this warning");
}
