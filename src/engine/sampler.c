/* Sampling: biases, then the stages in their order, then the draw. The usual stages in the usual
 * order have a shortcut, which need not list the tokens that one stage hands to the next. */
#include "engine/sampler.h"

#include "backend/cpu/softmax.h"
#include "base/memory.h"
#include "base/options.h"
#include "base/portable_math.h"
#include "engine/sampling/penalties.h"
#include "engine/sampling/random.h"
#include "engine/sampling/stages.h"
#include "grammar/grammar.h"
#include "model/load/sampling.h"
#include "model/model.h"
#include "tokenizer/tokenizer.h"

#include <float.h>
#include <math.h>
#include <string.h>

/* Stages are named by llama.cpp's letters, and by T for a dynamic temperature, and 1 and 2 for
 * Mirostat. */
#define PENALTY_STAGES "ed"
#define USUAL_STAGES "kpmt"

/* Mirostat's mu is kept for each position, so that what a draft picks further on is overwritten
 * when the reply gets there. */
enum { KEPT_MUS = 2 * QUERN_MAX_DRAFT };

struct quern_sampler {
    quern_sampler_options options; /* with only the stages that do something, and the others off */
    size_t first_stage;            /* that is no penalty */
    bool is_usual;
    const quern_tokenizer *tokenizer; /* or NULL */
    quern_logit_bias *biases;         /* one for each token that has any */
    size_t bias_count, bias_capacity;
    quern_token *ends; /* those that end a reply, if there is a min_length */
    size_t end_count, end_capacity, min_length;
    struct penalties penalties;
    struct candidates all;
    struct twister twister;
    struct {
        size_t position;
        double mu;
    } mus[KEPT_MUS];
};

static bool check_options(const quern_sampler_options *options, size_t vocabulary,
                          quern_error *error) {
    if (!OPTIONS_ARE_KNOWN(quern_sampler_options, options, error) ||
        !sampling_check(options, error))
        return false;
    for (size_t i = 0; i < options->bias_count; i++) {
        quern_logit_bias bias = options->biases[i];
        if (bias.token < 0 || (size_t)bias.token >= vocabulary)
            return FAIL(error, "a logit bias names the token %d, outside the vocabulary of %zu",
                        bias.token, vocabulary);
        if (isnan(bias.bias))
            return FAIL(error, "the logit bias of the token %d is not a number", bias.token);
    }
    return true;
}

static bool set_biases(quern_sampler *sampler, const quern_model *model, quern_error *error) {
    const quern_sampler_options *options = &sampler->options;
    size_t suppressed_count = 0;
    const quern_token *suppressed =
        model->tokenizer ? tokenizer_suppressed(model->tokenizer, &suppressed_count) : NULL;
    if (!options->bias_count && !options->ignore_eos && !suppressed_count)
        return true;
    float *sums = sampler->all.weights; /* still all 0 */
    for (size_t i = 0; i < options->bias_count; i++)
        sums[options->biases[i].token] += fminf(options->biases[i].bias, LARGEST_SHIFT);
    for (size_t i = 0; i < suppressed_count; i++)
        if ((size_t)suppressed[i] < sampler->all.vocabulary)
            sums[suppressed[i]] = -INFINITY;
    bool any_left = false;
    for (size_t token = 0; token < sampler->all.vocabulary; token++) {
        if (options->ignore_eos && quern_token_ends_reply(model->tokenizer, (quern_token)token))
            sums[token] = -INFINITY;
        any_left |= isfinite(sums[token]) != 0;
        if (sums[token] == 0)
            continue;
        if (!mem_reserve(&sampler->biases, &sampler->bias_capacity, sampler->bias_count + 1,
                         sizeof *sampler->biases, error))
            return false;
        sampler->biases[sampler->bias_count++] =
            (quern_logit_bias){(quern_token)token, sums[token]};
    }
    return any_left || FAIL(error, "the logit biases ban every token");
}

