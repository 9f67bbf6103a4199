#include "os/text.h"

#include <fnmatch.h>
#include <locale.h>
#include <string.h>

const char *os_find_bytes(const char *text, size_t size, const char *part, size_t part_size) {
    return memmem(text, size, part, part_size);
}

bool os_matches(const char *pattern, const char *text) {
    return fnmatch(pattern, text, 0) == 0;
}

bool os_matches_path(const char *pattern, const char *path) {
    return fnmatch(pattern, path, FNM_PATHNAME) == 0;
}

/* The C library keeps that locale ready, so this cannot fail and needs no freeing. */
void *os_use_c_locale(void) {
    return uselocale(newlocale(LC_ALL_MASK, "C", (locale_t)0));
}

void os_restore_locale(void *former) {
    uselocale(former);
}
