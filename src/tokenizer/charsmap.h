/* SentencePiece's precompiled table of replacements, which is usually a variant of NFKC. */
#ifndef QUERN_TOKENIZER_CHARSMAP_H
#define QUERN_TOKENIZER_CHARSMAP_H

#include "base/unicode.h"
#include "formats/metadata.h"

#define CHARSMAP_KEY "tokenizer.ggml.precompiled_charsmap"

/* The size of a double-array trie, its 32-bit units, and the strings that its values point to. */
struct charsmap {
    char *bytes; /* NULL if nothing is replaced */
    size_t unit_count;
    struct slice strings;
};

/* Start from {0}, and free `bytes`. */
bool charsmap_load(struct charsmap *map, const struct metadata *meta, quern_error *error);

/* Appends `text`, with the longest match at each place replaced, as SentencePiece does, or one
 * grapheme cluster at a time, as the tokenizers library does. Stops once `out` passes `room`. */
bool charsmap_apply(const struct charsmap *map, struct slice text, bool by_cluster, size_t room,
                    struct buffer *out, quern_error *error);

#endif
