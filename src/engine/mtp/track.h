/* What a model's next-token (MTP) head knows of a sequence. The head has a sequence of its own, in
 * which each token is joined with the model's hidden row for the position before. The track forks
 * and rewinds with its sequence, so cached prefixes serve the head too. Only drafts depend on it,
 * so whatever fails here just empties the track. */
#ifndef QUERN_ENGINE_MTP_TRACK_H
#define QUERN_ENGINE_MTP_TRACK_H

#include "model/layer.h"

/* A head reads up to this many tokens late, so that they share one pass over its weights. */
enum { MAX_UNREAD_ROWS = 64 };

struct mtp_track {
    quern_sequence *sequence; /* the head's, or NULL */
    size_t first;             /* the position of that sequence's first token */
    float *rows;              /* NULL or MAX_UNREAD_ROWS, for the tokens that follow it */
    size_t row_count;
};

/* A context's. */
struct mtp_feed {
    quern_context *head; /* NULL until a drafter wants it */
    size_t users;
    size_t tracks; /* that have rows */
    float *rows;   /* a micro-batch's */
    size_t row_capacity;
};

/* Whether the head is an assistant, which has no sequences and needs only the latest row. */
bool mtp_is_assistant(const quern_context *context);
/* While it has users, the context's steps keep their sequences' tracks. */
bool mtp_feed_join(quern_context *context, quern_error *error);
void mtp_feed_close(struct mtp_feed *feed);
/* What a micro-batch of `count` tokens is to hand over; nothing if there are no users. */
struct mtp_exchange mtp_feed_exchange(quern_context *context, size_t count);

/* Takes the rows of `count` tokens that the sequence has just evaluated, from `position` on. */
void mtp_track_receive(quern_sequence *sequence, size_t position, const float *rows, size_t count);
/* Forgets all that depends on a token past the first `count`. */
void mtp_track_rewind(quern_sequence *sequence, size_t count);
void mtp_track_fork(quern_sequence *copy, const quern_sequence *sequence);
/* Gives a checkpoint what a sequence's track knows of its first `count` tokens. */
void mtp_track_move(quern_sequence *checkpoint, quern_sequence *sequence, size_t count);
/* Whether the head can read tokens up to the last of `count`. */
bool mtp_track_reaches(const quern_sequence *sequence, size_t count);
/* Has it read them. It then has the shortlist's logits for the last, and its own row in `row`. */
bool mtp_track_predict(quern_sequence *sequence, const quern_token *tokens, size_t count,
                       struct shortlist shortlist, float *row, quern_error *error);
/* Goes on from that with a draft token, on a sequence of the head's, or for an assistant on the
 * model's own. It replaces `row`. */
bool mtp_predict_further(quern_sequence *own, quern_token token, struct shortlist shortlist,
                         float *row, quern_error *error);
/* Leaves the head with the tokens that mtp_track_predict was given. */
void mtp_track_drop_drafts(quern_sequence *sequence, size_t count);

/* assistant.c */

/* Whether the sequence still has all that its last token saw. */
bool assistant_can_read(const quern_sequence *sequence);
/* Runs Gemma 4's assistant on one token. It only reads the sequence's KV caches. The caller
 * checks that the logits are finite. */
bool assistant_predict(const quern_sequence *sequence, quern_token token,
                       struct mtp_exchange exchange, quern_error *error);

#endif
