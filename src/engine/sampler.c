/* Sampling, in llama.cpp's order: biases, penalties, top-k, top-p, min-p, temperature. */
#include "engine/sampler.h"

#include "backend/cpu/softmax.h"
#include "base/memory.h"
#include "base/options.h"
#include "base/portable_math.h"
#include "grammar/grammar.h"
#include "model/model.h"
#include "tokenizer/tokenizer.h"

#include <float.h>
#include <math.h>
#include <string.h>

/* Biases and penalties stop here, which keeps logits finite unless they are banned. */
#define LARGEST_SHIFT 1e20f

/* Logits are passed over this many at a time while none of them is good enough. */
enum { GLANCE = 64 };
/* Without a top-k, this many of the best tokens often suffice. */
enum { FIRST_SELECTION = 32 };
/* A histogram of weights has this many bins for each factor of e, down to exp(-32). */
enum { BINS_PER_UNIT = 8, BINS = 32 * BINS_PER_UNIT };
/* Fewer candidates than RADIX_MIN are sorted faster by comparing them. */
enum { RADIX_MIN = 128, RADIX_BITS = 8, RADIX = 1 << RADIX_BITS };

struct sampler_candidate {
    float logit;
    quern_token token;
};

struct quern_sampler {
    quern_sampler_options options;
    size_t vocabulary;
    quern_logit_bias *biases; /* one for each token that has any */
    size_t bias_count, bias_capacity;
    quern_token *ends; /* those that end a reply, if there is a min_length */
    size_t end_count, end_capacity, min_length;
    uint32_t *repeats; /* all 0 between calls */
    float *logits, *weights;
    struct sampler_candidate *candidates; /* and as many again, for sorting */
};

static bool check_options(const quern_sampler_options *options, size_t vocabulary,
                          quern_error *error) {
    const struct {
        const char *name;
        float value;
        bool may_be_negative;
    } numbers[] = {{"the temperature", options->temperature, true},
                   {"top-p", options->top_p, false},
                   {"min-p", options->min_p, false},
                   {"the repeat penalty", options->repeat_penalty, false},
                   {"the presence penalty", options->presence_penalty, true},
                   {"the frequency penalty", options->frequency_penalty, true}};
    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        if (!isfinite(numbers[i].value) || (numbers[i].value < 0 && !numbers[i].may_be_negative))
            return FAIL(error, "%s cannot be %g", numbers[i].name, numbers[i].value);
    for (size_t i = 0; i < options->bias_count; i++) {
        quern_logit_bias bias = options->biases[i];
        if (bias.token < 0 || (size_t)bias.token >= vocabulary)
            return FAIL(error, "a logit bias names the token %d, outside the vocabulary of %zu",
                        bias.token, vocabulary);
        if (isnan(bias.bias))
            return FAIL(error, "the logit bias of the token %d is not a number", bias.token);
    }
    return OPTIONS_ARE_KNOWN(quern_sampler_options, options, error);
}

