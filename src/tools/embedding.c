#include "tools/embedding.h"

#include "base/memory.h"
#include "base/portable_math.h"

#include <math.h>

#define INT16_RANGE 32760.0

bool embedding_tokenize(const struct embedding_source *source, struct embedding_tokens *tokens,
                        quern_error *error) {
    const struct slice *part = source->part;
    if (source->count == MAX_EMBEDDING_PARTS)
        return quern_tokenize_pair(source->tokenizer, part[0].data, part[0].size, part[1].data,
                                   part[1].size, &tokens->items, &tokens->count,
                                   &tokens->second_start, error);
    return quern_tokenize(source->tokenizer, part->data, part->size, source->flags, &tokens->items,
                          &tokens->count, error);
}

/* Where a part's own tokens are, among the special ones. */
struct token_extent {
    size_t end, length;
};

/* Whatever frames a part is what remains when the part is empty. */
static bool locate(struct embedding_source source, size_t index,
                   const struct embedding_tokens *whole, struct token_extent *extent,
                   quern_error *error) {
    struct embedding_tokens rest = {0};
    source.part[index].size = 0;
    if (!embedding_tokenize(&source, &rest, error))
        return false;
    *extent = (struct token_extent){.end = whole->count,
                                    .length = whole->count - min_size(rest.count, whole->count)};
    while (extent->end > extent->length &&
           whole->items[extent->end - 1] == rest.items[--rest.count])
        extent->end--;
    quern_free(rest.items);
    return true;
}

static void shorten(struct embedding_tokens *tokens, struct token_extent extent, size_t kept,
                    bool keeps_end) {
    size_t removed = extent.length - kept, rest = keeps_end ? extent.end - kept : extent.end;
    memmove(tokens->items + rest - removed, tokens->items + rest,
            (tokens->count - rest) * sizeof *tokens->items);
    tokens->count -= removed;
    if (tokens->second_start >= extent.end)
        tokens->second_start -= removed;
}

bool embedding_truncate(const struct embedding_source *source, size_t limit, bool keeps_end,
                        struct embedding_tokens *tokens, quern_error *error) {
    struct token_extent extents[MAX_EMBEDDING_PARTS] = {{0}};
    for (size_t i = 0; i < source->count; i++)
        if (!locate(*source, i, tokens, &extents[i], error))
            return false;
    size_t excess = tokens->count - limit, own = extents[0].length + extents[1].length;
    if (own <= excess)
        return FAIL(error, "its special tokens alone fill the context of %zu", limit);
    size_t room = own - excess, shorter = extents[1].length < extents[0].length;
    size_t kept[MAX_EMBEDDING_PARTS];
    kept[shorter] = min_size(extents[shorter].length, room / 2);
    kept[1 - shorter] = room - kept[shorter];
    /* A rerank template may put the document first. */
    size_t later = extents[1].end > extents[0].end;
    shorten(tokens, extents[later], kept[later], keeps_end);
    shorten(tokens, extents[1 - later], kept[1 - later], keeps_end);
    return true;
}

double embedding_divisor(const float *row, size_t width, int32_t power) {
    double largest = 0, sum = 0;
    for (size_t i = 0; i < width; i++)
        largest = fabs((double)row[i]) > largest ? fabs((double)row[i]) : largest;
    if (power == NORMALIZE_NONE || largest == 0)
        return 1;
    if (power == NORMALIZE_INT16)
        return largest / INT16_RANGE;
    /* Relative to the largest, no power overflows. */
    for (size_t i = 0; i < width; i++) {
        double term = 1, base = fabs((double)row[i]) / largest;
        for (int32_t bits = power; bits; bits >>= 1) {
            term *= bits & 1 ? base : 1;
            base *= base;
        }
        sum += term;
    }
    return largest * portable_exp(portable_log(sum) / power);
}
