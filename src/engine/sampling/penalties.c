#include "engine/sampling/penalties.h"

#include "base/memory.h"
#include "base/portable_math.h"
#include "engine/sampling/candidates.h"
#include "model/load/sampling.h"

#include <math.h>

/* DRY's penalty grows over this many tokens. With a base of 1.02 it has reached 1e35 by then. */
enum { MAX_EXPONENT = 4096, MAX_ALLOWED_LENGTH = 1 << 20 };

static bool read_breakers(struct penalties *penalties, const char *const *breakers,
                          quern_error *error) {
    size_t count = 0;
    while (breakers[count])
        count++;
    if (count > QUERN_MAX_DRY_BREAKERS)
        return FAIL(error, "DRY has %zu sequence breakers, more than the limit of %d", count,
                    QUERN_MAX_DRY_BREAKERS);
    if (!(penalties->byte_places = mem_alloc(256 * count, sizeof(uint64_t), error)))
        return false;
    for (size_t i = 0; i < count; i++) {
        size_t size = strlen(breakers[i]);
        if (size > QUERN_MAX_DRY_BREAKER_BYTES)
            return FAIL(error, "a sequence breaker of DRY has %zu bytes, more than the limit of %d",
                        size, QUERN_MAX_DRY_BREAKER_BYTES);
        for (size_t at = 0; at < size; at++) {
            penalties->last_places[i] = (uint64_t)1 << at;
            penalties->byte_places[(uint8_t)breakers[i][at] * count + i] |= (uint64_t)1 << at;
        }
    }
    penalties->breaker_count = penalties->tokenizer ? count : 0;
    return true;
}

bool penalties_open(struct penalties *penalties, const quern_sampler_options *options,
                    size_t vocabulary, const quern_tokenizer *tokenizer, quern_error *error) {
    penalties->vocabulary = vocabulary;
    penalties->tokenizer = tokenizer;
    if (options->dry_multiplier == 0)
        return true;
    penalties->longest_run =
        min_size((size_t)options->dry_allowed_length, MAX_ALLOWED_LENGTH) + MAX_EXPONENT;
    return read_breakers(penalties, sampling_breakers(options), error);
}

void penalties_close(struct penalties *penalties) {
    free(penalties->byte_places);
}

/* A negative size keeps all. */
static struct history latest(struct history history, int64_t size) {
    if (size < 0 || (size_t)size >= history.count)
        return history;
    return (struct history){history.tokens + history.count - (size_t)size, (size_t)size};
}

/* No penalty lifts a ban, or makes one. */
static void shift(float *logit, float shifted) {
    if (isfinite(*logit))
        *logit = fminf(fmaxf(shifted, -LARGEST_SHIFT), LARGEST_SHIFT);
}

void penalize_repeats(struct penalties *penalties, const quern_sampler_options *options,
                      struct history history, float *logits) {
    history = latest(history, options->penalty_window);
    uint32_t *repeats = penalties->by_token;
    for (size_t i = 0; i < history.count; i++)
        if ((size_t)history.tokens[i] < penalties->vocabulary)
            repeats[history.tokens[i]]++;
    float repeat = options->repeat_penalty > 0 ? options->repeat_penalty : 1;
    for (size_t i = 0; i < history.count; i++) {
        size_t token = (size_t)history.tokens[i];
        if (token >= penalties->vocabulary || !repeats[token])
            continue;
        float *logit = &logits[token];
        shift(logit,
              (*logit > 0 ? *logit / repeat : *logit * repeat) -
                  ((float)repeats[token] * options->frequency_penalty + options->presence_penalty));
        repeats[token] = 0;
    }
}

/* How many tokens follow the last one in which a breaker ends. This is the shift-and search: each
 * bit of a breaker's state says that so much of it has just been read. */
static size_t count_unbroken(const struct penalties *penalties, struct history history) {
    uint64_t states[QUERN_MAX_DRY_BREAKERS] = {0};
    size_t count = penalties->breaker_count, unbroken = history.count;
    for (size_t i = 0; count && i < history.count; i++) {
        size_t size;
        const char *text = quern_token_text(penalties->tokenizer, history.tokens[i], &size);
        uint64_t ended = 0;
        for (size_t at = 0; at < size; at++) {
            const uint64_t *places = penalties->byte_places + (uint8_t)text[at] * count;
            for (size_t breaker = 0; breaker < count; breaker++) {
                states[breaker] = (states[breaker] << 1 | 1) & places[breaker];
                ended |= states[breaker] & penalties->last_places[breaker];
            }
        }
        if (ended)
            unbroken = history.count - 1 - i;
    }
    return unbroken;
}

/* For each token, finds the longest run before it that is also the end of the history, up to
 * `limit` tokens, and notes 1 more than that. This is the Z algorithm, on the history backwards:
 * within the run that reaches furthest back, a run's length is known from nearer the end. */
static void find_runs(struct penalties *penalties, struct history history, size_t limit) {
    const quern_token *last = history.tokens + history.count - 1;
    for (size_t back = 1, known_from = 0, known_to = 0; back < history.count; back++) {
        size_t run =
            back < known_to ? min_size(penalties->runs[back - known_from], known_to - back) : 0;
        while (run < limit && back + run < history.count && *(last - run) == *(last - back - run))
            run++;
        if (back < limit)
            penalties->runs[back] = (uint32_t)run;
        if (back + run > known_to) {
            known_from = back;
            known_to = back + run;
        }
        size_t next = (size_t)(last - back)[1];
        if (next < penalties->vocabulary && penalties->by_token[next] <= run)
            penalties->by_token[next] = (uint32_t)run + 1;
    }
}

void penalize_runs(struct penalties *penalties, const quern_sampler_options *options,
                   struct history history, float *logits) {
    history = latest(history, options->dry_window);
    size_t allowed = (size_t)options->dry_allowed_length, longest = penalties->longest_run;
    size_t limit = min_size(
        longest,
        count_unbroken(penalties, latest(history, (int64_t)longest + QUERN_MAX_DRY_BREAKER_BYTES)));
    if (history.count <= allowed || limit < allowed)
        return;
    find_runs(penalties, history, limit);
    double growth = portable_log(options->dry_base >= 1 ? options->dry_base : USUAL_DRY_BASE);
    for (size_t i = 0; i < history.count; i++) {
        size_t token = (size_t)history.tokens[i];
        if (token >= penalties->vocabulary)
            continue;
        size_t extended = penalties->by_token[token];
        penalties->by_token[token] = 0;
        /* A token that holds a whole breaker ends the run, and is spared. */
        if (extended <= allowed ||
            !count_unbroken(penalties, (struct history){history.tokens + i, 1}))
            continue;
        double penalty =
            options->dry_multiplier * portable_exp(growth * (double)(extended - 1 - allowed));
        shift(&logits[token],
              logits[token] - (float)fmin(fmax(penalty, -LARGEST_SHIFT), LARGEST_SHIFT));
    }
}
