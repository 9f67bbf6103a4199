#include "model/hf/quantized/join.h"

#include "base/unicode.h"
#include "formats/folder.h"
#include "model/hf/quantized/weight.h"

#include <math.h>
#include <stdio.h>

#define MAX_NAME_SIZE 512

struct joiner {
    struct checkpoint *checkpoint;
    const struct quant_scheme *scheme;
    const struct tensor **sorted;
    bool *is_part; /* for each stored tensor */
    quern_error *error;
};

/* A weight, while its arrays are being found. */
struct found_weight {
    char name[MAX_NAME_SIZE];
    struct quantized_weight parts;
    size_t columns, matrices;
    struct tensor outer_scales; /* NVFP4's, of whole matrices */
    bool outer_scales_divide;
};

static bool ends_with(const char *text, const char *suffix) {
    return slice_ends_with(slice_of(text), slice_of(suffix));
}

static int compare_names(const void *a, const void *b) {
    return strcmp((*(const struct tensor *const *)a)->name,
                  (*(const struct tensor *const *)b)->name);
}

static const struct tensor *find(const struct joiner *joiner, const char *name) {
    const struct tensor *key = &(struct tensor){.name = name};
    const struct tensor *const *found = (const struct tensor *const *)bsearch(
        (const void *)&key, (const void *)joiner->sorted, joiner->checkpoint->storage->tensor_count,
        sizeof(struct tensor *), compare_names);
    return found ? *found : NULL;
}

/* A suffix that starts with a dot takes the place of the weight's ".weight". The result has no name
 * if there is no such array. */
static struct tensor take(const struct joiner *joiner, const char *weight, const char *suffix) {
    const struct tensor_store *store = joiner->checkpoint->storage;
    char name[2 * MAX_NAME_SIZE];
    bool replaces = *suffix == '.' && ends_with(weight, ".weight");
    snprintf(name, sizeof name, "%.*s%s",
             (int)(strlen(weight) - (replaces ? strlen(".weight") : 0)), weight, suffix);
    const struct tensor *found = find(joiner, name);
    if (!found)
        return (struct tensor){0};
    joiner->is_part[found - store->tensors] = true;
    return *found;
}

static bool fail_lacking(const struct joiner *joiner, const char *weight, const char *part) {
    return FAIL(joiner->error, "the quantized tensor %.200s lacks its %s", weight, part);
}

static bool check_type(const struct joiner *joiner, const struct tensor *tensor, bool is_right) {
    return is_right ||
           FAIL(joiner->error, "the tensor %.200s has the type %.40s, which is not supported there",
                tensor->name, tensor->type->name);
}

static bool check_words(const struct joiner *joiner, const struct tensor *tensor) {
    return !tensor->name || check_type(joiner, tensor, has_type(tensor, "I32"));
}

/* How many of `size` rows or columns share each of `count` scales, or 0 if that cannot be told.
 * A stated block may leave the last one short. */
static size_t block_side(size_t size, size_t count, size_t stated, bool may_differ) {
    if (stated && divide_up(size, stated) == count)
        return stated;
    return count && size % count == 0 && (may_differ || count == 1 || count == size) ? size / count
                                                                                     : 0;
}

/* Sets the scales' field from how many of them there are down each matrix, and across it. */
static bool place_scales(const struct joiner *joiner, struct found_weight *weight, size_t down,
                         size_t across) {
    const size_t *block = joiner->scheme->block;
    struct quantized_weight *parts = &weight->parts;
    struct field *scales = &parts->scales;
    scales->bits = (size_t)8 * scales->stored.type->block_bytes;
    scales->count = across;
    scales->share = block_side(parts->rows, down, block[0], block[0] <= 1);
    parts->group_columns =
        block_side(weight->columns, across, block[1], block[0] <= 1 || scales->share == 1);
    return check_type(joiner, &scales->stored, is_scale_type(scales->stored.type)) &&
           ((scales->share && parts->group_columns) ||
            FAIL(joiner->error, "the %zu x %zu scales of %.200s do not fit a weight of %zu x %zu",
                 down, across, scales->stored.name, parts->rows, weight->columns));
}

