#include "model/tensors.h"

#include "base/memory.h"

#include <string.h>

/* Some of the rows of each of a matrix's experts. */
struct matrix_slice {
    struct tensor tensor;
    const struct tensor *whole;
    size_t first_row, row_step;
};

static bool read_slice(const struct tensor *tensor, size_t first, size_t count, uint8_t *rows,
                       quern_error *error) {
    const struct matrix_slice *slice = tensor->source;
    for (size_t row = first, run; row < first + count; row += run) {
        size_t expert = row / tensor->shape[1], within = row % tensor->shape[1];
        run = slice->row_step > 1 ? 1 : min_size(first + count - row, tensor->shape[1] - within);
        size_t stored =
            expert * slice->whole->shape[1] + slice->first_row + within * slice->row_step;
        if (!slice->whole->read(slice->whole, stored, run,
                                rows + (row - first) * tensor_row_bytes(tensor), error))
            return false;
    }
    return true;
}

struct finder {
    const struct checkpoint *checkpoint;
    const struct model_config *config;
    struct model_tensors *found;
    bool *seen; /* for each of the checkpoint's tensors */
    size_t layer;
    bool matrices;           /* what this pass collects */
    bool filled[ROLE_COUNT]; /* by a slice, in this layer */
    quern_error *error;
};

static size_t dimension(const struct finder *finder, enum dimension which) {
    return config_dimension(finder->config, finder->layer, which);
}

static const struct tensor *find(const struct finder *finder, const char *name) {
    const struct tensor *tensor = checkpoint_find(finder->checkpoint, name);
    if (tensor)
        finder->seen[tensor - finder->checkpoint->tensors] = true;
    return tensor;
}

static bool check_shape(const struct finder *finder, const struct tensor *tensor, size_t columns,
                        size_t rows, size_t stack) {
    return (tensor->shape[0] == columns && tensor->shape[1] == rows &&
            tensor_rows(tensor) == rows * stack) ||
           FAIL(finder->error,
                "the tensor %s is %zu x %zu, but the model's settings make it %zu x %zu",
                tensor->name, tensor->shape[0], tensor_rows(tensor), columns, rows * stack);
}

/* Adds `outputs` of a tensor's outputs, which are a matrix's rows and otherwise its columns. */
static void add(const struct finder *finder, const struct tensor *tensor, struct model_tensor use,
                size_t outputs) {
    struct model_tensors *found = finder->found;
    if (finder->matrices != (use.use == USE_MATRIX))
        return;
    if (finder->matrices && outputs != tensor->shape[1]) {
        struct matrix_slice *slice = &found->slices[found->count];
        *slice = (struct matrix_slice){.tensor = *tensor,
                                       .whole = tensor,
                                       .first_row = use.first_output,
                                       .row_step = use.output_step};
        slice->tensor.shape[1] = outputs;
        slice->tensor.read = read_slice;
        slice->tensor.source = slice;
        tensor = &slice->tensor;
    }
    use.type = tensor->type;
    use.rows = tensor_rows(tensor);
    use.columns = finder->matrices ? tensor->shape[0] : outputs;
    if (role_traits[use.role].is_convolution) {
        use.columns = use.rows;
        use.rows = outputs;
    }
    found->matrix_count += finder->matrices;
    found->sources[found->count] = tensor;
    found->uses[found->count++] = use;
    found->bytes += type_bytes(use.type, use.rows * use.columns);
    found->parameters += use.rows * use.columns;
}

static void add_slices(struct finder *finder, const struct tensor *tensor, enum tensor_role role,
                       enum tensor_use kind) {
    const struct role_traits *traits = &role_traits[role];
    bool alternates = family_tensor(finder->config->family, role)->flags & TENSOR_ALTERNATING;
    struct model_tensor use = {.role = role,
                               .stored_role = role,
                               .use = kind,
                               .layer = finder->layer,
                               .feeds_experts =
                                   dimension(finder, DIM_EXPERTS) &&
                                   role == ffn_input_norm(finder->config, finder->layer),
                               .output_step = alternates ? traits->slice_count : 1};
    if (!traits->slice_count)
        add(finder, tensor, use, tensor->shape[kind == USE_MATRIX]);
    for (size_t i = 0; i < traits->slice_count; i++) {
        size_t outputs = dimension(finder, traits->slices[i].rows);
        use.role = traits->slices[i].role;
        finder->filled[use.role] = true;
        add(finder, tensor, use, outputs);
        use.first_output += alternates ? 1 : outputs;
    }
}

/* A family may give UP's name to GATE_UP too, and then the height tells them apart. */
static bool is_up_alone(const struct finder *finder, const struct tensor_spec *spec,
                        const struct tensor *tensor) {
    return spec->role == ROLE_GATE_UP && spec->flags & TENSOR_OPTIONAL &&
           tensor->shape[1] == dimension(finder, DIM_FFN);
}

