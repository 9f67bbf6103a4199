/* Makes expressions in a normal form, so that each has finitely many derivatives. */
#include "grammar/regex/regex.h"

enum { MAX_WORK = 1 << 25, MAX_NODES = 1 << 19 };

bool regexes_spend(struct regexes *pool, size_t work) {
    return (pool->work += work) <= MAX_WORK && !*pool->failed;
}

static bool reserve(struct regexes *pool, struct words *words, size_t more) {
    *pool->failed = *pool->failed || !mem_reserve(&words->data, &words->capacity,
                                                  words->count + more, sizeof(regex), pool->error);
    return !*pool->failed;
}

void regexes_push(struct regexes *pool, uint32_t word) {
    if (pool->stack.count < pool->stack.capacity || reserve(pool, &pool->stack, 1))
        pool->stack.data[pool->stack.count++] = word;
}

static int compare_words(const void *left, const void *right) {
    return (int)(*(const uint32_t *)left - *(const uint32_t *)right);
}

void regexes_sort(struct regexes *pool, size_t start) {
    uint32_t *words = pool->stack.data;
    if (pool->stack.count < start + 2)
        return;
    pool->work += 4 * (pool->stack.count - start);
    qsort(words + start, pool->stack.count - start, sizeof *words, compare_words);
    size_t end = start + 1;
    for (size_t i = end; i < pool->stack.count; i++)
        if (words[i] != words[end - 1])
            words[end++] = words[i];
    pool->stack.count = end;
}

/* Storing */

static bool has_words(const struct regex_node *node) {
    return node->kind == KIND_SET || node->kind == KIND_UNION;
}

static regex *find_slot(const struct regexes *pool, const struct regex_node *node) {
    const uint32_t own[] = {node->first, node->second, node->low, node->high};
    const uint32_t *key = has_words(node) ? pool->words.data + node->first : own;
    size_t size = has_words(node) ? node->second : COUNT_OF(own);
    uint64_t hash = node->kind;
    for (size_t i = 0; i < size; i++)
        hash = hash * 0x100000001b3u + key[i];
    for (size_t i = hash_mix(hash);; i++) {
        regex *slot = &pool->slots[i & pool->slot_mask];
        const struct regex_node *other = &pool->nodes[*slot];
        if (!*slot ||
            (other->kind == node->kind && other->second == node->second &&
             other->low == node->low && other->high == node->high &&
             (has_words(node) ? !memcmp(pool->words.data + other->first, key, size * sizeof *key)
                              : other->first == node->first)))
            return slot;
    }
}

static bool make_room(struct regexes *pool) {
    if (!mem_reserve(&pool->nodes, &pool->capacity, pool->count + 1, sizeof *pool->nodes,
                     pool->error))
        return false;
    if (2 * pool->count < pool->slot_mask)
        return true;
    free(pool->slots);
    pool->slot_mask = hash_mask(3 * pool->count + 64);
    if (!(pool->slots = mem_alloc(pool->slot_mask + 1, sizeof *pool->slots, pool->error)))
        return false;
    for (regex i = REGEX_ANY; i < pool->count; i++)
        *find_slot(pool, &pool->nodes[i]) = i;
    return true;
}

/* A node's words wait just past the end of the pool's. */
static regex store(struct regexes *pool, struct regex_node node) {
    if (!regexes_spend(pool, 1) || node.depth > MAX_REGEX_DEPTH || pool->count == MAX_NODES ||
        (*pool->failed = !make_room(pool)))
        return REGEX_UNKNOWN;
    regex *slot = find_slot(pool, &node);
    if (*slot)
        return *slot;
    node.derived_by = -1;
    pool->words.count += has_words(&node) ? node.second : 0;
    pool->nodes[pool->count] = node;
    return *slot = (regex)pool->count++;
}

static regex store_pushed(struct regexes *pool, struct regex_node node, size_t start) {
    node.first = (uint32_t)pool->words.count;
    node.second = (uint32_t)(pool->stack.count - start);
    pool->stack.count = start;
    if (!regexes_spend(pool, node.second) || !reserve(pool, &pool->words, node.second))
        return REGEX_UNKNOWN;
    memcpy(pool->words.data + node.first, pool->stack.data + start, node.second * sizeof(regex));
    return store(pool, node);
}

bool regexes_open(struct regexes *pool, bool *failed, quern_error *error) {
    *pool = (struct regexes){.failed = failed, .error = error};
    if (*failed || (*failed = !mem_reserve(&pool->nodes, &pool->capacity, REGEX_ANY,
                                           sizeof *pool->nodes, error)))
        return false;
    pool->nodes[REGEX_UNKNOWN] = (struct regex_node){.longest = UNBOUNDED};
    pool->nodes[REGEX_NOTHING] = (struct regex_node){.shortest = UNBOUNDED, .plain = true};
    pool->nodes[REGEX_EMPTY] = (struct regex_node){.nullable = true, .plain = true};
    pool->count = REGEX_ANY;
    static const uint32_t any[] = {0, 0xd7ff, 0xe000, LAST_CHARACTER};
    for (size_t i = 0; i < COUNT_OF(any); i++)
        regexes_push(pool, any[i]);
    return regex_repeat(pool, regex_set(pool, 0), 0, UNBOUNDED) == REGEX_ALL;
}

