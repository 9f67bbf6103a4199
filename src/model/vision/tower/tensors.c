/* The names and shapes of a projector's tensors. After a failure, further calls do nothing. */
#include "model/vision/tower/families.h"
#include "model/vision/tower/weights.h"

#include <stdio.h>

/* A fused tensor of queries, keys and values is bound three times. */
#define MAX_BINDINGS_OF_TENSOR 3
/* PyTorch's default, which Gemma 4's unified model leaves as it is. */
#define DEFAULT_LAYER_NORM_EPSILON 1e-5f

struct tower_finder {
    const struct checkpoint *projector;
    const struct vision_config *config;
    const struct tower_family *family;
    struct tower_weights *weights;
    bool *is_used;   /* for each of the projector's tensors */
    char prefix[32]; /* of the names that are asked for */
    char name[96];   /* the last one, in full */
    bool ok;
    quern_error *error;
};

struct extent {
    size_t sizes[TENSOR_MAX_RANK]; /* 0 stands for 1 */
};

#define EXTENT(...) ((struct extent){{__VA_ARGS__}})

static const struct tensor *find(struct tower_finder *finder, const char *stem,
                                 const char *suffix) {
    snprintf(finder->name, sizeof finder->name, "%s%s%s", finder->prefix, stem, suffix);
    return checkpoint_find(finder->projector, finder->name);
}

static void describe(const size_t sizes[TENSOR_MAX_RANK], char *text, size_t room) {
    size_t rank = TENSOR_MAX_RANK;
    while (rank > 1 && sizes[rank - 1] == 1)
        rank--;
    for (size_t i = 0, used = 0; i < rank; i++)
        used += (size_t)snprintf(text + used, room - used, i ? " x %zu" : "%zu", sizes[i]);
}

/* NULL after any failure. */
static const struct tensor *take(struct tower_finder *finder, const char *stem, const char *suffix,
                                 struct extent extent) {
    const struct tensor *tensor = finder->ok ? find(finder, stem, suffix) : NULL;
    if (!tensor) {
        finder->ok =
            finder->ok && FAIL(finder->error, "the projector lacks the tensor %s", finder->name);
        return NULL;
    }
    for (size_t i = 0; i < TENSOR_MAX_RANK; i++)
        extent.sizes[i] = max_size(extent.sizes[i], 1);
    if (memcmp(tensor->shape, extent.sizes, sizeof extent.sizes) != 0) {
        char actual[96], expected[96];
        describe(tensor->shape, actual, sizeof actual);
        describe(extent.sizes, expected, sizeof expected);
        finder->ok = FAIL(finder->error, "the projector's tensor %s is %s, but should be %s",
                          finder->name, actual, expected);
        return NULL;
    }
    if (tensor->type->id == TYPE_I32) {
        finder->ok = FAIL(finder->error, "the projector's tensor %s holds integers", finder->name);
        return NULL;
    }
    finder->is_used[tensor - finder->projector->tensors] = true;
    return tensor;
}

static struct tower_view *add_binding(struct tower_finder *finder, struct tower_binding binding) {
    if (!finder->ok)
        return NULL;
    struct tower_binding *own = &finder->weights->bindings[finder->weights->binding_count++];
    *own = binding;
    return &own->view;
}

static void bind_values(struct tower_finder *finder, const float **values, const char *stem,
                        const char *suffix, struct extent extent) {
    add_binding(finder, (struct tower_binding){.view.stored = take(finder, stem, suffix, extent),
                                               .values = values});
}

static void bind_vector(struct tower_finder *finder, const struct rows **vector,
                        struct tower_view view, size_t size) {
    add_binding(finder,
                (struct tower_binding){.view = view, .vector = vector, .vector_size = size});
}

static void bind_norm(struct tower_finder *finder, struct norm *norm, const char *stem,
                      enum norm_type type, size_t size, size_t swapped_head) {
    *norm = (struct norm){.type = type, .epsilon = finder->config->epsilon};
    struct tower_view view = {.stored = take(finder, stem, ".weight", EXTENT(size)),
                              .swapped_head = swapped_head};
    bind_vector(finder, &norm->weights, view, size);
    if (type != NORM_LAYER)
        return;
    view.stored = take(finder, stem, ".bias", EXTENT(size));
    bind_vector(finder, &norm->bias, view, size);
}

static void bind_usual_norm(struct tower_finder *finder, struct norm *norm, const char *stem) {
    bind_norm(finder, norm, stem, finder->family->norm, finder->config->width, 0);
}

