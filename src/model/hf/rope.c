/* RoPE's settings in config.json, in all their spellings. */
#include "model/hf/sections.h"

#include "base/memory.h"
#include "base/portable_math.h"
#include "model/mixers/rope.h"

#include <math.h>
#include <string.h>

#define MAX_ROPE_SIZE 65536
#define ORIGINAL_CONTEXT "original_max_position_embeddings"

/* Every key that a group of RoPE settings may have. */
static const char *const known_keys[] = {"rope_type",
                                         "type",
                                         "rope_theta",
                                         "partial_rotary_factor",
                                         "factor",
                                         ORIGINAL_CONTEXT,
                                         "low_freq_factor",
                                         "high_freq_factor",
                                         "attention_factor",
                                         "attn_factor",
                                         "beta_fast",
                                         "beta_slow",
                                         "mscale",
                                         "mscale_all_dim",
                                         "truncate",
                                         "extrapolation_factor",
                                         "short_factor",
                                         "long_factor",
                                         "finetuned",
                                         "mrope_section",
                                         "mrope_interleaved",
                                         NULL};

/* Spellings outside those groups, the preferred first. */
static const char *const theta_keys[] = {"global_rope_theta", "rope_global_theta",
                                         "rope_theta_global", "rope_theta",
                                         "rotary_emb_base",   NULL};
static const char *const window_theta_keys[] = {"local_rope_theta",     "rope_local_theta",
                                                "rope_theta_local",     "swa_rope_theta",
                                                "rope_local_base_freq", NULL};
static const char *const partial_keys[] = {"partial_rotary_factor", "rope_pct", "rope_percent",
                                           "rotary_pct", NULL};

struct rope_reader {
    struct hf_reader *reader;
    json_object *twins[2]; /* rope_parameters and rope_scaling; either may be NULL */
    double theta, part;
};

static json_object *check_group(struct hf_reader *reader, const char *name, json_object *group) {
    if (!json_object_is_type(group, json_type_object)) {
        if (group)
            hf_refuse(reader, "%s should be an object", name);
        return NULL;
    }
    json_object_object_foreach(group, key, value) {
        if (value && !is_in_list(key, known_keys) &&
            !(reader->own_rope_keys && is_in_list(key, reader->own_rope_keys)))
            hf_refuse(reader, "%s has the key %.100s, which is not supported", name, key);
    }
    return group;
}

/* A group holds the settings, or a group of them for each type of layer. */
static struct rope_reader open_groups(struct hf_reader *reader, bool own_window_rope) {
    static const char *const names[] = {"rope_parameters", "rope_scaling"};
    const char *layer_type = own_window_rope || reader->hf->window ? "sliding_attention"
                             : reader->rope_group                  ? reader->rope_group
                                                                   : "full_attention";
    struct rope_reader rope = {.reader = reader};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        json_object *group = hf_find(reader, names[i]);
        json_object *inner = json_member(group, layer_type, json_type_object);
        rope.twins[i] = check_group(reader, names[i], inner || own_window_rope ? inner : group);
    }
    return rope;
}

static bool are_equal(json_object *a, json_object *b) {
    return json_object_equal(a, b) || (json_object_get_double(a) != 0 &&
                                       json_object_get_double(a) == json_object_get_double(b));
}

/* Other programs read one twin and ignore the other. Here both count, and must not disagree. */
static json_object *agree(const struct rope_reader *rope, const char *key, json_object *a,
                          json_object *b) {
    if (a && b && !are_equal(a, b))
        hf_refuse(rope->reader, "rope_parameters and rope_scaling disagree about %s; keep one",
                  key);
    return a ? a : b;
}

static json_object *find(const struct rope_reader *rope, const char *key) {
    return agree(rope, key, json_object_object_get(rope->twins[0], key),
                 json_object_object_get(rope->twins[1], key));
}

