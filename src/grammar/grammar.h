/* Which tokens a grammar allows next. A failure on the way is reported by grammar_accept. */
#ifndef QUERN_GRAMMAR_GRAMMAR_H
#define QUERN_GRAMMAR_GRAMMAR_H

#include "quern_grammar.h"
#include "tokenizer/vocabulary.h"

/* What the states that it has built take, with room for more. */
size_t grammar_working_bytes(const quern_grammar *grammar);

bool grammar_allows(quern_grammar *grammar, quern_token token);

/* All that it allows, some perhaps twice. With `only_if_few`, NULL if that would take long. */
const struct token_list *grammar_allowed(quern_grammar *grammar, bool only_if_few);

/* Moves past a token. QUERN_NO_TOKEN stands for there being none to choose, which is an error. */
bool grammar_accept(quern_grammar *grammar, quern_token token, quern_error *error);

#endif