struct linear_form {
    const char *stem;
    size_t inputs, outputs;
    bool has_bias;
    size_t first_row, stored_rows; /* for a part of a fused matrix */
    size_t swapped_head;
    bool is_padded; /* zeros follow its input, up to a multiple of FAST_COLUMNS */
};

static void bind_linear(struct tower_finder *finder, struct tower_linear *linear,
                        struct linear_form form) {
    static const char *const bounds[] = {".input_min", ".input_max", ".output_min", ".output_max"};
    size_t rows = form.stored_rows ? form.stored_rows : form.outputs;
    struct tower_view view = {.first_row = form.first_row, .swapped_head = form.swapped_head};
    view.stored = take(finder, form.stem, ".weight", EXTENT(form.inputs, rows));
    struct tower_view *matrix =
        add_binding(finder, (struct tower_binding){.view = view, .matrix = &linear->matrix});
    if (matrix && view.stored)
        view_as_matrix(matrix, view.stored->type,
                       form.is_padded ? round_up(form.inputs, FAST_COLUMNS) : form.inputs,
                       form.outputs);
    if (form.has_bias) {
        view.stored = take(finder, form.stem, ".bias", EXTENT(rows));
        bind_vector(finder, &linear->bias, view, form.outputs);
    }
    if (finder->family->has_gemma_layers && find(finder, form.stem, bounds[0]))
        for (size_t i = 0; i < BOUNDS; i++)
            add_binding(finder, (struct tower_binding){
                                    .view.stored = take(finder, form.stem, bounds[i], EXTENT(1)),
                                    .values = &linear->bounds[i],
                                    .lower_bound = i % 2 ? &linear->bounds[i - 1] : NULL});
}

static struct linear_form form_of(const char *stem, size_t inputs, size_t outputs, bool has_bias) {
    return (struct linear_form){
        .stem = stem, .inputs = inputs, .outputs = outputs, .has_bias = has_bias};
}

/* Files keep the patches' kernels in F32 whatever their type, but F16 is twice as fast. */
static void bind_rearranged(struct tower_finder *finder, struct tower_linear *linear,
                            struct tower_view view, size_t columns, size_t rows) {
    const struct tensor *usual = find(finder, "v.blk.0.attn_out", ".weight");
    struct tower_view *own =
        add_binding(finder, (struct tower_binding){.view = view, .matrix = &linear->matrix});
    if (own)
        view_as_matrix(own, type_by_id(usual && usual->type->id == TYPE_F32 ? TYPE_F32 : TYPE_F16),
                       columns, rows);
}

static void bind_convolution(struct tower_finder *finder) {
    size_t side = finder->config->patch_side, width = finder->config->width;
    struct extent extent = EXTENT(side, side, 3, width);
    struct tower_view view = {.form = VIEW_FLATTENED};
    view.stored = take(finder, "v.patch_embd", ".weight", extent);
    if (finder->family->has_two_frames)
        view.addend = take(finder, "v.patch_embd", ".weight.1", extent);
    struct tower_linear *patch = &finder->weights->patch;
    bind_rearranged(finder, patch, view, round_up(3 * side * side, FAST_COLUMNS), width);
    if (!finder->family->has_patch_bias)
        return;
    view = (struct tower_view){.stored = take(finder, "v.patch_embd", ".bias", EXTENT(width))};
    bind_vector(finder, &patch->bias, view, width);
}

static void bind_patches(struct tower_finder *finder) {
    struct tower_weights *weights = finder->weights;
    size_t width = finder->config->width, count = finder->config->positions;
    size_t pixels = 3 * finder->config->patch_side * finder->config->patch_side;
    if (finder->family->has_no_layers) {
        bind_norm(finder, &weights->pixel_norm, "v.patch_norm.1", NORM_LAYER, pixels, 0);
        bind_linear(finder, &weights->patch, form_of("v.patch_embd", pixels, width, true));
        bind_usual_norm(finder, &weights->patch_norm, "v.patch_norm.2");
        bind_usual_norm(finder, &weights->first_norm, "v.patch_norm.3");
        weights->pixel_norm.epsilon = weights->patch_norm.epsilon = weights->first_norm.epsilon =
            DEFAULT_LAYER_NORM_EPSILON;
    } else {
        bind_convolution(finder);
    }
    if (finder->family->positions)
        bind_values(finder, &weights->positions, "v.position_embd", ".weight",
                    finder->family->positions == POSITIONS_AXES ? EXTENT(width, count, 2)
                                                                : EXTENT(width, count * count));
    if (finder->config->type == PROJECTOR_PIXTRAL)
        bind_usual_norm(finder, &weights->first_norm, "v.pre_ln");
}

