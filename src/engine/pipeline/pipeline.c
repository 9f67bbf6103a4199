/* Sends a context's orders and micro-batches round the ring. */
#include "engine/pipeline/message.h"
#include "engine/pipeline/ranks.h"

#include <string.h>

/* Reading a micro-batch's weights takes about as long as multiplying them by this many tokens. */
#define BATCH_COST_TOKENS 8

/* Nothing comes back larger than it went, so with room for that a receive cannot fail. */
static uint8_t *add_last(quern_ranks *ranks, uint32_t context, const struct order *order,
                         quern_error *error) {
    return mem_reserve(&ranks->inbox.bytes, &ranks->inbox.capacity,
                       ORDER_HEADER_BYTES + order->size, 1, error)
               ? message_add(&ranks->outbox, context, order, error)
               : NULL;
}

static void send_outbox(quern_ranks *ranks) {
    ranks->ring->send(ranks->ring, ranks->outbox.bytes, ranks->outbox.size);
    ranks->outbox.size = 0;
    ranks->in_flight++;
}

static struct order receive_reply(quern_ranks *ranks) {
    uint32_t context;
    ranks->ring->receive(ranks->ring, ranks->inbox.bytes, ranks->ring->await(ranks->ring));
    ranks->in_flight--;
    return message_read(&ranks->inbox, 0, &context);
}

const uint8_t *ranks_exchange(quern_ranks *ranks, uint32_t context, const struct order *last,
                              quern_error *error) {
    if (!add_last(ranks, context, last, error))
        return NULL;
    send_outbox(ranks);
    return receive_reply(ranks).data;
}

bool ranks_order(quern_ranks *ranks, uint32_t context, const struct order *order,
                 quern_error *error) {
    if (!order->data)
        return message_add(&ranks->outbox, context, order, error) != NULL;
    const uint8_t *data = ranks_exchange(ranks, context, order, error);
    if (data)
        memcpy(order->data, data, order->size);
    return data != NULL;
}

uint32_t ranks_open_context(quern_ranks *ranks, const struct stages *stages, size_t limit,
                            quern_error *error) {
    const struct order order = {OPEN_CONTEXT, stages->shapes->key_type->id,
                                stages->shapes->value_type->id, .source = (uint32_t)limit};
    return ranks_order(ranks, ++ranks->contexts, &order, error) ? ranks->contexts : 0;
}

void ranks_close_context(quern_ranks *ranks, uint32_t context) {
    ranks_order(ranks, context, &(struct order){.kind = CLOSE_CONTEXT}, NULL);
}

/* p pieces take (p + ranks - 1) x (tokens / p + cost): more of them fill the pipeline sooner, but
 * each reads the weights again. An expert's weights serve only a share of the tokens. */
size_t ranks_micro_batch(const quern_model *model, size_t tokens) {
    const struct routing *routing = &model->settings.routing;
    size_t cost = BATCH_COST_TOKENS * (routing->experts ? routing->experts / routing->used : 1);
    size_t others = (size_t)model->ranks->ring->size - 1, pieces = 1;
    while (pieces * (pieces + 1) * cost <= tokens * others)
        pieces++;
    return divide_up(tokens, pieces);
}

static bool output_reply(struct stages *stages, struct order reply, quern_error *error) {
    struct destination destination = {(enum forward_result)reply.which, reply.target, reply.source};
    size_t bytes = destination.count * stages->model->settings.width * sizeof(float);
    return stages_output(stages, reply.data + reply.size - bytes, destination, error);
}

bool ranks_run(struct stages *stages, uint32_t context, const struct pass *pass,
               struct destination destination, quern_error *error) {
    const quern_model *model = stages->model;
    quern_ranks *ranks = model->ranks;
    size_t before = ranks->outbox.size, pass_size = pass_encode(pass, NULL);
    const struct order order = {
        RUN, destination.result, (uint32_t)destination.first_row, (uint32_t)destination.count,
        .size = pass_size +
                crossing_bytes(&model->settings, model->placement.borders[SIDES], &pass->batch)};
    uint8_t *data = add_last(ranks, context, &order, error);
    if (!data || !stages_run(stages, pass, data + pass_size, error)) {
        ranks->outbox.size = before;
        return false;
    }
    pass_encode(pass, data);
    /* If every other rank held a message, each could be waiting to send it. */
    bool is_full = ranks->in_flight + 1 == (size_t)ranks->ring->size;
    struct order reply = is_full ? receive_reply(ranks) : (struct order){0};
    send_outbox(ranks);
    return !is_full || output_reply(stages, reply, error);
}

bool ranks_drain(struct stages *stages, quern_error *error) {
    quern_ranks *ranks = stages->model->ranks;
    bool ok = true;
    while (ranks->in_flight) {
        struct order reply = receive_reply(ranks);
        ok = ok && output_reply(stages, reply, error);
    }
    return ok;
}
