/* What a caller wants from the hub. */
#ifndef QUERN_HUB_REQUEST_H
#define QUERN_HUB_REQUEST_H

#include "formats/metadata.h"
#include "formats/tensor_store.h"

#include <stdatomic.h>

struct hub_model {
    const char *path; /* of its first shard */
    uint64_t size;    /* of all its shards */
};

/* What can be learnt of a repository's GGUF files without downloading their weights. */
struct hub_preview {
    /* The caller's, to be filled from the chosen model's headers. */
    struct metadata *meta;
    struct tensor_store *store;
    uint64_t size; /* of the chosen model; 0 if that is a checkpoint, and no GGUF file */
    /* All that it was chosen among, unless it was named. They live as long as the store. */
    struct hub_model *models;
    size_t model_count;
};

/* How far one file of a download has come. */
struct hub_transfer {
    const char *commit, *path, *hash;
    uint64_t done, size;
};

/* For a download that another thread follows, and may stop. */
struct hub_watcher {
    /* Hears of each file once it is chosen, even if the cache has it, and then as it grows. */
    void (*progress)(void *user, const struct hub_transfer *transfer);
    void *user;
    atomic_bool stops; /* the download then fails within a second or so, and can be resumed */
};

/* llama.cpp's kinds of sidecar, ended by NULL. A set of them has a bit for each. */
extern const char *const hub_sidecar_kinds[];
enum {
    HUB_MMPROJ = 1,
    HUB_MTP = 2,
    /* No kind, but a wish: the MTP head's file, if the model's own has no head. It is fetched after
     * the model, and a failure to get it is only warned of. */
    HUB_MISSING_MTP = 1 << 8,
    HUB_USUAL_SIDECARS = HUB_MMPROJ | HUB_MISSING_MTP
};

struct hub_request {
    const char *name;
    const char *file;    /* one file of the repository, with its other shards; or NULL to choose */
    bool tokenizer_only; /* a checkpoint's weights are not needed */
    bool may_be_head;    /* a repository that has no model may give an MTP head instead */
    struct hub_preview *preview; /* if set, no weights are downloaded */
    /* May refuse a checkpoint by its settings, before its weights are downloaded; or NULL. */
    bool (*accepts)(const char *folder, quern_error *error);
    unsigned sidecars; /* the kinds to get as well, where the repository has them */
    /* If set, gets the path of a GGUF model's mmproj file, or "", in OS_PATH_SIZE bytes. That file
     * is fetched after the model, and a failure to get it is only warned of. */
    char *projector;
    char *mtp; /* if set, gets the path of HUB_MISSING_MTP's file in the same way */
    /* Brings the cache up to date or fails, even with HF_HUB_OFFLINE set. */
    bool only_downloads;
    const quern_reporter *reporter;
    struct hub_watcher *watcher; /* or NULL */
};

#endif