/* GPTQ and AWQ store every array transposed. */
static bool find_transposed(const struct joiner *joiner, const struct tensor *values,
                            struct found_weight *weight) {
    struct quantized_weight *parts = &weight->parts;
    bool is_awq = joiner->scheme->method == METHOD_AWQ;
    if (!is_awq && joiner->scheme->method != METHOD_GPTQ)
        return FAIL(joiner->error,
                    "the tensor %.200s is quantized, but no quantization_config says whether by "
                    "GPTQ or by AWQ",
                    values->name);
    struct tensor scales = take(joiner, weight->name, ".scales");
    struct tensor zeros = take(joiner, weight->name, ".qzeros");
    if (!scales.name || !zeros.name)
        return fail_lacking(joiner, values->name, scales.name ? "qzeros" : "scales");
    parts->rows = scales.shape[0];
    size_t bits = is_awq ? 4 : zeros.shape[0] * 32 / parts->rows;
    if (bits < 2 || bits > 8)
        return FAIL(joiner->error, "the tensor %.200s does not fit its scales", zeros.name);
    weight->columns = is_awq ? values->shape[1] : values->shape[1] * 32 / bits;
    parts->values = (struct field){.stored = *values,
                                   .bits = bits,
                                   .is_transposed = true,
                                   .packs_rows = is_awq,
                                   .is_interleaved = is_awq};
    parts->zeros = (struct field){.stored = zeros,
                                  .bits = bits,
                                  .is_transposed = true,
                                  .packs_rows = true,
                                  .is_interleaved = is_awq,
                                  .is_lowered = joiner->scheme->lowers_zeros};
    parts->scales = (struct field){.stored = scales, .is_transposed = true};
    parts->groups.stored = take(joiner, weight->name, ".g_idx");
    return check_words(joiner, values) && check_words(joiner, &zeros) &&
           place_scales(joiner, weight, parts->rows, scales.shape[1]);
}

/* Padding hides the number of columns, so compressed-tensors stores the shape. */
static bool find_packed_width(const struct joiner *joiner, struct found_weight *weight) {
    struct field *values = &weight->parts.values;
    struct tensor shape = take(joiner, weight->name, "_shape");
    if (!shape.name || shape.shape[0] > TENSOR_MAX_RANK || tensor_rows(&shape) > 1 ||
        !(has_type(&shape, "I64") || has_type(&shape, "I32")))
        return fail_lacking(joiner, values->stored.name, "weight_shape");
    const struct stored_tensor *stored = shape.source;
    uint8_t last[4];
    if (!input_read(&stored->file->input,
                    stored->offset + tensor_bytes(&shape) - shape.type->block_bytes, last,
                    sizeof last, joiner->error))
        return false;
    weight->columns = load_le32(last);
    for (values->bits = 8; values->bits; values->bits--)
        if (joiner->scheme->widths >> values->bits & 1 &&
            divide_up(weight->columns * values->bits, 32) == values->stored.shape[0])
            return true;
    return FAIL(joiner->error, "the tensor %.200s fits no num_bits in quantization_config",
                values->stored.name);
}

static bool find_format(const struct joiner *joiner, const struct tensor *values,
                        struct found_weight *weight) {
    struct quantized_weight *parts = &weight->parts;
    parts->values = (struct field){.stored = *values, .bits = 8};
    parts->rows = values->shape[1];
    weight->columns = values->shape[0];
    if (has_type(values, "I32"))
        return find_packed_width(joiner, weight);
    if (has_type(values, "F8_E4M3") || has_type(values, "F8_E5M2")) {
        parts->format = has_type(values, "F8_E4M3") ? NUMBERS_E4M3 : NUMBERS_E5M2;
    } else if (has_type(values, "U8") || joiner->scheme->method == METHOD_FLOATS) {
        /* DeepSeek calls the bytes of its FP4 signed. */
        parts->format = NUMBERS_E2M1;
        parts->values.bits = 4;
        weight->columns *= 2;
    } else if (joiner->scheme->method != METHOD_COMPRESSED_TENSORS) {
        return FAIL(joiner->error,
                    "the tensor %.200s is quantized, but no quantization_config says how",
                    values->name);
    }
    return true;
}

static bool find_zeros(const struct joiner *joiner, struct found_weight *weight) {
    struct quantized_weight *parts = &weight->parts;
    if (parts->format != NUMBERS_INTEGER)
        return true;
    struct tensor zeros = take(joiner, weight->name, "_zero_point");
    parts->groups.stored = take(joiner, weight->name, "_g_idx");
    bool is_packed = zeros.name && has_type(&zeros, "I32") && parts->scales.share == 1;
    parts->zeros = (struct field){
        .stored = zeros, .bits = is_packed ? parts->values.bits : 8, .packs_rows = is_packed};
    return !zeros.name || check_type(joiner, &zeros, is_packed || has_type(&zeros, "I8"));
}