static bool does_something(const quern_sampler_options *options, size_t vocabulary, char stage) {
    switch (stage) {
    case 'd':
        return options->dry_multiplier != 0 && options->dry_window;
    case 's':
        return options->top_n_sigma > 0;
    case 'k':
        return options->top_k > 0 && (size_t)options->top_k < vocabulary;
    case 'y':
        return options->typical_p > 0 && options->typical_p < 1;
    case 'p':
        return options->top_p > 0 && options->top_p < 1;
    case 'm':
        return options->min_p > 0;
    case 'x':
        return options->xtc_probability > 0 && options->xtc_threshold <= 0.5f;
    default:
        return stage != NO_SAMPLERS[0];
    }
}

static void choose_stages(quern_sampler *sampler) {
    quern_sampler_options *options = &sampler->options;
    const char *order = options->mirostat == 1   ? "t1"
                        : options->mirostat == 2 ? "t2"
                                                 : sampling_order(options);
    char stages[sizeof options->order] = "";
    bool is_dynamic = options->dynatemp_range > 0 && !options->mirostat;
    for (size_t count = 0; *order; order++)
        if (does_something(options, sampler->all.vocabulary, *order))
            stages[count++] = (char)(*order == 't' && is_dynamic ? 'T' : *order);
    memcpy(options->order, stages, sizeof stages);
    options->dry_multiplier = strchr(stages, 'd') ? options->dry_multiplier : 0;
    options->top_k = strchr(stages, 'k') ? options->top_k : 0;
    options->top_p = strchr(stages, 'p') ? options->top_p : 0;
    options->min_p = strchr(stages, 'm') ? options->min_p : 0;
    options->temperature = strpbrk(stages, "tT") ? options->temperature : 1;

    sampler->first_stage = strspn(stages, PENALTY_STAGES);
    const char *rest = stages + sampler->first_stage;
    for (const char *usual = USUAL_STAGES; *usual; usual++)
        rest += *rest == *usual;
    sampler->is_usual = !*rest && options->min_keep <= 1;
}

quern_sampler *quern_sampler_new(const quern_model *model, const quern_sampler_options *options,
                                 quern_error *error) {
    quern_sampler *sampler = mem_alloc(1, sizeof *sampler, error);
    if (!sampler)
        return NULL;
    if (options)
        sampler->options = *options;
    options = &sampler->options;
    sampler->tokenizer = model->tokenizer;
    size_t vocabulary = sampler->all.vocabulary = model->config.vocabulary;
    if (check_options(options, vocabulary, error)) {
        choose_stages(sampler);
        if (penalties_open(&sampler->penalties, options, vocabulary, model->tokenizer, error) &&
            sampler_wake(sampler, error) && set_biases(sampler, model, error))
            return sampler;
    }
    quern_sampler_free(sampler);
    return NULL;
}

size_t sampler_scratch_bytes(const quern_sampler *sampler) {
    size_t vocabulary = sampler->all.vocabulary;
    return vocabulary * (2 * sizeof(struct sampler_candidate) + 2 * sizeof(float)) +
           (vocabulary + sampler->penalties.longest_run) * sizeof(uint32_t);
}

bool sampler_wake(quern_sampler *sampler, quern_error *error) {
    struct candidates *all = &sampler->all;
    if (all->items)
        return true;
    if (!(all->items = mem_alloc(sampler_scratch_bytes(sampler), 1, error)))
        return false;
    all->logits = (float *)(all->items + 2 * all->vocabulary);
    all->weights = all->logits + all->vocabulary;
    sampler->penalties.by_token = (uint32_t *)(all->weights + all->vocabulary);
    sampler->penalties.runs = sampler->penalties.by_token + all->vocabulary;
    return true;
}

void sampler_rest(quern_sampler *sampler) {
    free(sampler->all.items);
    sampler->all.items = NULL;
}

