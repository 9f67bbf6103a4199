#include "engine/sampling/candidates.h"

#include "backend/cpu/softmax.h"
#include "base/memory.h"
#include "grammar/grammar.h"

#include <math.h>

/* Logits are passed over this many at a time while none of them is good enough. */
enum { GLANCE = 64 };
/* Without a top-k, this many of the best tokens often suffice. */
enum { FIRST_SELECTION = 32 };
/* A histogram of weights has this many bins for each factor of e, down to exp(-32). */
enum { BINS_PER_UNIT = 8, BINS = 32 * BINS_PER_UNIT };
/* Fewer candidates than RADIX_MIN are sorted faster by comparing them. */
enum { RADIX_MIN = 128, RADIX_BITS = 8, RADIX = 1 << RADIX_BITS };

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

/* A radix sort keeps ties as they are. */
void candidates_sort(struct candidates *all, size_t count) {
    struct sampler_candidate *from = all->items, *to = from + all->vocabulary;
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

/* Whenever twice `max` have gathered, the worse half goes and the bar rises. So the grammar, if
 * there is one, is asked about few tokens. */
size_t candidates_select(struct candidates *all, size_t max, float min) {
    struct sampler_candidate *candidates = all->items;
    size_t count = 0;
    for (size_t token = 0; token < all->vocabulary; token++) {
        while (token % GLANCE == 0 && token + GLANCE < all->vocabulary &&
               largest_value(all->logits + token, GLANCE) < min)
            token += GLANCE;
        if (!(all->logits[token] >= min) ||
            (all->grammar && !grammar_allows(all->grammar, (quern_token)token)))
            continue;
        candidates[count++] = (struct sampler_candidate){all->logits[token], (quern_token)token};
        if (count == 2 * max) {
            candidates_sort(all, count);
            count = max;
            min = nextafterf(candidates[max - 1].logit, INFINITY);
        }
    }
    candidates_sort(all, count);
    return min_size(count, max);
}

double candidates_weigh(struct candidates *all, size_t count, float temperature) {
    for (size_t i = 0; i < count; i++)
        all->weights[i] = (all->items[i].logit - all->items[0].logit) / temperature;
    exp_shifted(all->weights, count, 0, all->weights);
    double sum = 0;
    for (size_t i = 0; i < count; i++)
        sum += all->weights[i];
    return sum;
}

size_t candidates_count_past(const struct candidates *all, size_t count, double mass) {
    size_t taken = 1;
    for (double sum = all->weights[0]; taken < count && sum <= mass; taken++)
        sum += all->weights[taken];
    return taken;
}

/* A logit such that the tokens that reach it should weigh more than `mass`, but not much more. */
static float estimate_bar(struct candidates *all, float temperature, double mass) {
    enum { CHUNK = 256 };
    float best = all->items[0].logit, exponents[CHUNK], weights[CHUNK];
    double bins[BINS] = {0};
    for (size_t first = 0; first < all->vocabulary; first += CHUNK) {
        size_t count = min_size(CHUNK, all->vocabulary - first);
        for (size_t i = 0; i < count; i++)
            exponents[i] = (all->logits[first + i] - best) / temperature;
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

/* Sorts little more than it takes. The estimate only saves time: if it falls short, they are all
 * sorted. */
size_t candidates_select_past(struct candidates *all, float min, float temperature, double mass) {
    size_t count = candidates_select(all, FIRST_SELECTION, min);
    if (candidates_weigh(all, count, temperature) <= mass && count == FIRST_SELECTION) {
        float bar = fmaxf(min, estimate_bar(all, temperature, mass));
        count = candidates_select(all, all->vocabulary, bar);
        if (candidates_weigh(all, count, temperature) <= mass && bar > min) {
            count = candidates_select(all, all->vocabulary, min);
            candidates_weigh(all, count, temperature);
        }
    }
    return candidates_count_past(all, count, mass);
}
