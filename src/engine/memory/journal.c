#include "engine/memory/journal.h"

#include "base/memory.h"

bool journal_is_possible(const quern_context *context) {
    const quern_model *model = context->model;
    return model->config.journal_floats && !model->ranks &&
           model->weights[HOST].slots[RECURRENT].count == model->config.recurrent_layers;
}

uint64_t journal_bytes(const quern_context *context, size_t tokens) {
    const struct model_config *config = &context->model->config;
    return (uint64_t)tokens * config->recurrent_layers * config->journal_floats * sizeof(float);
}

void journal_settle(quern_sequence *sequence, size_t count) {
    struct tentative_tokens *own = &sequence->tentative;
    if (!own->count)
        return;
    size_t first = sequence->count - own->count;
    if (count > first)
        forward_replay(&sequence->context->runner.forward, sequence->state, own->journal_token,
                       min_size(count - first, own->count));
    quern_sequence **link = &sequence->context->unsettled;
    while (*link != sequence)
        link = &(*link)->tentative.next;
    *link = own->next;
    own->count = 0;
}

static void settle_all(quern_context *context) {
    while (context->unsettled)
        journal_settle(context->unsettled, context->unsettled->count);
}

void journal_release(quern_context *context) {
    struct device_context *host = &context->runner.forward.devices[HOST];
    settle_all(context);
    if (host->journal)
        host->backend->rows_free(host->journal);
    host->journal = NULL;
    host->journal_capacity = 0;
}

bool journal_begin(quern_context *context, const quern_input *inputs, size_t input_count,
                   quern_error *error) {
    settle_all(context);
    size_t tokens = 0;
    for (size_t i = 0; i < input_count; i++) {
        inputs[i].sequence->tentative.journal_token = tokens;
        tokens += inputs[i].sequence->tentative.wanted;
    }
    const struct model_config *config = &context->model->config;
    struct device_context *host = &context->runner.forward.devices[HOST];
    if (tokens <= host->journal_capacity)
        return true;
    journal_release(context);
    host->journal = host->backend->rows_new(host->backend, tokens * config->recurrent_layers,
                                            config->journal_floats, error);
    host->journal_capacity = host->journal ? tokens : 0;
    return host->journal != NULL;
}

void journal_end(quern_context *context, const quern_input *inputs, size_t input_count) {
    for (size_t i = 0; i < input_count; i++) {
        struct tentative_tokens *own = &inputs[i].sequence->tentative;
        if (!(own->count = own->wanted))
            continue;
        own->wanted = 0;
        own->next = context->unsettled;
        context->unsettled = inputs[i].sequence;
    }
}
