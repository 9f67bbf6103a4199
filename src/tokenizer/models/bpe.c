/* Byte-pair encoding, by a list of merges or by SentencePiece's scores. */
#include "tokenizer/models/models.h"

#include "base/bytes.h"
#include "os/text.h"

struct bpe_merge {
    quern_token left, right, result;
};

/* A stretch of the word, in a linked list. One that was merged into its left has an end of 0. */
struct symbol {
    int32_t start, end, previous, next;
    quern_token token;
};

/* A pair that could merge, unless either half has changed since. */
struct merge_candidate {
    uint64_t order; /* the rank, then the index of the left symbol */
    int32_t end;
    quern_token token;
};

/* Loading */

static int32_t *find_slot(const struct word_model *model, quern_token left, quern_token right) {
    for (size_t i = hash_mix((uint64_t)left << 32 | (uint32_t)right);; i++) {
        int32_t *slot = &model->slots[i & model->slot_mask];
        if (*slot < 0 || (model->merges[*slot].left == left && model->merges[*slot].right == right))
            return slot;
    }
}

/* Reads "LEFT RIGHT". A token that the vocabulary lacks becomes QUERN_NO_TOKEN. */
static bool parse_merge(const struct vocabulary *vocabulary, struct slice text,
                        struct buffer *joined, struct bpe_merge *merge, quern_error *error) {
    const char *space = text.size > 2 ? memchr(text.data + 1, ' ', text.size - 2) : NULL;
    if (!space)
        return FAIL(error, "tokenizer.ggml.merges holds \"%.100s\", which is no pair", text.data);
    size_t cut = (size_t)(space - text.data);
    struct slice left = slice_range(text, 0, cut), right = slice_range(text, cut + 1, text.size);
    joined->size = 0;
    if (!buffer_append(joined, left.data, left.size, error) ||
        !buffer_append(joined, right.data, right.size, error))
        return false;
    *merge =
        (struct bpe_merge){vocabulary_find(vocabulary, left), vocabulary_find(vocabulary, right),
                           vocabulary_find(vocabulary, slice_of_buffer(joined))};
    return true;
}

static bool index_merges(struct word_model *model, const struct meta_string *texts, size_t count,
                         const quern_reporter *reporter, quern_error *error) {
    struct buffer joined = {0};
    size_t useless = 0;
    bool ok = true;
    for (size_t i = 0; ok && i < count; i++) {
        struct bpe_merge *merge = &model->merges[i];
        ok = parse_merge(model->vocabulary, (struct slice){texts[i].data, texts[i].size}, &joined,
                         merge, error);
        if (merge->left < 0 || merge->right < 0 || merge->result < 0)
            useless++;
        else if (ok && !vocabulary_is_control(model->vocabulary, merge->result))
            *find_slot(model, merge->left, merge->right) = (int32_t)i;
    }
    if (ok && useless)
        report_warning(reporter, "ignoring %zu merges of tokens that are not in the vocabulary",
                       useless);
    buffer_free(&joined);
    return ok;
}

static bool load_merges(struct word_model *model, const struct metadata *meta,
                        const quern_reporter *reporter, quern_error *error) {
    const struct meta_entry *entry = NULL;
    if (!meta_get_array(meta, "tokenizer.ggml.merges", META_STRING, &entry, error))
        return false;
    if (!entry || entry->count > INT32_MAX)
        return FAIL(error, "tokenizer.ggml.merges is missing");
    model->slot_mask =
        hash_mask(2 * entry->count); /* most searches are for pairs that are absent */
    if (!(model->merges = mem_alloc(entry->count, sizeof *model->merges, error)) ||
        !(model->slots = mem_alloc(model->slot_mask + 1, sizeof *model->slots, error)))
        return false;
    memset(model->slots, 0xff, (model->slot_mask + 1) * sizeof *model->slots);
    return index_merges(model, entry->values, entry->count, reporter, error);
}

static const char *find_mark(const char *from, struct slice text) {
    return os_find_bytes(from, (size_t)(text.data + text.size - from), SPACE_MARK,
                         strlen(SPACE_MARK));
}

