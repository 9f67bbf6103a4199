/* A grammar as a graph of nodes over bytes and tokens. */
#ifndef QUERN_GRAMMAR_SYNTAX_H
#define QUERN_GRAMMAR_SYNTAX_H

#include "tokenizer/vocabulary.h"

#define MAX_GRAMMAR_SIZE ((size_t)4 << 20)
#define MAX_REPEATS 1000000000
#define UNBOUNDED UINT32_MAX

enum node_kind {
    NODE_NOTHING, /* matches no text */
    NODE_RETURN,  /* the end of a rule, or of what is repeated */
    NODE_ACCEPT,  /* the end of the grammar */
    NODE_EMPTY,
    NODE_BYTE,        /* from `low` to `high` */
    NODE_TOKEN,       /* `low` */
    NODE_OTHER_TOKEN, /* any but `low` */
    NODE_SEQUENCE,    /* `first`, then `second` */
    NODE_UNION,       /* `first` or `second` */
    NODE_REPEAT,      /* `first`, from `low` to `high` times */
    NODE_CALL,        /* of the rule `first` */
    NODE_RULE,        /* `first` is its body, and its name is the `high` bytes at offset `low` */
    /* `low` to `high` members in any order, with `second` between them. `first` is the last. */
    NODE_PERMUTATION,
    /* `first`, from `low` to `high` times in the permutation `next`. `second` is the member before
     * it, or 0. */
    NODE_MEMBER,
    NODE_BUDGET, /* the rule that returns here may spend `high` */
    NODE_SPEND   /* takes one from that budget, which must have `low` left */
};

/* Nodes come after their operands, except for rules. The first three are the only ones of their
 * kinds, so that each has its kind as its index. */
struct grammar_node {
    enum node_kind kind;
    uint32_t first, second, low, high;
    uint32_t next; /* where matching goes on after this node */
};

/* Start from {0}, and free `nodes`. */
struct syntax {
    struct grammar_node *nodes;
    size_t count, capacity;
    uint32_t root;
};

bool gbnf_parse(struct syntax *syntax, const char *gbnf, const struct vocabulary *vocabulary,
                quern_error *error);

/* Refuses left recursion, and prepares for matching: sets `next`, and points every link past
 * sequences and rules to where matching starts, or to NODE_NOTHING if it could never finish. */
bool syntax_link(struct syntax *syntax, const char *gbnf, quern_error *error);

#endif
