#include "grammar/automaton.h"

/* Work counts the items handled. One state may take only a little more than the grammar's size
 * explains, so that ambiguity that grows with the text fails long before it gets slow. */
enum { TOKEN_WORK = 1 << 23, STATE_WORK = 1 << 16, STATE_WORK_PER_NODE = 16 };
/* The store is tidied when it holds this much more than twice what was in use. */
enum { SPARE_BYTES = 4 << 20, MAX_BYTES = 256 << 20 };

struct visit {
    uint32_t round, index;
};

static struct item item_at(uint32_t node, uint32_t returns, uint32_t count) {
    return (struct item){.node = node, .returns = returns, .count = count};
}

static size_t bytes_of(const struct store *store) {
    return store->items.count * sizeof(struct item) + store->set_count * sizeof(struct set) +
           store->moves_count * sizeof(struct moves);
}

static bool succeeds(struct automaton *automaton, bool ok) {
    automaton->failed |= !ok;
    return !automaton->failed;
}

static bool spend(struct automaton *automaton, size_t work) {
    return succeeds(automaton,
                    (automaton->work += work) <= automaton->max_work ||
                        FAIL(&automaton->error, "the grammar is too ambiguous to follow"));
}

static bool push(struct automaton *automaton, struct items *items, struct item item) {
    if (!spend(automaton, 1) ||
        !succeeds(automaton, mem_reserve(&items->data, &items->capacity, items->count + 1,
                                         sizeof item, &automaton->error)))
        return false;
    items->data[items->count++] = item;
    return true;
}

/* Sets */

static size_t hash_items(const struct item *items, size_t count) {
    uint64_t hash = 0;
    for (const struct item *item = items; item < items + count; item++)
        hash = hash_mix((hash + item->count) * 0x100000001b3u +
                        ((uint64_t)item->node << 32 | item->returns));
    return hash;
}

static int compare_items(const void *left, const void *right) {
    const struct item *a = left, *b = right;
    return a->node != b->node         ? (int)(a->node - b->node)
           : a->returns != b->returns ? (int)(a->returns - b->returns)
                                      : (int)(a->count - b->count);
}

/* Most sets are small, and qsort is slow to start. */
static void sort_items(struct item *items, size_t count) {
    if (count > 16) {
        qsort(items, count, sizeof *items, compare_items);
        return;
    }
    for (size_t i = 1; i < count; i++) {
        struct item item = items[i];
        size_t at = i;
        for (; at && compare_items(&items[at - 1], &item) > 0; at--)
            items[at] = items[at - 1];
        items[at] = item;
    }
}

static uint32_t *find_set(const struct store *store, const struct item *items, size_t count) {
    for (size_t i = hash_items(items, count);; i++) {
        uint32_t *slot = &store->slots[i & store->slot_mask];
        const struct set *set = &store->sets[*slot];
        if (!*slot || (set->count == count &&
                       !memcmp(store->items.data + set->first, items, count * sizeof *items)))
            return slot;
    }
}

static bool make_room_for_set(struct store *store, quern_error *error) {
    if (!mem_reserve(&store->sets, &store->set_capacity, store->set_count + 1, sizeof *store->sets,
                     error))
        return false;
    if (2 * store->set_count < store->slot_mask)
        return true;
    free(store->slots);
    store->slot_mask = hash_mask(3 * store->set_count + 64);
    if (!(store->slots = mem_alloc(store->slot_mask + 1, sizeof *store->slots, error)))
        return false;
    for (uint32_t i = 1; i < store->set_count; i++)
        *find_set(store, store->items.data + store->sets[i].first, store->sets[i].count) = i;
    return true;
}

static void gather(struct automaton *automaton, struct item item) {
    push(automaton, &automaton->gathered, item);
}

static void gather_set(struct automaton *automaton, uint32_t index) {
    struct set set = automaton->store.sets[index];
    for (uint32_t i = 0; i < set.count; i++)
        gather(automaton, automaton->store.items.data[set.first + i]);
}

/* The set of the items gathered since the last call. */
static uint32_t gathered_set(struct automaton *automaton) {
    struct store *store = &automaton->store;
    struct item *items = automaton->gathered.data;
    size_t total = automaton->gathered.count, count = 1;
    automaton->gathered.count = 0;
    if (!total || automaton->failed ||
        !succeeds(automaton, make_room_for_set(store, &automaton->error)))
        return DEAD;
    sort_items(items, total);
    for (size_t i = 1; i < total; i++)
        if (compare_items(&items[i], &items[count - 1]))
            items[count++] = items[i];
    uint32_t *slot = find_set(store, items, count);
    if (*slot)
        return *slot;
    store->sets[store->set_count] = (struct set){store->items.count, count, 0};
    for (size_t i = 0; i < count; i++)
        if (!push(automaton, &store->items, items[i]))
            return DEAD;
    return *slot = (uint32_t)store->set_count++;
}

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
    struct set set = automaton->store.sets[index];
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

static uint32_t seen_total(const struct store *store, uint32_t seen) {
    struct set set = store->sets[seen];
    return set.count ? store->items.data[set.first + set.count - 1].count : 0;
}

