/* The inside of an automaton: gathering items into sets, within a limit on work. */
#ifndef QUERN_GRAMMAR_ITEM_SETS_H
#define QUERN_GRAMMAR_ITEM_SETS_H

#include "grammar/automaton.h"

bool set_store_open(struct automaton *automaton);
void set_store_free(struct set_store *store);
void sort_items(struct item *items, size_t count);
void gather_set(struct automaton *automaton, uint32_t index);
/* The set of the items gathered since the last call. */
uint32_t gathered_set(struct automaton *automaton);
/* NULL after a failure. */
struct moves *add_moves(struct automaton *automaton);

static inline struct item item_at(uint32_t node, uint32_t returns, uint32_t count) {
    return (struct item){.node = node, .returns = returns, .count = count};
}

static inline bool succeeds(struct automaton *automaton, bool ok) {
    automaton->failed |= !ok;
    return !automaton->failed;
}

static inline bool spend(struct automaton *automaton, size_t work) {
    return succeeds(automaton,
                    (automaton->work += work) <= automaton->max_work ||
                        FAIL(&automaton->error, "the grammar is too ambiguous to follow"));
}

static inline bool push(struct automaton *automaton, struct items *items, struct item item) {
    if (!spend(automaton, 1) ||
        !succeeds(automaton, mem_reserve(&items->data, &items->capacity, items->count + 1,
                                         sizeof item, &automaton->error)))
        return false;
    items->data[items->count++] = item;
    return true;
}

static inline void gather(struct automaton *automaton, struct item item) {
    push(automaton, &automaton->gathered, item);
}

static inline size_t hash_items(const struct item *items, size_t count) {
    uint64_t hash = 0;
    for (const struct item *item = items; item < items + count; item++)
        hash = hash_mix((hash + item->count) * 0x100000001b3u +
                        ((uint64_t)item->node << 32 | item->returns));
    return hash;
}

static inline int compare_items(const void *left, const void *right) {
    const struct item *a = left, *b = right;
    return a->node != b->node         ? (int)(a->node - b->node)
           : a->returns != b->returns ? (int)(a->returns - b->returns)
                                      : (int)(a->count - b->count);
}

#endif
