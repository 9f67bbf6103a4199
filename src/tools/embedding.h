/* What `quern embed` and the server both do to a text before the model, and to its vector after. */
#ifndef QUERN_TOOLS_EMBEDDING_H
#define QUERN_TOOLS_EMBEDDING_H

#include "base/unicode.h"
#include "quern.h"

enum { MAX_EMBEDDING_PARTS = 2 };

/* A text, or a query and a document. */
struct embedding_source {
    const quern_tokenizer *tokenizer;
    struct slice part[MAX_EMBEDDING_PARTS];
    size_t count;
    int flags; /* of quern_tokenize, for a single text */
};

/* The items go to quern_free. */
struct embedding_tokens {
    quern_token *items;
    size_t count, second_start;
};

bool embedding_tokenize(const struct embedding_source *source, struct embedding_tokens *tokens,
                        quern_error *error);
/* Cuts the source's tokens, which are more than `limit`, and keeps the special ones around each
 * part. The longer part is cut first, as in Hugging Face's tokenizers. */
bool embedding_truncate(const struct embedding_source *source, size_t limit, bool keeps_end,
                        struct embedding_tokens *tokens, quern_error *error);

/* A positive number p means the p-norm. */
enum { NORMALIZE_NONE = -1, NORMALIZE_INT16 = 0 };

/* What to divide a row by; never 0. */
double embedding_divisor(const float *row, size_t width, int32_t power);

#endif
