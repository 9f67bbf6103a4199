/* What is left of an expression after a character. */
#include "grammar/regex/regex.h"

static regex derive(struct regexes *pool, regex a, int32_t character);

/* What the text after the character must pass, for `a` to match nothing before it. */
static regex pass_over(struct regexes *pool, regex a, int32_t character) {
    struct regex_node node = pool->nodes[a];
    if (node.plain || node.shortest || node.kind == KIND_MULTIPLE)
        return node.nullable ? REGEX_EMPTY : REGEX_NOTHING;
    if (!regexes_spend(pool, 1))
        return REGEX_UNKNOWN;
    if (node.kind == KIND_LOOK)
        return regex_look(pool, derive(pool, node.first, character), node.low);
    if (node.kind == KIND_REPEAT)
        return node.low ? pass_over(pool, node.first, character) : REGEX_EMPTY;
    if (node.kind == KIND_SEQUENCE)
        return regex_then(pool, pass_over(pool, node.first, character),
                          pass_over(pool, node.second, character));
    size_t start = pool->stack.count;
    for (uint32_t i = 0; i < node.second; i++)
        regexes_push(pool, pass_over(pool, pool->words.data[node.first + i], character));
    return regex_union(pool, start);
}

static regex derive_set(const struct regexes *pool, struct regex_node node, uint32_t character) {
    const uint32_t *ends = pool->words.data + node.first;
    size_t low = 0, high = node.second / 2;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (character > ends[2 * middle + 1])
            low = middle + 1;
        else if (character < ends[2 * middle])
            high = middle;
        else
            return REGEX_EMPTY;
    }
    return REGEX_NOTHING;
}

static regex repeat_after(struct regexes *pool, struct regex_node node, uint32_t rounds,
                          uint32_t min) {
    return regex_repeat(pool, node.first, min,
                        node.high == UNBOUNDED ? UNBOUNDED : node.high - rounds);
}

static regex derive_repeat(struct regexes *pool, struct regex_node node, int32_t character) {
    regex begun = derive(pool, node.first, character);
    if (begun == REGEX_NOTHING)
        return begun;
    regex usual = regex_distribute(pool, begun, repeat_after(pool, node, 1, node.low - !!node.low));
    regex skipped = node.low > 1 ? pass_over(pool, node.first, character) : REGEX_NOTHING;
    if (skipped == REGEX_NOTHING)
        return usual;
    /* The rounds that are due may first match nothing, any number of times. */
    regex rest = regex_then(pool, begun, repeat_after(pool, node, 2, 0));
    return regex_or(pool, usual, regex_then(pool, skipped, rest));
}

static regex derive_multiple(struct regexes *pool, struct regex_node node, int32_t character) {
    if (character == '.' && node.high == BEFORE_POINT) {
        node.high = AFTER_POINT;
    } else if (character >= '0' && character <= '9' && (node.high != AFTER_POINT || node.low)) {
        node.second = (uint32_t)(((uint64_t)node.second * 10 + character - '0') % node.first);
        node.low -= node.high == AFTER_POINT;
    } else if (character != '0') {
        return REGEX_NOTHING;
    }
    return regex_store_multiple(pool, node);
}

static regex derive_anew(struct regexes *pool, struct regex_node node, int32_t character) {
    size_t start = pool->stack.count;
    switch (node.kind) {
    case KIND_SET:
        return derive_set(pool, node, (uint32_t)character);
    case KIND_UNION:
        for (uint32_t i = 0; i < node.second; i++)
            regexes_push(pool, derive(pool, pool->words.data[node.first + i], character));
        return regex_union(pool, start);
    case KIND_SEQUENCE: {
        regex within = regex_distribute(pool, derive(pool, node.first, character), node.second);
        regex skipped = pass_over(pool, node.first, character);
        if (skipped == REGEX_NOTHING)
            return within;
        return regex_or(pool, within,
                        regex_then(pool, skipped, derive(pool, node.second, character)));
    }
    case KIND_REPEAT:
        return derive_repeat(pool, node, character);
    case KIND_MULTIPLE:
        return derive_multiple(pool, node, character);
    default:
        return REGEX_NOTHING;
    }
}

static regex derive(struct regexes *pool, regex a, int32_t character) {
    if (!a || !regexes_spend(pool, 1))
        return REGEX_UNKNOWN;
    if (a < REGEX_ANY)
        return REGEX_NOTHING;
    if (pool->nodes[a].derived_by != character) {
        regex derivative = derive_anew(pool, pool->nodes[a], character);
        pool->nodes[a].derivative = derivative;
        pool->nodes[a].derived_by = character;
    }
    return pool->nodes[a].derivative;
}

regex regex_after(struct regexes *pool, regex a, int32_t character) {
    return regex_whole(pool, derive(pool, a, character));
}

regex regex_match(struct regexes *pool, regex a, struct slice text) {
    for (size_t at = 0; at < text.size && a > REGEX_NOTHING && a != REGEX_ALL;) {
        struct character next = character_at(text, at);
        a = next.code < 0 ? REGEX_UNKNOWN : regex_after(pool, a, next.code);
        at += next.size;
    }
    return !a ? REGEX_UNKNOWN : pool->nodes[a].nullable ? REGEX_EMPTY : REGEX_NOTHING;
}
