/* One matrix in attention's place, as architecture search leaves in pruned models. */
#ifndef QUERN_MODEL_MIXERS_LINEAR_H
#define QUERN_MODEL_MIXERS_LINEAR_H

#include "model/config.h"

void use_linear_mixer(struct layer_config *layer);

#endif
