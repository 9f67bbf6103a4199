/* Rank 0's use of the other ranks, which hold the later layers of its model. It keeps the embedding
 * and the output layer, so logits never cross the network. */
#ifndef QUERN_ENGINE_PIPELINE_RANKS_H
#define QUERN_ENGINE_PIPELINE_RANKS_H

#include "engine/memory/devices.h"

/* As model_load, over the options' ranks. */
quern_model *ranks_load_model(const char *source, const struct checkpoint *checkpoint,
                              const quern_model_options *options, quern_error *error);
void ranks_close_model(quern_ranks *ranks);

/* Returns the number by which they know it, or 0 on failure. */
uint32_t ranks_open_context(quern_ranks *ranks, const struct stages *stages, size_t limit,
                            quern_error *error);
void ranks_close_context(quern_ranks *ranks, uint32_t context);

/* Only an order with data is waited for. Others go with the next message. */
bool ranks_order(quern_ranks *ranks, uint32_t context, const struct order *order,
                 quern_error *error);

/* The size of micro-batch that takes a step of `tokens` through the pipeline soonest. */
size_t ranks_micro_batch(const quern_model *model, size_t tokens);
/* Runs rank 0's layers, and sends the pass on. Its results come in a later call, or in ranks_drain,
 * which must end every step, even one that fails. */
bool ranks_run(struct stages *stages, uint32_t context, const struct pass *pass,
               struct destination destination, quern_error *error);
bool ranks_drain(struct stages *stages, quern_error *error);

#endif
