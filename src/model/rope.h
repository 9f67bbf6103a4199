/* Rotary position embedding: the angle by which each pair of channels turns. */
#ifndef QUERN_MODEL_ROPE_H
#define QUERN_MODEL_ROPE_H

#include "model/model.h"

struct rope {
    size_t pairs;
    bool adjacent_pairs;
    double magnitude;
    double frequencies[MAX_HEAD_SIZE / 2];
};

/* Applies the options' RoPE settings over the model's own. */
bool rope_override(struct model_config *settings, const quern_model_options *options,
                   quern_error *error);

/* For one kind of attention, and sequences of up to `context` tokens, by which longrope chooses its
 * divisors. There are no pairs if it does not rotate, or if it uses the full layers' rotations. */
void rope_init(struct rope *rope, const quern_model *model, const struct part *part,
               enum cache_kind kind, size_t context);

/* A row of struct attention's rotations: 4 x pairs values. */
void rope_rotation(const struct rope *rope, size_t position, float *rotation);

#endif
