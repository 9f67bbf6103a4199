/* Finds what a state can read, and the state that follows each byte or token. */
#include "grammar/item_sets.h"

/* Work counts the items handled. One state may take only a little more than the grammar's size
 * explains, so that ambiguity that grows with the text fails long before it gets slow. */
enum { TOKEN_WORK = 1 << 23, STATE_WORK = 1 << 16, STATE_WORK_PER_NODE = 16 };
struct visit {
    uint32_t round, index;
};

/* Following a state's items to where they read something */

/* Once a repeat has had its least rounds, a lower count allows all that a higher one does. So such
 * items share a slot, which keeps the lowest. */
static struct item visit_key(const struct automaton *automaton, struct item item) {
    if (item.count && automaton->nodes[item.node].kind == NODE_REPEAT)
        item.count = (uint32_t)min_size(item.count, automaton->nodes[item.node].low);
    return item;
}

static struct visit *find_visit(const struct automaton *automaton, struct item item) {
    struct item key = visit_key(automaton, item);
    for (size_t i = hash_items(&key, 1);; i++) {
        struct visit *visit = &automaton->visits[i & automaton->visit_mask];
        if (visit->round != automaton->round)
            return visit;
        struct item other = visit_key(automaton, automaton->reached.data[visit->index]);
        if (!compare_items(&key, &other))
            return visit;
    }
}

static void reach(struct automaton *automaton, struct item item) {
    struct items *reached = &automaton->reached;
    if (item.node == NODE_NOTHING || !spend(automaton, 1))
        return;
    if (2 * reached->count >= automaton->visit_mask) {
        free(automaton->visits);
        automaton->visit_mask = hash_mask(3 * reached->count + 64);
        automaton->visits =
            mem_alloc(automaton->visit_mask + 1, sizeof(struct visit), &automaton->error);
        if (!succeeds(automaton, automaton->visits != NULL))
            return;
        for (uint32_t i = 0; i < reached->count; i++)
            *find_visit(automaton, reached->data[i]) = (struct visit){automaton->round, i};
    }
    struct visit *visit = find_visit(automaton, item);
    if ((visit->round != automaton->round || item.count < reached->data[visit->index].count) &&
        push(automaton, reached, item))
        *visit = (struct visit){automaton->round, reached->count - 1};
}

static void reach_set(struct automaton *automaton, uint32_t index) {
    struct item_set set = automaton->store.sets[index];
    for (uint32_t i = 0; i < set.count; i++)
        reach(automaton, automaton->store.items.data[set.first + i]);
}

/* A call waits in `calls` as the node to start at, and in `returns` the index of its caller. A
 * permutation's `detail` is the member that it calls, and a member's is the set that has come. */
static void call(struct automaton *automaton, uint32_t start, uint32_t caller, uint32_t detail) {
    push(automaton, &automaton->calls, item_at(start, caller, detail));
}

/* The members of a permutation that have come are a set too, so that only the subsets that a text
 * leads to are ever made. Each is the count of an item at SEEN_MEMBER, and the last item has the
 * total. */
enum { SEEN_MEMBER = NODE_NOTHING, SEEN_TOTAL = NODE_RETURN };

static uint32_t seen_total(const struct set_store *store, uint32_t seen) {
    struct item_set set = store->sets[seen];
    return set.count ? store->items.data[set.first + set.count - 1].count : 0;
}

static uint32_t seen_with(struct automaton *automaton, uint32_t seen, uint32_t member) {
    const struct grammar_node *permutation = &automaton->nodes[automaton->nodes[member].next];
    uint32_t total = seen_total(&automaton->store, seen);
    gather_set(automaton, seen);
    if (automaton->failed)
        return DEAD;
    automaton->gathered.count -= seen != DEAD;
    gather(automaton, item_at(SEEN_MEMBER, DEAD, member));
    /* A total that no longer matters stops growing, so that a loop comes back to its state. */
    total += permutation->high != UNBOUNDED || total < permutation->low;
    gather(automaton, item_at(SEEN_TOTAL, DEAD, total));
    return gathered_set(automaton);
}

/* For a walk down the members. `*left` starts as the size of the set. */
static bool is_seen(const struct set_store *store, uint32_t seen, uint32_t member, uint32_t *left) {
    bool found =
        *left > 1 && store->items.data[store->sets[seen].first + *left - 2].count == member;
    *left -= found;
    return found;
}

struct prospect {
    uint32_t missing; /* of the required members */
    bool takes_optional;
};

