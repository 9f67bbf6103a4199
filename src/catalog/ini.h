/* INI files, as llama.cpp writes its presets. */
#ifndef QUERN_CATALOG_INI_H
#define QUERN_CATALOG_INI_H

#include "base/memory.h"

enum { INI_MAX_BYTES = 1 << 20, INI_MAX_SECTIONS = 1000, INI_MAX_KEYS = 200 /* in a section */ };

struct ini_pair {
    const char *key, *value;
};

struct ini_section {
    const char *name; /* "default" for the keys before any heading */
    struct ini_pair *pairs;
    size_t count, capacity;
};

/* No name comes twice: a later section or key replaces an earlier one. */
struct ini {
    struct buffer text; /* which the names and values point into */
    struct ini_section *sections;
    size_t count, capacity;
};

/* Fills an ini that is {0}. Free it even after a failure. */
bool ini_read(struct ini *ini, const char *path, const quern_reporter *reporter,
              quern_error *error);
void ini_free(struct ini *ini);

#endif