static uint32_t seen_with(struct automaton *automaton, uint32_t seen, uint32_t member) {
    const struct node *permutation = &automaton->nodes[automaton->nodes[member].next];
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
static bool is_seen(const struct store *store, uint32_t seen, uint32_t member, uint32_t *left) {
    bool found =
        *left > 1 && store->items.data[store->sets[seen].first + *left - 2].count == member;
    *left -= found;
    return found;
}

struct prospect {
    uint32_t missing; /* of the required members */
    bool takes_optional;
};

static struct prospect prospect_of(struct automaton *automaton, const struct node *permutation,
                                   uint32_t seen) {
    const struct node *nodes = automaton->nodes;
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
    const struct node *nodes = automaton->nodes, *permutation = &nodes[item.node];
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
    const struct node *permutation = &automaton->nodes[automaton->nodes[item.node].next];
    uint32_t seen = seen_with(automaton, item.count, item.node);
    struct prospect prospect = prospect_of(automaton, permutation, seen);
    if (!prospect.missing && seen_total(&automaton->store, seen) >= permutation->low)
        reach(automaton, item_at(permutation->next, item.returns, 0));
    if (prospect.missing || prospect.takes_optional)
        call(automaton, permutation->second, index, seen);
}

/* A budget is counted in the item that the rule returns to, which calls at a rule's end pass on. */
static void spend_budget(struct automaton *automaton, struct item item) {
    const struct node *node = &automaton->nodes[item.node];
    struct set set = automaton->store.sets[item.returns];
    for (uint32_t i = 0; i < set.count; i++) {
        struct item caller = automaton->store.items.data[set.first + i];
        const struct node *budget = &automaton->nodes[caller.node];
        if (budget->kind != NODE_BUDGET || caller.count++ + node->low <= budget->high)
            gather(automaton, caller);
    }
    uint32_t returns = gathered_set(automaton);
    if (returns != DEAD)
        reach(automaton, item_at(node->next, returns, 0));
}

static void follow(struct automaton *automaton, uint32_t index) {
    struct item item = automaton->reached.data[index];
    const struct node *node = &automaton->nodes[item.node];
    switch (node->kind) {
    case NODE_RETURN:
        reach_set(automaton, item.returns);
        break;
    case NODE_CHOICE:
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
    const struct node *node = &automaton->nodes[item.node];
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

static struct moves *add_moves(struct automaton *automaton) {
    struct store *store = &automaton->store;
    bool ok = bytes_of(store) < MAX_BYTES ||
              FAIL(&automaton->error, "the grammar needs more than %d MiB", MAX_BYTES >> 20);
    if (!succeeds(automaton,
                  ok && mem_reserve(&store->moves, &store->moves_capacity, store->moves_count + 1,
                                    sizeof *store->moves, &automaton->error)))
        return NULL;
    struct moves *moves = &store->moves[store->moves_count++];
    *moves = (struct moves){.first = store->items.count};
    memset(moves->after, 0xff, sizeof moves->after);
    return moves;
}

const struct moves *automaton_moves(struct automaton *automaton, uint32_t state) {
    struct store *store = &automaton->store;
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
        const struct node *node = &automaton->nodes[item.node];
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
        const struct node *node = &automaton->nodes[item.node];
        if (node->low == (uint32_t)token ? node->kind == NODE_TOKEN
                                         : node->kind == NODE_OTHER_TOKEN && may_be_other)
            gather(automaton, item_at(node->next, item.returns, 0));
    }
    gather_set(automaton, by_text);
    return gathered_set(automaton);
}

/* The whole */

/* Set 0 is DEAD, and moves 0 stand for those not yet found. */
static bool open_store(struct automaton *automaton) {
    struct store *store = &automaton->store;
    *store = (struct store){0};
    if (!succeeds(automaton, make_room_for_set(store, &automaton->error)))
        return false;
    store->sets[store->set_count++] = (struct set){0};
    return add_moves(automaton) != NULL;
}

static void free_store(struct store *store) {
    free(store->items.data);
    free(store->sets);
    free(store->moves);
    free(store->slots);
}

uint32_t automaton_start(struct automaton *automaton, const struct syntax *syntax) {
    *automaton = (struct automaton){syntax->nodes, syntax->count, .max_work = TOKEN_WORK};
    open_store(automaton);
    gather(automaton, item_at(NODE_ACCEPT, DEAD, 0));
    gather(automaton, item_at(syntax->root, gathered_set(automaton), 0));
    return gathered_set(automaton);
}

void automaton_free(struct automaton *automaton) {
    free_store(&automaton->store);
    free(automaton->reached.data);
    free(automaton->gathered.data);
    free(automaton->calls.data);
    free(automaton->visits);
}

static bool counts_members(const struct automaton *automaton, struct item item) {
    enum node_kind kind = automaton->nodes[item.node].kind;
    return kind == NODE_PERMUTATION || kind == NODE_MEMBER;
}

/* A set refers only to earlier ones, so one pass down marks those in use, and one up copies them.
 * The old sets' `moves` hold the marks, and then the new numbers. */
bool automaton_settle(struct automaton *automaton, uint32_t *state) {
    struct store old = automaton->store;
    automaton->work = 0;
    if (bytes_of(&old) < 2 * automaton->kept_bytes + SPARE_BYTES)
        return false;
    for (uint32_t i = 0; i <= *state; i++)
        old.sets[i].moves = i == *state;
    for (struct set *set = old.sets + *state; set > old.sets; set--)
        for (uint32_t i = 0; set->moves && i < set->count; i++) {
            struct item item = old.items.data[set->first + i];
            old.sets[item.returns].moves = true;
            if (counts_members(automaton, item))
                old.sets[item.count].moves = true;
        }
    old.sets[DEAD].moves = DEAD;
    open_store(automaton);
    for (struct set *set = old.sets + 1; set <= old.sets + *state; set++) {
        for (uint32_t i = 0; set->moves && i < set->count; i++) {
            struct item item = old.items.data[set->first + i];
            item.returns = old.sets[item.returns].moves;
            if (counts_members(automaton, item))
                item.count = old.sets[item.count].moves;
            gather(automaton, item);
        }
        set->moves = gathered_set(automaton);
        automaton->work = 0;
    }
    *state = old.sets[*state].moves;
    free_store(&old);
    automaton->kept_bytes = bytes_of(&automaton->store);
    return true;
}
