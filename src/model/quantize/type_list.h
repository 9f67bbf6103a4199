/* A list of PATTERN=TYPE overrides for a recipe, gathered from flags and files. */
#ifndef QUERN_MODEL_QUANTIZE_TYPE_LIST_H
#define QUERN_MODEL_QUANTIZE_TYPE_LIST_H

#include "base/error.h"

/* Start from {0}. */
struct type_list {
    char **items;
    size_t count, capacity;
};

void type_list_free(struct type_list *list);
/* Checks an override of `size` bytes, and adds a copy. */
bool type_list_add(struct type_list *list, const char *override, size_t size, quern_error *error);
/* Adds each of a file's overrides, which white space separates. An error names the line. */
bool type_list_read(struct type_list *list, const char *path, quern_error *error);

#endif
