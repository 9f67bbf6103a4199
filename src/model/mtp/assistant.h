/* Gemma 4's assistant, as an MTP head. It has its own width and output matrix, and no KV cache: its
 * layers attend to what the target's last full and sliding-window layers have stored. */
#ifndef QUERN_MODEL_MTP_ASSISTANT_H
#define QUERN_MODEL_MTP_ASSISTANT_H

#include "model/model.h"

/* Fails unless the assistant can read the target's rows and caches. */
bool assistant_fits(const struct model_config *assistant, const struct model_config *target,
                    quern_error *error);
/* Once its weights are loaded, points its layers at their places in the target's caches. */
bool assistant_link(quern_model *assistant, quern_error *error);

#endif