static struct prospect prospect_of(struct automaton *automaton,
                                   const struct grammar_node *permutation, uint32_t seen) {
    const struct grammar_node *nodes = automaton->nodes;
    struct prospect prospect = {0};
    uint32_t left = automaton->store.sets[seen].count, members = 0;
    for (uint32_t at = permutation->first; at; at = nodes[at].second, members++)
        if (!is_seen(&automaton->store, seen, at, &left) || nodes[at].high > 1) {
            prospect.missing += nodes[at].low;
            prospect.takes_optional |= !nodes[at].low && nodes[at].first != NODE_NOTHING;
        }
    spend(automaton, members / 8);
    prospect.takes_optional &=
        seen_total(&automaton->store, seen) + prospect.missing < permutation->high;
    return prospect;
}

static void start_members(struct automaton *automaton, uint32_t index) {
    struct item item = automaton->reached.data[index];
    const struct grammar_node *nodes = automaton->nodes, *permutation = &nodes[item.node];
    if (item.count == DEAD && !permutation->low)
        reach(automaton, item_at(permutation->next, item.returns, 0));
    bool takes_optional = prospect_of(automaton, permutation, item.count).takes_optional;
    uint32_t left = automaton->store.sets[item.count].count;
    for (uint32_t at = permutation->first; at; at = nodes[at].second)
        if ((!is_seen(&automaton->store, item.count, at, &left) || nodes[at].high > 1) &&
            (nodes[at].low || takes_optional))
            call(automaton, nodes[at].first, index, at);
}

static void end_member(struct automaton *automaton, uint32_t index) {
    struct item item = automaton->reached.data[index];
    const struct grammar_node *permutation = &automaton->nodes[automaton->nodes[item.node].next];
    uint32_t seen = seen_with(automaton, item.count, item.node);
    struct prospect prospect = prospect_of(automaton, permutation, seen);
    if (!prospect.missing && seen_total(&automaton->store, seen) >= permutation->low)
        reach(automaton, item_at(permutation->next, item.returns, 0));
    if (prospect.missing || prospect.takes_optional)
        call(automaton, permutation->second, index, seen);
}

/* A budget is counted in the item that the rule returns to, which calls at a rule's end pass on. */
static void spend_budget(struct automaton *automaton, struct item item) {
    const struct grammar_node *node = &automaton->nodes[item.node];
    struct item_set set = automaton->store.sets[item.returns];
    for (uint32_t i = 0; i < set.count; i++) {
        struct item caller = automaton->store.items.data[set.first + i];
        const struct grammar_node *budget = &automaton->nodes[caller.node];
        if (budget->kind != NODE_BUDGET || caller.count++ + node->low <= budget->high)
            gather(automaton, caller);
    }
    uint32_t returns = gathered_set(automaton);
    if (returns != DEAD)
        reach(automaton, item_at(node->next, returns, 0));
}

static void follow(struct automaton *automaton, uint32_t index) {
    struct item item = automaton->reached.data[index];
    const struct grammar_node *node = &automaton->nodes[item.node];
    switch (node->kind) {
    case NODE_RETURN:
        reach_set(automaton, item.returns);
        break;
    case NODE_UNION:
        reach(automaton, item_at(node->first, item.returns, 0));
        reach(automaton, item_at(node->second, item.returns, 0));
        break;
    case NODE_EMPTY:
    case NODE_BUDGET:
        reach(automaton, item_at(node->next, item.returns, 0));
        break;
    case NODE_REPEAT:
        if (item.count >= node->low)
            reach(automaton, item_at(node->next, item.returns, 0));
        if (item.count < node->high)
            call(automaton, node->first, index, 0);
        break;
    case NODE_CALL:
        call(automaton, node->first, index, 0);
        break;
    case NODE_PERMUTATION:
        start_members(automaton, index);
        break;
    case NODE_MEMBER:
        end_member(automaton, index);
        break;
    case NODE_SPEND:
        spend_budget(automaton, item);
        break;
    default:
        break;
    }
}

static void gather_return(struct automaton *automaton, uint32_t index, uint32_t detail) {
    struct item item = automaton->reached.data[index];
    const struct grammar_node *node = &automaton->nodes[item.node];
    if (node->kind == NODE_REPEAT && find_visit(automaton, item)->index != index)
        return;
    if (node->kind == NODE_PERMUTATION) {
        gather(automaton, item_at(detail, item.returns, item.count));
    } else if (node->kind == NODE_MEMBER) {
        gather(automaton, item_at(node->next, item.returns, detail));
    } else if (node->kind == NODE_REPEAT && item.count + 1 < node->high) {
        item.count += node->high != UNBOUNDED || item.count < node->low;
        gather(automaton, item);
    } else if (node->next == NODE_RETURN) {
        gather_set(automaton, item.returns); /* so that right recursion does not pile up */
    } else {
        gather(automaton, item_at(node->next, item.returns, 0));
    }
}

