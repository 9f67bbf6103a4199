/* Some heads store copies of their model's embedding and output matrix, and others have their own.
 */
#ifndef QUERN_MODEL_MTP_COPIES_H
#define QUERN_MODEL_MTP_COPIES_H

#include "model/checkpoint.h"
#include "model/config.h"

/* Sets the head's has_embedding and has_output, which stay false for a copy. */
bool mtp_find_own_matrices(const struct checkpoint *checkpoint, struct model_config *head,
                           quern_error *error);

#endif
