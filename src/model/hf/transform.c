#include "model/hf/transform.h"

#include "base/portable_math.h"
#include "model/hf/views.h"
#include "model/weights/tensor_parts.h"

static size_t size_of(const struct transform *transform, enum dimension dimension) {
    return config_dimension(transform->config, transform->layer, dimension);
}

static size_t skipped(const struct transform *transform, enum dimension dimension) {
    return dimension == DIM_POSITIONS ? transform->hf->first_position : 0;
}

/* Vectors and biases have their outputs in columns, as do matrices that are stored transposed. */
static bool outputs_are_columns(const struct transform *transform, const struct tensor *tensor) {
    const struct tensor_spec *spec = transform->stored;
    bool is_transposed =
        tensor->type->block_values == 1 &&
        (spec->flags & HF_TRANSPOSE ||
         (spec->flags & HF_EITHER_WAY && tensor->shape[0] != size_of(transform, spec->columns)));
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
    size_t stack = tensor_stack(transform->config, transform->layer, spec);
    size_t shape[2];
    shape[axis] = size_of(transform, outputs_of(spec)) + skipped(transform, spec->rows);
    shape[!axis] = is_vector ? 1 : size_of(transform, spec->columns);
    if (!shape[axis])
        shape[axis] = axis ? tensor_rows(tensor) : tensor->shape[0];
    if (spec->flags & HF_RESHAPE && !transform->is_bias &&
        tensor_values(tensor) == shape[0] * shape[1]) {
        tensor->shape[0] = shape[0];
        tensor->shape[1] = shape[1];
        tensor->shape[2] = tensor->shape[3] = 1;
    }
    if (tensor->shape[0] != shape[0] || tensor_rows(tensor) != shape[1] * stack)
        return FAIL(error,
                    "config.json does not fit the weights: the tensor %.200s is %zu x %zu, but the "
                    "settings make it %zu x %zu",
                    tensor->name, tensor_rows(tensor), tensor->shape[0], shape[1] * stack,
                    shape[0]);
    if (spec->flags & HF_UNSTACKED) {
        shape[1] *= stack;
        stack = 1;
    }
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

bool hf_choose_slice(struct transform *transform, size_t slice) {
    const struct tensor_spec *spec = transform->stored;
    const struct role_traits *traits = &role_traits[spec->role];
    bool is_split = spec->flags & HF_SPLIT,
         alternates = is_split && spec->flags & TENSOR_ALTERNATING;
    if (slice >= (is_split ? traits->slice_count : 1))
        return false;
    transform->made =
        is_split ? family_tensor(transform->hf->family, traits->slices[slice].role) : spec;
    transform->output_step = alternates ? traits->slice_count : 1;
    if (slice)
        transform->first_output +=
            alternates ? 1 : size_of(transform, traits->slices[slice - 1].rows);
    return true;
}

size_t hf_stored_index(const struct transform *transform, bool is_output, size_t index) {
    enum dimension dimension = is_output ? outputs_of(transform->made) : transform->made->columns;
    const struct delta_shape *delta = &transform->config->layers[transform->layer].delta;
    int flags = transform->made->flags;
    if (is_output && transform->stored != transform->made &&
        transform->stored->flags & TENSOR_BY_KEY_HEAD)
        return row_by_key_head(delta, transform->made->role, index);
    if (flags & HF_DEAL_VALUE_HEADS && !delta->is_grouped &&
        (dimension == DIM_DELTA_QKV || dimension == DIM_DELTA_VALUES ||
         dimension == DIM_DELTA_HEADS))
        index = before_dealing(delta, dimension, index);
    if (!is_output)
        return index;
    if (flags & HF_QKV_BY_HEAD) {
        size_t size = transform->hf->head_size, all = transform->hf->heads * size;
        index = (index % all / size * 3 + index / all) * size + index % size;
    }
    if (flags & HF_INTERLEAVE_HEADS)
        index = before_interleaving(transform->hf, index);
    return skipped(transform, dimension) + transform->first_output + index * transform->output_step;
}

static bool reorder(const struct transform *transform, struct tensor *tensor, int axis,
                    enum dimension dimension, bool is_output, quern_error *error) {
    size_t count = size_of(transform, dimension), same = 0;
    while (same < count && hf_stored_index(transform, is_output, same) == same)
        same++;
    if (!count || same == tensor->shape[axis] || transform->stored->flags & HF_UNSTACKED)
        return true;
    uint32_t *order = checkpoint_alloc(transform->checkpoint, count * sizeof *order, error);
    for (size_t i = 0; order && i < count; i++)
        order[i] = (uint32_t)hf_stored_index(transform, is_output, i);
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

static bool change_values(const struct transform *transform, struct tensor *tensor,
                          quern_error *error) {
    const struct tensor_spec *spec = transform->made;
    row_change *change = NULL;
    if (spec->flags & HF_ADD_ONE && !transform->is_bias)
        change = add_one;
    else if (spec->flags & HF_NEGATIVE_EXP)
        change = negative_exp;
    else if (spec->role == ROLE_OUTPUT && transform->hf->unit_output_rows)
        change = scale_to_unit;
    if (spec->role == ROLE_EXPERT_TABLE)
        return true;
    enum type_id type = transform->is_bias || tensor_stays_f32(spec) ? TYPE_F32 : tensor->type->id;
    return (!change && type == tensor->type->id) ||
           view_changed(transform->checkpoint, tensor, type, change, error);
}

/* GGUF has these two in shapes that no choice of rows and columns gives. */
static bool take_part(const struct transform *transform, struct tensor *tensor,
                      quern_error *error) {
    struct tensor_part *part = checkpoint_alloc(transform->checkpoint, sizeof *part, error);
    if (part && transform->stored->role == ROLE_LATENT_UP)
        *tensor = *part_of_latent_up(part, tensor, size_of(transform, DIM_HEADS),
                                     size_of(transform, DIM_UP_KEY),
                                     transform->made->role == ROLE_KEY_UP);
    else if (part)
        *tensor = *part_as_stack(part, tensor, tensor_rows(tensor));
    return part != NULL;
}

bool hf_transform(const struct transform *transform, struct tensor *tensor, quern_error *error) {
    const struct tensor_spec *spec = transform->made;
    bool is_matrix = !transform->is_bias && spec->rows != DIM_ONE;
    int axis = !outputs_are_columns(transform, tensor);
    if (!check_shape(transform, tensor, error))
        return false;
    if (transform->stored->role == ROLE_LATENT_UP && spec != transform->stored)
        return take_part(transform, tensor, error);
    return reorder(transform, tensor, axis, outputs_of(spec), true, error) &&
           (!is_matrix || reorder(transform, tensor, !axis, spec->columns, false, error)) &&
           (!is_matrix || axis || view_transposed(transform->checkpoint, tensor, error)) &&
           change_values(transform, tensor, error) &&
           (!(spec->flags & HF_THREE_DIMENSIONS) || take_part(transform, tensor, error));
}