/* Leaves in `name` the spelling that was found, or else the usual one. */
static const struct tensor *find_weight(const struct finder *finder, const struct tensor_spec *spec,
                                        char name[TENSOR_NAME_SIZE]) {
    const struct tensor *tensor = find(finder, name);
    const struct tensor_alias *alias = finder->config->family->tensor_aliases;
    for (; !tensor && alias && alias->name; alias++) {
        if (alias->role != spec->role)
            continue;
        tensor_gguf_name(&(struct tensor_spec){.role = spec->role, .gguf_name = alias->name},
                         finder->layer, name);
        if (!(tensor = find(finder, name)))
            tensor_gguf_name(spec, finder->layer, name);
    }
    return tensor;
}

static bool find_role(struct finder *finder, enum tensor_role role) {
    const struct model_config *config = finder->config;
    const struct tensor_spec *spec = family_tensor(config->family, role);
    if (!spec || finder->filled[role])
        return true;
    char name[TENSOR_NAME_SIZE];
    tensor_gguf_name(spec, finder->layer, name);
    if (!layer_has_role(config, finder->layer, role)) {
        if (layer_spares_role(config, finder->layer, role))
            find(finder, name);
        return true;
    }
    const struct tensor *tensor = find_weight(finder, spec, name);
    if (!tensor || is_up_alone(finder, spec, tensor))
        return spec->flags & TENSOR_OPTIONAL ||
               FAIL(finder->error, "the model lacks the tensor %s", name);
    size_t columns = dimension(finder, spec->columns), rows = dimension(finder, spec->rows);
    size_t stack = spec->flags & TENSOR_PER_EXPERT ? dimension(finder, DIM_EXPERTS) : 1;
    bool is_matrix = spec->rows != DIM_ONE && !role_traits[role].is_convolution;
    if (!check_shape(finder, tensor, columns, rows, stack))
        return false;
    add_slices(finder, tensor, role, is_matrix ? USE_MATRIX : USE_VECTOR);

    bool may_have_bias = (is_matrix ? !role_traits[role].is_table : config->norm == NORM_LAYER) &&
                         tensor_bias_name(name);
    const struct tensor *bias = may_have_bias ? find(finder, name) : NULL;
    if (bias && !check_shape(finder, bias, is_matrix ? rows : columns, stack, 1))
        return false;
    if (bias)
        add_slices(finder, bias, role, USE_BIAS);
    return true;
}

static bool find_roles(struct finder *finder, size_t layer, bool per_layer) {
    finder->layer = layer;
    memset(finder->filled, 0, sizeof finder->filled);
    for (enum tensor_role role = 0; role < ROLE_COUNT; role++)
        if (role_is_per_layer(role) == per_layer && !find_role(finder, role))
            return false;
    return true;
}

static bool find_all(struct finder *finder, bool matrices) {
    finder->matrices = matrices;
    for (size_t layer = 0; layer < finder->config->layer_count; layer++)
        if (!find_roles(finder, layer, true))
            return false;
    return find_roles(finder, 0, false);
}

/* Some files have layers that predict further tokens, but no key that counts them. */
static bool has_mtp_layers(const struct finder *finder) {
    bool found = finder->config->mtp_layers;
    for (size_t i = 0; !found && i < finder->checkpoint->tensor_count; i++)
        found = strstr(finder->checkpoint->tensors[i].name, ".nextn.");
    return found;
}

/* Leaving out such a tensor could silently change the mathematics. */
static bool refuse_strays(const struct finder *finder) {
    bool has_mtp = has_mtp_layers(finder);
    for (size_t i = 0; i < finder->checkpoint->tensor_count; i++) {
        const char *name = finder->checkpoint->tensors[i].name;
        bool is_harmless = starts_with(name, "blk.")
                               ? has_mtp && strtoull(name + strlen("blk."), NULL, 10) >=
                                                finder->config->layer_count
                               : tensor_is_companion(name);
        if (!finder->seen[i] && !is_harmless)
            return FAIL(finder->error, "the tensor %.200s has no place in a %s model", name,
                        finder->config->family->name);
    }
    return true;
}

bool model_find_tensors(const struct checkpoint *checkpoint, const struct model_config *config,
                        struct model_tensors *tensors, quern_error *error) {
    size_t max = MAX_SLICES * checkpoint->tensor_count;
    *tensors = (struct model_tensors){.uses = mem_alloc(max, sizeof *tensors->uses, error),
                                      .sources = mem_alloc(max, sizeof(struct tensor *), error),
                                      .slices = mem_alloc(max, sizeof *tensors->slices, error)};
    struct finder finder = {.checkpoint = checkpoint,
                            .config = config,
                            .found = tensors,
                            .seen = mem_alloc(checkpoint->tensor_count, sizeof(bool), error),
                            .error = error};
    bool ok = tensors->uses && tensors->sources && tensors->slices && finder.seen &&
              find_all(&finder, true) && find_all(&finder, false) && refuse_strays(&finder);
    free(finder.seen);
    tensors->is_tied = !config->is_encoder;
    for (size_t i = 0; ok && i < tensors->matrix_count; i++)
        tensors->is_tied &= tensors->uses[i].role != ROLE_OUTPUT;
    return ok;
}

void model_tensors_free(struct model_tensors *tensors) {
    free(tensors->uses);
    free(tensors->sources);
    free(tensors->slices);
}