bool sampler_set_min_length(quern_sampler *sampler, const quern_tokenizer *tokenizer, size_t length,
                            quern_error *error) {
    sampler->min_length = length;
    for (quern_token token = 0; (size_t)token < sampler->all.vocabulary; token++) {
        if (!quern_token_ends_reply(tokenizer, token))
            continue;
        if (!mem_reserve(&sampler->ends, &sampler->end_capacity, sampler->end_count + 1,
                         sizeof token, error))
            return false;
        sampler->ends[sampler->end_count++] = token;
    }
    return true;
}

void quern_sampler_free(quern_sampler *sampler) {
    if (!sampler)
        return;
    free(sampler->biases);
    free(sampler->ends);
    penalties_close(&sampler->penalties);
    sampler_rest(sampler);
    free(sampler);
}

/* As in llama.cpp, a token takes two outputs, the low half of its draw first. */
static uint64_t draw_bits(quern_sampler *sampler, size_t position) {
    size_t first = 2 * (position - min_size(position, (size_t)sampler->options.reply_start));
    uint64_t low = twister_output(&sampler->twister, sampler->options.seed, first);
    return (uint64_t)twister_output(&sampler->twister, sampler->options.seed, first + 1) << 32 |
           low;
}

/* The shortcut */

/* How many of the best tokens are all that matters; 0 if there is no such limit. */
static size_t best_needed(const quern_sampler *sampler) {
    return sampler->options.temperature <= 0 ? 1 : (size_t)sampler->options.top_k;
}

static bool keeps_all(const quern_sampler *sampler) {
    return !best_needed(sampler) && sampler->options.top_p == 0 && sampler->options.min_p == 0;
}

/* The sum over all tokens cannot go with asking a grammar about a few. */
static bool needs_total(const quern_sampler *sampler) {
    if (sampler->is_usual)
        return keeps_all(sampler) || (!best_needed(sampler) && sampler->options.top_p > 0);
    const char *order = sampler->options.order, *first = order + strspn(order, PENALTY_STAGES "t");
    return !*first || !strchr("km1", *first);
}

/* Tokens further down have no weight. */
static float min_with_weight(const quern_sampler *sampler) {
    return fmaxf(sampler->all.items[0].logit - 60 * fmaxf(sampler->options.temperature, 1),
                 -FLT_MAX);
}

/* Applies top-p and min-p to the `count` best tokens, or without a top-k to all. */
static size_t shortlist(quern_sampler *sampler, size_t count) {
    const quern_sampler_options *options = &sampler->options;
    struct candidates *all = &sampler->all;
    float best = all->items[0].logit;
    float min =
        fmaxf(min_with_weight(sampler), best + (float)portable_log(fminf(options->min_p, 1)));
    if (needs_total(sampler)) {
        double sum = portable_exp(log_sum_exp(all->logits, all->vocabulary, NULL) - best);
        return candidates_select_past(all, min, 1, options->top_p * sum);
    }
    if (!best_needed(sampler))
        return candidates_select(all, all->vocabulary, min);
    /* Top-p counts all of a top-k, even those below min-p. */
    if (options->top_p > 0)
        count = candidates_count_past(all, count, options->top_p * candidates_weigh(all, count, 1));
    while (count > 1 && all->items[count - 1].logit < min)
        count--;
    return count;
}

/* The token whose weight spans that share of the whole vocabulary's, counting from the best. */
static quern_token draw_from_all(quern_sampler *sampler, double share) {
    struct candidates *all = &sampler->all;
    float best = all->items[0].logit, temperature = sampler->options.temperature;
    for (size_t token = 0; token < all->vocabulary; token++)
        all->weights[token] = (all->logits[token] - best) / temperature;
    double sum = portable_exp(log_sum_exp(all->weights, all->vocabulary, NULL));
    size_t count = candidates_select_past(all, min_with_weight(sampler), temperature, share * sum);
    /* Rounding may leave the mass unreached, and the last tokens may have no weight. */
    while (count > 1 && all->weights[count - 1] == 0)
        count--;
    return all->items[count - 1].token;
}

/* Stages in any order */

