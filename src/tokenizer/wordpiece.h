/* WordPiece: the longest token that fits, from left to right. As GGUF spells them, a token that
 * starts a word has SPACE_MARK before it, and one that continues a word has nothing. */
#ifndef QUERN_TOKENIZER_WORDPIECE_H
#define QUERN_TOKENIZER_WORDPIECE_H

#include "tokenizer/vocabulary.h"

struct wordpiece {
    const struct vocabulary *vocabulary; /* with its prefixes indexed */
    quern_token unknown;
    size_t longest_word; /* in characters; a longer one is unknown */
};

bool wordpiece_encode(const struct wordpiece *model, struct slice word, struct buffer *scratch,
                      struct token_list *tokens, quern_error *error);

#endif
