#include "model/mixers/rope.h"

#include "base/memory.h"
#include "base/portable_math.h"

#include <math.h>
#include <string.h>

static bool rope_scaling_by_name(const char *name, enum rope_scaling *scaling, quern_error *error) {
    static const char *const names[] = {[ROPE_PLAIN] = "none",
                                        [ROPE_LINEAR] = "linear",
                                        [ROPE_YARN] = "yarn",
                                        [ROPE_LONG] = "longrope"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        if (strcmp(names[i], name) == 0) {
            *scaling = (enum rope_scaling)i;
            return true;
        }
    }
    return FAIL(error, "the RoPE scaling '%.40s' is not none, linear, yarn or longrope", name);
}

static void read_yarn(struct key_reader *reader, struct rope_config *rope) {
    rope->beta_fast = key_positive(reader, "rope.scaling.yarn_beta_fast", 32);
    rope->beta_slow = key_positive(reader, "rope.scaling.yarn_beta_slow", 1);
    rope->exact_ramp = key_flag(reader, "rope.scaling.yarn_exact_ramp",
                                !key_flag(reader, "rope.scaling.yarn_truncate", true));
    rope->yarn_magnitude = key_positive(reader, "rope.scaling.yarn_attn_factor", 0);
    /* llama.cpp's converter also stores attn_factor there, which multiplies YaRN's own factor.
     * Models use it to cancel that factor. */
    double product = rope->yarn_magnitude * (1 + 0.1 * portable_log(rope->factor));
    if (fabs(product - 1) < 1e-3 && !key_find(reader, "rope.scaling.yarn_exact_ramp"))
        rope->yarn_magnitude = (float)product;
}

void rope_configure(struct key_reader *reader, struct model_config *config) {
    struct rope_config *rope = &config->ropes[MAIN_ROPE];
    int64_t head_size = (int64_t)config->head_size;
    /* Beside a head_dim, Ollama writes width / heads here even if the heads have another size. */
    bool is_whole =
        key_find(reader, "rope.dimension_count") && key_find(reader, "attention.head_dim");
    rope->size = config->family->rope_base == 0 ? 0
                 : is_whole                     ? (size_t)head_size
                            : key_size(reader, "rope.dimension_count", head_size, 2, head_size);
    key_check(reader, rope->size % 2 == 0, "must be even");
    rope->base = key_positive(reader, "rope.freq_base", config->family->rope_base);
    rope->factor = key_positive(reader, "rope.scaling.factor", 1);
    rope->original_context =
        key_size(reader, "rope.scaling.original_context_length", 0, 0, INT32_MAX);
    if (!rope->original_context)
        rope->original_context = config->positions;
    const char *scaling = key_text(reader, "rope.scaling.type", ""); /* Ollama may write that */
    rope->scaling = rope->factor == 1 ? ROPE_PLAIN : ROPE_LINEAR;
    reader->ok =
        reader->ok && (!*scaling || rope_scaling_by_name(scaling, &rope->scaling, reader->error));
    rope->attention_factor = key_positive(reader, "rope.scaling.attn_factor", 1);
    read_yarn(reader, rope);
    rope->adjacent_pairs = config->family->rope_adjacent_pairs;
}

void rope_configure_window(struct key_reader *reader, struct model_config *config,
                           size_t head_size) {
    struct rope_config *rope = &config->ropes[WINDOW_ROPE];
    *rope = (struct rope_config){
        .factor = 1, .attention_factor = 1, .adjacent_pairs = config->family->rope_adjacent_pairs};
    rope->size =
        key_size(reader, "rope.dimension_count_swa", (int64_t)head_size, 2, (int64_t)head_size);
    key_check(reader, rope->size % 2 == 0, "must be even");
    rope->base = key_positive(reader, "rope.freq_base_swa", 10000);
}

void rope_configure_sections(struct key_reader *reader, struct model_config *config,
                             const size_t usual[3], bool interleaved) {
    struct rope_config *rope = &config->ropes[MAIN_ROPE];
    const struct meta_entry *given = key_find(reader, "rope.dimension_sections");
    bool is_given =
        given && given->count >= 3 && (given->type == META_I32 || given->type == META_U32);
    for (size_t i = 0; i < 3; i++)
        rope->sections[i] = is_given ? key_element(reader, given, i, 0, MAX_HEAD_SIZE) : usual[i];
    rope->interleaves_sections = interleaved;
}

