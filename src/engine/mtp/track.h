/* What a model's next-token (MTP) head knows of a sequence. The head has a sequence of its own, in
 * which each token is joined with the model's hidden row for the position before. The track forks
 * and rewinds with its sequence, so cached prefixes serve the head too. Only drafts depend on it,
 * so whatever fails here just empties the track. */
#ifndef QUERN_ENGINE_MTP_TRACK_H
#define QUERN_ENGINE_MTP_TRACK_H

#include "engine/context.h"

/* Whether the head is an assistant, which has no sequences and needs only the latest row. */
bool mtp_is_assistant(const quern_context *context);
/* While it has users, the context's steps keep their sequences' tracks. */
bool mtp_feed_join(quern_context *context, quern_error *error);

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

#endif
