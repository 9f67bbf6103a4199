/* A rank other than 0: it applies each message, and passes it on. */
#include "engine/pipeline/message.h"

#include "base/bytes.h"
#include "base/options.h"
#include "model/identity.h"

struct replica {
    struct replica *next;
    uint32_t context;
    struct runner runner;
};

struct rank_worker {
    struct ring *ring;
    struct message *message;
    const char *own_source;
    const quern_model_options *own_options;

    /* From CHECK_MODEL until the model is loaded. */
    struct checkpoint *checkpoint;
    struct blueprint blueprint;
    quern_model_options options;
    struct layer_range range;
    quern_error failure, warning;

    quern_model *model;
    struct replica *replicas;
    struct decoded_batch decoded;
};

static void close_checkpoint(struct rank_worker *worker) {
    blueprint_release(&worker->blueprint);
    checkpoint_free(worker->checkpoint);
    worker->checkpoint = NULL;
}

static void close_replica(struct replica **link) {
    struct replica *replica = *link;
    *link = replica->next;
    runner_close(&replica->runner);
    free(replica);
}

static void close_model(struct rank_worker *worker) {
    close_checkpoint(worker);
    while (worker->replicas)
        close_replica(&worker->replicas);
    model_free(worker->model);
    worker->model = NULL;
}

static bool check_model(struct rank_worker *worker, const struct memory_op *op,
                        quern_error *error) {
    const uint8_t *borders = op->data + AT_BORDERS, *own = borders + 4 * (size_t)worker->ring->rank;
    const char *source = worker->own_source;
    quern_model_options *options = &worker->options;
    *options = *worker->own_options;
    options->reporter = (quern_reporter){0};
    options->no_mmproj = true; /* only rank 0 runs a vision tower */
    if (!source) {
        source = (const char *)borders + 4 * ((size_t)worker->ring->size + 1);
        options->threads = (int32_t)op->which;
        options->gpu_layers = (int32_t)op->target;
        options->cpu_expert_layers = (int32_t)op->source;
    }
    worker->range = (struct layer_range){load_le32(own), load_le32(own + 4), false};
    uint64_t fingerprint;
    return (worker->checkpoint = model_open_checkpoint(source, options, error)) &&
           blueprint_read(&worker->blueprint, worker->checkpoint, options, error) &&
           blueprint_fingerprint(&worker->blueprint, &fingerprint, error) &&
           (fingerprint == load_le64(op->data + AT_FINGERPRINT) ||
            FAIL(error,
                 "%s is not the model that rank 0 has: its weights, types or settings differ",
                 source));
}

static void keep_warning(void *worker, const char *message) {
    error_set(&((struct rank_worker *)worker)->warning, "%s", message);
}

static void load_model(struct rank_worker *worker) {
    worker->options.reporter = (quern_reporter){.warning = keep_warning, .user = worker};
    worker->warning.message[0] = '\0';
    worker->model =
        model_load_range(&worker->blueprint, &worker->options, worker->range, &worker->failure);
    close_checkpoint(worker);
}

static void tell(const struct rank_worker *worker, uint8_t *place, const quern_error *text) {
    if (*place || !text->message[0])
        return;
    quern_error told = *text;
    error_prefix(&told, "rank %d", worker->ring->rank);
    memcpy(place, &told, sizeof told);
}

static bool open_replica(struct rank_worker *worker, uint32_t context, const struct memory_op *op,
                         quern_error *error) {
    struct replica *replica = mem_alloc(1, sizeof *replica, error);
    if (!replica)
        return false;
    replica->next = worker->replicas;
    replica->context = context;
    worker->replicas = replica;
    const quern_context_options options = {.context = (int32_t)op->source,
                                           .key_type = kv_type_name(op->which),
                                           .value_type = kv_type_name(op->target)};
    return runner_open(&replica->runner, worker->model, &options, error);
}

static bool run(struct rank_worker *worker, struct runner *runner, size_t offset, uint8_t *data,
                quern_error *error) {
    struct decoded_batch *decoded = &worker->decoded;
    if (!micro_batch_decode(decoded, data, error) ||
        !runner_run(runner, &decoded->micro_batch, data + decoded->size, error))
        return false;
    message_cut(worker->message, offset,
                decoded->size + boundary_bytes(&runner->model->config, worker->range.end,
                                               &decoded->micro_batch.batch));
    return true;
}

static bool apply_in_context(struct rank_worker *worker, size_t offset, uint32_t context,
                             const struct memory_op *op, quern_error *error) {
    struct replica **link = &worker->replicas;
    while (*link && (*link)->context != context)
        link = &(*link)->next;
    if (!*link)
        return FAIL(error, "an operation names the unknown context %u", context);
    if (op->kind == RUN)
        return run(worker, &(*link)->runner, offset, op->data, error);
    if (op->kind != CLOSE_CONTEXT)
        return memory_apply(&(*link)->runner, op, error);
    close_replica(link);
    return true;
}

static bool apply(struct rank_worker *worker, size_t offset, uint32_t context,
                  const struct memory_op *op, quern_error *error) {
    switch (op->kind) {
    case CHECK_MODEL:
        if (!check_model(worker, op, &worker->failure))
            tell(worker, op->data + AT_FAILURE, &worker->failure);
        return true;
    case REPORT_LOAD:
        tell(worker, op->data + AT_WARNING, &worker->warning);
        if (!worker->model)
            tell(worker, op->data + AT_FAILURE, &worker->failure);
        return true;
    case CLOSE_MODEL:
        close_model(worker);
        return true;
    case LOAD_MODEL:
    case LEAVE:
        return true;
    case OPEN_CONTEXT:
        return open_replica(worker, context, op, error);
    default:
        return apply_in_context(worker, offset, context, op, error);
    }
}

/* Gives the kind of the message's last operation. */
static bool pass_on(struct rank_worker *worker, uint32_t *kind, quern_error *error) {
    struct ring *ring = worker->ring;
    struct message *message = worker->message;
    message->size = ring->await(ring);
    if (!mem_reserve(&message->bytes, &message->capacity, message->size, 1, error))
        return false;
    ring->receive(ring, message->bytes, message->size);
    size_t last = 0;
    for (size_t offset = 0; offset < message->size;) {
        uint32_t context;
        struct memory_op op = message_read(message, offset, &context);
        if (!apply(worker, offset, context, &op, error))
            return false;
        *kind = op.kind;
        last = offset;
        offset += OP_HEADER_BYTES + op.size;
    }
    size_t first = ring->rank + 1 == ring->size ? last : 0;
    ring->send(ring, message->bytes + first, message->size - first);
    return true;
}

bool quern_ranks_work(quern_ranks *ranks, const char *source, const quern_model_options *options,
                      quern_error *error) {
    if (ranks->ring->rank == 0)
        return FAIL(error, "rank 0 opens the model, and the others work for it");
    if (!OPTIONS_ARE_KNOWN(quern_model_options, options, error)) {
        ranks->has_failed = true;
        return false;
    }
    const quern_model_options defaults = {0};
    struct rank_worker worker = {.ring = ranks->ring,
                                 .message = &ranks->inbox,
                                 .own_source = source,
                                 .own_options = options ? options : &defaults};
    for (uint32_t kind = 0; kind != LEAVE && !ranks->has_failed;) {
        ranks->has_failed = !pass_on(&worker, &kind, error);
        if (kind == LOAD_MODEL && !ranks->has_failed)
            load_model(&worker);
    }
    close_model(&worker);
    free(worker.decoded.words);
    free(worker.decoded.segments);
    return !ranks->has_failed || FAIL_IN(error, "rank %d", ranks->ring->rank);
}
