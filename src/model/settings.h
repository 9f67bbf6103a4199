/* A model's sizes and settings, read from its keys and checked. */
#ifndef QUERN_MODEL_SETTINGS_H
#define QUERN_MODEL_SETTINGS_H

#include "model/checkpoint.h"
#include "model/family.h"

#define MAX_HEAD_SIZE 1024

enum rope_scaling { ROPE_PLAIN, ROPE_LINEAR, ROPE_YARN, ROPE_LONG };

struct rope_settings {
    enum rope_scaling scaling;
    size_t size; /* how many of a head's channels turn */
    size_t original_context;
    float base, factor, beta_fast, beta_slow;
    float attention_factor; /* multiplies cosines and sines, on top of YaRN's own factor */
    float yarn_magnitude;   /* YaRN's own factor; 0 for the usual 1 + 0.1 ln(factor) */
    bool exact_ramp;        /* the ends of YaRN's ramp are not rounded to whole pairs */
};

struct model_settings {
    const struct family *family;
    size_t layers, width, ffn, heads, kv_heads, head_size, vocabulary, context;
    size_t window; /* how many positions a token sees, itself included; 0 for all */
    float norm_epsilon;
    struct rope_settings rope;
};

bool rope_scaling_by_name(const char *name, enum rope_scaling *scaling, quern_error *error);

/* The vocabulary is the embedding's row count. */
bool settings_read(const struct checkpoint *checkpoint, struct model_settings *settings,
                   quern_error *error);
size_t settings_dimension(const struct model_settings *settings, enum dimension dimension);

/* Finds the tensor that has `role` and checks its shape. *tensor is NULL if the family has no
 * such tensor, or an optional one is absent. */
bool settings_find_tensor(const struct model_settings *settings,
                          const struct checkpoint *checkpoint, enum tensor_role role, size_t layer,
                          const struct tensor **tensor, quern_error *error);

#endif