/* The other formats store the weight's rows as rows. */
static bool find_plain(const struct joiner *joiner, const struct tensor *values,
                       struct found_weight *weight) {
    const struct tensor *scales = &weight->parts.scales.stored;
    weight->outer_scales = take(joiner, weight->name, "_global_scale");
    weight->outer_scales_divide = weight->outer_scales.name != NULL;
    if (!weight->outer_scales_divide)
        weight->outer_scales = take(joiner, weight->name, "_scale_2");
    /* ModelOpt puts a dimension of 1 after each of the scales' own. */
    size_t across = scales->rank < values->rank
                        ? 1
                        : scales->shape[scales->rank > values->rank && scales->shape[0] == 1];
    size_t down = max_size(tensor_values(scales) / across / weight->matrices, 1);
    if (!find_format(joiner, values, weight))
        return false;
    if (weight->parts.format == NUMBERS_E2M1 && has_type(scales, "F8_E4M3") &&
        !weight->outer_scales.name)
        return fail_lacking(joiner, values->name, "weight_scale_2 or weight_global_scale");
    return place_scales(joiner, weight, down, across) && find_zeros(joiner, weight);
}

static bool fit_fields(const struct joiner *joiner, struct found_weight *weight) {
    struct quantized_weight *parts = &weight->parts;
    parts->values.count = parts->groups.count = weight->columns;
    parts->values.share = 1;
    parts->zeros.count = parts->scales.count;
    parts->zeros.share = parts->scales.share;
    parts->groups.bits = 32;
    parts->groups.share = parts->rows;
    struct field *fields[] = {&parts->values, &parts->scales, &parts->zeros, &parts->groups};
    bool ok = check_words(joiner, &parts->groups.stored);
    for (size_t i = 0; ok && i < COUNT_OF(fields); i++)
        ok = field_fit(fields[i], parts->rows, weight->matrices, joiner->error);
    return ok;
}

/* Makes an array with one scale, or one for each matrix, the tensor's own. */
static bool adopt_scales(const struct joiner *joiner, const struct tensor *stored, bool divide,
                         struct tensor *tensor) {
    size_t count = tensor_values(stored), matrices = tensor_rows(tensor) / tensor->shape[1];
    if (count != 1 && count != matrices)
        return FAIL(joiner->error, "the tensor %.200s has %zu scales, and not one for each matrix",
                    stored->name, count);
    struct field field = {.stored = *stored,
                          .bits = (size_t)8 * stored->type->block_bytes,
                          .count = count,
                          .share = 1};
    field.stored.shape[0] = count;
    field.stored.shape[1] = field.stored.shape[2] = field.stored.shape[3] = 1;
    struct field_slice slice = {0};
    float *scales = checkpoint_alloc(joiner->checkpoint, count * sizeof *scales, joiner->error);
    bool ok = scales && check_type(joiner, stored, is_scale_type(stored->type)) &&
              field_fit(&field, 1, 1, joiner->error) &&
              field_read(&field, 0, 0, 1, &slice, joiner->error);
    if (ok)
        field_floats(&slice, 0, scales);
    free(slice.data);
    for (size_t i = 0; ok && i < count; i++) {
        scales[i] = divide ? 1 / scales[i] : scales[i];
        ok = isfinite(scales[i]) ||
             FAIL(joiner->error, "the tensor %.200s is damaged: it makes a scale of %g",
                  stored->name, scales[i]);
    }
    tensor->scales = scales;
    tensor->scale_count = count;
    return ok;
}

static bool make_tensor(struct joiner *joiner, const struct found_weight *weight,
                        struct tensor *tensor) {
    const struct quantized_weight *found = &weight->parts;
    tensor->from_quantized_folder = true;
    if (found->format == NUMBERS_E4M3 && tensor_values(&found->scales.stored) <= weight->matrices &&
        !weight->outer_scales.name && ends_with(tensor->name, weight->name))
        return adopt_scales(joiner, &found->scales.stored, false, tensor);

    size_t name_size = strlen(weight->name) + 1;
    struct stored_tensor *source =
        checkpoint_alloc(joiner->checkpoint, sizeof *source + name_size, joiner->error);
    struct quantized_weight *parts =
        checkpoint_alloc(joiner->checkpoint, sizeof *parts, joiner->error);
    if (!source || !parts)
        return false;
    *parts = *found;
    parts->strips = found->values.is_transposed ? &joiner->checkpoint->storage->strips : NULL;
    *source = *(const struct stored_tensor *)tensor->source;
    source->parts = parts;
    tensor->name = memcpy(source->name, weight->name, name_size);
    /* GPTQ stores the columns' groups even when they are in order. */
    const struct quant_scheme *scheme = joiner->scheme;
    tensor->type = quantized_type(parts, scheme->is_symmetric,
                                  scheme->method != METHOD_GPTQ || scheme->reorders_columns);
    tensor->shape[0] = weight->columns;
    tensor->shape[1] = parts->rows;
    tensor->strip_bytes =
        parts->strips ? quantized_strip_rows(tensor) * tensor_row_bytes(tensor) : 0;
    tensor->read = quantized_read;
    tensor->source = source;
    return !weight->outer_scales.name ||
           adopt_scales(joiner, &weight->outer_scales, weight->outer_scales_divide, tensor);
}

