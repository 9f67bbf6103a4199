/* Tentative tokens, which a sequence can forget although it has a recurrent state. That state lacks
 * them until the sequence is settled, and meanwhile the context's journal holds their effect. */
#ifndef QUERN_ENGINE_MEMORY_JOURNAL_H
#define QUERN_ENGINE_MEMORY_JOURNAL_H

#include "engine/context.h"

/* Whether the context's recurrent layers can take tentative tokens. */
bool journal_is_possible(const quern_context *context);
/* What that many tokens take in the journal. */
uint64_t journal_bytes(const quern_context *context, size_t tokens);

/* Before a step: settles every sequence, and makes room for the inputs' tentative tokens. */
bool journal_begin(quern_context *context, const quern_input *inputs, size_t input_count,
                   quern_error *error);
/* After a step that succeeded. */
void journal_end(quern_context *context, const quern_input *inputs, size_t input_count);
/* Brings the state up to the first `count` tokens, if they include any that are tentative. The
 * caller forgets the others. */
void journal_settle(quern_sequence *sequence, size_t count);
/* Settles every sequence, and frees the journal. */
void journal_release(quern_context *context);

#endif
