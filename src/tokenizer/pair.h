/* A query and a document as one input, for a reranker. */
#ifndef QUERN_TOKENIZER_PAIR_H
#define QUERN_TOKENIZER_PAIR_H

#include "tokenizer/vocabulary.h"

/* Fills the empty list `tokens`, as quern_tokenize_pair describes. */
bool pair_encode(const quern_tokenizer *tokenizer, struct slice first, struct slice second,
                 struct token_list *tokens, size_t *second_start, quern_error *error);

#endif
