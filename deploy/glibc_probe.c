/* Succeeds only on a glibc at least as new as the one that it was built with. A bundle's launcher
 * runs it on the machine's own loader. */
#include <gnu/libc-version.h>
#include <stdio.h>
#include <string.h>

int main(void) {
    char built_with[32];
    snprintf(built_with, sizeof built_with, "%d.%d", __GLIBC__, __GLIBC_MINOR__);
    return strverscmp(gnu_get_libc_version(), built_with) < 0;
}
