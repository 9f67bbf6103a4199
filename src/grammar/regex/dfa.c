/* The deterministic automaton of an expression, whose states are its derivatives. */
#include "grammar/regex/regex.h"

enum { MAX_STATES = 1 << 15, MAX_EDGES = 1 << 16 };

/* Pushes each character that the expression may treat otherwise than the one before it. */
static void push_borders(struct regexes *pool, regex a) {
    struct regex_node *node = &pool->nodes[a];
    if (node->visit == pool->visit)
        return;
    node->visit = pool->visit;
    for (uint32_t i = 0; node->kind == KIND_SET && i < node->second; i++)
        regexes_push(pool, pool->words.data[node->first + i] + i % 2);
    for (uint32_t i = 0; node->kind == KIND_UNION && i < node->second; i++)
        push_borders(pool, pool->words.data[node->first + i]);
    for (uint32_t character = '.'; node->kind == KIND_MULTIPLE && character <= '9' + 1; character++)
        regexes_push(pool, character);
    if (node->kind == KIND_SEQUENCE || node->kind == KIND_REPEAT || node->kind == KIND_LOOK)
        push_borders(pool, node->first);
    if (node->kind == KIND_SEQUENCE && !pool->nodes[node->first].shortest)
        push_borders(pool, node->second);
}

static bool add_state(struct dfa *dfa, struct regexes *pool, regex rest, uint32_t depth) {
    struct regex_node *node = &pool->nodes[rest];
    if (node->search == pool->search)
        return true;
    if (!rest || dfa->state_count == MAX_STATES ||
        (*pool->failed |= !mem_reserve(&dfa->states, &dfa->state_capacity, dfa->state_count + 1,
                                       sizeof *dfa->states, pool->error)))
        return false;
    node->search = pool->search;
    node->state = (uint32_t)dfa->state_count;
    dfa->states[dfa->state_count++] = (struct dfa_state){
        .rest = rest, .depth = depth, .distance = node->nullable ? 0 : UNBOUNDED};
    return true;
}

/* The stack has `count` borders from `start` on, and then where the range from each one leads. This
 * makes an edge of all the ranges that lead where the one at `first` does, and strikes them out. */
static bool add_edge(struct dfa *dfa, struct regexes *pool, size_t start, size_t count,
                     size_t first) {
    struct words *stack = &pool->stack;
    size_t top = stack->count;
    regex target = stack->data[start + count + first];
    for (size_t i = first; i + 1 < count; i++) {
        if (stack->data[start + count + i] != target)
            continue;
        stack->data[start + count + i] = REGEX_NOTHING;
        if (stack->count > top && stack->data[stack->count - 1] + 1 == stack->data[start + i])
            stack->count--;
        else
            regexes_push(pool, stack->data[start + i]);
        regexes_push(pool, stack->data[start + i + 1] - 1);
    }
    regex characters = regex_set(pool, top);
    if (!characters || dfa->edge_count == MAX_EDGES || !regexes_spend(pool, count / 8) ||
        (*pool->failed |= !mem_reserve(&dfa->edges, &dfa->edge_capacity, dfa->edge_count + 1,
                                       sizeof *dfa->edges, pool->error)))
        return false;
    dfa->edges[dfa->edge_count++] =
        (struct dfa_edge){.characters = characters, .target = pool->nodes[target].state};
    return true;
}

static bool add_edges(struct dfa *dfa, struct regexes *pool, size_t index) {
    struct dfa_state state = dfa->states[index];
    struct words *stack = &pool->stack;
    size_t start = stack->count, first_edge = dfa->edge_count;
    pool->visit++;
    push_borders(pool, state.rest);
    regexes_sort(pool, start);
    size_t count = stack->count - start;
    for (size_t i = 0; i + 1 < count; i++)
        regexes_push(pool, regex_after(pool, state.rest, (int32_t)stack->data[start + i]));
    bool ok = !*pool->failed;
    for (size_t i = 0; ok && i + 1 < count; i++) {
        regex target = stack->data[start + count + i];
        ok = target == REGEX_NOTHING || (add_state(dfa, pool, target, state.depth + 1) &&
                                         add_edge(dfa, pool, start, count, i));
    }
    stack->count = start;
    dfa->states[index].first_edge = (uint32_t)first_edge;
    dfa->states[index].edge_count = (uint32_t)(dfa->edge_count - first_edge);
    return ok;
}

/* Most edges lead to later states, so a few passes from the last one settle all. */
static bool find_distances(struct dfa *dfa, struct regexes *pool) {
    for (bool changed = true; changed;) {
        changed = false;
        for (struct dfa_state *state = dfa->states + dfa->state_count; state-- > dfa->states;)
            for (uint32_t i = 0; i < state->edge_count; i++) {
                uint32_t rest = dfa->states[dfa->edges[state->first_edge + i].target].distance;
                if (rest != UNBOUNDED && rest + 1 < state->distance) {
                    state->distance = rest + 1;
                    changed = true;
                }
            }
        if (!regexes_spend(pool, dfa->edge_count / 8))
            return false;
    }
    return true;
}

bool dfa_build(struct dfa *dfa, struct regexes *pool, regex start, size_t max) {
    pool->search++;
    bool ok = add_state(dfa, pool, start, 0);
    for (size_t i = 0; ok && i < dfa->state_count; i++) {
        const struct regex_node *node = &pool->nodes[dfa->states[i].rest];
        if (max == UNBOUNDED && node->plain)
            dfa->states[i].distance = node->shortest;
        else if (dfa->states[i].depth < max)
            ok = add_edges(dfa, pool, i);
    }
    return ok && find_distances(dfa, pool);
}

void dfa_free(struct dfa *dfa) {
    free(dfa->states);
    free(dfa->edges);
}

bool regex_is_void(struct regexes *pool, regex a) {
    if (pool->nodes[a].plain)
        return a == REGEX_NOTHING;
    struct dfa dfa = {0};
    pool->search++;
    bool is_void = add_state(&dfa, pool, a, 0);
    for (size_t i = 0; is_void && i < dfa.state_count; i++) {
        const struct regex_node *node = &pool->nodes[dfa.states[i].rest];
        is_void = !node->plain && !node->nullable && add_edges(&dfa, pool, i);
    }
    dfa_free(&dfa);
    return is_void;
}

static bool holds(struct regexes *pool, regex a, int32_t character) {
    struct regex_node node = pool->nodes[a];
    if (node.visit == pool->visit || node.kind == KIND_LOOK)
        return false;
    pool->nodes[a].visit = pool->visit;
    if (node.kind == KIND_SET)
        return regex_after(pool, a, character) != REGEX_NOTHING;
    if (node.kind == KIND_SEQUENCE || node.kind == KIND_REPEAT)
        return holds(pool, node.first, character) ||
               (node.kind == KIND_SEQUENCE && holds(pool, node.second, character));
    for (uint32_t i = 0; node.kind == KIND_UNION && i < node.second; i++)
        if (holds(pool, pool->words.data[node.first + i], character))
            return true;
    return a == REGEX_UNKNOWN || node.kind == KIND_MULTIPLE;
}

bool regex_may_hold(struct regexes *pool, regex a, int32_t character) {
    pool->visit++;
    return holds(pool, a, character);
}
