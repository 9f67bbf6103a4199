/* Drafting with a predictor, which is an MTP head or a draft model: a token at a time, for as long
 * as its record says that they are worth their time. */
#ifndef QUERN_ENGINE_SPECULATIVE_PREDICTOR_H
#define QUERN_ENGINE_SPECULATIVE_PREDICTOR_H

#include "engine/speculative/draft_length.h"

enum { CONFIDENCE_GRADES = 5 };

/* A running average that starts from a guess, which its first few trials soon outweigh. */
struct hit_rate {
    float rate, weight;
};

/* How a predictor has done in one reply. Start from {0}. */
struct predictor_record {
    /* The latest draft tokens, used or not, of which those from `judged` on are still open. */
    quern_token tokens[QUERN_MAX_DRAFT];
    uint8_t grades[QUERN_MAX_DRAFT];
    size_t count, judged;
    /* How often they have been right: in all, and by the probability that it gave them. */
    struct hit_rate overall, by_grade[CONFIDENCE_GRADES];
    double allowance; /* the time that it may spend on showing that it has improved */
    bool has_failed;
};

/* Call it after each new token. */
void record_follow(struct predictor_record *record, const quern_token *tokens, size_t count);

/* One draft in the making. */
struct draft_chain {
    quern_token *tokens;
    size_t count, made;   /* the reply's tokens, and the draft tokens after them */
    quern_sequence *fork; /* of a predictor's sequence that could not forget those */
    /* These two are for the next token. With no logits, the predictor is not ready yet. */
    const float *logits;
    double log_total; /* the logarithm of the sum of their exponentials */
};

struct predictor {
    enum draft_work work;
    const char *name;
    bool (*predict)(void *own, struct draft_chain *chain, quern_error *error);
    void *own;
    struct predictor_record *record;
    struct draft_costs *costs;
    const quern_draft_options *options;
    const quern_tokenizer *tokenizer;
    quern_sampler *sampler;
};

/* The sequence that is to read a draft token: this one, or if it cannot go back a fork of it. */
quern_sequence *chain_sequence(struct draft_chain *chain, quern_sequence *sequence,
                               quern_error *error);

/* The speed that the step is expected to have with its drafts; 0 if they are not worth making. */
double predictor_promise(const struct predictor *predictor, struct draft_offer offer,
                         struct step_forecast step);
/* Whether one that promises nothing is due for a trial. */
bool predictor_is_due(const struct predictor *predictor);
/* Writes at least one draft token after the tokens, if it can. Returns how many to draft, and adds
 * them to the forecast. */
size_t predictor_propose(const struct predictor *predictor, quern_token *tokens, size_t count,
                         struct draft_offer offer, struct step_forecast *step);

#endif