static void bind_attention(struct tower_finder *finder, struct tower_layer *layer) {
    static const char *const stems[] = {"attn_q", "attn_k", "attn_v"};
    const struct vision_config *config = finder->config;
    struct tower_linear *parts[] = {&layer->query, &layer->key, &layer->value};
    size_t size = config->head_size, queries = config->heads * size, keys = config->kv_heads * size;
    /* That puts RoPE's partners half a head apart, and changes no score. */
    size_t swapped_head = finder->family->rope == PATCH_ROPE_GEMMA ? size : 0;
    bool has_bias = finder->family->has_biases, is_fused = find(finder, "attn_qkv", ".weight");
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        struct linear_form form =
            form_of(is_fused ? "attn_qkv" : stems[i], config->width, i ? keys : queries, has_bias);
        form.first_row = is_fused && i ? queries + (i - 1) * keys : 0;
        form.stored_rows = is_fused ? queries + 2 * keys : 0;
        form.swapped_head = parts[i] == &layer->value ? 0 : swapped_head;
        bind_linear(finder, parts[i], form);
    }
    bind_linear(finder, &layer->output, form_of("attn_out", queries, config->width, has_bias));
    bind_usual_norm(finder, &layer->attention_norm, "ln1");
    if (!finder->family->has_gemma_layers)
        return;
    bind_norm(finder, &layer->query_norm, "attn_q_norm", NORM_RMS, size, swapped_head);
    bind_norm(finder, &layer->key_norm, "attn_k_norm", NORM_RMS, size, swapped_head);
    bind_usual_norm(finder, &layer->attention_result_norm, "attn_post_norm");
}

static void bind_ffn(struct tower_finder *finder, struct tower_layer *layer) {
    size_t width = finder->config->width, inner = finder->config->ffn_width;
    bool has_bias = finder->family->has_biases;
    /* Older converters gave each of these two the other's name. */
    const struct tensor *named_up = find(finder, "ffn_up", ".weight");
    bool is_swapped = named_up && inner != width && named_up->shape[0] == inner;
    const char *up = is_swapped ? "ffn_down" : "ffn_up", *down = is_swapped ? "ffn_up" : "ffn_down";
    bind_usual_norm(finder, &layer->ffn_norm, "ln2");
    bind_linear(finder, &layer->up, form_of(up, width, inner, has_bias));
    if (finder->family->has_gate)
        bind_linear(finder, &layer->gate, form_of("ffn_gate", width, inner, has_bias));
    struct linear_form form = form_of(down, inner, width, has_bias);
    form.is_padded = true;
    bind_linear(finder, &layer->down, form);
    if (finder->family->has_gemma_layers)
        bind_usual_norm(finder, &layer->ffn_result_norm, "ffn_post_norm");
}

static size_t merged_width(const struct vision_config *config) {
    return config->width * config->token_side * config->token_side;
}

static void bind_deepstack(struct tower_finder *finder, struct tower_layer *layer) {
    size_t merged = merged_width(finder->config);
    layer->has_deepstack =
        finder->config->type == PROJECTOR_QWEN3VL && find(finder, "fc1", ".weight");
    if (!layer->has_deepstack)
        return;
    struct merger *merger = &layer->deepstack;
    bind_norm(finder, &merger->token_norm, "norm", NORM_LAYER, merged, 0);
    bind_linear(finder, &merger->up, form_of("fc1", merged, merged, true));
    bind_linear(finder, &merger->down, form_of("fc2", merged, finder->config->text_width, true));
}

static void bind_gemma3_merger(struct tower_finder *finder, struct merger *merger) {
    size_t width = finder->config->width, text = finder->config->text_width;
    bind_usual_norm(finder, &merger->patch_norm, "v.post_ln");
    bind_norm(finder, &merger->token_norm, "mm.soft_emb_norm", NORM_RMS, width, 0);
    struct tower_view view = {.form = VIEW_TRANSPOSED};
    view.stored = take(finder, finder->family->last_matrix, ".weight", EXTENT(text, width));
    bind_rearranged(finder, &merger->down, view, width, text);
}