void regexes_free(struct regexes *pool) {
    free(pool->nodes);
    free(pool->slots);
    free(pool->words.data);
    free(pool->stack.data);
}

/* Making */

regex regex_set(struct regexes *pool, size_t start) {
    struct regex_node node = {.kind = KIND_SET, .shortest = 1, .longest = 1, .plain = true};
    return pool->stack.count == start ? REGEX_NOTHING : store_pushed(pool, node, start);
}

regex regex_range(struct regexes *pool, int32_t low, int32_t high) {
    size_t start = pool->stack.count;
    if (low > high)
        return REGEX_NOTHING;
    regexes_push(pool, (uint32_t)low);
    regexes_push(pool, (uint32_t)high);
    return regex_set(pool, start);
}

regex regex_text(struct regexes *pool, struct slice text) {
    regex rest = REGEX_EMPTY;
    while (text.size && rest) {
        struct character last = character_before(text, text.size);
        text.size -= last.size;
        rest = last.code < 0 ? REGEX_UNKNOWN
                             : regex_then(pool, regex_range(pool, last.code, last.code), rest);
    }
    return rest;
}

regex regex_union(struct regexes *pool, size_t start) {
    struct words *stack = &pool->stack;
    size_t kept = start;
    if (!regexes_spend(pool, 1)) {
        stack->count = start;
        return REGEX_UNKNOWN;
    }
    for (size_t i = start; i < stack->count; i++) {
        regex operand = stack->data[i];
        const struct regex_node *node = &pool->nodes[operand];
        for (uint32_t j = 0; node->kind == KIND_UNION && j < node->second; j++)
            regexes_push(pool, pool->words.data[node->first + j]);
        if (node->kind != KIND_UNION && operand != REGEX_NOTHING)
            stack->data[kept++] = operand;
    }
    stack->count = kept;
    regexes_sort(pool, start);
    struct regex_node node = {.kind = KIND_UNION, .shortest = UNBOUNDED, .plain = true};
    for (size_t i = start; i < stack->count; i++) {
        regex id = stack->data[i];
        if (id == REGEX_UNKNOWN || id == REGEX_ALL || stack->count == start + 1) {
            stack->count = start;
            return id;
        }
        const struct regex_node *operand = &pool->nodes[id];
        node.shortest = min_size(node.shortest, operand->shortest);
        node.longest = max_size(node.longest, operand->longest);
        node.depth = max_size(node.depth, operand->depth + 1);
        node.nullable |= operand->nullable;
        node.plain &= operand->plain;
    }
    return stack->count == start ? REGEX_NOTHING : store_pushed(pool, node, start);
}

regex regex_or(struct regexes *pool, regex a, regex b) {
    if (a == REGEX_NOTHING || b == REGEX_NOTHING)
        return a == REGEX_NOTHING ? b : a;
    size_t start = pool->stack.count;
    regexes_push(pool, a);
    regexes_push(pool, b);
    return regex_union(pool, start);
}

static uint32_t capped(uint64_t length) {
    return length < UNBOUNDED ? (uint32_t)length : UNBOUNDED;
}

/* Lookaheads come to the front of their sequence, in order and each once. */
regex regex_then(struct regexes *pool, regex a, regex b) {
    if (a == REGEX_NOTHING || b == REGEX_NOTHING)
        return REGEX_NOTHING;
    if (a == REGEX_EMPTY || b == REGEX_EMPTY)
        return a == REGEX_EMPTY ? b : a;
    if (!a || !b)
        return REGEX_UNKNOWN;
    struct regex_node left = pool->nodes[a], right = pool->nodes[b];
    if (b == REGEX_ALL && left.plain && left.nullable)
        return b;
    if (left.kind == KIND_SEQUENCE && !left.plain)
        return regex_then(pool, left.first, regex_then(pool, left.second, b));
    regex head = right.kind == KIND_SEQUENCE ? right.first : b;
    if (left.kind == KIND_LOOK && pool->nodes[head].kind == KIND_LOOK && head <= a)
        return head == a ? b
                         : regex_then(pool, head,
                                      regex_then(pool, a, head == b ? REGEX_EMPTY : right.second));
    return store(pool,
                 (struct regex_node){.kind = KIND_SEQUENCE,
                                     .first = a,
                                     .second = b,
                                     .shortest = capped((uint64_t)left.shortest + right.shortest),
                                     .longest = capped((uint64_t)left.longest + right.longest),
                                     .depth = max_size(left.depth, right.depth) + 1,
                                     .nullable = left.nullable && right.nullable,
                                     .plain = left.plain && right.plain});
}

