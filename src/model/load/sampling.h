/* The sampling settings that a model recommends, and llama.cpp's lists of samplers. */
#ifndef QUERN_MODEL_LOAD_SAMPLING_H
#define QUERN_MODEL_LOAD_SAMPLING_H

#include "formats/metadata.h"
#include "quern.h"

#define OUR_SAMPLERS "Quern samples with penalties, top-k, top-p, min-p and temperature"

/* llama.cpp's defaults, replaced by the general.sampling keys. A key that cannot be used is warned
 * of, since the model can still run. */
quern_sampler_options sampling_read(const struct metadata *meta, const quern_reporter *reporter);

/* llama.cpp names a sampler by a word, such as top_k, or by a letter, such as k. Start from {0}. */
struct sampler_chain {
    char letters[8]; /* of the samplers that Quern has, in the order given */
    bool has_unknown;
};

void sampler_chain_add_names(struct sampler_chain *chain, const char *names); /* parted by ; */
void sampler_chain_add_letters(struct sampler_chain *chain, const char *letters);
/* Turns off the samplers that the chain leaves out. Returns whether that is all it asks for: false
 * if it has another order than Quern's, or an unknown name. */
bool sampler_chain_apply(const struct sampler_chain *chain, quern_sampler_options *options);

#endif
