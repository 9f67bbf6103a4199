#include "engine/speculative/predictor.h"

#include "base/memory.h"
#include "base/portable_math.h"
#include "os/clock.h"

#include <math.h>

/* Hopeful, so that a predictor is tried even where drafts are dear. */
#define FIRST_HIT_RATE 0.8f
/* In trials: what that guess weighs, what an average must weigh before a predictor is given up,
 * and how many it remembers. */
#define FIRST_WEIGHT 2.0f
#define SETTLED_WEIGHT 6.0f
#define MAX_WEIGHT 24.0f
/* One that was given up gets some time for trials, since the text may change: this share of all the
 * time, multiplied by its hit rate. */
#define TRIAL_SHARE 0.025

static void learn(struct hit_rate *hits, bool was_right) {
    hits->weight = fminf(hits->weight + 1, MAX_WEIGHT);
    hits->rate += ((float)was_right - hits->rate) / hits->weight;
}

void record_follow(struct predictor_record *record, const quern_token *tokens, size_t count) {
    if (!(record->overall.weight > 0)) {
        record->overall = (struct hit_rate){.rate = FIRST_HIT_RATE, .weight = FIRST_WEIGHT};
        for (size_t i = 0; i < CONFIDENCE_GRADES; i++)
            record->by_grade[i] =
                (struct hit_rate){.rate = 0.5f + 0.1f * (float)i, .weight = FIRST_WEIGHT};
    }
    record->allowance += TRIAL_SHARE * record->overall.rate;
    if (record->judged == record->count)
        return;
    bool was_right = record->tokens[record->judged] == tokens[count - 1];
    learn(&record->overall, was_right);
    learn(&record->by_grade[record->grades[record->judged]], was_right);
    record->judged = was_right ? record->judged + 1 : record->count;
    /* A hit earns the next trial at once, if it surprises or the record is still short. */
    if (was_right && (record->overall.rate < 0.5f || record->overall.weight < MAX_WEIGHT))
        record->allowance = INFINITY;
}

quern_sequence *chain_sequence(struct draft_chain *chain, quern_sequence *sequence,
                               quern_error *error) {
    if (sequence->state && !chain->fork)
        chain->fork = quern_sequence_fork(sequence, error);
    return sequence->state ? chain->fork : sequence;
}

/* `chances` gets what is expected of tokens that are yet to be made. */
static struct draft_offer expect(const struct predictor *predictor, struct draft_offer offer,
                                 float *chances) {
    for (size_t i = 0; i < offer.max; i++)
        chances[i] = predictor->record->overall.rate;
    offer.chances = chances;
    offer.making = predictor->costs->current.works[predictor->work];
    return offer;
}

double predictor_promise(const struct predictor *predictor, struct draft_offer offer,
                         struct step_forecast step) {
    float chances[QUERN_MAX_DRAFT];
    offer = expect(predictor, offer, chances);
    return choose_draft_length(predictor->costs, &offer, &step)
               ? forecast_speed(predictor->costs, &step)
               : 0;
}

bool predictor_is_due(const struct predictor *predictor) {
    return predictor->record->overall.weight < SETTLED_WEIGHT ||
           predictor->record->allowance >= predictor->costs->current.works[predictor->work];
}

/* Draws the next token as the model will, with the same random number, so that two that agree pick
 * alike at any temperature. Returns whether it may be drafted. */
static bool draw(const struct predictor *predictor, const struct draft_chain *chain) {
    struct predictor_record *record = predictor->record;
    size_t position = chain->count + chain->made;
    quern_token token = chain->tokens[position] =
        quern_sample(predictor->sampler, chain->logits, chain->tokens, position);
    double probability = portable_exp(chain->logits[token] - chain->log_total);
    if (probability < predictor->options->least_probability ||
        quern_token_ends_reply(predictor->tokenizer, token))
        return false;
    record->tokens[record->count] = token;
    record->grades[record->count++] =
        (uint8_t)min_size((size_t)(probability * CONFIDENCE_GRADES), CONFIDENCE_GRADES - 1);
    return true;
}

static bool make_token(const struct predictor *predictor, struct draft_chain *chain) {
    quern_error error;
    double started = clock_seconds();
    chain->logits = NULL;
    if (!predictor->predict(predictor->own, chain, &error)) {
        predictor->record->has_failed = true;
        report_warning(&predictor->options->reporter, "the reply goes on without the %s: %s",
                       predictor->name, error.message);
    }
    if (!chain->logits || !draw(predictor, chain))
        return false;
    costs_learn_work(predictor->costs, predictor->work, clock_seconds() - started);
    return true;
}

static bool wants_more(const struct draft_costs *costs, const struct draft_offer *offer,
                       struct step_forecast step) {
    return choose_draft_length(costs, offer, &step) > offer->made;
}

size_t predictor_propose(const struct predictor *predictor, quern_token *tokens, size_t count,
                         struct draft_offer offer, struct step_forecast *step) {
    struct predictor_record *record = predictor->record;
    struct draft_chain chain = {.count = count};
    float chances[QUERN_MAX_DRAFT];
    chain.tokens = tokens;
    offer = expect(predictor, offer, chances);
    record->count = record->judged = 0;
    record->allowance = 0;
    do {
        step->overhead += offer.making;
        if (!make_token(predictor, &chain))
            break;
        chances[offer.made] = record->by_grade[record->grades[offer.made]].rate;
        chain.made = ++offer.made;
    } while (wants_more(predictor->costs, &offer, *step));
    quern_sequence_free(chain.fork);
    offer.max = offer.made;
    return choose_draft_length(predictor->costs, &offer, step);
}
