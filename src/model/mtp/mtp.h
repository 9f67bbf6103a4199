/* Loading a next-token (MTP) head. It is a model of one layer, which borrows its target's
 * embedding, output matrix and thread pool. From a token, and the target's hidden row for the
 * position before it, it predicts the next token. */
#ifndef QUERN_MODEL_MTP_MTP_H
#define QUERN_MODEL_MTP_MTP_H

#include "model/model.h"

/* Whether the checkpoint has a head that its family can run. */
bool mtp_is_in(const struct checkpoint *checkpoint);
/* Fails if the head is not for the target. Release the blueprint whatever the result. */
bool mtp_blueprint_read(struct blueprint *blueprint, const struct checkpoint *checkpoint,
                        const struct model_config *target, const quern_model_options *options,
                        quern_error *error);
/* The checkpoint with the head that the options ask for, which is the caller's to free. NULL if
 * there is none, or with a cause if it does not open. */
struct checkpoint *mtp_open_checkpoint(const struct checkpoint *target,
                                       const quern_model_options *options, quern_error *error);
/* Gives a loaded model the head that the options ask for. One that was only found, and does not
 * serve, is left out with a warning. */
bool mtp_attach(quern_model *model, const struct checkpoint *checkpoint,
                const quern_model_options *options, quern_error *error);

#endif
