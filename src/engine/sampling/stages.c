#include "engine/sampling/stages.h"

#include "backend/cpu/softmax.h"
#include "base/portable_math.h"
#include "base/sizes.h"

#include <float.h>
#include <math.h>
#include <string.h>

/* Logits stay within this, so that the difference of any two is finite. */
#define LARGEST_LOGIT 1e36f
/* A temperature below this is as good as 0, and would take logits past that. */
#define COLDEST 1e-12

void keep_all(struct candidates *all) {
    if (!all->count)
        all->count = candidates_select(all, all->vocabulary, -FLT_MAX);
}

void keep_top_k(struct candidates *all, size_t k) {
    all->count = all->count ? min_size(all->count, k) : candidates_select(all, k, -FLT_MAX);
}

static float best_logit(struct candidates *all) {
    if (!all->count)
        candidates_select(all, 1, -FLT_MAX);
    return all->items[0].logit;
}

static void keep_reaching(struct candidates *all, double logit, size_t min_keep) {
    float min = (float)fmin(fmax(logit, -FLT_MAX), FLT_MAX);
    min_keep = max_size(min_keep, 1);
    if (!all->count && (all->count = candidates_select(all, all->vocabulary, min)) < min_keep)
        all->count = candidates_select(all, min_keep, -FLT_MAX);
    while (all->count > min_keep && all->items[all->count - 1].logit < min)
        all->count--;
}

static void keep_range(struct candidates *all, size_t first, size_t end) {
    all->count = end - first;
    memmove(all->items, all->items + first, all->count * sizeof *all->items);
}

void keep_min_p(struct candidates *all, float p, size_t min_keep) {
    keep_reaching(all, best_logit(all) + (float)portable_log(fminf(p, 1)), min_keep);
}

/* The sum of all weights, relative to the best one's. */
static double total_weight(struct candidates *all) {
    if (all->count)
        return candidates_weigh(all, all->count, 1);
    return portable_exp(log_sum_exp(all->logits, all->vocabulary, NULL) - best_logit(all));
}

void keep_top_p(struct candidates *all, float p, size_t min_keep) {
    double mass = p * total_weight(all);
    size_t count = all->count ? candidates_count_past(all, all->count, mass)
                              : candidates_select_past(all, -FLT_MAX, 1, mass);
    if (count >= min_keep)
        all->count = count;
    else
        keep_top_k(all, min_keep);
}

static float *logit_at(struct candidates *all, size_t index) {
    return all->count ? &all->items[index].logit : &all->logits[index];
}

void keep_top_n_sigma(struct candidates *all, float n) {
    double best = best_logit(all), sum = 0, squares = 0;
    size_t count = 0, places = all->count ? all->count : all->vocabulary;
    for (size_t i = 0; i < places; i++) {
        double gap = best - *logit_at(all, i);
        if (!isfinite(gap))
            continue;
        sum += gap;
        squares += gap * gap;
        count++;
    }
    double variance = (squares - sum * sum / (double)count) / (double)count;
    keep_reaching(all, best - n * sqrt(fmax(variance, 0)), 1);
}

/* How far the logit that is drawn is below the best, on average. The items have been weighed. */
static double mean_gap(const struct candidates *all, double total) {
    double sum = 0;
    for (size_t i = 0; i < all->count && all->weights[i] > 0; i++)
        sum += all->weights[i] * ((double)all->items[0].logit - all->items[i].logit);
    return sum / total;
}

/* A token's surprise is as far from the entropy as its logit is from the mean logit. So the typical
 * tokens are a range of the sorted ones, which grows from there. */
void keep_typical(struct candidates *all, float p, size_t min_keep) {
    keep_all(all);
    const struct sampler_candidate *items = all->items;
    double total = total_weight(all), mean = items[0].logit - mean_gap(all, total), mass = 0;
    size_t first = 0;
    while (first < all->count && items[first].logit > mean)
        first++;
    size_t end = first;
    while (end - first < all->count && (mass <= p * total || end - first < min_keep)) {
        bool goes_up = end == all->count ||
                       (first && items[first - 1].logit - mean <= mean - items[end].logit);
        mass += all->weights[goes_up ? --first : end++];
    }
    keep_range(all, first, end);
}

void exclude_top_choices(struct candidates *all, float threshold, size_t min_keep) {
    keep_all(all);
    double bar = threshold * total_weight(all);
    size_t first = 0;
    while (first + 1 < all->count && all->weights[first + 1] >= bar)
        first++;
    if (all->count - first >= min_keep)
        keep_range(all, first, all->count);
}

void keep_unsurprising(struct candidates *all, double mu) {
    double log_total = portable_log(total_weight(all));
    keep_reaching(all, best_logit(all) + log_total - mu * LN2, 1);
}

/* Fits Zipf's law, p ~ rank^-s, by least squares, as in Basu et al. (2021). */
void keep_by_zipf(struct candidates *all, double mu) {
    enum { FITTED = 100 };
    size_t count =
        all->count ? min_size(all->count, FITTED) : candidates_select(all, FITTED, -FLT_MAX);
    double products = 0, squares = 0;
    for (size_t rank = 1; rank < count; rank++) {
        double step = portable_log((double)(rank + 1) / (double)rank);
        products += step * ((double)all->items[rank - 1].logit - all->items[rank].logit);
        squares += step * step;
    }
    double s = count > 1 ? products / squares : 1, size = (double)all->vocabulary;
    double log_size = portable_log(size), rest = 1 - portable_exp((1 - s) * log_size);
    double log_base = mu * LN2 + portable_log(rest != 0 ? (s - 1) / rest : 1 / log_size);
    double k = s > 0 ? portable_exp(log_base / s) : log_base > 0 ? size : 1;
    keep_top_k(all, (size_t)fmin(fmax(k, 1), size));
}

void temper_logits(struct candidates *all, double temperature) {
    if (!(temperature >= COLDEST)) {
        keep_top_k(all, 1);
        return;
    }
    float divisor = (float)fmin(temperature, FLT_MAX);
    for (size_t i = 0, places = all->count ? all->count : all->vocabulary; i < places; i++) {
        float *logit = logit_at(all, i), scaled = *logit / divisor;
        if (isfinite(*logit))
            *logit = fabsf(scaled) < LARGEST_LOGIT ? scaled : copysignf(LARGEST_LOGIT, scaled);
    }
}

void temper_by_entropy(struct candidates *all, double min, double max, float exponent) {
    keep_all(all);
    if (all->count == 1)
        return;
    double total = total_weight(all), entropy = portable_log(total) + mean_gap(all, total);
    double share = fmax(entropy / portable_log((double)all->count), DBL_MIN);
    temper_logits(all, min + (max - min) * portable_exp(exponent * portable_log(share)));
}
