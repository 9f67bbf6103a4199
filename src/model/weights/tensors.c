#include "model/weights/tensors.h"

#include "base/memory.h"
#include "model/weights/tensor_parts.h"

#include <string.h>

struct finder {
    const struct checkpoint *checkpoint;
    const struct model_config *config;
    struct model_tensors *found;
    bool *seen; /* for each of the checkpoint's tensors */
    size_t layer;
    bool matrices;             /* what this pass collects */
    bool filled[ROLE_COUNT];   /* by a slice, in this layer */
    bool replaced[ROLE_COUNT]; /* by an MTP head's own tensor */
    quern_error *error;
};

static size_t dimension(const struct finder *finder, enum dimension which) {
    return config_dimension(finder->config, finder->layer, which);
}

static void name_of(const struct finder *finder, const struct tensor_spec *spec,
                    char name[TENSOR_NAME_SIZE]) {
    tensor_gguf_name(spec, finder->config->mtp.first_block + finder->layer, name);
}

static const struct tensor *find(const struct finder *finder, const char *name) {
    const struct tensor *tensor = checkpoint_find(finder->checkpoint, name);
    if (tensor)
        finder->seen[tensor - finder->checkpoint->tensors] = true;
    return tensor;
}

/* Converters differ in how they fold all but plain matrices and experts. */
static bool check_shape(const struct finder *finder, const struct tensor *tensor,
                        const struct role_traits *traits, size_t columns, size_t rows,
                        size_t stack) {
    if ((tensor->type->id == TYPE_I32) != (traits == &role_traits[ROLE_EXPERT_TABLE]))
        return FAIL(finder->error, "the tensor %s cannot have the type %s", tensor->name,
                    tensor->type->name);
    bool may_fold = traits->is_convolution || (traits->stack && tensor->shape[2] == 1);
    return (traits->is_floats && tensor_values(tensor) == columns * rows) ||
           (tensor->shape[0] == columns && (may_fold || tensor->shape[1] == rows) &&
            tensor_rows(tensor) == rows * stack) ||
           FAIL(finder->error,
                "the tensor %s is %zu x %zu, but the model's settings make it %zu x %zu",
                tensor->name, tensor->shape[0], tensor_rows(tensor), columns, rows * stack);
}