static double mu_at(const quern_sampler *sampler, size_t position) {
    bool follows = position && sampler->mus[position % KEPT_MUS].position == position;
    return follows ? sampler->mus[position % KEPT_MUS].mu : 2.0 * sampler->options.mirostat_tau;
}

static void move_mu(quern_sampler *sampler, size_t position, double chance) {
    double excess = -portable_log(chance) / LN2 - sampler->options.mirostat_tau;
    size_t next = position + 1;
    sampler->mus[next % KEPT_MUS].mu =
        mu_at(sampler, position) - sampler->options.mirostat_eta * excess;
    sampler->mus[next % KEPT_MUS].position = next;
}

/* Penalties find a token by its id, so listed candidates go back to their places for them. */
static void penalize(quern_sampler *sampler, char stage, struct history history) {
    struct candidates *all = &sampler->all;
    for (size_t i = 0; i < all->count; i++)
        all->logits[all->items[i].token] = all->items[i].logit;
    (stage == 'd' ? penalize_runs : penalize_repeats)(&sampler->penalties, &sampler->options,
                                                      history, all->logits);
    for (size_t i = 0; i < all->count; i++)
        all->items[i].logit = all->logits[all->items[i].token];
    candidates_sort(all, all->count);
}

static void run_stage(quern_sampler *sampler, char stage, struct history history) {
    const quern_sampler_options *options = &sampler->options;
    struct candidates *all = &sampler->all;
    size_t min_keep = (size_t)options->min_keep;
    double temperature = fmaxf(options->temperature, 0), range = options->dynatemp_range;
    switch (stage) {
    case 's':
        keep_top_n_sigma(all, options->top_n_sigma);
        break;
    case 'k':
        keep_top_k(all, (size_t)options->top_k);
        break;
    case 'y':
        keep_typical(all, options->typical_p, min_keep);
        break;
    case 'p':
        keep_top_p(all, options->top_p, min_keep);
        break;
    case 'm':
        keep_min_p(all, options->min_p, min_keep);
        break;
    case 'x':
        /* The low half of the draw has next to no say in the token. */
        if ((uint32_t)draw_bits(sampler, history.count) * 0x1p-32 < options->xtc_probability)
            exclude_top_choices(all, options->xtc_threshold, min_keep);
        break;
    case 'i':
        if (sampler->tokenizer)
            keep_for_infill(all, sampler->tokenizer);
        break;
    case 't':
        temper_logits(all, temperature);
        break;
    case 'T':
        temper_by_entropy(all, fmax(temperature - range, 0), temperature + range,
                          options->dynatemp_exponent);
        break;
    case '1':
        keep_by_zipf(all, mu_at(sampler, history.count));
        break;
    case '2':
        keep_unsurprising(all, mu_at(sampler, history.count));
        break;
    default:
        penalize(sampler, stage, history);
    }
}

static void run_stages(quern_sampler *sampler, struct history history) {
    struct candidates *all = &sampler->all;
    /* If something else is allowed, no stage may count an early end or reach down to it. */
    bool holds_ends = history.count < sampler->min_length && all->items[0].logit > -LARGEST_SHIFT;
    for (size_t i = 0; holds_ends && i < sampler->end_count; i++)
        all->logits[sampler->ends[i]] = -INFINITY;
    for (const char *stage = sampler->options.order + sampler->first_stage; *stage; stage++)
        run_stage(sampler, *stage, history);
    keep_all(all);
}

/* What is left to apply to the candidates that a pick has kept. */
static float last_temperature(const quern_sampler *sampler) {
    return sampler->is_usual && sampler->options.temperature > 0 ? sampler->options.temperature : 1;
}

