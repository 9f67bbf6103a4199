/* The keys that a model's family has not read. */
#ifndef QUERN_MODEL_LOAD_UNREAD_KEYS_H
#define QUERN_MODEL_LOAD_UNREAD_KEYS_H

#include "model/config.h"
#include "model/keys.h"

/* Refuses, by name, each one that is not known to leave the result as the config gives it. */
void refuse_unread_keys(struct key_reader *reader, const struct model_config *config);

#endif
