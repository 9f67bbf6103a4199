/* Removes files of one repository's snapshots, and then the blobs that nothing else leads to. */
#ifndef QUERN_HUB_SWEEP_H
#define QUERN_HUB_SWEEP_H

#include "hub/repo.h"

/* Start from {0}. */
struct sweep {
    char *root; /* of the cache, with no links in it */
    struct swept_path *paths;
    size_t count, capacity;
    size_t files; /* of snapshots, among the paths */
    uint64_t freed_bytes, kept_bytes;
};

/* Notes a file of the repository's commit, if it exists. Nothing is removed yet. */
bool sweep_add(struct sweep *sweep, const struct hub_repo *repo, const char *file,
               quern_error *error);
/* A repository that is left with no files goes altogether. */
bool sweep_run(struct sweep *sweep, const struct hub_repo *repo, quern_error *error);
void sweep_free(struct sweep *sweep);

#endif
