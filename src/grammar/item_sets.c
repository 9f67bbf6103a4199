/* Stores each of an automaton's sets of items once, and forgets those no longer in use. */
#include "grammar/item_sets.h"

enum { MAX_BYTES = 256 << 20 };

static size_t bytes_of(const struct set_store *store) {
    return store->items.count * sizeof(struct item) + store->set_count * sizeof(struct item_set) +
           store->moves_count * sizeof(struct moves);
}

/* Most sets are small, and qsort is slow to start. */
void sort_items(struct item *items, size_t count) {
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

static uint32_t *find_set(const struct set_store *store, const struct item *items, size_t count) {
    for (size_t i = hash_items(items, count);; i++) {
        uint32_t *slot = &store->slots[i & store->slot_mask];
        const struct item_set *set = &store->sets[*slot];
        if (!*slot || (set->count == count &&
                       !memcmp(store->items.data + set->first, items, count * sizeof *items)))
            return slot;
    }
}

static bool make_room_for_set(struct set_store *store, quern_error *error) {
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

void gather_set(struct automaton *automaton, uint32_t index) {
    struct item_set set = automaton->store.sets[index];
    for (uint32_t i = 0; i < set.count; i++)
        gather(automaton, automaton->store.items.data[set.first + i]);
}

uint32_t gathered_set(struct automaton *automaton) {
    struct set_store *store = &automaton->store;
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
    store->sets[store->set_count] = (struct item_set){store->items.count, count, 0};
    for (size_t i = 0; i < count; i++)
        if (!push(automaton, &store->items, items[i]))
            return DEAD;
    return *slot = (uint32_t)store->set_count++;
}

struct moves *add_moves(struct automaton *automaton) {
    struct set_store *store = &automaton->store;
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

/* Set 0 is DEAD, and moves 0 stand for those not yet found. */
bool set_store_open(struct automaton *automaton) {
    struct set_store *store = &automaton->store;
    *store = (struct set_store){0};
    if (!succeeds(automaton, make_room_for_set(store, &automaton->error)))
        return false;
    store->sets[store->set_count++] = (struct item_set){0};
    return add_moves(automaton) != NULL;
}

void set_store_free(struct set_store *store) {
    free(store->items.data);
    free(store->sets);
    free(store->moves);
    free(store->slots);
}

static bool counts_members(const struct automaton *automaton, struct item item) {
    enum node_kind kind = automaton->nodes[item.node].kind;
    return kind == NODE_PERMUTATION || kind == NODE_MEMBER;
}

/* A set refers only to earlier ones, so one pass down marks those in use, and one up copies them.
 * The old sets' `moves` hold the marks, and then the new numbers. */
bool automaton_settle(struct automaton *automaton, uint32_t *state) {
    struct set_store old = automaton->store;
    automaton->work = 0;
    if (bytes_of(&old) < 2 * automaton->kept_bytes + GRAMMAR_SPARE_BYTES)
        return false;
    for (uint32_t i = 0; i <= *state; i++)
        old.sets[i].moves = i == *state;
    for (struct item_set *set = old.sets + *state; set > old.sets; set--)
        for (uint32_t i = 0; set->moves && i < set->count; i++) {
            struct item item = old.items.data[set->first + i];
            old.sets[item.returns].moves = true;
            if (counts_members(automaton, item))
                old.sets[item.count].moves = true;
        }
    old.sets[DEAD].moves = DEAD;
    set_store_open(automaton);
    for (struct item_set *set = old.sets + 1; set <= old.sets + *state; set++) {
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
    set_store_free(&old);
    automaton->kept_bytes = bytes_of(&automaton->store);
    return true;
}
