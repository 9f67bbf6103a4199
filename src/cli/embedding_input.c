#include "cli/embedding_input.h"

#include <ctype.h>

enum { MAX_PARTS = 2 };

/* A text, or a query and a document. */
struct parts {
    struct slice part[MAX_PARTS];
    size_t count;
};

struct tokens {
    quern_token *items;
    size_t count, second_start;
};

/* Moves what precedes the first separator, or else all, from `rest` to `piece`. */
static bool split_off(struct slice *rest, struct slice separator, struct slice *piece) {
    const char *at =
        separator.size ? memmem(rest->data, rest->size, separator.data, separator.size) : NULL;
    *piece = slice_range(*rest, 0, at ? (size_t)(at - rest->data) : rest->size);
    *rest = slice_range(*rest, piece->size + (at ? separator.size : 0), rest->size);
    return at != NULL;
}

static bool tokenize(const struct embedding_rules *rules, struct parts parts, struct tokens *tokens,
                     quern_error *error) {
    const struct slice *part = parts.part;
    if (parts.count == MAX_PARTS)
        return quern_tokenize_pair(rules->tokenizer, part[0].data, part[0].size, part[1].data,
                                   part[1].size, &tokens->items, &tokens->count,
                                   &tokens->second_start, error);
    return quern_tokenize(rules->tokenizer, part->data, part->size,
                          QUERN_ADD_SPECIAL | (rules->parse_special ? QUERN_PARSE_SPECIAL : 0),
                          &tokens->items, &tokens->count, error);
}

/* Where a part's own tokens are, among the special ones. */
struct extent {
    size_t end, length;
};

/* Whatever frames a part is what remains when the part is empty. */
static bool locate(const struct embedding_rules *rules, struct parts parts, size_t index,
                   const struct tokens *whole, struct extent *extent, quern_error *error) {
    struct tokens rest = {0};
    parts.part[index].size = 0;
    if (!tokenize(rules, parts, &rest, error))
        return false;
    *extent = (struct extent){whole->count, whole->count - min_size(rest.count, whole->count)};
    while (extent->end > extent->length &&
           whole->items[extent->end - 1] == rest.items[--rest.count])
        extent->end--;
    quern_free(rest.items);
    return true;
}

static void keep_start(struct tokens *tokens, struct extent extent, size_t kept) {
    size_t removed = extent.length - kept;
    memmove(tokens->items + extent.end - removed, tokens->items + extent.end,
            (tokens->count - extent.end) * sizeof *tokens->items);
    tokens->count -= removed;
    if (tokens->second_start >= extent.end)
        tokens->second_start -= removed;
}

/* The longer part is cut first, as in Hugging Face's tokenizers. */
static bool cut_to_limit(const struct embedding_rules *rules, struct parts parts,
                         struct tokens *tokens, quern_error *error) {
    struct extent extents[MAX_PARTS] = {{0}};
    for (size_t i = 0; i < parts.count; i++)
        if (!locate(rules, parts, i, tokens, &extents[i], error))
            return false;
    size_t excess = tokens->count - rules->limit, own = extents[0].length + extents[1].length;
    if (own <= excess)
        return FAIL(error, "its special tokens alone fill the context of %zu", rules->limit);
    size_t room = own - excess, shorter = extents[1].length < extents[0].length, kept[MAX_PARTS];
    kept[shorter] = min_size(extents[shorter].length, room / 2);
    kept[1 - shorter] = room - kept[shorter];
    /* A rerank template may put the document first. */
    size_t later = extents[1].end > extents[0].end;
    keep_start(tokens, extents[later], kept[later]);
    keep_start(tokens, extents[1 - later], kept[1 - later]);
    return true;
}

static bool read_text(struct embedding_input *input, struct slice source,
                      const struct embedding_rules *rules, struct tokens *tokens,
                      quern_error *error) {
    struct parts parts = {.part[1] = source};
    parts.count = 1 + (size_t)split_off(&parts.part[1], rules->pair_separator, &parts.part[0]);
    input->pairs += parts.count - 1;
    if (!tokenize(rules, parts, tokens, error))
        return false;
    if (tokens->count <= rules->limit)
        return tokens->count || FAIL(error, "it is empty, and this model adds no token to a text");
    input->truncated++;
    return rules->truncate ? cut_to_limit(rules, parts, tokens, error)
                           : FAIL(error,
                                  "its %zu tokens exceed the available context size of %zu; "
                                  "--truncate cuts it",
                                  tokens->count, rules->limit);
}

static bool add_text(struct embedding_input *input, struct slice source,
                     const struct embedding_rules *rules, quern_error *error) {
    size_t count = input->count + 1;
    if (!mem_reserve(&input->texts, &input->text_capacity, count, sizeof *input->texts, error) ||
        !mem_reserve(&input->sources, &input->source_capacity, count, sizeof source, error))
        return false;
    struct tokens tokens = {0};
    bool ok = read_text(input, source, rules, &tokens, error);
    input->sources[input->count] = source;
    input->texts[input->count++] = (quern_text){tokens.items, tokens.count, tokens.second_start};
    input->tokens += tokens.count;
    return ok || FAIL_IN(error, "%s %zu",
                         slice_equals(rules->separator, slice_of("\n")) ? "line" : "text", count);
}

bool embedding_input_read(struct embedding_input *input, struct slice contents,
                          const struct embedding_rules *rules, quern_error *error) {
    const char *end = contents.data + contents.size;
    while (end > contents.data && isspace((unsigned char)end[-1]))
        end--;
    while (contents.data < end) {
        struct slice source;
        split_off(&contents, rules->separator, &source);
        if (!add_text(input, source, rules, error))
            return false;
    }
    return input->count || FAIL(error, "there is no text to embed");
}

void embedding_input_free(struct embedding_input *input) {
    for (size_t i = 0; i < input->count; i++)
        quern_free((void *)input->texts[i].tokens);
    free(input->texts);
    free(input->sources);
}
