/* Regular expressions over characters, with lookahead, and so with intersection and complement.
 * Each is stored once, and is known by its number. Matching and automata use Brzozowski's
 * derivatives: what is left of an expression after a character. */
#ifndef QUERN_GRAMMAR_REGEX_REGEX_H
#define QUERN_GRAMMAR_REGEX_REGEX_H

#include "grammar/characters.h"
#include "grammar/syntax.h"

enum { MAX_REGEX_DEPTH = 2048 };

typedef uint32_t regex;

enum {
    REGEX_UNKNOWN, /* from a failure or too much work, and so is whatever is made from it */
    REGEX_NOTHING,
    REGEX_EMPTY,
    REGEX_ANY, /* one character */
    REGEX_ALL  /* any text */
};

enum regex_kind {
    KIND_CONSTANT,
    KIND_SET,      /* `second` words from `first` on: the two ends of each range */
    KIND_UNION,    /* those words are expressions */
    KIND_SEQUENCE, /* `first`, then `second` */
    KIND_REPEAT,   /* `first`, from `low` to `high` times */
    KIND_LOOK, /* nothing, where all the rest of the text matches `first`, or if `low` does not */
    /* The rest of a decimal that must be a multiple of `first`, once its point has moved `low`
     * places. The remainder so far is `second`, and `high` is a point_state. */
    KIND_MULTIPLE
};

enum point_state { BEFORE_POINT, AFTER_POINT, NO_POINT };

struct regex_node {
    enum regex_kind kind;
    uint32_t first, second, low, high;
    uint32_t shortest, longest; /* no match is outside these, which may be UNBOUNDED */
    uint32_t depth;
    bool nullable;      /* it matches the empty text */
    bool plain;         /* GBNF can spell it as it stands */
    int32_t derived_by; /* the character of the last derivative */
    regex derivative;
    uint32_t visit, search, state; /* marks for building an automaton */
    uint8_t written;               /* and for writing its rules */
};

struct words {
    uint32_t *data;
    size_t count, capacity;
};

struct regexes {
    struct regex_node *nodes;
    size_t count, capacity;
    regex *slots; /* a hash table of nodes */
    size_t slot_mask;
    struct words words, stack;
    size_t work;
    uint32_t visit, search;
    bool *failed; /* set when memory runs out */
    quern_error *error;
};

/* regex.c */

bool regexes_open(struct regexes *pool, bool *failed, quern_error *error);
void regexes_free(struct regexes *pool);
/* Counts work. False once there has been too much, or a failure. */
bool regexes_spend(struct regexes *pool, size_t work);
void regexes_push(struct regexes *pool, uint32_t word);
/* Sorts the stack from `start` on, and drops repeats. */
void regexes_sort(struct regexes *pool, size_t start);

/* These take what was pushed from `start` on: the ends of ordered ranges, or expressions. */
regex regex_set(struct regexes *pool, size_t start);
regex regex_union(struct regexes *pool, size_t start);

regex regex_range(struct regexes *pool, int32_t low, int32_t high);
regex regex_text(struct regexes *pool, struct slice text);
regex regex_or(struct regexes *pool, regex a, regex b);
regex regex_then(struct regexes *pool, regex a, regex b);
/* The same, with a copy of `b` for each branch of `a`. */
regex regex_distribute(struct regexes *pool, regex a, regex b);
regex regex_repeat(struct regexes *pool, regex operand, size_t min, size_t max);
regex regex_look(struct regexes *pool, regex rest, bool negated);
/* Digits whose value times 10^places is a multiple of `modulus`. */
regex regex_multiple(struct regexes *pool, uint32_t modulus, uint32_t places, bool takes_point);
regex regex_store_multiple(struct regexes *pool, struct regex_node node);

/* These are about whole texts, so nothing may be put after their results. */
regex regex_whole(struct regexes *pool, regex a);
regex regex_and(struct regexes *pool, regex a, regex b);
regex regex_without(struct regexes *pool, regex a, regex b);

/* derivative.c, likewise for whole texts */

regex regex_after(struct regexes *pool, regex a, int32_t character);
/* REGEX_EMPTY if the text matches, REGEX_NOTHING if it does not, or REGEX_UNKNOWN. */
regex regex_match(struct regexes *pool, regex a, struct slice text);

/* pattern.c */

/* The texts in which a pattern of ECMAScript finds a match, or REGEX_UNKNOWN and a problem. */
regex regex_parse(struct regexes *pool, const char *text, const char **problem);

/* dfa.c */

struct dfa_state {
    regex rest;
    uint32_t first_edge, edge_count;
    uint32_t depth,
        distance; /* the fewest characters from the start, and to a match or UNBOUNDED */
};

struct dfa_edge {
    regex characters;
    uint32_t target;
};

/* Start from {0}. */
struct dfa {
    struct dfa_state *states;
    struct dfa_edge *edges;
    size_t state_count, state_capacity, edge_count, edge_capacity;
};

/* The automaton for the matches of up to `max` characters. If that is UNBOUNDED, it stops at the
 * states that are plain. False if it would be too large. */
bool dfa_build(struct dfa *dfa, struct regexes *pool, regex start, size_t max);
void dfa_free(struct dfa *dfa);
/* False only if no match has that character. */
bool regex_may_hold(struct regexes *pool, regex a, int32_t character);
/* True only if no text matches. */
bool regex_is_void(struct regexes *pool, regex a);

#endif
