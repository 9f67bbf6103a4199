/* Sends a context's memory operations and micro-batches round the ring. */
#include "engine/pipeline/message.h"
#include "engine/pipeline/ranks.h"

#include <string.h>

/* Reading a micro-batch's weights takes about as long as multiplying them by this many tokens. */
#define BATCH_COST_TOKENS 8

/* Nothing comes back larger than it went, so with room for that a receive cannot fail. */
static uint8_t *add_last(quern_ranks *ranks, uint32_t context, const struct memory_op *op,
                         quern_error *error) {
    return mem_reserve(&ranks->inbox.bytes, &ranks->inbox.capacity, OP_HEADER_BYTES + op->size, 1,
                       error)
               ? message_add(&ranks->outbox, context, op, error)
               : NULL;
}

static void send_outbox(quern_ranks *ranks) {
    ranks->ring->send(ranks->ring, ranks->outbox.bytes, ranks->outbox.size);
    ranks->outbox.size = 0;
    ranks->in_flight++;
}

static struct memory_op receive_reply(quern_ranks *ranks) {
    uint32_t context;
    ranks->ring->receive(ranks->ring, ranks->inbox.bytes, ranks->ring->await(ranks->ring));
    ranks->in_flight--;
    return message_read(&ranks->inbox, 0, &context);
}

const uint8_t *ranks_exchange(quern_ranks *ranks, uint32_t context, const struct memory_op *last,
                              quern_error *error) {
    if (!add_last(ranks, context, last, error))
        return NULL;
    send_outbox(ranks);
    return receive_reply(ranks).data;
}

bool ranks_apply(struct runner *runner, struct memory_op op, quern_error *error) {
    quern_ranks *ranks = runner->model->ranks;
    if (!memory_apply(runner, &op, error))
        return false;
    if (!runner->rank_context)
        return true;
    if (!op.data)
        return message_add(&ranks->outbox, runner->rank_context, &op, error) != NULL;
    const uint8_t *data = ranks_exchange(ranks, runner->rank_context, &op, error);
    if (data)
        memcpy(op.data, data, op.size);
    return data != NULL;
}

bool ranks_open_context(struct runner *runner, size_t limit, quern_error *error) {
    quern_ranks *ranks = runner->model->ranks;
    const struct memory_op op = {.kind = OPEN_CONTEXT,
                                 .which = runner->layouts->key_type,
                                 .target = runner->layouts->value_type,
                                 .source = (uint32_t)limit};
    if (message_add(&ranks->outbox, ++ranks->contexts, &op, error))
        runner->rank_context = ranks->contexts;
    return runner->rank_context != 0;
}

void ranks_close_context(const struct runner *runner) {
    message_add(&runner->model->ranks->outbox, runner->rank_context,
                &(struct memory_op){.kind = CLOSE_CONTEXT}, NULL);
}

/* p pieces take (p + ranks - 1) x (tokens / p + cost): more of them fill the pipeline sooner, but
 * each reads the weights again. An expert's weights serve only a share of the tokens. */
size_t ranks_micro_batch(const quern_model *model, size_t tokens) {
    const struct model_config *config = &model->config;
    size_t cost =
        BATCH_COST_TOKENS * (config->experts ? config->experts / config->experts_used : 1);
    size_t others = (size_t)model->ranks->ring->size - 1, pieces = 1;
    while (pieces * (pieces + 1) * cost <= tokens * others)
        pieces++;
    return divide_up(tokens, pieces);
}

static bool output_reply(struct runner *runner, struct memory_op reply, quern_error *error) {
    struct destination destination = {(enum forward_result)reply.which, reply.target, reply.source};
    size_t bytes = destination.count * runner->model->config.width * sizeof(float);
    return runner_output(runner, reply.data + reply.size - bytes, destination, error);
}

bool ranks_run(struct runner *runner, const struct micro_batch *micro_batch,
               struct destination destination, quern_error *error) {
    const quern_model *model = runner->model;
    quern_ranks *ranks = model->ranks;
    size_t before = ranks->outbox.size, batch_size = micro_batch_encode(micro_batch, NULL);
    const struct memory_op op = {
        .kind = RUN,
        .which = destination.result,
        .target = (uint32_t)destination.first_row,
        .source = (uint32_t)destination.count,
        .size = batch_size + boundary_bytes(&model->config, model->placement.borders[SIDES],
                                            &micro_batch->batch)};
    uint8_t *data = add_last(ranks, runner->rank_context, &op, error);
    if (!data || !runner_run(runner, micro_batch, data + batch_size, error)) {
        ranks->outbox.size = before;
        return false;
    }
    micro_batch_encode(micro_batch, data);
    /* If every other rank held a message, each could be waiting to send it. */
    bool is_full = ranks->in_flight + 1 == (size_t)ranks->ring->size;
    struct memory_op reply = is_full ? receive_reply(ranks) : (struct memory_op){0};
    send_outbox(ranks);
    return !is_full || output_reply(runner, reply, error);
}

bool ranks_drain(struct runner *runner, quern_error *error) {
    quern_ranks *ranks = runner->model->ranks;
    bool ok = true;
    while (ranks->in_flight) {
        struct memory_op reply = receive_reply(ranks);
        ok = ok && output_reply(runner, reply, error);
    }
    return ok;
}
