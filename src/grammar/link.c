/* Finds what each node of a grammar can do, in linear time and without recursion. */
#include "grammar/syntax.h"

enum property {
    FINISHES, /* it matches some text */
    MAY_BE_EMPTY,
    ADVANCES /* it cannot come back to itself before it has read something */
};

/* Link 2n is node n's use of its first operand, and 2n + 1 that of its second. */
struct facts {
    bool has[ADVANCES + 1];
    int missing; /* how many more of its operands must have the property */
    int spare;   /* how many of those may be a permutation's optional members */
    uint32_t first_use, next_use[2];
    uint32_t next_ready, start;
};

/* Sets the operands that a property depends on, and returns how many of them must have it. */
static int needs(const struct grammar_node *node, const struct facts *facts, enum property property,
                 uint32_t operands[2]) {
    operands[0] = node->first;
    operands[1] = node->second;
    switch (node->kind) {
    case NODE_SEQUENCE:
        if (property == ADVANCES && !facts[node->first].has[MAY_BE_EMPTY])
            operands[1] = 0;
        return operands[1] ? 2 : 1;
    case NODE_UNION:
        return property != ADVANCES ? 1 : node->first ? 2 : 0;
    case NODE_REPEAT:
        return property == ADVANCES || node->low > 0;
    case NODE_CALL:
    case NODE_RULE:
        return 1;
    case NODE_MEMBER:
        operands[1] = property == ADVANCES ? node->second : 0;
        return operands[1] ? 2 : 1;
    case NODE_PERMUTATION: /* to finish, it needs its separator, and count_member does the rest */
        operands[0] = property == ADVANCES ? node->first : 0;
        operands[1] = property == FINISHES ? node->second : 0;
        return property == FINISHES ? 1 + (int)node->low : property == ADVANCES || node->low > 0;
    case NODE_EMPTY:
    case NODE_BUDGET:
    case NODE_SPEND:
        return 0;
    default:
        return property == MAY_BE_EMPTY;
    }
}

static void supply(struct facts *facts, uint32_t node, int operands, uint32_t *ready) {
    if (operands && (facts[node].missing -= operands) == 0) {
        facts[node].next_ready = *ready;
        *ready = node;
    }
}

/* Counts a member that finishes toward its permutation's minimum. */
static void count_member(const struct grammar_node *member, struct facts *facts, uint32_t *ready) {
    int *spare = &facts[member->next].spare;
    int operands = member->low ? 1 : (int)min_size((size_t)*spare, member->high);
    *spare -= member->low ? 0 : operands;
    supply(facts, member->next, operands, ready);
}

/* Spreads a property from operands to the nodes that use them. */
static void derive(const struct syntax *syntax, struct facts *facts, enum property property) {
    uint32_t ready = 0, operands[2];
    for (uint32_t n = 0; n < syntax->count; n++)
        facts[n].first_use = 0;
    for (uint32_t n = NODE_EMPTY; n < syntax->count; n++) {
        if (!(facts[n].missing = needs(&syntax->nodes[n], facts, property, operands))) {
            facts[n].next_ready = ready;
            ready = n;
        }
        const struct grammar_node *node = &syntax->nodes[n];
        if (property == FINISHES && node->kind == NODE_MEMBER)
            facts[node->next].spare -= (int)node->low;
        if (property == FINISHES && node->kind == NODE_PERMUTATION)
            facts[n].spare += (int)node->low;
        for (uint32_t i = 0; i < 2; i++) {
            facts[n].next_use[i] = facts[operands[i]].first_use;
            facts[operands[i]].first_use = 2 * n + i;
        }
    }
    while (ready) {
        const struct grammar_node *node = &syntax->nodes[ready];
        struct facts *operand = &facts[ready];
        operand->has[property] = true;
        ready = operand->next_ready;
        for (uint32_t use = operand->first_use; use; use = facts[use / 2].next_use[use % 2])
            supply(facts, use / 2, 1, &ready);
        if (property == FINISHES && node->kind == NODE_MEMBER)
            count_member(node, facts, &ready);
    }
}

static bool check(const struct syntax *syntax, const struct facts *facts, const char *gbnf,
                  quern_error *error) {
    const struct grammar_node *nodes = syntax->nodes;
    for (uint32_t n = NODE_EMPTY; n < syntax->count; n++) {
        if (nodes[n].kind == NODE_MEMBER && facts[n].has[MAY_BE_EMPTY])
            return FAIL(error, "a member of &( ) can be empty: write it with ? instead");
        if (facts[n].has[ADVANCES])
            continue;
        /* After a step for each node, the walk is on the cycle itself. */
        for (size_t steps = 0; steps < syntax->count || nodes[n].kind != NODE_RULE; steps++)
            n = facts[nodes[n].first].has[ADVANCES] ? nodes[n].second : nodes[n].first;
        return FAIL(error, "the rule %.*s is left-recursive: write it with * or +",
                    (int)nodes[n].high, gbnf + nodes[n].low);
    }
    return facts[syntax->root].has[FINISHES] ||
           FAIL(error, "no text of finite length matches the grammar or its schema");
}

static void connect(struct syntax *syntax, struct facts *facts) {
    struct grammar_node *nodes = syntax->nodes;
    for (uint32_t n = 0; n < syntax->count; n++)
        if (facts[n].has[FINISHES])
            facts[n].start = nodes[n].kind == NODE_SEQUENCE ? facts[nodes[n].first].start : n;
    for (uint32_t n = 0; n < syntax->count; n++)
        if (nodes[n].kind == NODE_RULE)
            facts[n].start = facts[nodes[n].first].start;
    for (struct grammar_node *node = nodes + syntax->count; node-- > nodes;) {
        if (node->kind == NODE_SEQUENCE || node->kind == NODE_UNION) {
            nodes[node->first].next =
                node->kind == NODE_UNION ? node->next : facts[node->second].start;
            nodes[node->second].next = node->next;
        }
        if (node->kind == NODE_REPEAT && facts[node->first].has[MAY_BE_EMPTY])
            node->low = 0;
        if (node->kind != NODE_PERMUTATION)
            node->first = facts[node->first].start;
        if (node->kind != NODE_MEMBER)
            node->second = facts[node->second].start;
    }
    syntax->root = facts[syntax->root].start;
}

bool syntax_link(struct syntax *syntax, const char *gbnf, quern_error *error) {
    struct facts *facts = mem_alloc(syntax->count, sizeof *facts, error);
    if (!facts)
        return false;
    for (enum property property = FINISHES; property <= ADVANCES; property++)
        derive(syntax, facts, property);
    bool ok = check(syntax, facts, gbnf, error);
    if (ok)
        connect(syntax, facts);
    free(facts);
    return ok;
}
