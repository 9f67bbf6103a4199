/* A list of models, which each source of the catalog adds to. */
#ifndef QUERN_CATALOG_ENTRY_H
#define QUERN_CATALOG_ENTRY_H

#include "base/error.h"

enum model_origin { ORIGIN_CACHE, ORIGIN_FOLDER, ORIGIN_PRESET, ORIGIN_OLLAMA, ORIGIN_GIVEN };

#define DRAFT_MODEL_KEY "spec-draft-model" /* the one spelling that entries have for it */

/* An option of `quern serve`. The key is a flag without its dashes, or a LLAMA_ARG_ variable. A
 * flag that takes no value has "true" or "false", or a preset's other words for them. */
struct model_setting {
    char *key, *value;
};

/* It owns all that it points to. */
struct catalog_entry {
    char *name;
    char *aliases, *tags; /* a preset's, separated by commas with no blanks; or NULL */
    /* For quern_model_open: a path, or else a hub name that a preset gives and the cache lacks. */
    char *source;
    char *mmproj, *mtp; /* the projector and the MTP head that were found with it, or NULL */
    enum model_origin origin;
    uint64_t bytes;
    double modified;                /* in Unix seconds */
    struct model_setting *settings; /* a later one replaces an earlier, unless it may be repeated */
    size_t setting_count, setting_capacity;
    /* Such as "llama", "8.0B" and "Q4_K_M", where a source tells them unasked; or NULL. */
    char *family, *size_label, *file_type;
    char *refusal;     /* why it cannot run, or NULL */
    unsigned sidecars; /* which of hub_sidecar_kinds lie with it */
    bool is_from_hub;
    bool is_default; /* it answers to its repository's name, with no :QUANT */
    bool is_hidden;  /* from lists, but not from requests */
    bool loads_at_start;
};

/* Start from {0}. */
struct catalog {
    struct catalog_entry *entries;
    size_t count, capacity;
};

struct catalog_options {
    const char *folder, *preset; /* --models-dir and --models-preset; either may be NULL */
    bool allows_downloads;       /* or else a preset's model that is not in the cache is refused */
    bool preset_is_from_hub;     /* and so may name no file on this machine */
    quern_reporter reporter;
};

/* Copies the texts. The entry stays where it is only until the next is added. */
struct catalog_entry *catalog_add(struct catalog *catalog, const char *name, const char *source,
                                  enum model_origin origin, quern_error *error);
bool catalog_entry_set(struct catalog_entry *entry, const char *key, const char *value,
                       quern_error *error);
/* For an entry that has neither yet. Either path may be NULL. */
bool catalog_entry_set_sidecars(struct catalog_entry *entry, const char *mmproj, const char *mtp,
                                quern_error *error);
void catalog_entry_free(struct catalog_entry *entry);
void catalog_free(struct catalog *catalog);

/* Whether `name` is another spelling of the entry's, such as one without ":latest". An entry with
 * the very name comes before one that only answers to it. */
bool catalog_entry_answers_to(const struct catalog_entry *entry, const char *name);
/* NULL if none has that very name. */
struct catalog_entry *catalog_find_exact(const struct catalog *catalog, const char *name);
/* That entry, or else the first that answers to the name. */
struct catalog_entry *catalog_find(const struct catalog *catalog, const char *name);

/* Fails unless the entry is a model of the cache, and `name` says which quantization. */
bool catalog_entry_is_removable(const struct catalog_entry *entry, const char *name,
                                quern_error *error);
/* Fails if the entry is a preset, or a link in --models-dir, that needs the cached model there. */
bool catalog_entry_can_spare(const struct catalog_entry *entry, const char *path,
                             quern_error *error);

/* As llama.cpp names it: "cache", "models_dir" and so on. */
const char *catalog_origin_name(enum model_origin origin);

#endif
