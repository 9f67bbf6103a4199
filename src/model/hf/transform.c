#include "model/hf/transform.h"

#include "base/portable_math.h"
#include "model/hf/views.h"

static size_t size_of(const struct transform *transform, enum dimension dimension) {
    return config_dimension(transform->config, transform->layer, dimension);
}

static size_t skipped(const struct transform *transform, enum dimension dimension) {
    return dimension == DIM_POSITIONS ? transform->hf->first_position : 0;
}

/* Vectors and biases have their outputs in columns, as do matrices that are stored transposed. */
static bool outputs_are_columns(const struct transform *transform, const struct tensor *tensor) {
    bool is_transposed = transform->stored->flags & HF_TRANSPOSE && tensor->type->block_values == 1;
    return transform->is_bias || transform->stored->rows == DIM_ONE || is_transposed;
}

static enum dimension outputs_of(const struct tensor_spec *spec) {
    return spec->rows == DIM_ONE ? spec->columns : spec->rows;
}

/* Drops dimensions of size 1, such as a convolution has. A size that the settings leave open is
 * checked once all tensors are there. */
static bool check_shape(const struct transform *transform, struct tensor *tensor,
                        quern_error *error) {
    const struct tensor_spec *spec = transform->stored;
    bool is_vector = transform->is_bias || spec->rows == DIM_ONE;
    int axis = !outputs_are_columns(transform, tensor);
    size_t stack = spec->flags & TENSOR_PER_EXPERT ? size_of(transform, DIM_EXPERTS) : 1;
    size_t shape[2];
    shape[axis] = size_of(transform, outputs_of(spec)) + skipped(transform, spec->rows);
    shape[!axis] = is_vector ? 1 : size_of(transform, spec->columns);
    if (!shape[axis])
        shape[axis] = axis ? tensor_rows(tensor) : tensor->shape[0];
    if (tensor->shape[0] != shape[0] || tensor_rows(tensor) != shape[1] * stack)
        return FAIL(error,
                    "config.json does not fit the weights: the tensor %.200s is %zu x %zu, but the "
                    "settings make it %zu x %zu",
                    tensor->name, tensor_rows(tensor), tensor->shape[0], shape[1] * stack,
                    shape[0]);
    bool is_flat = is_vector || spec->rows == DIM_SINGLE;
    tensor->rank = (is_flat ? 1 : 2) + (stack > 1);
    tensor->shape[1] = is_flat ? stack : shape[1];
    tensor->shape[2] = is_flat ? 1 : stack;
    tensor->shape[3] = 1;
    return true;
}

static size_t before_interleaving(const struct hf_config *hf, size_t index) {
    size_t channel = index % hf->head_size;
    if (channel >= hf->rope_size)
        return index;
    return index - channel + channel / 2 + channel % 2 * (hf->rope_size / 2);
}

static size_t before_dealing(const struct delta_shape *delta, enum dimension dimension,
                             size_t index) {
    size_t first = dimension == DIM_DELTA_QKV ? 2 * delta->key_heads * delta->head_size : 0;
    size_t head_size = dimension == DIM_DELTA_HEADS ? 1 : delta->head_size;
    if (index < first)
        return index;
    size_t head = (index - first) / head_size, sharing = delta->value_heads / delta->key_heads;
    size_t stored_head = head % delta->key_heads * sharing + head / delta->key_heads;
    return index - head * head_size + stored_head * head_size;
}

static size_t stored_index(const struct transform *transform, enum dimension dimension,
                           bool is_output, size_t index) {
    int flags = transform->made->flags;
    if (flags & HF_DEAL_VALUE_HEADS &&
        (dimension == DIM_DELTA_QKV || dimension == DIM_DELTA_VALUES ||
         dimension == DIM_DELTA_HEADS))
        index =
            before_dealing(&transform->config->layers[transform->layer].delta, dimension, index);
    if (!is_output)
        return index;
    if (flags & HF_INTERLEAVE_HEADS)
        index = before_interleaving(transform->hf, index);
    return skipped(transform, dimension) + transform->first_output + index * transform->output_step;
}

static bool reorder(const struct transform *transform, struct tensor *tensor, int axis,
                    enum dimension dimension, bool is_output, quern_error *error) {
    size_t count = size_of(transform, dimension), same = 0;
    while (same < count && stored_index(transform, dimension, is_output, same) == same)
        same++;
    if (!count || same == tensor->shape[axis])
        return true;
    uint32_t *order = checkpoint_alloc(transform->checkpoint, count * sizeof *order, error);
    for (size_t i = 0; order && i < count; i++)
        order[i] = (uint32_t)stored_index(transform, dimension, is_output, i);
    return order && view_chosen(transform->checkpoint, tensor, axis, order, count, error);
}

static void add_one(float *row, size_t count) {
    for (size_t i = 0; i < count; i++)
        row[i] += 1;
}

static void negative_exp(float *row, size_t count) {
    for (size_t i = 0; i < count; i++)
        row[i] = (float)-portable_exp(row[i]);
}

/* GGUF's readers want F32 for whatever is added or convolved, and for routers. */
static bool is_kept_in_f32(const struct transform *transform) {
    return transform->is_bias || transform->made->rows == DIM_ONE ||
           transform->made->rows == DIM_SINGLE || role_traits[transform->made->role].stays_f32;
}

static bool change_values(const struct transform *transform, struct tensor *tensor,
                          quern_error *error) {
    const struct tensor_spec *spec = transform->made;
    row_change *change = NULL;
    if (spec->flags & HF_ADD_ONE)
        change = add_one;
    else if (spec->flags & HF_NEGATIVE_EXP)
        change = negative_exp;
    else if (spec->role == ROLE_OUTPUT && transform->hf->unit_output_rows)
        change = scale_to_unit;
    enum type_id type = is_kept_in_f32(transform) ? TYPE_F32 : tensor->type->id;
    return (!change && type == tensor->type->id) ||
           view_changed(transform->checkpoint, tensor, type, change, error);
}

bool hf_transform(const struct transform *transform, struct tensor *tensor, quern_error *error) {
    const struct tensor_spec *spec = transform->made;
    bool is_matrix = !transform->is_bias && spec->rows != DIM_ONE;
    int axis = !outputs_are_columns(transform, tensor);
    return check_shape(transform, tensor, error) &&
           reorder(transform, tensor, axis, outputs_of(spec), true, error) &&
           (!is_matrix || reorder(transform, tensor, !axis, spec->columns, false, error)) &&
           (!is_matrix || axis || view_transposed(transform->checkpoint, tensor, error)) &&
           change_values(transform, tensor, error);
}
