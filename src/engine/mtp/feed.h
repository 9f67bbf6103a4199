/* What a context and its sequences hold for an MTP head. See track.h. */
#ifndef QUERN_ENGINE_MTP_FEED_H
#define QUERN_ENGINE_MTP_FEED_H

#include "model/layer.h"

/* A head reads up to this many tokens late, so that they share one pass over its weights. */
enum { MAX_UNREAD_ROWS = 64 };

struct mtp_track {
    quern_sequence *sequence; /* the head's, or NULL */
    size_t first;             /* the position of that sequence's first token */
    float *rows;              /* NULL or MAX_UNREAD_ROWS, for the tokens that follow it */
    size_t row_count;
};

/* A head has a context and sequences of its own, so those tell it of their changes through these.
 */
struct mtp_hooks {
    /* What a micro-batch of `count` tokens is to hand over; nothing if the feed has no users. */
    struct mtp_exchange (*exchange)(quern_context *context, size_t count);
    /* Takes the rows of `count` tokens that the sequence has just evaluated, from `position` on. */
    void (*receive)(quern_sequence *sequence, size_t position, const float *rows, size_t count);
    /* Forgets all that depends on a token past the first `count`. */
    void (*rewind)(quern_sequence *sequence, size_t count);
    void (*fork)(quern_sequence *copy, const quern_sequence *sequence);
};

/* A context's. */
struct mtp_feed {
    quern_context *head; /* NULL until a drafter wants it, as are the hooks */
    const struct mtp_hooks *hooks;
    size_t users;
    size_t tracks; /* that have rows */
    float *rows;   /* a micro-batch's */
    size_t row_capacity;
};

#endif
