/* Sizes are worked out in doubles, in the order of transformers' operations, so that they round as
 * its do. */
#include "model/vision/processor/rules.h"

#include "base/memory.h"

#include <math.h>

const char *const resize_filter_names[RESIZE_FILTERS] = {
    [RESIZE_BILINEAR] = "bilinear", [RESIZE_BICUBIC] = "bicubic", [RESIZE_LANCZOS] = "lanczos"};

static void add_size(struct resize_plan *plan, size_t width, size_t height) {
    plan->sizes[plan->count++] = (struct pixels){.width = width, .height = height};
}

/* Idefics3 and SmolVLM */

enum { IDEFICS3_MAX_EDGE = 4096, MAX_TILES_A_SIDE = 64 };

/* The size with this longest side, and the same shape. The other side may come to 0. */
static struct pixels with_longest_side(struct pixels size, size_t side) {
    double aspect = (double)size.width / (double)size.height;
    if (size.width >= size.height)
        return (struct pixels){.width = side, .height = (size_t)((double)side / aspect)};
    return (struct pixels){.width = (size_t)((double)side * aspect), .height = side};
}

static struct pixels at_least_one(struct pixels size) {
    return (struct pixels){.width = max_size(size.width, 1), .height = max_size(size.height, 1)};
}

static void plan_tiles(const struct sizing *sizing, size_t width, size_t height, size_t edge,
                       struct resize_plan *plan) {
    size_t tile = sizing->tile;
    struct pixels size = with_longest_side((struct pixels){.width = width, .height = height}, edge);
    size_t *shorter = width >= height ? &size.height : &size.width;
    *shorter = round_up(*shorter, 2);
    size = at_least_one(size);
    if (max_size(size.width, size.height) > IDEFICS3_MAX_EDGE)
        size = at_least_one(with_longest_side(size, IDEFICS3_MAX_EDGE));
    *plan = (struct resize_plan){0};
    add_size(plan, size.width, size.height);

    size = at_least_one(with_longest_side(size, round_up(max_size(size.width, size.height), tile)));
    size_t rows = divide_up(size.height, tile), columns = divide_up(size.width, tile);
    if (sizing->splits && rows * columns > 1) {
        plan->tile_rows = rows;
        plan->tile_columns = columns;
        add_size(plan, columns * tile, rows * tile);
    }
    add_size(plan, tile, tile);
}

/* A maximum takes one tile at a time off the longest edge. */
static bool plan_idefics3(const struct sizing *sizing, size_t width, size_t height,
                          struct resize_plan *plan, quern_error *error) {
    size_t tile = sizing->tile, edge = sizing->longest_edge;
    size_t used = tile - tile % sizing->unit;
    if (edge > MAX_TILES_A_SIDE * tile)
        return FAIL(error, "%s is more than %d tiles", LONGEST_EDGE_KEY, MAX_TILES_A_SIDE);
    for (;; edge = round_up(edge, tile) - tile) {
        plan_tiles(sizing, width, height, edge, plan);
        size_t tiles = plan->tile_rows * plan->tile_columns;
        if (!tiles || edge <= tile || !sizing->max_pixels ||
            (tiles + 1) * used * used <= sizing->max_pixels)
            return true;
    }
}

/* Qwen */

/* As Python's round(): a half goes to the even multiple. */
static size_t nearest_multiple(size_t value, size_t unit) {
    size_t below = value / unit, twice_rest = 2 * (value % unit);
    return unit * (below + (twice_rest > unit || (twice_rest == unit && below % 2)));
}

/* Qwen's "smart resize". If `size` is outside the bounds, the picture is scaled to just inside. */
static void add_size_within(const struct sizing *sizing, size_t width, size_t height,
                            struct pixels size, struct resize_plan *plan) {
    double w = (double)width, h = (double)height, unit = (double)sizing->unit;
    size_t area = size.width * size.height;
    if (sizing->max_pixels && area > sizing->max_pixels) {
        double shrink = sqrt(w * h / (double)sizing->max_pixels);
        size.width = max_size((size_t)(w / shrink / unit), 1) * sizing->unit;
        size.height = max_size((size_t)(h / shrink / unit), 1) * sizing->unit;
    } else if (area < sizing->min_pixels) {
        double grow = sqrt((double)sizing->min_pixels / (w * h));
        size.width = (size_t)ceil(w * grow / unit) * sizing->unit;
        size.height = (size_t)ceil(h * grow / unit) * sizing->unit;
    }
    add_size(plan, size.width, size.height);
}

