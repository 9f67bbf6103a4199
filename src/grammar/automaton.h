/* A deterministic automaton for a grammar, built only as far as it is used.
 *
 * A state is a set of items, each a place in the grammar with the set of items to return to. Equal
 * sets are stored once, so that a loop comes back to the same state, and the callers of a rule
 * share one set, so that ambiguity does not multiply with depth. */
#ifndef QUERN_GRAMMAR_AUTOMATON_H
#define QUERN_GRAMMAR_AUTOMATON_H

#include "grammar/syntax.h"
#include "quern.h"

#define DEAD 0 /* the empty set; from any other state, some text leads to the end */
#define NOT_YET_KNOWN UINT32_MAX

/* Unused states are forgotten when all take this much more than twice what was in use. */
#define GRAMMAR_SPARE_BYTES ((size_t)4 << 20)

struct item {
    uint32_t node, returns;
    /* A repeat's finished rounds, what a budget has spent, or the set of a permutation's members
     * that have come. */
    uint32_t count;
};

struct items {
    struct item *data;
    size_t count, capacity;
};

/* What a state can read. */
struct moves {
    uint32_t first, count; /* its items that are at a byte or a token */
    bool may_end, names_tokens, takes_other_tokens;
    uint32_t after[256];
};

struct item_set {
    uint32_t first, count;
    uint32_t moves; /* 0 until it is used as a state */
};

struct set_store {
    struct items items;
    struct item_set *sets;
    struct moves *moves;
    uint32_t *slots; /* a hash table of sets */
    size_t set_count, set_capacity, moves_count, moves_capacity, slot_mask;
};

struct automaton {
    const struct grammar_node *nodes;
    size_t node_count;
    struct set_store store;
    size_t kept_bytes; /* after the last tidying */
    struct items reached, gathered, calls;
    struct visit *visits; /* a hash table of the items reached */
    size_t visit_mask;
    uint32_t round;
    size_t work, max_work; /* since automaton_settle */
    bool failed;           /* for good; states are DEAD from then on */
    quern_error error;
};

/* Returns the first state. */
uint32_t automaton_start(struct automaton *automaton, const struct syntax *syntax);
void automaton_free(struct automaton *automaton);

/* Valid until the next call. */
const struct moves *automaton_moves(struct automaton *automaton, uint32_t state);
uint32_t automaton_find_step(struct automaton *automaton, uint32_t state, uint8_t byte);

static inline uint32_t automaton_step(struct automaton *automaton, uint32_t state, uint8_t byte) {
    uint32_t after = automaton->store.moves[automaton->store.sets[state].moves].after[byte];
    return after != NOT_YET_KNOWN ? after : automaton_find_step(automaton, state, byte);
}

/* The state after a token: `by_text`, where its bytes lead, with what matches it as a whole. */
uint32_t automaton_step_token(struct automaton *automaton, uint32_t state, quern_token token,
                              bool may_be_other, uint32_t by_text);

/* Call between tokens. Returns true if it forgot the other states, and renumbered this one. */
bool automaton_settle(struct automaton *automaton, uint32_t *state);

#endif
