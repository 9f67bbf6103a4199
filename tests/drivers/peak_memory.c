/* peak_memory PROGRAM ARGS...
 * Runs a program, and ends its standard output with a line of its peak resident bytes. A child
 * starts with its parent's peak, so Python is too large to measure this itself. */
#include <spawn.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

int main(int argc, char **argv) {
    pid_t child;
    int status;
    struct rusage usage;
    if (argc < 2 || posix_spawn(&child, argv[1], NULL, NULL, argv + 1, environ) ||
        wait4(child, &status, 0, &usage) < 0 || !WIFEXITED(status))
        return 2;
    printf("\n%ld\n", usage.ru_maxrss * 1024);
    return WEXITSTATUS(status);
}
