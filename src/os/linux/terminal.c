#include "os/terminal.h"

#include "os/linux/machine.h"

#include <errno.h>
#include <glob.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <termios.h>
#include <unistd.h>

bool os_is_terminal(FILE *stream) {
    return isatty(fileno(stream));
}

int os_terminal_columns(FILE *stream) {
    struct winsize window = {0};
    return ioctl(fileno(stream), TIOCGWINSZ, &window) == 0 ? window.ws_col : 0;
}

bool os_hold_lines(bool holds) {
    struct termios mode;
    if (tcgetattr(STDIN_FILENO, &mode) != 0)
        return false;
    bool held = mode.c_lflag & ICANON;
    mode.c_lflag ^= ICANON;
    if (held != holds)
        tcsetattr(STDIN_FILENO, TCSANOW, &mode);
    return held;
}

bool os_await_input(int milliseconds) {
    struct pollfd input = {.fd = STDIN_FILENO, .events = POLLIN};
    return TEMP_FAILURE_RETRY(poll(&input, 1, milliseconds)) > 0;
}

ptrdiff_t os_read_input(void *data, size_t size) {
    for (;;) {
        os_await_input(-1); /* the caller may have made it non-blocking */
        ssize_t count = read(STDIN_FILENO, data, size);
        if (count >= 0 || (errno != EINTR && errno != EAGAIN))
            return count;
    }
}

int os_unread_input(void) {
    int count = 0;
    return ioctl(STDIN_FILENO, FIONREAD, &count) == 0 ? count : -1;
}

bool os_input_is_piped(void) {
    struct stat input;
    return fstat(STDIN_FILENO, &input) == 0 &&
           (S_ISFIFO(input.st_mode) || S_ISSOCK(input.st_mode) || S_ISREG(input.st_mode));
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
    char path[64], parent[PATH_MAX];
    snprintf(path, sizeof path, "/proc/%ld/status", process);
    return find_in_file(path, "PPid:\t", parent) ? strtol(parent, NULL, 10) : 0;
}

/* In a shell's pipeline the writer is a sibling, however slow. Shells make no sockets. */
bool os_input_comes_from_caller(void) {
    struct stat input;
    if (fstat(STDIN_FILENO, &input) != 0 || S_ISSOCK(input.st_mode))
        return true;
    for (long process = getpid(); process > 0; process = parent_of(process))
        if (writes_to(process, &input))
            return true;
    return false;
}
