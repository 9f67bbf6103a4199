/* bin/quern of a bundle. It is linked statically, so it needs nothing of the machine, and starts
 * the real program on the bundle's libraries. scripts/bundle lays out the folder. */
#include <errno.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/wait.h>
#include <unistd.h>

static _Noreturn void fail(const char *subject, const char *cause) {
    fprintf(stderr, "quern: cannot start from %s: %s\n", subject, cause);
    exit(1);
}

static char *join(const char *first, const char *separator, const char *second) {
    char *joined;
    if (asprintf(&joined, "%s%s%s", first, separator, second) < 0)
        fail(first, "out of memory");
    return joined;
}

/* The folder above this file's, wherever the link that started it is. */
static char *find_bundle(void) {
    const char *started = (const char *)getauxval(AT_EXECFN); // NOLINT(performance-no-int-to-ptr)
    char *path = realpath(started, NULL);
    if (!path)
        fail(started, strerror(errno));
    for (int level = 0; level < 2 && *path; level++)
        *strrchr(path, '/') = '\0';
    if (strpbrk(path, ":;"))
        fail(path, "the loader cannot search a folder with ':' or ';' in its path");
    return path;
}

/* Puts a folder first in a variable's list of them. */
static void search_first(const char *variable, const char *bundle, const char *folder) {
    const char *rest = getenv(variable);
    char *first = join(bundle, "/", folder);
    char *list = rest && *rest ? join(first, ":", rest) : join(first, "", "");
    if (setenv(variable, list, 1) != 0)
        fail(bundle, strerror(errno));
    free(list);
    free(first);
}

/* The machine's own come first, since they are newer and may include a proxy's. */
static void choose_certificates(const char *bundle) {
    const char *chosen = getenv("SSL_CERT_FILE");
    if (chosen && *chosen)
        return;
    char *own = join(bundle, "/", "share/certificates.pem");
    const char *files[] = {"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt",
                           "/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem", own};
    size_t index = 0;
    while (files[index] != own && access(files[index], R_OK) != 0)
        index++;
    if (setenv("SSL_CERT_FILE", files[index], 1) != 0)
        fail(bundle, strerror(errno));
    free(own);
}

static bool host_libc_is_new_enough(const char *bundle) {
    pid_t child = fork();
    if (child == 0) {
        close(STDERR_FILENO); /* where an old loader would complain */
        execl(join(bundle, "/", "lib/glibc-probe"), "glibc-probe", (char *)NULL);
        _exit(1);
    }
    int status;
    return child > 0 && waitpid(child, &status, 0) == child && status == 0;
}

/* The loader lies beside the plug-ins, because the program looks for them beside the file that the
 * kernel started. Its path is an argument, so that no other program inherits our glibc. */
static _Noreturn void run_on_bundled_libc(const char *bundle, char *program, int argc,
                                          char **argv) {
    char *loader = join(bundle, "/", "lib/quern-loader");
    char *path = join(join(bundle, "/", "lib/glibc"), ":", getenv("LD_LIBRARY_PATH"));
    char *start[] = {loader, "--library-path", path, "--argv0", argv[0], program};
    size_t count = sizeof start / sizeof *start;
    char **arguments = calloc(count + (size_t)argc, sizeof *arguments);
    if (!arguments)
        fail(bundle, "out of memory");
    memcpy(arguments, start, sizeof start);
    memcpy(arguments + count, argv + 1, (size_t)argc * sizeof *argv);
    execv(loader, arguments);
    fail(loader, strerror(errno));
}

int main(int argc, char **argv) {
    if (argc < 1)
        return 2;
    char *bundle = find_bundle(), *program = join(bundle, "/", "lib/quern");
    search_first("LD_LIBRARY_PATH", bundle, "lib/libraries");
    search_first("TERMINFO_DIRS", bundle, "share/terminfo");
    search_first("LOCPATH", bundle, "share/locale");
    choose_certificates(bundle);
    /* A GPU driver, MPI and name lookup load the machine's own libraries. Those run on its glibc or
     * a later one, so ours is used only where it is the later. */
    if (!host_libc_is_new_enough(bundle))
        run_on_bundled_libc(bundle, program, argc, argv);
    execv(program, argv);
    fail(program, strerror(errno));
}