static void make_calls(struct automaton *automaton) {
    struct item *calls = automaton->calls.data;
    size_t count = automaton->calls.count;
    sort_items(calls, count);
    for (size_t i = 0; i < count && !automaton->failed; i++) {
        gather_return(automaton, calls[i].returns, calls[i].count);
        if (automaton->gathered.count && (i + 1 == count || calls[i + 1].node != calls[i].node))
            reach(automaton, item_at(calls[i].node, gathered_set(automaton), 0));
    }
    automaton->calls.count = 0;
}

const struct moves *automaton_moves(struct automaton *automaton, uint32_t state) {
    struct set_store *store = &automaton->store;
    struct items *reached = &automaton->reached;
    if (store->sets[state].moves)
        return &store->moves[store->sets[state].moves];
    automaton->round++;
    reached->count = 0;
    automaton->max_work = min_size(TOKEN_WORK, automaton->work + STATE_WORK +
                                                   STATE_WORK_PER_NODE * automaton->node_count);
    reach_set(automaton, state);
    for (uint32_t i = 0; i < reached->count; i++) {
        follow(automaton, i);
        if (i + 1 == reached->count)
            make_calls(automaton);
    }
    automaton->max_work = TOKEN_WORK;
    struct moves *moves = add_moves(automaton);
    if (!moves)
        return store->moves;
    for (size_t i = 0; i < reached->count; i++) {
        enum node_kind kind = automaton->nodes[reached->data[i].node].kind;
        moves->may_end |= kind == NODE_ACCEPT;
        moves->names_tokens |= kind == NODE_TOKEN;
        moves->takes_other_tokens |= kind == NODE_OTHER_TOKEN;
        if (kind == NODE_BYTE || kind == NODE_TOKEN || kind == NODE_OTHER_TOKEN)
            moves->count += push(automaton, &store->items, reached->data[i]);
    }
    store->sets[state].moves = (uint32_t)(moves - store->moves);
    return moves;
}

/* Steps */

/* The answer holds for all the bytes around this one that no item tells from it. */
uint32_t automaton_find_step(struct automaton *automaton, uint32_t state, uint8_t byte) {
    const struct moves *moves = automaton_moves(automaton, state);
    size_t low = 0, high = 255;
    if (!spend(automaton, moves->count / 8))
        return DEAD;
    for (uint32_t i = 0; i < moves->count; i++) {
        struct item item = automaton->store.items.data[moves->first + i];
        const struct grammar_node *node = &automaton->nodes[item.node];
        if (node->kind != NODE_BYTE)
            continue;
        if (byte < node->low) {
            high = min_size(high, node->low - 1);
        } else if (byte > node->high) {
            low = max_size(low, node->high + 1);
        } else {
            low = max_size(low, node->low);
            high = min_size(high, node->high);
            gather(automaton, item_at(node->next, item.returns, 0));
        }
    }
    uint32_t after = gathered_set(automaton);
    while (low <= high)
        automaton->store.moves[automaton->store.sets[state].moves].after[low++] = after;
    return after;
}

uint32_t automaton_step_token(struct automaton *automaton, uint32_t state, quern_token token,
                              bool may_be_other, uint32_t by_text) {
    const struct moves *moves = automaton_moves(automaton, state);
    for (uint32_t i = 0; i < moves->count; i++) {
        struct item item = automaton->store.items.data[moves->first + i];
        const struct grammar_node *node = &automaton->nodes[item.node];
        if (node->low == (uint32_t)token ? node->kind == NODE_TOKEN
                                         : node->kind == NODE_OTHER_TOKEN && may_be_other)
            gather(automaton, item_at(node->next, item.returns, 0));
    }
    gather_set(automaton, by_text);
    return gathered_set(automaton);
}

uint32_t automaton_start(struct automaton *automaton, const struct syntax *syntax) {
    *automaton = (struct automaton){
        .nodes = syntax->nodes, .node_count = syntax->count, .max_work = TOKEN_WORK};
    set_store_open(automaton);
    gather(automaton, item_at(NODE_ACCEPT, DEAD, 0));
    gather(automaton, item_at(syntax->root, gathered_set(automaton), 0));
    return gathered_set(automaton);
}

void automaton_free(struct automaton *automaton) {
    set_store_free(&automaton->store);
    free(automaton->reached.data);
    free(automaton->gathered.data);
    free(automaton->calls.data);
    free(automaton->visits);
}