static bool plan_qwen(const struct sizing *sizing, size_t width, size_t height,
                      struct resize_plan *plan, quern_error *error) {
    enum { MAX_ASPECT = 200 };
    if (max_size(width, height) > MAX_ASPECT * min_size(width, height))
        return FAIL(error,
                    "the image is too narrow: it has %zu x %zu pixels, and for this model one side "
                    "may be at most %d times the other",
                    width, height, MAX_ASPECT);
    const struct pixels nearest = {.width = nearest_multiple(width, sizing->unit),
                                   .height = nearest_multiple(height, sizing->unit)};
    add_size_within(sizing, width, height, nearest, plan);
    return true;
}

/* Pixtral and Mistral 3 */

static bool plan_pixtral(const struct sizing *sizing, size_t width, size_t height,
                         struct resize_plan *plan, quern_error *error) {
    (void)error;
    size_t edge = sizing->longest_edge;
    double shrink = (double)max_size(max_size(width, height), edge) / (double)edge;
    struct pixels size = at_least_one((struct pixels){.width = (size_t)((double)width / shrink),
                                                      .height = (size_t)((double)height / shrink)});
    const struct pixels whole = {.width = round_up(size.width, sizing->unit),
                                 .height = round_up(size.height, sizing->unit)};
    add_size_within(sizing, size.width, size.height, whole, plan);
    return true;
}

/* Gemma */

static bool plan_gemma3(const struct sizing *sizing, size_t width, size_t height,
                        struct resize_plan *plan, quern_error *error) {
    (void)width;
    (void)height;
    (void)error;
    add_size(plan, sizing->tile, sizing->tile);
    return true;
}

/* Every picture is scaled, up or down, to fill the maximum. */
static bool plan_gemma4(const struct sizing *sizing, size_t width, size_t height,
                        struct resize_plan *plan, quern_error *error) {
    (void)error;
    size_t unit = sizing->unit, tokens = max_size(sizing->max_pixels / (unit * unit), 1);
    double scale = sqrt((double)(tokens * unit * unit) / ((double)width * (double)height));
    size_t columns = (size_t)(scale * (double)width / (double)unit);
    size_t rows = (size_t)(scale * (double)height / (double)unit);
    if (!rows)
        columns = min_size(width / height, tokens);
    else if (!columns)
        rows = min_size(height / width, tokens);
    add_size(plan, max_size(columns, 1) * unit, max_size(rows, 1) * unit);
    return true;
}

/* Qwen publishes a maximum of 16384 tokens, which a folder states. llama.cpp's files do not, and it
 * runs them with 4096, so that a photograph does not fill the context. */
#define QWEN_RULES(min)                                                                            \
    {                                                                                              \
        .marker = "<|vision_start|><|image_pad|><|vision_end|>", .margin = "",                     \
        .opening = "<|vision_start|>", .filler = "<|image_pad|>", .closing = "<|vision_end|>",     \
        .filter = RESIZE_BICUBIC, .min_tokens = (min), .max_tokens = 4096, .plan = plan_qwen       \
    }
#define GEMMA4_RULES                                                                               \
    {                                                                                              \
        .marker = "<|image|>", .margin = "", .opening = "<|image>", .filler = "<|image|>",         \
        .closing = "<image|>", .filter = RESIZE_BICUBIC, .max_tokens = 280, .plan = plan_gemma4    \
    }

const struct processor_rules *processor_rules_of(enum projector_type type) {
    static const struct processor_rules rules[PROJECTOR_TYPES] = {
        [PROJECTOR_IDEFICS3] = {.marker = "<image>",
                                .margin = "",
                                .opening = "<fake_token_around_image>",
                                .filler = "<image>",
                                .closing = "<fake_token_around_image>",
                                .filter = RESIZE_LANCZOS,
                                .longest_edge = 4,
                                .plan = plan_idefics3},
        [PROJECTOR_QWEN2VL] = QWEN_RULES(4),
        [PROJECTOR_QWEN25VL] = QWEN_RULES(4),
        [PROJECTOR_QWEN3VL] = QWEN_RULES(64),
        [PROJECTOR_GEMMA3] = {.marker = "<start_of_image>",
                              .margin = "\n\n",
                              .opening = "<start_of_image>",
                              .filler = "<image_soft_token>",
                              .spare_filler = "<pad>",
                              .closing = "<end_of_image>",
                              .filter = RESIZE_BILINEAR,
                              .plan = plan_gemma3},
        [PROJECTOR_GEMMA4] = GEMMA4_RULES,
        [PROJECTOR_GEMMA4_UNIFIED] = GEMMA4_RULES,
        [PROJECTOR_PIXTRAL] = {.marker = "[IMG]",
                               .margin = "",
                               .filler = "[IMG]",
                               .row_break = "[IMG_BREAK]",
                               .closing = "[IMG_END]",
                               .filter = RESIZE_BICUBIC,
                               .longest_edge = 1,
                               .plan = plan_pixtral},
    };
    return &rules[type];
}

