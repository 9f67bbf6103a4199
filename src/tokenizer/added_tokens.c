#include "tokenizer/added_tokens.h"

bool added_tokens_add(struct added_tokens *set, struct added_token token, struct slice name,
                      quern_error *error) {
    if (!name.size)
        return true;
    if (!mem_reserve(&set->items, &set->capacity, set->count + 1, sizeof token, error) ||
        !(token.name = mem_copy_string(name.data, name.size, error)))
        return false;
    token.size = name.size;
    set->items[set->count++] = token;
    set->first_bytes[(uint8_t)name.data[0]] = true;
    return true;
}

static int compare_names(const void *a, const void *b) {
    const struct added_token *left = a, *right = b;
    int order = memcmp(left->name, right->name, min_size(left->size, right->size));
    order = order ? order : (left->size > right->size) - (left->size < right->size);
    return order ? order : left->token - right->token;
}

void added_tokens_sort(struct added_tokens *set) {
    if (set->count)
        qsort(set->items, set->count, sizeof *set->items, compare_names);
}

void added_tokens_free(struct added_tokens *set) {
    for (size_t i = 0; i < set->count; i++)
        free(set->items[i].name);
    free(set->items);
}

/* Among names that agree before `depth`, the first whose byte there is at least `byte`. */
static const struct added_token *
lower_bound(const struct added_token *low, const struct added_token *high, size_t depth, int byte) {
    while (low < high) {
        const struct added_token *middle = low + (high - low) / 2;
        if (middle->size > depth && (uint8_t)middle->name[depth] >= byte)
            high = middle;
        else
            low = middle + 1;
    }
    return low;
}

static const struct added_token *longest_at(const struct added_tokens *set, struct slice text,
                                            size_t start, added_token_filter *accepts,
                                            const void *user) {
    const struct added_token *low = set->items, *high = low + set->count, *longest = NULL;
    for (size_t depth = 0; low < high && start + depth < text.size; depth++) {
        int byte = (uint8_t)text.data[start + depth];
        low = lower_bound(low, high, depth, byte);
        high = lower_bound(low, high, depth, byte + 1);
        if (low < high && low->size == depth + 1 && accepts(user, low, start))
            longest = low;
    }
    return longest;
}

static bool touches_word(struct slice text, size_t start, size_t end) {
    return (start && character_is_word(character_before(text, start))) ||
           (end < text.size && character_is_word(character_at(text, end)));
}

static bool strips(const struct added_token *token, struct character character) {
    return character_is_space(character) && (!token->strips_ascii || character.size == 1);
}

struct added_match added_tokens_find(const struct added_tokens *set, struct slice text, size_t from,
                                     added_token_filter *accepts, const void *user) {
    for (size_t start = from; start < text.size; start++) {
        if (!set->first_bytes[(uint8_t)text.data[start]])
            continue;
        const struct added_token *token = longest_at(set, text, start, accepts, user);
        if (!token)
            continue;
        size_t end = start + token->size;
        if (token->single_word && touches_word(text, start, end)) {
            start = end - 1;
            continue;
        }
        while (token->lstrip && start > from && strips(token, character_before(text, start)))
            start = max_size(from, start - character_before(text, start).size);
        while (token->rstrip && end < text.size && strips(token, character_at(text, end)))
            end += character_at(text, end).size;
        return (struct added_match){token, start, end};
    }
    return (struct added_match){NULL, text.size, text.size};
}
