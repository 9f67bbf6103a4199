/* The keys that a model's family has not read. */
#ifndef QUERN_MODEL_UNREAD_KEYS_H
#define QUERN_MODEL_UNREAD_KEYS_H

#include "model/config.h"

/* Refuses, by name, each one that is not known to leave the result as `settings` give it. */
void refuse_unread_keys(struct key_reader *reader, const struct model_config *settings);

#endif
