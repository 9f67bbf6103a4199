/* Draft tokens from the model's next-token (MTP) head. The output matrix would be most of its cost,
 * so it scores only a shortlist: the commonest tokens, the control tokens, and the neighbours of
 * those that the text has had. */
#ifndef QUERN_ENGINE_SPECULATIVE_DRAFT_MTP_H
#define QUERN_ENGINE_SPECULATIVE_DRAFT_MTP_H

#include "engine/speculative/predictor.h"

/* What all replies share. Start from {0}, and close it even after a failure. */
struct mtp_drafter {
    quern_context *context;     /* the model's; NULL if there is no head in use */
    size_t band_count;          /* in the vocabulary */
    bool *is_common;            /* for each band */
    double common_bytes;        /* of the output matrix */
    struct shortlist shortlist; /* of the latest draft */
    float *logits;              /* minus infinity outside that */
    float *listed;              /* the same, without the gaps */
    float *row;
};

bool mtp_drafter_open(struct mtp_drafter *drafter, quern_context *context, quern_error *error);
void mtp_drafter_close(struct mtp_drafter *drafter);

/* One reply's. Start from {0}. */
struct mtp_draft {
    bool *is_listed; /* for each band */
    size_t seen;     /* how many tokens have added theirs */
};

/* The sequence's track must reach the reply's last token. */
bool mtp_drafter_predict(struct mtp_drafter *drafter, struct mtp_draft *draft,
                         quern_sequence *sequence, struct draft_chain *chain, quern_error *error);

#endif
