/* Files whose weights are stored rotated, as the keys prism.hadamard.* describe. */
#ifndef QUERN_MODEL_LOAD_ROTATION_H
#define QUERN_MODEL_LOAD_ROTATION_H

#include "model/checkpoint.h"

bool checkpoint_is_rotated(const struct checkpoint *checkpoint);
/* Gives each rotated tensor its rotation, and removes the keys that were understood. */
bool rotation_attach(struct checkpoint *checkpoint, quern_error *error);

#endif
