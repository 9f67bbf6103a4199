/* BOS comes once in a prompt. */
#ifndef QUERN_ENGINE_BOS_H
#define QUERN_ENGINE_BOS_H

#include "quern.h"

#include <string.h>

/* For the tokens of QUERN_ADD_SPECIAL, whose text may have come from a template with its own BOS.
 */
static inline void drop_repeated_bos(const quern_tokenizer *tokenizer, quern_token *tokens,
                                     size_t *count) {
    if (quern_tokenizer_adds_bos(tokenizer) && *count > 1 && tokens[1] == tokens[0])
        memmove(tokens, tokens + 1, --*count * sizeof *tokens);
}

#endif
