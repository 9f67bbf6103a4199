/* The functions on text that not every C library has. */
#ifndef QUERN_OS_TEXT_H
#define QUERN_OS_TEXT_H

#include <stdbool.h>
#include <stddef.h>

/* Where `part` first occurs, or NULL. It takes linear time. */
const char *os_find_bytes(const char *text, size_t size, const char *part, size_t part_size);
/* A shell's patterns, with *, ? and [...]. In a path, these match no slash. */
bool os_matches(const char *pattern, const char *text);
bool os_matches_path(const char *pattern, const char *path);

/* Has this thread read and print numbers as the C locale does, whatever the program has set. */
void *os_use_c_locale(void);
void os_restore_locale(void *former);

#endif