regex regex_repeat(struct regexes *pool, regex operand, size_t min, size_t max) {
    if (min > max || (operand == REGEX_NOTHING && min))
        return REGEX_NOTHING;
    if (!max || operand == REGEX_NOTHING || operand == REGEX_EMPTY)
        return REGEX_EMPTY;
    if (!operand || (min == 1 && max == 1))
        return operand;
    struct regex_node node = pool->nodes[operand];
    min = node.plain && node.nullable ? 0 : min;
    return store(pool, (struct regex_node){.kind = KIND_REPEAT,
                                           .first = operand,
                                           .low = (uint32_t)min,
                                           .high = (uint32_t)max,
                                           .shortest = capped((uint64_t)node.shortest * min),
                                           .longest = capped((uint64_t)node.longest * max),
                                           .depth = node.depth + 1,
                                           .nullable = !min || node.nullable,
                                           .plain = node.plain});
}

regex regex_look(struct regexes *pool, regex rest, bool negated) {
    if (!(rest = regex_whole(pool, rest)))
        return REGEX_UNKNOWN;
    if (rest == REGEX_NOTHING || rest == REGEX_ALL)
        return (rest == REGEX_ALL) != negated ? REGEX_EMPTY : REGEX_NOTHING;
    return store(pool, (struct regex_node){.kind = KIND_LOOK,
                                           .first = rest,
                                           .low = negated,
                                           .depth = pool->nodes[rest].depth + 1,
                                           .nullable = pool->nodes[rest].nullable != negated});
}

regex regex_store_multiple(struct regexes *pool, struct regex_node node) {
    uint64_t remainder = node.second;
    for (uint32_t i = 0; i < node.low && remainder; i++)
        remainder = remainder * 10 % node.first;
    node.nullable = !remainder;
    return remainder && node.high == AFTER_POINT && !node.low ? REGEX_NOTHING : store(pool, node);
}

regex regex_multiple(struct regexes *pool, uint32_t modulus, uint32_t places, bool takes_point) {
    return regex_store_multiple(pool,
                                (struct regex_node){.kind = KIND_MULTIPLE,
                                                    .first = modulus,
                                                    .low = places,
                                                    .high = takes_point ? BEFORE_POINT : NO_POINT,
                                                    .longest = UNBOUNDED});
}

/* Whole texts */

regex regex_distribute(struct regexes *pool, regex a, regex b) {
    struct regex_node node = pool->nodes[a];
    if (node.kind != KIND_UNION)
        return regex_then(pool, a, b);
    size_t start = pool->stack.count;
    for (uint32_t i = 0; i < node.second; i++)
        regexes_push(pool, regex_then(pool, pool->words.data[node.first + i], b));
    return regex_union(pool, start);
}

/* Where nothing follows, a lookahead can often go, as those for $ do. */
regex regex_whole(struct regexes *pool, regex a) {
    struct regex_node node = pool->nodes[a];
    if (node.plain)
        return a;
    if (!regexes_spend(pool, 1))
        return REGEX_UNKNOWN;
    if (node.kind == KIND_LOOK)
        return node.nullable ? REGEX_EMPTY : REGEX_NOTHING;
    if (node.kind == KIND_UNION) {
        size_t start = pool->stack.count;
        for (uint32_t i = 0; i < node.second; i++)
            regexes_push(pool, regex_whole(pool, pool->words.data[node.first + i]));
        return regex_union(pool, start);
    }
    if (node.kind != KIND_SEQUENCE)
        return a;
    struct regex_node head = pool->nodes[node.first];
    regex rest = regex_whole(pool, node.second);
    if (!rest)
        return REGEX_UNKNOWN;
    if (head.kind == KIND_LOOK && head.first == rest)
        return head.low ? REGEX_NOTHING : rest;
    if (head.kind == KIND_LOOK && !head.low && rest == REGEX_ALL)
        return head.first;
    if (head.kind == KIND_LOOK && !head.low && head.first == REGEX_EMPTY)
        return pool->nodes[rest].nullable ? REGEX_EMPTY : REGEX_NOTHING;
    if (rest == REGEX_EMPTY || (head.kind == KIND_UNION && !head.plain && rest == REGEX_ALL))
        return regex_whole(pool, regex_distribute(pool, node.first, rest));
    return rest == node.second ? a : regex_then(pool, node.first, rest);
}

regex regex_and(struct regexes *pool, regex a, regex b) {
    return regex_whole(pool, regex_then(pool, regex_look(pool, b, false), a));
}

regex regex_without(struct regexes *pool, regex a, regex b) {
    return regex_whole(pool, regex_then(pool, regex_look(pool, b, true), a));
}