/* Adds `outputs` of a tensor's outputs, which are a matrix's rows and otherwise its columns. */
static void add(const struct finder *finder, const struct tensor *tensor, struct model_tensor use,
                size_t outputs) {
    struct model_tensors *found = finder->found;
    struct tensor_part *part = &found->parts[found->count];
    size_t stack = dimension(finder, role_traits[use.role].stack);
    if (finder->matrices != (use.use == USE_MATRIX))
        return;
    if (use.stored_role == ROLE_LATENT_UP)
        tensor = part_of_latent_up(part, tensor, stack, dimension(finder, DIM_UP_KEY),
                                   use.role == ROLE_KEY_UP);
    else if (finder->matrices &&
             family_tensor(finder->config->family, use.stored_role)->flags & TENSOR_BY_KEY_HEAD)
        tensor = part_by_key_head(part, tensor, &finder->config->layers[finder->layer].delta,
                                  use.role, outputs);
    else if (stack > tensor->shape[2])
        tensor = part_as_stack(part, tensor, stack);
    else if (finder->matrices && outputs != tensor->shape[1])
        tensor = part_of_rows(part, tensor, use.first_output, use.output_step, outputs);
    use.type = tensor->type;
    use.rows = tensor_rows(tensor);
    use.columns = finder->matrices ? tensor->shape[0] : outputs;
    if (role_traits[use.role].is_convolution && use.use == USE_VECTOR) {
        use.columns = use.rows;
        use.rows = outputs;
    } else if (role_traits[use.role].is_floats) {
        use.columns *= use.rows;
        use.rows = 1;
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
    finder->replaced[traits->replaces] = true;
    struct model_tensor use = {.role = traits->replaces ? traits->replaces : role,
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
        name_of(finder, &(struct tensor_spec){.role = spec->role, .gguf_name = alias->name}, name);
        if (!(tensor = find(finder, name)))
            name_of(finder, spec, name);
    }
    return tensor;
}

/* It stays in the file, and may have rows to spare. */
static bool take_ngram_table(const struct finder *finder, const struct tensor *tensor) {
    finder->found->ngram_table = tensor;
    return check_shape(finder, tensor, &role_traits[ROLE_NGRAM_TABLE],
                       dimension(finder, DIM_NGRAM_HEAD),
                       max_size(dimension(finder, DIM_NGRAM_TABLE), tensor->shape[1]), 1);
}

/* An MTP head borrows its model's embedding and output matrix, or else has its own. */
static bool is_borrowed(const struct model_config *config, enum tensor_role role) {
    const struct mtp_config *head = &config->mtp;
    return head->first_block && (role == ROLE_EMBEDDING || role == ROLE_OUTPUT ||
                                 (role == ROLE_MTP_EMBEDDING && !head->has_embedding) ||
                                 (role == ROLE_MTP_OUTPUT && !head->has_output));
}

static bool find_role(struct finder *finder, enum tensor_role role) {
    const struct model_config *config = finder->config;
    const struct tensor_spec *spec = family_tensor(config->family, role);
    if (!spec || strcmp(spec->gguf_name, NOT_IN_GGUF) == 0 || finder->replaced[role])
        return true;
    char name[TENSOR_NAME_SIZE];
    name_of(finder, spec, name);
    /* ik_llama.cpp's files have the up-projection of latents both whole and in its two parts. */
    if ((finder->filled[role] && (role == ROLE_KEY_UP || role == ROLE_VALUE_UP)) ||
        is_borrowed(config, role))
        find(finder, name);
    if (finder->filled[role] || is_borrowed(config, role))
        return true;
    if (!layer_has_role(config, finder->layer, role)) {
        if (layer_spares_role(config, finder->layer, role) && find(finder, name) &&
            spec->flags & TENSOR_BIASED && tensor_bias_name(name))
            find(finder, name);
        return true;
    }
    const struct tensor *tensor = find_weight(finder, spec, name);
    if (!tensor || is_up_alone(finder, spec, tensor))
        return spec->flags & TENSOR_OPTIONAL ||
               FAIL(finder->error, "the model lacks the tensor %s", name);
    if (role == ROLE_NGRAM_TABLE)
        return take_ngram_table(finder, tensor);
    const struct role_traits *traits = &role_traits[role];
    size_t columns = dimension(finder, spec->columns), rows = dimension(finder, spec->rows);
    size_t stack = tensor_stack(config, finder->layer, spec);
    if (!check_shape(finder, tensor, traits, columns, rows, stack))
        return false;
    add_slices(finder, tensor, role, tensor_is_matrix(spec) ? USE_MATRIX : USE_VECTOR);

    const struct tensor *bias = tensor_may_have_bias(config->family, spec) && tensor_bias_name(name)
                                    ? find(finder, name)
                                    : NULL;
    if (bias && !check_shape(finder, bias, &role_traits[NO_ROLE],
                             spec->rows == DIM_ONE ? columns : rows, stack, 1))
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
    size_t head = finder->config->mtp.first_block;
    bool has_mtp = has_mtp_layers(finder);
    for (size_t i = 0; i < finder->checkpoint->tensor_count; i++) {
        const char *name = finder->checkpoint->tensors[i].name;
        bool is_block = starts_with(name, "blk.");
        size_t block = is_block ? strtoull(name + strlen("blk."), NULL, 10) : 0;
        bool is_harmless = head       ? block != head
                           : is_block ? has_mtp && block >= finder->config->layer_count
                                      : tensor_is_companion(name);
        if (!finder->seen[i] && !is_harmless &&
            !name_has_part(name, finder->config->family->companions))
            return FAIL(finder->error, "the tensor %.200s has no place in a %s model", name,
                        finder->config->family->name);
    }
    return true;
}

bool model_find_tensors(const struct checkpoint *checkpoint, const struct model_config *config,
                        struct model_tensors *tensors, quern_error *error) {
    size_t max = MAX_SLICES * checkpoint->tensor_count + 1;
    *tensors = (struct model_tensors){.uses = mem_alloc(max, sizeof *tensors->uses, error),
                                      .sources = mem_alloc(max, sizeof(struct tensor *), error),
                                      .parts = mem_alloc(max, sizeof *tensors->parts, error)};
    struct finder finder = {.checkpoint = checkpoint,
                            .config = config,
                            .found = tensors,
                            .seen = mem_alloc(checkpoint->tensor_count, sizeof(bool), error),
                            .error = error};
    bool ok = tensors->uses && tensors->sources && tensors->parts && finder.seen &&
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
    free(tensors->parts);
}
