/* Which blocks --prune-layers removes, and the numbers that the others get. */
#ifndef QUERN_MODEL_QUANTIZE_PRUNING_H
#define QUERN_MODEL_QUANTIZE_PRUNING_H

#include "model/config.h"

/* The blocks to remove, by their numbers in the input. Start from {0}. */
struct pruning {
    bool removes[MAX_LAYERS];
    size_t count;
};

/* Adds the numbers of a list such as "20,21,22". */
bool pruning_parse(struct pruning *pruning, const char *list, quern_error *error);

/* How many of the blocks before this one stay, which is its new number. */
size_t pruning_kept_before(const struct pruning *pruning, size_t block);
static inline bool pruning_removes(const struct pruning *pruning, size_t block) {
    return block < MAX_LAYERS && pruning->removes[block];
}
/* Renumbers a name that starts with "blk.N.", which never grows. False if its block goes. */
bool pruning_rename(const struct pruning *pruning, char *name);

#endif