static json_object *find_anywhere(const struct rope_reader *rope, const char *key,
                                  const char *const *outer_keys) {
    json_object *value = find(rope, key);
    json_object *assumed = NULL;
    for (; !value && *outer_keys; outer_keys++) {
        value = hf_find(rope->reader, *outer_keys);
        /* A default under one spelling yields to a value under another. */
        if (value && value == json_object_object_get(rope->reader->defaults, *outer_keys)) {
            assumed = value;
            value = NULL;
        }
    }
    return value ? value : assumed;
}

static double number(const struct rope_reader *rope, const char *key, double fallback) {
    return hf_number(rope->reader, key, find(rope, key), fallback);
}

static size_t original_context(const struct rope_reader *rope, size_t fallback) {
    return hf_size(rope->reader, ORIGINAL_CONTEXT,
                   find_anywhere(rope, ORIGINAL_CONTEXT, NAMES(ORIGINAL_CONTEXT)), fallback);
}

static void copy_number(const struct rope_reader *rope, const char *key, const char *gguf_key) {
    if (find(rope, key))
        hf_put_number(rope->reader, gguf_key, number(rope, key, 1));
}

static void put_type(const struct rope_reader *rope, const char *name) {
    hf_put(rope->reader, "rope.scaling.type", META_STRING,
           &(struct meta_string){name, strlen(name)});
}

/* NULL after a failure. */
static float *make_divisors(const struct rope_reader *rope, enum tensor_role role) {
    return hf_make_constant(rope->reader, role,
                            max_size(rope->reader->hf->rope_size, rope->reader->hf->head_size) / 2,
                            1);
}

static void read_linear(const struct rope_reader *rope) {
    if (!find(rope, "factor"))
        hf_refuse(rope->reader, "linear RoPE scaling has no factor");
    put_type(rope, "linear");
    copy_number(rope, "factor", "rope.scaling.factor");
}

static void read_llama3(const struct rope_reader *rope) {
    double factor = number(rope, "factor", 8), context = (double)original_context(rope, 8192);
    double low = number(rope, "low_freq_factor", 1), high = number(rope, "high_freq_factor", 4);
    if (low > high)
        hf_refuse(rope->reader, "low_freq_factor is above high_freq_factor");
    size_t pairs = rope->reader->hf->rope_size / 2;
    float *divisors = make_divisors(rope, ROLE_ROPE_DIVISORS);
    for (size_t i = 0; divisors && i < pairs; i++) {
        double frequency = portable_exp(-portable_log(rope->theta) * (double)i / (double)pairs);
        double turns = context * frequency / (2 * PI);
        double kept = turns >= high ? 1 : turns <= low ? 0 : (turns - low) / (high - low);
        divisors[i] = (float)(1 / ((1 - kept) / factor + kept));
    }
}

/* Puts the original context, and returns the factor by which it is stretched. */
static double read_stretch(const struct rope_reader *rope, size_t *original) {
    size_t context = rope->reader->hf->context;
    *original = original_context(rope, context);
    hf_put_size(rope->reader, "rope.scaling.original_context_length", *original);
    return number(rope, "factor", (double)context / (double)*original);
}

static double yarn_magnitude(double factor, double mscale) {
    return factor > 1 ? 1 + 0.1 * mscale * portable_log(factor) : 1;
}

/* 0 where it is absent, which is also how a config turns it off. */
static double read_mscale(const struct rope_reader *rope, const char *key) {
    return json_object_get_double(find(rope, key)) != 0 ? number(rope, key, 0) : 0;
}