/* Picks from the sampler's copy of the logits. QUERN_NO_TOKEN if every token is ruled out. */
static quern_token pick(quern_sampler *sampler, quern_grammar *grammar, struct history history) {
    struct candidates *all = &sampler->all;
    all->grammar = grammar;
    all->count = 0;
    for (size_t i = 0; i < sampler->bias_count; i++)
        all->logits[sampler->biases[i].token] += sampler->biases[i].bias;
    for (size_t i = 0; i < sampler->first_stage; i++)
        penalize(sampler, sampler->options.order[i], history);
    /* Still finite, since a grammar may allow nothing else. */
    for (size_t i = 0; history.count < sampler->min_length && i < sampler->end_count; i++)
        all->logits[sampler->ends[i]] = fminf(all->logits[sampler->ends[i]], -LARGEST_SHIFT);
    size_t max = sampler->is_usual ? best_needed(sampler) : 0;
    size_t count = candidates_select(all, max_size(max, 1), -FLT_MAX);
    if (count == 0 || max == 1 || isinf(all->items[0].logit)) {
        all->count = min_size(count, 1);
        return count ? all->items[0].token : QUERN_NO_TOKEN;
    }
    double share = (double)(draw_bits(sampler, history.count) >> 11) * 0x1p-53;
    if (!sampler->is_usual)
        run_stages(sampler, history);
    else if (keeps_all(sampler))
        return draw_from_all(sampler, share);
    else
        all->count = shortlist(sampler, count);
    double total = candidates_weigh(all, all->count, last_temperature(sampler));
    size_t place = candidates_count_past(all, all->count, total * share) - 1;
    if (sampler->options.mirostat)
        move_mu(sampler, history.count, all->weights[place] / total);
    return all->items[place].token;
}

void sampler_describe_pick(quern_sampler *sampler, quern_choice *choices, size_t alternatives) {
    struct candidates *all = &sampler->all;
    keep_all(all);
    float temperature = last_temperature(sampler);
    double log_total = portable_log(candidates_weigh(all, all->count, temperature));
    for (size_t i = 1; i <= alternatives; i++)
        choices[i] = (quern_choice){QUERN_NO_TOKEN, -INFINITY};
    for (size_t i = 0; i < all->count && all->weights[i] > 0; i++) {
        float gap = (all->items[i].logit - all->items[0].logit) / temperature;
        quern_choice choice = {all->items[i].token, (float)(gap - log_total)};
        if (choice.token == choices->token)
            *choices = choice;
        if (i < alternatives)
            choices[1 + i] = choice;
    }
}

quern_token quern_sample(quern_sampler *sampler, const float *logits, const quern_token *history,
                         size_t history_count) {
    memcpy(sampler->all.logits, logits, sampler->all.vocabulary * sizeof *logits);
    quern_token token = pick(sampler, NULL, (struct history){history, history_count});
    return token == QUERN_NO_TOKEN ? 0 : token;
}

static void copy_allowed(quern_sampler *sampler, const float *logits,
                         const struct token_list *allowed) {
    float *copy = sampler->all.logits;
    copy[0] = -INFINITY;
    for (size_t done = 1; done < sampler->all.vocabulary; done *= 2)
        memcpy(copy + done, copy, min_size(done, sampler->all.vocabulary - done) * sizeof *copy);
    for (size_t i = 0; i < allowed->count; i++)
        if ((size_t)allowed->items[i] < sampler->all.vocabulary)
            copy[allowed->items[i]] = logits[allowed->items[i]];
}

/* Where a grammar allows few tokens, listing them is quick. Where it allows many, the best of them
 * are soon found by asking. */
quern_token quern_sample_within(quern_sampler *sampler, quern_grammar *grammar, const float *logits,
                                const quern_token *history, size_t history_count,
                                quern_error *error) {
    if (!grammar)
        return quern_sample(sampler, logits, history, history_count);
    const struct token_list *allowed = grammar_allowed(grammar, !needs_total(sampler));
    if (allowed)
        copy_allowed(sampler, logits, allowed);
    else
        memcpy(sampler->all.logits, logits, sampler->all.vocabulary * sizeof *logits);
    quern_token token =
        pick(sampler, allowed ? NULL : grammar, (struct history){history, history_count});
    return grammar_accept(grammar, token, error) ? token : QUERN_NO_TOKEN;
}