void rope_configure_indexer(struct model_config *config) {
    config->ropes[INDEX_ROPE] = config->ropes[MAIN_ROPE];
    config->ropes[INDEX_ROPE].adjacent_pairs = !config->ropes[MAIN_ROPE].adjacent_pairs;
}

bool rope_override(struct model_config *config, const quern_model_options *options,
                   quern_error *error) {
    struct rope_config *rope = &config->ropes[MAIN_ROPE];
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
    if (options->rope_scaling &&
        !rope_scaling_by_name(options->rope_scaling, &rope->scaling, error))
        return false;
    if (config->ropes[INDEX_ROPE].size)
        rope_configure_indexer(config);
    return true;
}

/* The pair, as a fraction, that makes `turns` turns in the original context. */
static double pair_with_turns(const struct rope_config *rope, double turns) {
    return (double)rope->size * portable_log((double)rope->original_context / (2 * PI * turns)) /
           (2 * portable_log(rope->base));
}

/* YaRN leaves fast pairs alone and stretches slow ones. Returns the share of stretching. */
static double yarn_ramp(const struct rope_config *rope, size_t pair) {
    double low = pair_with_turns(rope, rope->beta_fast),
           high = pair_with_turns(rope, rope->beta_slow);
    low = fmax(rope->exact_ramp ? low : floor(low), 0);
    high = fmin(rope->exact_ramp ? high : ceil(high), (double)rope->size - 1);
    return fmin(fmax(((double)pair - low) / fmax(high - low, 0.001), 0), 1);
}

static uint8_t axis_of(const struct rope_config *rope, size_t pair) {
    const size_t *sections = rope->sections;
    if (rope->interleaves_sections)
        return pair / 3 < sections[pair % 3] ? (uint8_t)(pair % 3) : 0;
    if (pair < sections[0] || !sections[1])
        return 0;
    return pair < sections[0] + sections[1] ? 1 : 2;
}

void rope_init(struct rope *rope, const struct rope_config *config, const float *divisors) {
    rope->pairs = config->size / 2;
    rope->adjacent_pairs = config->adjacent_pairs;
    rope->magnitude = config->attention_factor;
    if (config->scaling == ROPE_YARN && config->yarn_magnitude > 0)
        rope->magnitude *= config->yarn_magnitude;
    else if (config->scaling == ROPE_YARN && config->factor > 1)
        rope->magnitude *= 1 + 0.1 * portable_log(config->factor);

    for (size_t pair = 0; pair < rope->pairs; pair++) {
        double frequency =
            portable_exp(-portable_log(config->base) * (double)pair / (double)rope->pairs);
        double stretch =
            config->scaling == ROPE_YARN ? yarn_ramp(config, pair) : config->scaling == ROPE_LINEAR;
        frequency *= 1 - stretch + stretch / config->factor;
        rope->axes[pair] = axis_of(config, pair);
        float divisor = divisors ? divisors[pair] : 1;
        /* Dividing by it would make denormal sines. */
        rope->frequencies[pair] = divisor >= ROPE_STILL_DIVISOR ? 0 : frequency / divisor;
    }
}

void rope_cos_sin(const struct rope *rope, const size_t positions[3], float *row) {
    float *cosines = row, *sines = row + 2 * rope->pairs;
    for (size_t pair = 0; pair < rope->pairs; pair++) {
        double sine, cosine;
        portable_sincos((double)positions[rope->axes[pair]] * rope->frequencies[pair], &sine,
                        &cosine);
        size_t first = rope->adjacent_pairs ? 2 * pair : pair;
        size_t second = rope->adjacent_pairs ? first + 1 : first + rope->pairs;
        cosines[first] = cosines[second] = (float)(cosine * rope->magnitude);
        sines[second] = (float)(sine * rope->magnitude);
        sines[first] = -sines[second];
    }
}
