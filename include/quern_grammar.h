/* Structured output: grammars, and sampling within one. */
#ifndef QUERN_GRAMMAR_H
#define QUERN_GRAMMAR_H

#include "quern.h"

#ifdef __cplusplus
extern "C" {
#endif

/* A grammar, and how far a text has come through it. It belongs to one thread at a time. */
typedef struct quern_grammar quern_grammar;

/* GBNF rules for the JSON that a schema allows, with bounded whitespace. The first rule is `name`,
 * and the others' names start with it. If `strict`, a keyword that cannot be enforced is an error;
 * otherwise it is left out, which widens the grammar. The rules use Quern's additions to GBNF. The
 * result is the caller's. */
char *quern_schema_rules(const char *schema, const char *name, bool strict, quern_error *error);

/* Starts at the rule "root". In GBNF, <[N]> is the token N, and !<[N]> any other that does not end
 * a reply. The tokenizer must outlive the grammar. */
quern_grammar *quern_grammar_new(const quern_tokenizer *tokenizer, const char *gbnf,
                                 quern_error *error);
void quern_grammar_free(quern_grammar *grammar);
/* Goes back to the start, for another text. */
bool quern_grammar_restart(quern_grammar *grammar, quern_error *error);

/* As quern_sample, among the tokens that the grammar allows, and moves the grammar past the token.
 * One that ends a reply is allowed only where the grammar may end, or names it as its last token.
 * A NULL grammar allows all. QUERN_NO_TOKEN on failure. */
quern_token quern_sample_within(quern_sampler *sampler, quern_grammar *grammar, const float *logits,
                                const quern_token *history, size_t history_count,
                                quern_error *error);

#ifdef __cplusplus
}
#endif

#endif
