/* The models on this machine, by the names that requests use. A scan reads no weights. */
#ifndef QUERN_CATALOG_CATALOG_H
#define QUERN_CATALOG_CATALOG_H

#include "base/error.h"

enum model_origin { ORIGIN_CACHE, ORIGIN_FOLDER, ORIGIN_PRESET, ORIGIN_OLLAMA, ORIGIN_GIVEN };

/* An option of `quern serve`. The key is a flag without its dashes, or a LLAMA_ARG_ variable. A
 * flag that takes no value has "true" or "false". */
struct model_setting {
    char *key, *value;
};

/* It owns all that it points to. */
struct catalog_entry {
    char *name;
    char *source; /* for quern_model_open: a path, or a hub name if a preset gives one */
    enum model_origin origin;
    uint64_t bytes;
    double modified;                /* in Unix seconds */
    struct model_setting *settings; /* a later one replaces an earlier, unless it may be repeated */
    size_t setting_count, setting_capacity;
    char *refusal;  /* why it cannot run, or NULL */
    bool is_hidden; /* from lists, but not from requests */
    bool loads_at_start;
};

/* Start from {0}. */
struct catalog {
    struct catalog_entry *entries;
    size_t count, capacity;
};

struct catalog_options {
    const char *folder, *preset; /* --models-dir and --models-preset; either may be NULL */
    quern_reporter reporter;
};

/* Free the catalog even after a failure. */
bool catalog_scan(struct catalog *catalog, const struct catalog_options *options,
                  quern_error *error);
void catalog_free(struct catalog *catalog);
void catalog_entry_free(struct catalog_entry *entry);

/* Whether `name` is another spelling of the entry's, such as one without ":latest". An entry with
 * the very name comes before one that only answers to it. */
bool catalog_entry_answers_to(const struct catalog_entry *entry, const char *name);

#endif
