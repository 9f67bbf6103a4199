/* Allocation that reports failure, and growing arrays. */
#ifndef QUERN_BASE_MEMORY_H
#define QUERN_BASE_MEMORY_H

#include "base/error.h"
#include "base/sizes.h"

#include <stdlib.h>
#include <string.h>

static inline bool starts_with(const char *text, const char *prefix) {
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

/* `words` ends with a NULL. */
static inline bool is_in_list(const char *word, const char *const *words) {
    while (*words && strcmp(word, *words) != 0)
        words++;
    return *words;
}

/* Ends the first field of *rest with a NUL, and returns it. *rest is NULL after the last. */
static inline char *cut_field(char **rest, char separator) {
    char *field = *rest;
    if ((*rest = strchr(field, separator)))
        *(*rest)++ = '\0';
    return field;
}

/* These are released with free(). mem_alloc zeroes, and succeeds for a count of 0. */
void *mem_alloc(size_t count, size_t size, quern_error *error);
char *mem_copy_string(const char *text, size_t size, quern_error *error);
PRINTF_LIKE(2) char *mem_format(quern_error *error, const char *format, ...);

/* Makes room for `count` items in the array whose pointer is at `items_address`. */
bool mem_reserve(void *items_address, size_t *capacity, size_t count, size_t size,
                 quern_error *error);

/* Zeroed, aligned memory. A large piece comes straight from the system, in huge pages where it
 * can, and costs nothing until it is touched. */
#define PAGES_ALIGNMENT 128
void *pages_alloc(size_t size, quern_error *error);
void pages_free(void *pages, size_t size);

/* Growing bytes, with a NUL after them once any call has succeeded. Start from {0}. */
struct buffer {
    char *data;
    size_t size, capacity;
};

bool buffer_append(struct buffer *buffer, const void *data, size_t size, quern_error *error);
bool buffer_append_string(struct buffer *buffer, const char *text, quern_error *error);
void buffer_free(struct buffer *buffer);

#endif
