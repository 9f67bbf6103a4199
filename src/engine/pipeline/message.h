/* What goes round the ring. A message is a list of operations, each a header and its data, all
 * little-endian. Every rank applies them in place and passes them on, and the last operation comes
 * back to rank 0. */
#ifndef QUERN_ENGINE_PIPELINE_MESSAGE_H
#define QUERN_ENGINE_PIPELINE_MESSAGE_H

#include "backend/ring.h"
#include "base/memory.h"
#include "engine/memory/memory_op.h"

/* Its last number changes when the messages do. */
#define RANKS_VERSION "Quern " QUERN_VERSION " (protocol 4)"

enum rank_op_kind {
    OPEN_CONTEXT = MEMORY_OPS, /* with the key type `which`, the value type `target`, and the
                                * limit `source` */
    CLOSE_CONTEXT,
    /* The data is a micro-batch and then its rows. The fields are those of a struct destination. */
    RUN,
    /* The fields are rank 0's threads, gpu_layers and cpu_expert_layers. */
    CHECK_MODEL,
    LOAD_MODEL, /* passed on first, so that the ranks load together */
    REPORT_LOAD,
    CLOSE_MODEL,
    LEAVE
};

/* Offsets in the data of CHECK_MODEL, of which REPORT_LOAD has the two errors. The first rank that
 * has one to give fills it in. The borders are followed by the model's source. */
enum {
    AT_FAILURE = 0,
    AT_WARNING = AT_FAILURE + sizeof(quern_error),
    AT_FINGERPRINT = AT_WARNING + sizeof(quern_error),
    AT_BORDERS = AT_FINGERPRINT + 8
};

#define OP_HEADER_BYTES ((size_t)24)

struct message {
    uint8_t *bytes;
    size_t size, capacity;
};

struct quern_ranks {
    struct ring *ring;
    struct message outbox, inbox;
    size_t in_flight; /* messages that have yet to come back */
    uint32_t contexts;
    bool has_model, has_failed;
};

/* Appends the operation, with a copy of any data. Returns its data's place, or NULL on failure. */
uint8_t *message_add(struct message *message, uint32_t context, const struct memory_op *op,
                     quern_error *error);
struct memory_op message_read(const struct message *message, size_t offset, uint32_t *context);
/* Shortens the data of the last operation, which is at `offset`. */
void message_cut(struct message *message, size_t offset, size_t data_size);

/* Returns the size. With NULL it only counts. */
size_t micro_batch_encode(const struct micro_batch *micro_batch, uint8_t *bytes);

/* The memory of a decoded micro-batch, which the next one reuses. Start from {0}. */
struct decoded_batch {
    struct micro_batch micro_batch;
    size_t size; /* of its encoding */
    uint32_t *words;
    struct segment *segments;
    size_t word_capacity, segment_capacity;
};

bool micro_batch_decode(struct decoded_batch *decoded, const uint8_t *bytes, quern_error *error);

/* Sends the outbox and a last operation round the ring, and returns that one's data. */
const uint8_t *ranks_exchange(quern_ranks *ranks, uint32_t context, const struct memory_op *last,
                              quern_error *error);
/* Checks that all the ranks have one version. It leaves the ring if they do not. */
quern_ranks *ranks_new(struct ring *ring, const char *version, quern_error *error);

#endif