static void bind_gemma4_merger(struct tower_finder *finder, struct merger *merger) {
    size_t width = finder->config->width, text = finder->config->text_width;
    if (find(finder, "v.std_bias", "")) {
        bind_values(finder, &merger->centres, "v.std_bias", "", EXTENT(width));
        bind_values(finder, &merger->scales, "v.std_scale", "", EXTENT(width));
    }
    merger->token_norm = (struct norm){.type = NORM_BARE, .epsilon = finder->config->epsilon};
    bind_linear(finder, &merger->down, form_of(finder->family->last_matrix, width, text, false));
}

/* Pixtral itself merges no patches, and has biases. Mistral 3 is the other way round. */
static void bind_pixtral_merger(struct tower_finder *finder, struct merger *merger) {
    const struct vision_config *config = finder->config;
    size_t width = config->width, text = config->text_width;
    if (config->merge > 1 || find(finder, "mm.patch_merger", ".weight")) {
        bind_usual_norm(finder, &merger->patch_norm, "mm.input_norm");
        bind_linear(finder, &merger->merge,
                    form_of("mm.patch_merger", merged_width(config), width, false));
    }
    bool has_bias = find(finder, "mm.1", ".bias");
    bind_linear(finder, &merger->up, form_of("mm.1", width, text, has_bias));
    bind_linear(finder, &merger->down, form_of(finder->family->last_matrix, text, text, has_bias));
    if (find(finder, ROW_BREAK_TENSOR, ""))
        bind_values(finder, &finder->weights->row_break, ROW_BREAK_TENSOR, "", EXTENT(text));
}

static void bind_merger(struct tower_finder *finder, struct merger *merger) {
    size_t merged = merged_width(finder->config), text = finder->config->text_width;
    bool has_bias = finder->config->type != PROJECTOR_IDEFICS3;
    switch (finder->config->type) {
    case PROJECTOR_GEMMA3:
        bind_gemma3_merger(finder, merger);
        break;
    case PROJECTOR_GEMMA4:
    case PROJECTOR_GEMMA4_UNIFIED:
        bind_gemma4_merger(finder, merger);
        break;
    case PROJECTOR_PIXTRAL:
        bind_pixtral_merger(finder, merger);
        break;
    default: /* Qwen has two matrices, and Idefics3 only the last */
        bind_usual_norm(finder, &merger->patch_norm, "v.post_ln");
        if (has_bias)
            bind_linear(finder, &merger->up, form_of("mm.0", merged, merged, true));
        bind_linear(finder, &merger->down,
                    form_of(finder->family->last_matrix, merged, text, has_bias));
    }
}

/* A file may also hold a tower for sound. */
static void refuse_unused(struct tower_finder *finder) {
    for (size_t i = 0; finder->ok && i < finder->projector->tensor_count; i++) {
        const char *name = finder->projector->tensors[i].name;
        if (!finder->is_used[i] && !starts_with(name, "a.") && !starts_with(name, "mm.a."))
            finder->ok = FAIL(finder->error,
                              "the tensor %s is not a part of any %s projector that "
                              "is supported",
                              name, finder->family->name);
    }
}

struct tower_weights *tower_weights_find(const struct checkpoint *projector,
                                         const struct vision_config *config, quern_error *error) {
    struct tower_weights *weights = mem_alloc(1, sizeof *weights, error);
    if (!weights)
        return NULL;
    struct tower_finder finder = {.projector = projector,
                                  .config = config,
                                  .family = &tower_families[config->type],
                                  .weights = weights,
                                  .error = error};
    finder.ok = (finder.is_used = mem_alloc(projector->tensor_count, sizeof(bool), error)) &&
                (weights->bindings = mem_alloc(MAX_BINDINGS_OF_TENSOR * projector->tensor_count,
                                               sizeof *weights->bindings, error));
    bind_patches(&finder);
    bind_merger(&finder, &weights->merger);
    for (size_t i = 0; finder.ok && i < config->layers; i++) {
        snprintf(finder.prefix, sizeof finder.prefix, "v.blk.%u.", (unsigned)i);
        bind_attention(&finder, &weights->layers[i]);
        bind_ffn(&finder, &weights->layers[i]);
        snprintf(finder.prefix, sizeof finder.prefix, "v.deepstack.%u.", (unsigned)i);
        bind_deepstack(&finder, &weights->layers[i]);
    }
    refuse_unused(&finder);
    free(finder.is_used);
    if (finder.ok)
        return weights;
    tower_weights_free(weights);
    return NULL;
}
