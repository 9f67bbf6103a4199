/* Draft tokens from a draft model with the same vocabulary. */
#ifndef QUERN_ENGINE_SPECULATIVE_DRAFT_MODEL_H
#define QUERN_ENGINE_SPECULATIVE_DRAFT_MODEL_H

#include "engine/scheduler/prefix_cache.h"
#include "engine/speculative/predictor.h"

/* What all replies share. Set its prefix cache's limits first. Close it even after a failure. */
struct draft_model {
    const quern_draft_options *options;
    struct prefix_cache prefix_cache;
    float *logits; /* as many as the large model has, for its sampler */
    size_t shared_vocabulary;
};

bool draft_model_open(struct draft_model *model, const quern_draft_options *options,
                      const quern_model *large, quern_error *error);
void draft_model_close(struct draft_model *model);

/* One reply's. Start with only the checkpoint set. */
struct model_draft {
    quern_sequence *sequence;
    size_t checkpoint; /* in the prompt, for a model that cannot go back */
};

bool draft_model_predict(struct draft_model *model, struct model_draft *draft,
                         struct draft_chain *chain, quern_error *error);

#endif
