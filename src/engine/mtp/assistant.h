/* Gemma 4's assistant, an MTP head that attends to its model's KV caches. */
#ifndef QUERN_ENGINE_MTP_ASSISTANT_H
#define QUERN_ENGINE_MTP_ASSISTANT_H

#include "engine/context.h"

/* Whether the sequence still has all that its last token saw. */
bool assistant_can_read(const quern_sequence *sequence);
/* Runs Gemma 4's assistant on one token. It only reads the sequence's KV caches. The caller
 * checks that the logits are finite. */
bool assistant_predict(const quern_sequence *sequence, quern_token token,
                       struct mtp_exchange exchange, quern_error *error);

#endif
