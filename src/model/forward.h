/* The forward pass, as mathematics. Shapes in comments are those of one token. */
#ifndef QUERN_MODEL_FORWARD_H
#define QUERN_MODEL_FORWARD_H

#include "model/layer.h"

enum forward_result { RESULT_LOGITS, RESULT_STATES, RESULT_STATES_TO_POOL, RESULT_SCORES };

size_t forward_result_width(const struct model_config *config, enum forward_result result);

void forward_embed(struct forward *forward);
/* Runs the layers that this process has. Only reading a table on demand can fail. */
bool forward_layers(struct forward *forward, quern_error *error);
/* Writes the results of the batch's output rows to OUTPUT, from `first_row` on. */
void forward_output(struct forward *forward, enum forward_result result, size_t first_row);
/* Advances a recurrent state on the CPU through tokens of the journal. */
void forward_replay(struct forward *forward, uint32_t state, size_t first_token, size_t count);

#endif
