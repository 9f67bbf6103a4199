/* Takes models out of the cache. Nothing outside it is touched, and a blob stays for as long as any
 * file of any revision of any repository leads to it. */
#ifndef QUERN_HUB_REMOVAL_H
#define QUERN_HUB_REMOVAL_H

#include "hub/request.h"

struct hub_removal {
    const char *name;   /* as hub_list_cache gives it */
    bool all_revisions; /* or only the main branch */
    unsigned sidecars;  /* if set, only these kinds go, and the model stays */
    /* The results. */
    size_t files;
    uint64_t freed_bytes, kept_bytes;
};

/* A repository's last model takes its sidecars with it. Finding nothing to remove is a failure,
 * unless only sidecars were asked for. */
bool hub_remove(struct hub_removal *removal, quern_error *error);
/* Removes what an unfinished download has left, given the last that was heard of its files. */
bool hub_discard(const char *name, const struct hub_transfer *files, size_t count,
                 quern_error *error);

#endif