bool bpe_load(struct word_model *model, const struct metadata *meta, const quern_reporter *reporter,
              quern_error *error) {
    const struct vocabulary *vocabulary = model->vocabulary;
    for (quern_token token = 0; !vocabulary->byte_level && token < vocabulary->count; token++) {
        struct slice spelling = string_at(&vocabulary->spellings, token);
        for (const char *at = spelling.data; spelling.size && (at = find_mark(at + 1, spelling));)
            model->joins_mark[(uint8_t)at[-1]] = true;
    }
    return model->spec->algorithm != ALGORITHM_MERGES || load_merges(model, meta, reporter, error);
}

/* Encoding */

static bool heap_push(struct word_scratch *scratch, struct merge_candidate candidate,
                      quern_error *error) {
    if (!mem_reserve(&scratch->heap, &scratch->heap_capacity, scratch->heap_count + 1,
                     sizeof candidate, error))
        return false;
    size_t i = scratch->heap_count++;
    for (; i && candidate.order < scratch->heap[(i - 1) / 2].order; i = (i - 1) / 2)
        scratch->heap[i] = scratch->heap[(i - 1) / 2];
    scratch->heap[i] = candidate;
    return true;
}

static struct merge_candidate heap_pop(struct word_scratch *scratch) {
    struct merge_candidate *heap = scratch->heap, top = heap[0], last = heap[--scratch->heap_count];
    size_t i = 0;
    for (size_t child = 1; child < scratch->heap_count; i = child, child = 2 * i + 1) {
        child += child + 1 < scratch->heap_count && heap[child + 1].order < heap[child].order;
        if (last.order <= heap[child].order)
            break;
        heap[i] = heap[child];
    }
    heap[i] = last;
    return top;
}

/* An integer that falls as the score rises. */
static uint32_t rank_of_score(float score) {
    uint32_t bits = float_to_bits(score + 0.0f); /* the sum makes -0 equal to 0 */
    return bits >> 31 ? bits : 0x7fffffff - bits;
}

/* The token that two neighbours merge into, or QUERN_NO_TOKEN. */
static quern_token merged_token(const struct word_model *model, struct slice word,
                                const struct symbol *left, const struct symbol *right,
                                uint32_t *rank) {
    if (model->merges) {
        int32_t index = *find_slot(model, left->token, right->token);
        *rank = (uint32_t)index;
        return index < 0 ? QUERN_NO_TOKEN : model->merges[index].result;
    }
    quern_token token = vocabulary_find(model->vocabulary,
                                        slice_range(word, (size_t)left->start, (size_t)right->end));
    if (token == QUERN_NO_TOKEN || !vocabulary_is_text(model->vocabulary, token))
        return QUERN_NO_TOKEN;
    const float *scores = model->vocabulary->scores;
    *rank = scores ? rank_of_score(scores[token]) : (uint32_t)token;
    return token;
}

/* Queues the pair that starts at symbol `index`, if it is one that merges. */
static bool consider(const struct word_model *model, struct slice word,
                     struct word_scratch *scratch, int32_t index, quern_error *error) {
    if (index < 0 || scratch->symbols[index].next < 0)
        return true;
    const struct symbol *left = &scratch->symbols[index], *right = &scratch->symbols[left->next];
    uint32_t rank = 0;
    quern_token token = merged_token(model, word, left, right, &rank);
    struct merge_candidate candidate = {(uint64_t)rank << 32 | (uint32_t)index, right->end, token};
    return token == QUERN_NO_TOKEN || heap_push(scratch, candidate, error);
}

static bool merge_symbols(const struct word_model *model, struct slice word,
                          struct word_scratch *scratch, int32_t count, quern_error *error) {
    struct symbol *symbols = scratch->symbols;
    for (int32_t i = 0; i < count; i++)
        if (!consider(model, word, scratch, i, error))
            return false;
    while (scratch->heap_count) {
        struct merge_candidate best = heap_pop(scratch);
        int32_t index = (int32_t)(best.order & INT32_MAX);
        struct symbol *left = &symbols[index];
        if (!left->end || left->next < 0 || symbols[left->next].end != best.end)
            continue;
        struct symbol *right = &symbols[left->next];
        *left = (struct symbol){left->start, right->end, left->previous, right->next, best.token};
        right->end = 0;
        scratch->last_cut = (size_t)right->start;
        if (left->next >= 0)
            symbols[left->next].previous = index;
        if (!consider(model, word, scratch, left->previous, error) ||
            !consider(model, word, scratch, index, error))
            return false;
    }
    return true;
}