static void read_yarn(const struct rope_reader *rope) {
    struct hf_reader *reader = rope->reader;
    size_t original;
    put_type(rope, "yarn");
    double factor = read_stretch(rope, &original);
    hf_put_number(reader, "rope.scaling.factor", factor);
    copy_number(rope, "beta_fast", "rope.scaling.yarn_beta_fast");
    copy_number(rope, "beta_slow", "rope.scaling.yarn_beta_slow");
    copy_number(rope, "attn_factor", "rope.scaling.attn_factor");

    double mscale = read_mscale(rope, "mscale"), all = read_mscale(rope, "mscale_all_dim");
    bool has_ratio = mscale > 0 && all > 0;
    double ratio = has_ratio ? yarn_magnitude(factor, mscale) / yarn_magnitude(factor, all) : 0;
    double attention_factor = number(rope, "attention_factor", ratio);
    if (attention_factor > 0)
        hf_put_number(reader, "rope.scaling.yarn_attn_factor", attention_factor);
    else if (all > 0 || (mscale > 0 && mscale != 1))
        hf_refuse(reader, "mscale and mscale_all_dim are supported only together");
    if (number(rope, "extrapolation_factor", 1) != 1)
        hf_refuse(reader, "an extrapolation_factor other than 1 is not supported");
    hf_put_flag(reader, "rope.scaling.yarn_exact_ramp",
                !hf_flag(reader, "truncate", find(rope, "truncate"), true));
}

static void copy_divisors(const struct rope_reader *rope, const char *key, enum tensor_role role) {
    size_t pairs = rope->reader->hf->rope_size / 2;
    json_object *list = find(rope, key);
    if (!json_object_is_type(list, json_type_array) || json_object_array_length(list) != pairs)
        hf_refuse(rope->reader, "%s should list %zu numbers", key, pairs);
    float *divisors = make_divisors(rope, role);
    for (size_t i = 0; divisors && i < pairs; i++) {
        divisors[i] = (float)hf_number(rope->reader, key, json_object_array_get_idx(list, i), 0);
        if (divisors[i] == 0)
            hf_refuse(rope->reader, "%s holds a null", key);
    }
}

static void read_longrope(const struct rope_reader *rope) {
    size_t original;
    put_type(rope, "longrope");
    double factor = read_stretch(rope, &original), magnitude = 1;
    if (factor > 1 && original > 1)
        magnitude = sqrt(1 + portable_log(factor) / portable_log((double)original));
    hf_put_number(rope->reader, "rope.scaling.attn_factor",
                  number(rope, "attention_factor", magnitude));
    copy_divisors(rope, "short_factor", ROLE_ROPE_DIVISORS_SHORT);
    copy_divisors(rope, "long_factor", ROLE_ROPE_DIVISORS_LONG);
}

/* Pairs span the whole head, and only the fastest part of them turns. */
static void read_proportional(const struct rope_reader *rope) {
    size_t pairs = rope->reader->hf->rope_size / 2;
    size_t turning = (size_t)(rope->part * (double)pairs);
    float factor = (float)number(rope, "factor", 1);
    float *divisors = make_divisors(rope, ROLE_ROPE_DIVISORS);
    for (size_t i = 0; divisors && i < pairs; i++)
        divisors[i] = i < turning ? factor : ROPE_STILL_DIVISOR;
}

static const struct {
    const char *name;
    void (*read)(const struct rope_reader *rope);
} scalings[] = {{"linear", read_linear}, {"llama3", read_llama3},
                {"yarn", read_yarn},     {"longrope", read_longrope},
                {"su", read_longrope},   {"proportional", read_proportional}};

/* NULL for a group that scales nothing. */
static json_object *scaling_type(struct hf_reader *reader, json_object *group) {
    json_object *type = json_object_object_get(group, "rope_type");
    if (!type)
        type = json_object_object_get(group, "type");
    if (!type && json_object_object_get(group, "factor"))
        hf_refuse(reader, "a RoPE factor is given with no rope_type");
    return type && !json_is_text(type, "default") && !json_is_text(type, "mrope") ? type : NULL;
}

/* NULL if nothing is scaled. */
static const char *find_scaling(const struct rope_reader *rope) {
    json_object *type = agree(rope, "rope_type", scaling_type(rope->reader, rope->twins[0]),
                              scaling_type(rope->reader, rope->twins[1]));
    /* Early Phi-3 models called longrope by this name. */
    if (json_is_text(type, "yarn") && find(rope, "long_factor"))
        return "longrope";
    return type ? json_name(type) : NULL;
}

