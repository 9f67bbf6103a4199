/* Pipeline parallelism, as rank 0 sees it. The other ranks hold the later layers. Rank 0 keeps the
 * embedding and the output layer, so logits never cross the network. */
#ifndef QUERN_ENGINE_PIPELINE_RANKS_H
#define QUERN_ENGINE_PIPELINE_RANKS_H

#include "engine/memory/memory_op.h"

/* As model_load, over the options' ranks. */
quern_model *ranks_load_model(const char *source, const struct checkpoint *checkpoint,
                              const quern_model_options *options, quern_error *error);
void ranks_close_model(quern_ranks *ranks);

/* Gives each of them a runner like this one, and sets its rank_context. */
bool ranks_open_context(struct runner *runner, size_t limit, quern_error *error);
void ranks_close_context(const struct runner *runner);

/* Applies a memory operation here and on every other rank, if there are any. It waits for them only
 * if it has data; otherwise it travels with the next message. */
bool ranks_apply(struct runner *runner, struct memory_op op, quern_error *error);

/* The size of micro-batch that takes a step of `tokens` through the pipeline soonest. */
size_t ranks_micro_batch(const quern_model *model, size_t tokens);
/* Runs rank 0's layers, and sends the micro-batch on. Its results come in a later call, or in
 * ranks_drain, which must end every step, even one that fails. */
bool ranks_run(struct runner *runner, const struct micro_batch *micro_batch,
               struct destination destination, quern_error *error);
bool ranks_drain(struct runner *runner, quern_error *error);

#endif
