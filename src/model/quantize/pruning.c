#include "model/quantize/pruning.h"

#include "base/memory.h"

#include <stdio.h>

#define DIGITS "0123456789"
#define BLOCK_PREFIX "blk."

bool pruning_parse(struct pruning *pruning, const char *list, quern_error *error) {
    for (const char *at = list;; at++) {
        at += strspn(at, " ");
        size_t digits = strspn(at, DIGITS), size = digits + strspn(at + digits, " ");
        if (!digits || (at[size] && at[size] != ','))
            return FAIL(error, "'%.200s' is not a list of layers such as 20,21,22", list);
        unsigned long long block = strtoull(at, NULL, 10);
        if (block >= MAX_LAYERS)
            return FAIL(error, "no model has a layer %.*s", (int)min_size(digits, 40), at);
        pruning->count += !pruning->removes[block];
        pruning->removes[block] = true;
        at += size;
        if (!*at)
            return true;
    }
}

size_t pruning_kept_before(const struct pruning *pruning, size_t block) {
    size_t kept = block;
    for (size_t i = 0; i < min_size(block, MAX_LAYERS); i++)
        kept -= pruning->removes[i];
    return kept;
}

bool pruning_rename(const struct pruning *pruning, char *name) {
    if (!starts_with(name, BLOCK_PREFIX))
        return true;
    char *number = name + strlen(BLOCK_PREFIX), *rest = number + strspn(number, DIGITS);
    unsigned long long block = strtoull(number, NULL, 10);
    if (rest == number || *rest != '.' || block >= MAX_LAYERS)
        return true;
    if (pruning->removes[block])
        return false;
    char digits[24];
    int size = snprintf(digits, sizeof digits, "%zu", pruning_kept_before(pruning, (size_t)block));
    memmove(number + size, rest, strlen(rest) + 1);
    memcpy(number, digits, (size_t)size);
    return true;
}