/* Keys */

static bool read_size(const struct metadata *meta, const char *key, size_t *size,
                      quern_error *error) {
    int64_t value = 0;
    if (!meta_find(meta, key))
        return true;
    if (!meta_get_int(meta, key, &value, error))
        return false;
    *size = (size_t)value;
    return (value > 0 && value <= UINT32_MAX) ||
           FAIL(error, "%s cannot be %lld", key, (long long)value);
}

static bool read_filter(const struct metadata *meta, enum resize_filter *filter,
                        quern_error *error) {
    const char *name = resize_filter_names[*filter];
    if (!meta_get_string(meta, RESIZE_FILTER_KEY, &name, error))
        return false;
    for (*filter = 0; *filter < RESIZE_FILTERS; ++*filter)
        if (strcmp(name, resize_filter_names[*filter]) == 0)
            return true;
    return FAIL(error, "%s is \"%s\", which is not supported", RESIZE_FILTER_KEY, name);
}

/* A bound that the user gives also moves the model's other bound out of its way. */
static void bound_tokens(struct sizing *sizing, size_t min_tokens, size_t max_tokens) {
    size_t area = sizing->unit * sizing->unit;
    if (min_tokens) {
        sizing->min_pixels = min_tokens * area;
        if (sizing->max_pixels)
            sizing->max_pixels = max_size(sizing->max_pixels, sizing->min_pixels);
    }
    if (max_tokens) {
        sizing->max_pixels = max_tokens * area;
        sizing->min_pixels = min_size(sizing->min_pixels, sizing->max_pixels);
    }
}

bool sizing_read(struct sizing *sizing, const struct metadata *meta,
                 const struct vision_config *tower, size_t min_tokens, size_t max_tokens,
                 quern_error *error) {
    const struct processor_rules *rules = processor_rules_of(tower->type);
    size_t unit = tower->patch_size * tower->merge, tile = tower->image_size;
    if (!unit || unit > MAX_IMAGE_SIDE)
        return FAIL(error, "a token cannot stand for a square of %zu pixels a side", unit);
    /* transformers has a processor on Pillow for every other family. */
    const struct resize_method method = {.filter = rules->filter,
                                         .as_torchvision = tower->type == PROJECTOR_GEMMA4_UNIFIED};
    *sizing = (struct sizing){.method = method,
                              .unit = unit,
                              .tile = tile,
                              .longest_edge = rules->longest_edge * tile,
                              .min_pixels = rules->min_tokens * unit * unit,
                              .max_pixels = rules->max_tokens * unit * unit,
                              .splits = true};
    if (!read_filter(meta, &sizing->method.filter, error) ||
        !read_size(meta, LONGEST_EDGE_KEY, &sizing->longest_edge, error) ||
        !read_size(meta, MIN_PIXELS_KEY, &sizing->min_pixels, error) ||
        !read_size(meta, MAX_PIXELS_KEY, &sizing->max_pixels, error) ||
        !meta_get_bool(meta, SPLITS_KEY, &sizing->splits, error))
        return false;
    bool is_square = rules->plan == plan_idefics3 || rules->plan == plan_gemma3;
    /* Less than a patch may be left over: the 2.2B SmolVLM has 27 patches of 14 in 384 pixels. */
    if ((is_square && (tile < unit || tile % unit >= tower->patch_size || tile > MAX_IMAGE_SIDE)) ||
        (rules->longest_edge && !sizing->longest_edge))
        return FAIL(error, "clip.vision.image_size cannot be %zu, with %zu pixels to a token", tile,
                    unit);
    bound_tokens(sizing, min_tokens, max_tokens);
    return true;
}
