/* The models that are on this machine already, in the hub's cache or in a folder. Only names, sizes
 * and headers are read. */
#ifndef QUERN_HUB_INVENTORY_H
#define QUERN_HUB_INVENTORY_H

#include "hub/request.h"

struct local_model {
    const char *name;
    const char *path;      /* a GGUF file, the first of its shards, or a checkpoint's folder */
    const char *projector; /* the path of its mmproj file, or NULL */
    const char *mtp;       /* that of its MTP head, if that is in a file of its own */
    uint64_t size;         /* of all its files */
    double modified;
    unsigned sidecars; /* the kinds that lie with it */
    bool is_checkpoint;
    bool is_default; /* what its repository's name stands for, with no :QUANT */
};

struct local_visitor {
    /* The model lasts only for the call. A failure ends the listing. */
    bool (*visit)(void *user, const struct local_model *model, quern_error *error);
    void *user;
};

/* Visits each whole model of each repository's main branch, as owner/repo:QUANT, or as owner/repo
 * if it is a checkpoint. What cannot be read is passed over. */
bool hub_list_cache(const struct local_visitor *visitor, quern_error *error);
/* Visits each GGUF model in the folder, and the models of the folders in it. */
bool hub_list_folder(const char *folder, const struct local_visitor *visitor, quern_error *error);

/* Visits the models among the repository's files. Meanwhile only the model's own are `wanted`. */
struct hub_repo;
bool hub_list_repo(struct hub_repo *repo, const struct local_visitor *visitor, quern_error *error);

#endif