static void read_scaling(const struct rope_reader *rope, const char *type) {
    for (size_t i = 0; i < COUNT_OF(scalings); i++) {
        if (strcmp(scalings[i].name, type) == 0) {
            scalings[i].read(rope);
            return;
        }
    }
    hf_refuse(rope->reader,
              "the rope_type '%.100s' is not supported; Quern has linear, llama3, yarn, "
              "longrope and proportional",
              type);
}

void hf_read_rope(struct hf_reader *reader) {
    struct hf_config *hf = reader->hf;
    struct rope_reader rope = open_groups(reader, false);
    rope.theta =
        hf_number(reader, "rope_theta", find_anywhere(&rope, "rope_theta", theta_keys), 10000);
    rope.part = hf_number(reader, "partial_rotary_factor",
                          find_anywhere(&rope, "partial_rotary_factor", partial_keys), 1);
    const char *type = find_scaling(&rope);
    double spanned = type && strcmp(type, "proportional") == 0 ? 1 : rope.part;
    if (!hf->rope_size)
        hf->rope_size = rope.part <= 1 ? (size_t)((double)hf->head_size * spanned) : 0;
    if (hf->rope_size == 0 || hf->rope_size % 2 || hf->rope_size > MAX_ROPE_SIZE)
        hf_refuse(reader, "a partial_rotary_factor of %g and a head_dim of %zu cannot be used",
                  rope.part, hf->head_size);
    hf_put_size(reader, "rope.dimension_count", hf->rope_size);
    hf_put_number(reader, "rope.freq_base", rope.theta);
    if (type && !reader->failed)
        read_scaling(&rope, type);
}

void hf_read_window_rope(struct hf_reader *reader, size_t size) {
    struct rope_reader rope = open_groups(reader, true);
    json_object *theta = find_anywhere(&rope, "rope_theta", window_theta_keys);
    hf_put_number(reader, "rope.freq_base_swa", hf_number(reader, "rope_theta", theta, 10000));
    double turning = number(&rope, "partial_rotary_factor", 0) * (double)reader->hf->head_size;
    if (find_scaling(&rope) || (turning > 0 && floor(turning) != (double)size))
        hf_refuse(reader,
                  "a rope_type or partial_rotary_factor for sliding_attention is not supported");
}

json_object *hf_find_in_rope(struct hf_reader *reader, const char *key) {
    struct rope_reader rope = open_groups(reader, false);
    return find(&rope, key);
}

void hf_read_rope_sections(struct hf_reader *reader, const int32_t usual[4]) {
    int32_t sections[4];
    json_object *given = hf_find_in_rope(reader, "mrope_section");
    for (size_t i = 0; i < 4; i++)
        sections[i] = json_object_is_type(given, json_type_array)
                          ? json_object_get_int(json_object_array_get_idx(given, i))
                          : usual[i];
    hf_put_array(reader, "rope.dimension_sections", META_I32, sections, 4);
}

/* The member of that name, which is made an empty object if there is none. NULL after a failure. */
static json_object *open_object(struct hf_reader *reader, json_object *parent, const char *name) {
    json_object *object = json_member(parent, name, json_type_object);
    if (!object && !reader->failed &&
        (!(object = json_object_new_object()) || json_object_object_add(parent, name, object))) {
        json_object_put(object);
        reader->failed = !FAIL_FOR_MEMORY(reader->error);
    }
    return reader->failed ? NULL : object;
}

void hf_add_to_rope(struct hf_reader *reader, const char *group, const char *key,
                    json_object *value) {
    json_object *text = json_member(reader->root, "text_config", json_type_object);
    json_object *own = open_object(
        reader, open_object(reader, text ? text : reader->root, "rope_parameters"), group);
    json_object *before = json_object_object_get(own, key);
    if (before && !are_equal(before, value))
        hf_refuse(reader, "the layers of %s differ in their %s, which is not supported", group,
                  key);
    if (own && !before && json_object_object_add(own, key, json_object_get(value))) {
        json_object_put(value);
        reader->failed = !FAIL_FOR_MEMORY(reader->error);
    }
}
