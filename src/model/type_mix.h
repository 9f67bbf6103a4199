/* Named mixes of weight types, and views that quantize a checkpoint as it is read. */
#ifndef QUERN_MODEL_TYPE_MIX_H
#define QUERN_MODEL_TYPE_MIX_H

#include "model/checkpoint.h"

struct mix_options {
    const char *name; /* a type or mix such as "Q8_0" or "q4_k_m" */
    bool allow_requantize;
    const quern_reporter *reporter;
};

/* Replaces each tensor whose type the mix changes by a view, and sets general.file_type. */
bool mix_apply(struct checkpoint *checkpoint, const struct mix_options *options,
               quern_error *error);

/* The mix that a checkpoint declares, or else the name of its commonest type. Static storage. */
const char *mix_describe(const struct checkpoint *checkpoint);

#endif
