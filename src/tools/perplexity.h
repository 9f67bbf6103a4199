/* Perplexity, measured as llama.cpp measures it. */
#ifndef QUERN_TOOLS_PERPLEXITY_H
#define QUERN_TOOLS_PERPLEXITY_H

#include "quern_adapter.h"
#include "tools/corpus.h"
#include "tools/statistics.h"

/* A chunk goes through the model in steps, so that few rows of logits exist at once. */
#define STEP_LOGIT_BYTES ((size_t)32 << 20)
enum { STEP_MIN_ROWS = 64, STEP_MAX_TOKENS = 512 };

/* What the model expected at one scored position. */
struct prediction {
    const float *logits;
    size_t vocabulary;
    float max_logit;
    double log_total;   /* a logit less this is a log-probability */
    quern_token actual; /* the token that came */
};

static inline double prediction_loss(const struct prediction *prediction) {
    return prediction->log_total - prediction->logits[prediction->actual];
}

struct perplexity_run {
    const quern_model *model;
    quern_context *context;
    const quern_adapter *adapter; /* may be NULL */
    const struct corpus *corpus;
    bool all_logits; /* compute them for the positions that are not scored too */
    const quern_reporter *reporter;

    /* Either may be NULL. A failure ends the run. Chunks are numbered from 1. */
    bool (*on_prediction)(void *user, const struct prediction *prediction, quern_error *error);
    bool (*on_chunk)(void *user, size_t chunk, struct moments losses, quern_error *error);
    void *user;
};

/* Adds each scored token's loss to `losses`. Perplexity is the exponential of their mean. */
bool perplexity_measure(const struct perplexity_run *run, struct moments *losses,
                        quern_error *error);

#endif