/* If the tensor holds a quantized weight's values, turns it into that weight. */
static bool join(struct joiner *joiner, struct tensor *tensor) {
    static const char *const value_types[] = {"F8_E4M3", "F8_E5M2", "U8", "I8", "I32", NULL};
    static const char *const scale_names[] = {"_scale_inv", "_scale", ".scale", ".qscale_weight"};
    size_t length = strlen(tensor->name);
    bool is_transposed = ends_with(tensor->name, ".qweight"),
         is_packed = ends_with(tensor->name, "_packed");
    if (length >= MAX_NAME_SIZE || !(is_transposed || is_in_list(tensor->type->name, value_types)))
        return true;
    struct found_weight weight = {.matrices = tensor_rows(tensor) / tensor->shape[1]};
    length -= is_transposed ? strlen("qweight") : is_packed ? strlen("_packed") : 0;
    snprintf(weight.name, sizeof weight.name, "%.*s%s", (int)length, tensor->name,
             is_transposed ? "weight" : "");
    struct tensor *scales = &weight.parts.scales.stored;
    for (size_t i = 0; !is_transposed && !scales->name && i < COUNT_OF(scale_names); i++)
        *scales = take(joiner, weight.name, scale_names[i]);
    if (!is_transposed && !scales->name) {
        /* Some checkpoints are merely cast to FP8, but then they have no quantization_config. */
        bool is_cast = has_type(tensor, "F8_E4M3") && ends_with(tensor->name, ".weight");
        tensor->from_quantized_folder = is_cast;
        /* An n-gram table's shards have one scale between them, which is taken later. */
        bool is_shard = strstr(tensor->name, ".ngram_embedding.shard_");
        return !(is_packed || (is_cast && joiner->scheme->method && !is_shard)) ||
               fail_lacking(joiner, tensor->name, "scales");
    }
    return (is_transposed ? find_transposed : find_plain)(joiner, tensor, &weight) &&
           fit_fields(joiner, &weight) && make_tensor(joiner, &weight, tensor);
}

static bool is_stored(const void *joiner, const char *name) {
    return find(joiner, name) != NULL;
}

/* A next-token head's weight that cannot be joined is dropped, and so the head is left out. */
static bool join_or_drop(struct joiner *joiner, size_t index, struct tensor *tensor) {
    quern_error cause = {0}, *error = joiner->error;
    const char *name = tensor->name;
    joiner->error = &cause;
    bool is_joined = join(joiner, tensor);
    joiner->error = error;
    joiner->is_part[index] |= !is_joined;
    return is_joined ||
           (folder_is_mtp_tensor(name, is_stored, joiner) ? may_pass_over(&cause, error)
                                                          : FAIL_WITH(error, &cause));
}

static bool is_for_activations(const char *name) {
    static const char *const suffixes[] = {
        ".input_scale",      "_proj_input_scale", ".input_scale_ub",    ".input_global_scale",
        ".input_zero_point", ".output_scale",     ".output_zero_point", "activation_scale",
        ".qscale_act",       ".q_scale",          ".k_scale",           ".v_scale",
        ".kv_scale",         ".prob_scale",       ".k_zero_point",      ".v_zero_point"};
    for (size_t i = 0; i < COUNT_OF(suffixes); i++)
        if (ends_with(name, suffixes[i]))
            return true;
    return false;
}

bool quantized_join(struct checkpoint *checkpoint, const struct quant_scheme *scheme,
                    quern_error *error) {
    struct tensor_store *store = checkpoint->storage;
    size_t count = store->tensor_count, kept = 0;
    struct joiner joiner = {
        .checkpoint = checkpoint,
        .scheme = scheme,
        .sorted = (const struct tensor **)mem_alloc(count, sizeof(struct tensor *), error),
        .is_part = mem_alloc(count, sizeof(bool), error),
        .error = error};
    struct tensor *joined = mem_alloc(count, sizeof *joined, error);
    bool ok = joiner.sorted && joiner.is_part && joined, is_quantized = scheme->method;
    for (size_t i = 0; ok && i < count; i++)
        joiner.sorted[i] = &store->tensors[i];
    if (ok)
        qsort((void *)joiner.sorted, count, sizeof(struct tensor *), compare_names);
    for (size_t i = 0; ok && i < count; i++) {
        joined[i] = store->tensors[i];
        ok = join_or_drop(&joiner, i, &joined[i]);
        is_quantized |= joined[i].from_quantized_folder;
    }
    for (size_t i = 0; ok && i < count; i++)
        if (!joiner.is_part[i] && !(is_quantized && is_for_activations(joined[i].name)))
            store->tensors[kept++] = joined[i];
    store->tensor_count = ok ? kept : count;
    free((void *)joiner.sorted);
    free(joiner.is_part);
    free(joined);
    return ok;
}
