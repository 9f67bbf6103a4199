/* A hash that tells one way of seeing from another. */
#ifndef QUERN_MODEL_VISION_IDENTITY_H
#define QUERN_MODEL_VISION_IDENTITY_H

#include "model/vision/vision.h"

/* Covers the projector's keys and weights, which it reads, and the text model's settings that only
 * images meet. Saved states hold it, so it must stay the same in every release. */
bool vision_identify(const quern_model *model, uint64_t *identity, quern_error *error);

#endif
