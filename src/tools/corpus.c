#include "tools/corpus.h"

#include <string.h>

bool corpus_from_text(struct corpus *corpus, const quern_tokenizer *tokenizer,
                      const struct buffer *text, bool parse_special, size_t chunk_size,
                      quern_error *error) {
    if (chunk_size < CORPUS_MIN_CHUNK)
        return FAIL(error, "a context of %zu leaves no token to score", chunk_size);
    int flags = QUERN_ADD_SPECIAL | (parse_special ? QUERN_PARSE_SPECIAL : 0);
    size_t count;
    if (!quern_tokenize(tokenizer, text->data, text->size, flags, &corpus->tokens, &count, error))
        return false;
    corpus->chunk_size = chunk_size;
    corpus->chunk_count = count / chunk_size;
    return corpus->chunk_count >= 2 ||
           FAIL(error,
                "the text has %zu tokens, and a context of %zu needs %zu: give more text or a "
                "smaller -c",
                count, chunk_size, 2 * chunk_size);
}

bool corpus_select(struct corpus *corpus, size_t skipped, int32_t limit, quern_error *error) {
    if (skipped >= corpus->chunk_count)
        return FAIL(error, "cannot skip %zu chunks: the text has %zu", skipped,
                    corpus->chunk_count);
    corpus->chunk_count -= skipped;
    if (limit > 0)
        corpus->chunk_count = min_size(corpus->chunk_count, (size_t)limit);
    memmove(corpus->tokens, corpus->tokens + skipped * corpus->chunk_size,
            corpus->chunk_count * corpus->chunk_size * sizeof *corpus->tokens);
    return true;
}
