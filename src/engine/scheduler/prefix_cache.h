/* The prefix cache: sequences that no job is using, kept for the prompts that start as they do. */
#ifndef QUERN_ENGINE_SCHEDULER_PREFIX_CACHE_H
#define QUERN_ENGINE_SCHEDULER_PREFIX_CACHE_H

#include "engine/scheduler/prefix_disk.h"

struct kept_sequence {
    quern_sequence *sequence;
    uint64_t last_use;
    int32_t slot; /* whose latest sequence it is, from 1; or 0 */
};

/* Its owner sets the fields before `kept`. */
struct prefix_cache {
    quern_context *context;
    size_t max;        /* sequences */
    size_t max_tokens; /* in memory, with those of running jobs */
    size_t latest;     /* unless it is 0, all but so many take at most older_bytes */
    uint64_t older_bytes;
    bool is_single;             /* for one client: starting a sequence empties the cache */
    struct prefix_disk disk;    /* takes those that leave memory */
    uint64_t *clock;            /* shared with the caches that compete for its memory, or NULL */
    struct kept_sequence *kept; /* the least recently used first */
    size_t count;
};

/* The checkpoint of a prompt that names none. Its client may have rendered a chat, whose next
 * prompt rewrites the end of this one. */
static inline size_t stable_part(size_t prompt_count) {
    enum { UNSTABLE_TAIL = 16 };
    return prompt_count > UNSTABLE_TAIL ? prompt_count - UNSTABLE_TAIL : 0;
}

/* `folder` may be NULL. Close the cache even after a failure. */
bool prefix_cache_open(struct prefix_cache *cache, const char *folder, quern_error *error);
void prefix_cache_close(struct prefix_cache *cache);

/* Takes over a sequence, which may be NULL. */
void prefix_cache_keep(struct prefix_cache *cache, quern_sequence *sequence);
/* The same, and it becomes that slot's, unless that is 0. NULL empties the slot. */
void prefix_cache_keep_in_slot(struct prefix_cache *cache, quern_sequence *sequence, int32_t slot);
/* NULL if the slot has none, or its sequence has been evicted. */
const quern_sequence *prefix_cache_in_slot(const struct prefix_cache *cache, int32_t slot);
/* Forgets the slot's sequence, and the checkpoints on the way to it. */
void prefix_cache_erase_slot(struct prefix_cache *cache, int32_t slot);
/* Gives up the least recently used. There must be one. */
void prefix_cache_evict(struct prefix_cache *cache);
/* Gives up the oldest until the context has room for that many more tokens, or none is left. */
void prefix_cache_make_room(struct prefix_cache *cache, size_t tokens);
void prefix_cache_give_up(struct prefix_cache *cache);

/* The longest prefix of the prompt that a kept sequence has. *reusable gets the longest that one
 * can rewind to. */
size_t prefix_cache_shared(const struct prefix_cache *cache, struct sequence_content prompt,
                           size_t *reusable);
/* The same, among those that are in no slot, or in the slot `own`. */
size_t prefix_cache_shared_outside_slots(const struct prefix_cache *cache,
                                         struct sequence_content prompt, int32_t own);
/* A new sequence that holds as much of the prompt as any kept one gives, or `rival`, which may be
 * NULL. */
quern_sequence *prefix_cache_start(struct prefix_cache *cache, const quern_sequence *rival,
                                   struct sequence_content prompt, quern_error *error);

#endif