static int32_t split_characters(const struct word_model *model, struct slice word,
                                struct symbol *symbols) {
    int32_t count = 0;
    for (size_t start = 0, end; start < word.size; start = end) {
        struct character character = character_at(word, start);
        end = start + character.size;
        quern_token token = vocabulary_find(model->vocabulary, slice_range(word, start, end));
        /* The tokenizers library drops these first, so that their neighbours can merge. */
        if (token == QUERN_NO_TOKEN && !model->spec->drop_unknown &&
            fallback_drops_byte(model, character))
            continue;
        symbols[count] = (struct symbol){(int32_t)start, (int32_t)end, count - 1, count + 1, token};
        count++;
    }
    if (count)
        symbols[count - 1].next = -1;
    return count;
}

/* Starts from *count symbols, and leaves the rest linked from the first. */
static bool merge_span(const struct word_model *model, struct slice word,
                       struct word_scratch *scratch, int32_t *count, quern_error *error) {
    if (word.size > INT32_MAX)
        return FAIL(error, "the text has a word of more than 2 GB");
    if (!mem_reserve(&scratch->symbols, &scratch->symbol_capacity, word.size, sizeof(struct symbol),
                     error))
        return false;
    *count = split_characters(model, word, scratch->symbols);
    return merge_symbols(model, word, scratch, *count, error);
}

bool bpe_last_merge(const struct word_model *model, struct slice word, struct word_scratch *scratch,
                    size_t *cut, quern_error *error) {
    int32_t count = 0;
    bool ok = merge_span(model, word, scratch, &count, error);
    *cut = ok && count > 1 && scratch->symbols[0].next < 0 ? scratch->last_cut : 0;
    return ok;
}

static bool encode_span(const struct word_model *model, struct slice word, size_t word_start,
                        struct word_scratch *scratch, struct token_list *tokens,
                        quern_error *error) {
    int32_t count = 0;
    bool ok = merge_span(model, word, scratch, &count, error);
    for (int32_t i = count ? 0 : -1; ok && i >= 0; i = scratch->symbols[i].next) {
        const struct symbol *symbol = &scratch->symbols[i];
        struct slice text = slice_range(word, (size_t)symbol->start, (size_t)symbol->end);
        ok = symbol->token == QUERN_NO_TOKEN ? fallback_add(model, text, word_start, tokens, error)
                                             : token_list_add(tokens, symbol->token, error);
    }
    return ok;
}

/* To SentencePiece a whole text is one word. It is faster in spans that no token can cross. */
static size_t span_size(const struct word_model *model, struct slice text) {
    for (const char *at = text.data;
         !model->vocabulary->byte_level && (at = find_mark(at + 1, text));)
        if (!model->joins_mark[(uint8_t)at[-1]])
            return (size_t)(at - text.data);
    return text.size;
}

bool bpe_encode(const struct word_model *model, struct slice word, struct word_scratch *scratch,
                struct token_list *tokens, quern_error *error) {
    bool may_be_whole =
        model->spec->ignore_merges || (model->spec->whole_line_ends && word.data[0] == '\n');
    quern_token whole = may_be_whole ? vocabulary_find(model->vocabulary, word) : QUERN_NO_TOKEN;
    if (whole != QUERN_NO_TOKEN && model->vocabulary->types[whole] == TOKEN_NORMAL)
        return token_list_add(tokens, whole, error);
    size_t word_start = tokens->count;
    for (size_t size; word.size; word = slice_range(word, size, word.size)) {
        size = span_size(model, word);
        if (!encode_span(model, slice_range(word, 0, size), word_start, scratch, tokens, error))
            return false;
    }
    return true;
}
