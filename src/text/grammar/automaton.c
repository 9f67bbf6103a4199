#include "text/grammar/automaton.h"

/* Work counts the items handled. One state may take only a little more than the grammar's size
 * explains, so that ambiguity that grows with the text fails long before it gets slow. */
enum { TOKEN_WORK = 1 << 23, STATE_WORK = 1 << 16, STATE_WORK_PER_NODE = 16 };
/* The store is tidied when it holds this much more than twice what was in use. */
enum { SPARE_BYTES = 4 << 20, MAX_BYTES = 256 << 20 };

struct visit {
    uint32_t round, index;
};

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
                    (automaton->work += work) <= automaton->most_work ||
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
    qsort(items, total, sizeof *items, compare_items);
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

/* A call waits in `calls` as the node to start at, and in `returns` the index of its caller. */
static void follow(struct automaton *automaton, uint32_t index) {
    struct item item = automaton->reached.data[index];
    const struct node *node = &automaton->nodes[item.node];
    bool repeats = node->kind == NODE_REPEAT;
    if (node->kind == NODE_RETURN)
        reach_set(automaton, item.returns);
    if (node->kind == NODE_CHOICE) {
        reach(automaton, (struct item){node->first, item.returns, 0});
        reach(automaton, (struct item){node->second, item.returns, 0});
    }
    if (node->kind == NODE_EMPTY || (repeats && item.count >= node->low))
        reach(automaton, (struct item){node->next, item.returns, 0});
    if (node->kind == NODE_CALL || (repeats && item.count < node->high))
        push(automaton, &automaton->calls, (struct item){node->first, index, 0});
}

static void gather_return(struct automaton *automaton, uint32_t index) {
    struct item item = automaton->reached.data[index];
    const struct node *node = &automaton->nodes[item.node];
    if (find_visit(automaton, item)->index != index)
        return;
    if (node->kind == NODE_REPEAT && item.count + 1 < node->high) {
        item.count += node->high != UNBOUNDED || item.count < node->low;
        gather(automaton, item);
    } else if (node->next == NODE_RETURN) {
        gather_set(automaton, item.returns); /* so that right recursion does not pile up */
    } else {
        gather(automaton, (struct item){node->next, item.returns, 0});
    }
}

static void make_calls(struct automaton *automaton) {
    struct item *calls = automaton->calls.data;
    size_t count = automaton->calls.count;
    if (count)
        qsort(calls, count, sizeof *calls, compare_items);
    for (size_t i = 0; i < count && !automaton->failed; i++) {
        gather_return(automaton, calls[i].returns);
        if (automaton->gathered.count && (i + 1 == count || calls[i + 1].node != calls[i].node))
            reach(automaton, (struct item){calls[i].node, gathered_set(automaton), 0});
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
    automaton->most_work = min_size(TOKEN_WORK, automaton->work + STATE_WORK +
                                                    STATE_WORK_PER_NODE * automaton->node_count);
    reach_set(automaton, state);
    for (uint32_t i = 0; i < reached->count; i++) {
        follow(automaton, i);
        if (i + 1 == reached->count)
            make_calls(automaton);
    }
    automaton->most_work = TOKEN_WORK;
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
            gather(automaton, (struct item){node->next, item.returns, 0});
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
            gather(automaton, (struct item){node->next, item.returns, 0});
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
    *automaton = (struct automaton){syntax->nodes, syntax->count, .most_work = TOKEN_WORK};
    open_store(automaton);
    gather(automaton, (struct item){NODE_ACCEPT, DEAD, 0});
    gather(automaton, (struct item){syntax->root, gathered_set(automaton), 0});
    return gathered_set(automaton);
}

void automaton_free(struct automaton *automaton) {
    free_store(&automaton->store);
    free(automaton->reached.data);
    free(automaton->gathered.data);
    free(automaton->calls.data);
    free(automaton->visits);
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
        for (uint32_t i = 0; set->moves && i < set->count; i++)
            old.sets[old.items.data[set->first + i].returns].moves = true;
    old.sets[DEAD].moves = DEAD;
    open_store(automaton);
    for (struct set *set = old.sets + 1; set <= old.sets + *state; set++) {
        for (uint32_t i = 0; set->moves && i < set->count; i++) {
            struct item item = old.items.data[set->first + i];
            gather(automaton, (struct item){item.node, old.sets[item.returns].moves, item.count});
        }
        set->moves = gathered_set(automaton);
        automaton->work = 0;
    }
    *state = old.sets[*state].moves;
    free_store(&old);
    automaton->kept_bytes = bytes_of(&automaton->store);
    return true;
}