static bool set_biases(quern_sampler *sampler, const quern_model *model, quern_error *error) {
    const quern_sampler_options *options = &sampler->options;
    size_t suppressed_count = 0;
    const quern_token *suppressed =
        model->tokenizer ? tokenizer_suppressed(model->tokenizer, &suppressed_count) : NULL;
    if (!options->bias_count && !options->ignore_eos && !suppressed_count)
        return true;
    float *sums = sampler->weights; /* still all 0 */
    for (size_t i = 0; i < options->bias_count; i++)
        sums[options->biases[i].token] += fminf(options->biases[i].bias, LARGEST_SHIFT);
    for (size_t i = 0; i < suppressed_count; i++)
        if ((size_t)suppressed[i] < sampler->vocabulary)
            sums[suppressed[i]] = -INFINITY;
    bool any_left = false;
    for (size_t token = 0; token < sampler->vocabulary; token++) {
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

quern_sampler *quern_sampler_new(const quern_model *model, const quern_sampler_options *options,
                                 quern_error *error) {
    quern_sampler *sampler = mem_alloc(1, sizeof *sampler, error);
    if (!sampler)
        return NULL;
    if (options)
        sampler->options = *options;
    size_t vocabulary = sampler->vocabulary = model->config.vocabulary;
    sampler->repeats = mem_alloc(vocabulary, sizeof *sampler->repeats, error);
    sampler->logits = mem_alloc(vocabulary, sizeof *sampler->logits, error);
    sampler->weights = mem_alloc(vocabulary, sizeof *sampler->weights, error);
    sampler->candidates = mem_alloc(2 * vocabulary, sizeof *sampler->candidates, error);
    if (sampler->repeats && sampler->logits && sampler->weights && sampler->candidates &&
        check_options(&sampler->options, vocabulary, error) && set_biases(sampler, model, error))
        return sampler;
    quern_sampler_free(sampler);
    return NULL;
}

bool sampler_set_min_length(quern_sampler *sampler, const quern_tokenizer *tokenizer, size_t length,
                            quern_error *error) {
    sampler->min_length = length;
    for (quern_token token = 0; (size_t)token < sampler->vocabulary; token++) {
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
    free(sampler->repeats);
    free(sampler->logits);
    free(sampler->weights);
    free(sampler->candidates);
    free(sampler);
}

static void penalize(quern_sampler *sampler, const quern_token *history, size_t count) {
    const quern_sampler_options *options = &sampler->options;
    size_t first =
        options->penalty_window < 0 ? 0 : count - min_size(count, (size_t)options->penalty_window);
    for (size_t i = first; i < count; i++)
        if ((size_t)history[i] < sampler->vocabulary)
            sampler->repeats[history[i]]++;
    float repeat = options->repeat_penalty > 0 ? options->repeat_penalty : 1;
    for (size_t i = first; i < count; i++) {
        if ((size_t)history[i] >= sampler->vocabulary || !sampler->repeats[history[i]])
            continue;
        float *logit = &sampler->logits[history[i]];
        float penalized = (*logit > 0 ? *logit / repeat : *logit * repeat) -
                          ((float)sampler->repeats[history[i]] * options->frequency_penalty +
                           options->presence_penalty);
        if (isfinite(*logit))
            *logit = fminf(fmaxf(penalized, -LARGEST_SHIFT), LARGEST_SHIFT);
        sampler->repeats[history[i]] = 0;
    }
}

/* Best first; ties go to the lower id. */
static int compare_candidates(const void *left, const void *right) {
    const struct sampler_candidate *a = left, *b = right;
    return a->logit != b->logit ? (a->logit > b->logit ? -1 : 1) : a->token - b->token;
}

/* A key that falls as the logit rises. Adding 0 makes the two zeros equal. */
static uint32_t sort_key(float logit) {
    uint32_t bits;
    logit += 0.0f;
    memcpy(&bits, &logit, sizeof bits);
    return bits >> 31 ? bits : bits ^ INT32_MAX;
}

/* As compare_candidates orders them. Ties must be in order already, as a radix sort keeps them. */
static void sort_candidates(quern_sampler *sampler, size_t count) {
    struct sampler_candidate *from = sampler->candidates, *to = from + sampler->vocabulary;
    if (count < RADIX_MIN) {
        qsort(from, count, sizeof *from, compare_candidates);
        return;
    }
    /* The passes are even in number, so the result ends where it began. */
    for (int shift = 0; shift < 32; shift += RADIX_BITS) {
        uint32_t places[RADIX + 1] = {0};
        for (size_t i = 0; i < count; i++)
            places[(sort_key(from[i].logit) >> shift) % RADIX + 1]++;
        for (size_t digit = 1; digit < RADIX; digit++)
            places[digit] += places[digit - 1];
        for (size_t i = 0; i < count; i++)
            to[places[(sort_key(from[i].logit) >> shift) % RADIX]++] = from[i];
        struct sampler_candidate *sorted = to;
        to = from;
        from = sorted;
    }
}

/* Sorts the best `max` tokens that reach `min` to the front, without sorting the rest: whenever
 * twice as many have gathered, the worse half goes and the bar rises. So the grammar, if there is
 * one, is asked about few tokens. */
static size_t select_best(quern_sampler *sampler, size_t max, float min, quern_grammar *grammar) {
    struct sampler_candidate *candidates = sampler->candidates;
    size_t count = 0;
    for (size_t token = 0; token < sampler->vocabulary; token++) {
        while (token % GLANCE == 0 && token + GLANCE < sampler->vocabulary &&
               largest_value(sampler->logits + token, GLANCE) < min)
            token += GLANCE;
        if (!(sampler->logits[token] >= min) ||
            (grammar && !grammar_allows(grammar, (quern_token)token)))
            continue;
        candidates[count++] =
            (struct sampler_candidate){sampler->logits[token], (quern_token)token};
        if (count == 2 * max) {
            sort_candidates(sampler, count);
            count = max;
            min = nextafterf(candidates[max - 1].logit, INFINITY);
        }
    }
    sort_candidates(sampler, count);
    return min_size(count, max);
}

/* Fills in the candidates' weights, relative to the best one's, and returns their sum. */
static double weigh(quern_sampler *sampler, size_t count, float temperature) {
    for (size_t i = 0; i < count; i++)
        sampler->weights[i] =
            (sampler->candidates[i].logit - sampler->candidates[0].logit) / temperature;
    exp_shifted(sampler->weights, count, 0, sampler->weights);
    double sum = 0;
    for (size_t i = 0; i < count; i++)
        sum += sampler->weights[i];
    return sum;
}

/* How many of the first candidates it takes for their weights to pass `mass`. */
static size_t count_past(const quern_sampler *sampler, size_t count, double mass) {
    size_t taken = 1;
    for (double sum = sampler->weights[0]; taken < count && sum <= mass; taken++)
        sum += sampler->weights[taken];
    return taken;
}

/* SplitMix64's output function. */
static uint64_t scramble(uint64_t value) {
    value += 0x9e3779b97f4a7c15;
    value = (value ^ value >> 30) * 0xbf58476d1ce4e5b9;
    value = (value ^ value >> 27) * 0x94d049bb133111eb;
    return value ^ value >> 31;
}

/* How many of the best tokens are all that matters; 0 if there is no such limit. */
static size_t best_needed(const quern_sampler *sampler) {
    const quern_sampler_options *options = &sampler->options;
    bool has_top_k = options->top_k > 0 && (size_t)options->top_k < sampler->vocabulary;
    return options->temperature <= 0 ? 1 : has_top_k ? (size_t)options->top_k : 0;
}

static bool has_top_p(const quern_sampler *sampler) {
    return sampler->options.top_p > 0 && sampler->options.top_p < 1;
}

static bool keeps_all(const quern_sampler *sampler) {
    return !best_needed(sampler) && !has_top_p(sampler) && sampler->options.min_p == 0;
}

/* The sum over all tokens cannot go with asking a grammar about a few. */
static bool needs_total(const quern_sampler *sampler) {
    return keeps_all(sampler) || (!best_needed(sampler) && has_top_p(sampler));
}

/* A logit such that the tokens that reach it should weigh more than `mass`, but not much more. */
static float estimate_bar(quern_sampler *sampler, float temperature, double mass) {
    enum { CHUNK = 256 };
    float best = sampler->candidates[0].logit, exponents[CHUNK], weights[CHUNK];
    double bins[BINS] = {0};
    for (size_t first = 0; first < sampler->vocabulary; first += CHUNK) {
        size_t count = min_size(CHUNK, sampler->vocabulary - first);
        for (size_t i = 0; i < count; i++)
            exponents[i] = (sampler->logits[first + i] - best) / temperature;
        exp_shifted(exponents, count, 0, weights);
        for (size_t i = 0; i < count; i++)
            if (exponents[i] <= 0 && exponents[i] * -BINS_PER_UNIT < BINS)
                bins[(int)(exponents[i] * -BINS_PER_UNIT)] += weights[i];
    }
    for (int bin = 0; bin < BINS; bin++)
        if ((mass -= bins[bin]) < 0)
            return best - temperature * (float)(bin + 1) / BINS_PER_UNIT;
    return -INFINITY;
}

/* As count_past, among all tokens that reach `min`, but sorts little more than it takes. The
 * estimate only saves time: if it falls short, they are all sorted. */
static size_t select_past(quern_sampler *sampler, float min, float temperature, double mass) {
    size_t count = select_best(sampler, FIRST_SELECTION, min, NULL);
    if (weigh(sampler, count, temperature) <= mass && count == FIRST_SELECTION) {
        float bar = fmaxf(min, estimate_bar(sampler, temperature, mass));
        count = select_best(sampler, sampler->vocabulary, bar, NULL);
        if (weigh(sampler, count, temperature) <= mass && bar > min) {
            count = select_best(sampler, sampler->vocabulary, min, NULL);
            weigh(sampler, count, temperature);
        }
    }
    return count_past(sampler, count, mass);
}

/* Tokens further down have no weight. */
static float min_with_weight(const quern_sampler *sampler) {
    return fmaxf(sampler->candidates[0].logit - 60 * fmaxf(sampler->options.temperature, 1),
                 -FLT_MAX);
}

/* Applies top-p and min-p to the `count` best tokens, or without a top-k to all. */
static size_t shortlist(quern_sampler *sampler, quern_grammar *grammar, size_t count) {
    const quern_sampler_options *options = &sampler->options;
    float best = sampler->candidates[0].logit;
    float min =
        fmaxf(min_with_weight(sampler), best + (float)portable_log(fminf(options->min_p, 1)));
    if (needs_total(sampler)) {
        double sum = portable_exp(log_sum_exp(sampler->logits, sampler->vocabulary, NULL) - best);
        return select_past(sampler, min, 1, options->top_p * sum);
    }
    if (!best_needed(sampler))
        return select_best(sampler, sampler->vocabulary, min, grammar);
    /* Top-p counts all of a top-k, even those below min-p. */
    if (has_top_p(sampler))
        count = count_past(sampler, count, options->top_p * weigh(sampler, count, 1));
    while (count > 1 && sampler->candidates[count - 1].logit < min)
        count--;
    return count;
}

/* The token whose weight spans that share of the whole vocabulary's, counting from the best. */
static quern_token draw_from_all(quern_sampler *sampler, double share) {
    float best = sampler->candidates[0].logit, temperature = sampler->options.temperature;
    for (size_t token = 0; token < sampler->vocabulary; token++)
        sampler->weights[token] = (sampler->logits[token] - best) / temperature;
    double sum = portable_exp(log_sum_exp(sampler->weights, sampler->vocabulary, NULL));
    size_t count = select_past(sampler, min_with_weight(sampler), temperature, share * sum);
    /* Rounding may leave the mass unreached, and the last tokens may have no weight. */
    while (count > 1 && sampler->weights[count - 1] == 0)
        count--;
    return sampler->candidates[count - 1].token;
}

/* Picks from the sampler's copy of the logits. QUERN_NO_TOKEN if every token is ruled out. */
static quern_token pick(quern_sampler *sampler, quern_grammar *grammar, const quern_token *history,
                        size_t history_count) {
    for (size_t i = 0; i < sampler->bias_count; i++)
        sampler->logits[sampler->biases[i].token] += sampler->biases[i].bias;
    penalize(sampler, history, history_count);
    /* Still finite, since a grammar may allow nothing else. */
    for (size_t i = 0; history_count < sampler->min_length && i < sampler->end_count; i++)
        sampler->logits[sampler->ends[i]] =
            fminf(sampler->logits[sampler->ends[i]], -LARGEST_SHIFT);
    size_t max = best_needed(sampler);
    size_t count = select_best(sampler, max_size(max, 1), -FLT_MAX, grammar);
    if (count == 0 || max == 1 || isinf(sampler->candidates[0].logit))
        return count ? sampler->candidates[0].token : QUERN_NO_TOKEN;
    uint64_t draw = scramble(scramble(sampler->options.seed) + history_count);
    double share = (double)(draw >> 11) * 0x1p-53;
    if (keeps_all(sampler))
        return draw_from_all(sampler, share);
    count = shortlist(sampler, grammar, count);
    double mass = weigh(sampler, count, sampler->options.temperature) * share;
    return sampler->candidates[count_past(sampler, count, mass) - 1].token;
}

quern_token quern_sample(quern_sampler *sampler, const float *logits, const quern_token *history,
                         size_t history_count) {
    memcpy(sampler->logits, logits, sampler->vocabulary * sizeof *logits);
    quern_token token = pick(sampler, NULL, history, history_count);
    return token == QUERN_NO_TOKEN ? 0 : token;
}

static void copy_allowed(quern_sampler *sampler, const float *logits,
                         const struct token_list *allowed) {
    float *copy = sampler->logits;
    copy[0] = -INFINITY;
    for (size_t done = 1; done < sampler->vocabulary; done *= 2)
        memcpy(copy + done, copy, min_size(done, sampler->vocabulary - done) * sizeof *copy);
    for (size_t i = 0; i < allowed->count; i++)
        if ((size_t)allowed->items[i] < sampler->vocabulary)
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
        memcpy(sampler->logits, logits, sampler->vocabulary * sizeof *logits);
    quern_token token = pick(sampler, allowed ? NULL : grammar, history, history_count);
    return grammar_accept(grammar, token, error) ? token : QUERN_NO_TOKEN;
}
