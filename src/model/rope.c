#include "model/rope.h"

#include "base/portable_math.h"

#include <math.h>

bool rope_override(struct model_config *settings, const quern_model_options *options,
                   quern_error *error) {
    struct rope_settings *rope = &settings->rope;
    if (!(options->rope_scale >= 0 && options->rope_base >= 0) ||
        isinf(options->rope_scale + options->rope_base) || options->yarn_original_context < 0)
        return FAIL(error, "RoPE's scale, base and original context must be positive");
    if (options->rope_base > 0)
        rope->base = options->rope_base;
    if (options->yarn_original_context > 0)
        rope->original_context = (size_t)options->yarn_original_context;
    if (options->rope_scale > 0) {
        rope->factor = options->rope_scale;
        rope->yarn_magnitude = 0;
        if (rope->scaling == ROPE_PLAIN)
            rope->scaling = ROPE_LINEAR;
    }
    return !options->rope_scaling ||
           rope_scaling_by_name(options->rope_scaling, &rope->scaling, error);
}

/* The pair, as a fraction, that makes `turns` turns in the original context. */
static double pair_with_turns(const struct rope_settings *rope, double turns) {
    return (double)rope->size * portable_log((double)rope->original_context / (2 * PI * turns)) /
           (2 * portable_log(rope->base));
}

/* YaRN leaves fast pairs alone and stretches slow ones. Returns the share of stretching. */
static double yarn_ramp(const struct rope_settings *rope, size_t pair) {
    double low = pair_with_turns(rope, rope->beta_fast),
           high = pair_with_turns(rope, rope->beta_slow);
    low = fmax(rope->exact_ramp ? low : floor(low), 0);
    high = fmin(rope->exact_ramp ? high : ceil(high), (double)rope->size - 1);
    return fmin(fmax(((double)pair - low) / fmax(high - low, 0.001), 0), 1);
}

static const float *divisors_for(const quern_model *model, const struct part *part,
                                 size_t context) {
    bool is_long = context > model->settings.rope.original_context;
    const struct rows *rows =
        part->shared->vector[is_long ? ROLE_ROPE_DIVISORS_LONG : ROLE_ROPE_DIVISORS_SHORT];
    if (!rows)
        rows = part->shared->vector[ROLE_ROPE_DIVISORS];
    return rows ? part->backend->rows_read(rows, 0) : NULL;
}

void rope_init(struct rope *rope, const quern_model *model, const struct part *part,
               enum cache_kind kind, size_t context) {
    const struct rope_settings *settings =
        kind == CACHE_FULL ? &model->settings.rope : &model->settings.window_rope;
    rope->pairs = settings->size / 2;
    rope->adjacent_pairs = model->settings.family->rope_adjacent_pairs;
    rope->magnitude = settings->attention_factor;
    if (settings->scaling == ROPE_YARN && settings->yarn_magnitude > 0)
        rope->magnitude *= settings->yarn_magnitude;
    else if (settings->scaling == ROPE_YARN && settings->factor > 1)
        rope->magnitude *= 1 + 0.1 * portable_log(settings->factor);

    const float *divisors = kind == CACHE_FULL ? divisors_for(model, part, context) : NULL;
    for (size_t pair = 0; pair < rope->pairs; pair++) {
        double frequency =
            portable_exp(-portable_log(settings->base) * (double)pair / (double)rope->pairs);
        double stretch = settings->scaling == ROPE_YARN ? yarn_ramp(settings, pair)
                                                        : settings->scaling == ROPE_LINEAR;
        frequency *= 1 - stretch + stretch / settings->factor;
        float divisor = divisors ? divisors[pair] : 1;
        /* Dividing by it would make denormal sines. */
        rope->frequencies[pair] = divisor >= ROPE_STILL_DIVISOR ? 0 : frequency / divisor;
    }
}

void rope_rotation(const struct rope *rope, size_t position, float *rotation) {
    float *cosines = rotation, *sines = rotation + 2 * rope->pairs;
    for (size_t pair = 0; pair < rope->pairs; pair++) {
        double sine, cosine;
        portable_sincos((double)position * rope->frequencies[pair], &sine, &cosine);
        size_t first = rope->adjacent_pairs ? 2 * pair : pair;
        size_t second = rope->adjacent_pairs ? first + 1 : first + rope->pairs;
        cosines[first] = cosines[second] = (float)(cosine * rope->magnitude);
        sines[second] = (float)(sine * rope->magnitude);
        sines[first] = -sines[second];
    }
}
