#include "model/hf/quantized/weight.h"

#include "formats/strips.h"
#include "quant/codebooks.h"

#include <math.h>

static const struct weight_type *fp4_type(const struct quantized_weight *weight) {
    const struct tensor *scales = &weight->scales.stored;
    if (weight->group_columns == 16 && has_type(scales, "F8_E4M3"))
        return type_by_id(TYPE_NVFP4);
    return type_by_id(weight->group_columns == 32 && !tensor_is_readable(scales) ? TYPE_MXFP4
                                                                                 : TYPE_F32);
}

const struct weight_type *quantized_type(const struct quantized_weight *weight, bool is_symmetric,
                                         bool reorders_columns) {
    const struct weight_type *type = type_by_id(TYPE_F32);
    /* An integer less any zero point needs one more bit. */
    size_t bits = weight->values.bits + (weight->zeros.stored.name && !is_symmetric);
    if (weight->groups.stored.name && reorders_columns && weight->scales.count > 1)
        return type;
    if (weight->format == NUMBERS_E2M1)
        type = fp4_type(weight);
    else if (weight->format == NUMBERS_INTEGER && bits <= 8 && weight->group_columns % 32 == 0)
        type = type_by_id(bits <= 4 ? TYPE_Q4_0 : bits == 5 ? TYPE_Q5_0 : TYPE_Q8_0);
    return weight->values.count % type->block_values ? type_by_id(TYPE_F32) : type;
}

/* Some rows as they are stored, and one of them unpacked. */
struct unpacking {
    const struct tensor *tensor;
    const struct quantized_weight *weight;
    struct field_slice values, scales, zeros, groups;
    uint8_t *numbers, *group_bytes; /* the second has zero points, or FP4's scales */
    float *group_scales;
    quern_error *error;
};

static bool check_groups(const struct unpacking *work) {
    const struct quantized_weight *weight = work->weight;
    for (size_t i = 0; work->groups.data && i < weight->values.count; i++) {
        size_t group = load_le32(work->groups.data + 4 * i);
        if (group >= weight->scales.count)
            return FAIL(work->error, "the tensor %.200s names a group that has no scale",
                        weight->groups.stored.name);
        if (work->tensor->type->unpack && group != i / weight->group_columns)
            return FAIL(work->error, "the tensor %.200s reorders columns, but desc_act is not set",
                        weight->groups.stored.name);
    }
    return true;
}

/* Signed bytes become unsigned, as packed integers are. */
static void unpack_integers(const struct unpacking *work, size_t row) {
    const struct quantized_weight *weight = work->weight;
    size_t groups = weight->scales.count, columns = weight->values.count;
    uint8_t middle = (uint8_t)(1 << (weight->values.bits - 1)), *numbers = work->numbers;
    if (has_type(&weight->values.stored, "I8"))
        for (size_t i = 0; i < columns; i++)
            numbers[i] ^= 0x80;
    if (work->zeros.data)
        field_numbers(&work->zeros, row, work->group_bytes);
    for (size_t i = 0; !weight->zeros.packs_rows && i < groups; i++)
        work->group_bytes[i] = (uint8_t)(middle + (work->zeros.data ? work->group_bytes[i] : 0));
}

static void write_floats(const struct unpacking *work, uint8_t *out) {
    const struct quantized_weight *weight = work->weight;
    const uint8_t *numbers = work->numbers, *order = work->groups.data;
    enum number_format format = weight->format;
    size_t columns = weight->values.count, step = order ? 1 : weight->group_columns;
    for (size_t first = 0; first < columns; first += step) {
        size_t group = order ? load_le32(order + 4 * first) : first / step;
        float scale = work->group_scales[group];
        int zero = work->group_bytes[group];
        for (size_t i = first; i < min_size(first + step, columns); i++) {
            float value = format == NUMBERS_E4M3   ? e4m3_to_float(numbers[i])
                          : format == NUMBERS_E5M2 ? f16_to_float((uint16_t)(numbers[i] << 8))
                          : format == NUMBERS_E2M1 ? (float)mxfp4_values[numbers[i]] / 2
                                                   : (float)(numbers[i] - zero);
            store_le32(out + 4 * i, float_to_bits(scale * value));
        }
    }
}

static bool fail_for_scale(const struct unpacking *work) {
    return FAIL(work->error, "the tensor %.200s is damaged: it has a scale that %s cannot hold",
                work->weight->scales.stored.name, work->tensor->type->name);
}

static bool write_integer_blocks(const struct unpacking *work, uint8_t *out) {
    const struct weight_type *type = work->tensor->type;
    uint8_t half = type->id == TYPE_Q4_0 ? 8 : type->id == TYPE_Q5_0 ? 16 : 128;
    size_t bits = work->weight->values.bits;
    for (size_t first = 0; first < work->weight->values.count; first += 32) {
        size_t group = first / work->weight->group_columns;
        int zero = work->group_bytes[group];
        struct unpacked_block block;
        block.scale = work->group_scales[group];
        if (!(fabsf(block.scale) <= 65504))
            return fail_for_scale(work);
        if (zero > half || (1 << bits) - zero > half)
            return FAIL(work->error,
                        "the tensor %.200s has a zero point of %d, which its settings rule out: "
                        "check sym or symmetric, and checkpoint_format",
                        work->weight->zeros.stored.name, zero);
        for (size_t i = 0; i < 32; i++)
            block.values[i] = (int8_t)(work->numbers[first + i] - zero);
        type_pack(type, &block, out + first / 32 * type->block_bytes);
    }
    return true;
}

/* A block is its groups' scales, and then each group's first half beside its second, in nibbles. */
static inline bool write_fp4_blocks(const struct unpacking *work, size_t groups, size_t size,
                                    uint8_t first_bad_scale, uint8_t *restrict out) {
    const uint8_t *restrict numbers = work->numbers, *scales = work->group_bytes;
    for (size_t block = 0; block < work->weight->scales.count / groups; block++) {
        for (size_t group = 0; group < groups; group++)
            if ((*out++ = *scales++) >= first_bad_scale)
                return fail_for_scale(work);
        for (size_t group = 0; group < groups; group++, numbers += size, out += size / 2)
            for (size_t i = 0; i < size / 2; i++)
                out[i] = (uint8_t)(numbers[i] | numbers[i + size / 2] << 4);
    }
    return true;
}

static bool write_row(const struct unpacking *work, size_t row, uint8_t *out) {
    enum type_id type = work->tensor->type->id;
    field_numbers(&work->values, row, work->numbers);
    if (type == TYPE_NVFP4 || type == TYPE_MXFP4) {
        field_numbers(&work->scales, row, work->group_bytes);
        return type == TYPE_NVFP4 ? write_fp4_blocks(work, 4, 16, 0x7f, out)
                                  : write_fp4_blocks(work, 1, 32, 0xff, out);
    }
    field_floats(&work->scales, row, work->group_scales);
    if (work->weight->format == NUMBERS_INTEGER)
        unpack_integers(work, row);
    if (type != TYPE_F32)
        return write_integer_blocks(work, out);
    write_floats(work, out);
    return true;
}

static const struct quantized_weight *weight_of(const struct tensor *tensor) {
    return ((const struct stored_tensor *)tensor->source)->parts;
}

static bool read_within_matrix(const struct tensor *tensor, size_t first, size_t count,
                               uint8_t *rows, quern_error *error) {
    const struct quantized_weight *weight = weight_of(tensor);
    size_t matrix = first / tensor->shape[1], row = first % tensor->shape[1];
    struct unpacking work = {.tensor = tensor,
                             .weight = weight,
                             .numbers = mem_alloc(weight->values.count, 1, error),
                             .group_bytes = mem_alloc(weight->scales.count, 1, error),
                             .group_scales = mem_alloc(weight->scales.count, sizeof(float), error),
                             .error = error};
    bool ok = work.numbers && work.group_bytes && work.group_scales &&
              field_read(&weight->values, matrix, row, count, &work.values, error) &&
              field_read(&weight->scales, matrix, row, count, &work.scales, error) &&
              field_read(&weight->zeros, matrix, row, count, &work.zeros, error) &&
              field_read(&weight->groups, matrix, row, count, &work.groups, error) &&
              check_groups(&work);
    for (size_t i = 0; ok && i < count; i++)
        ok = write_row(&work, row + i, rows + i * tensor_row_bytes(tensor));
    free(work.numbers), free(work.group_bytes), free(work.group_scales);
    free(work.values.data), free(work.scales.data), free(work.zeros.data), free(work.groups.data);
    return ok;
}

static bool read_rows(const struct tensor *tensor, size_t first, size_t count, uint8_t *rows,
                      quern_error *error) {
    for (size_t done = 0, run; done < count; done += run) {
        run = min_size(count - done, tensor->shape[1] - (first + done) % tensor->shape[1]);
        if (!read_within_matrix(tensor, first + done, run, rows + done * tensor_row_bytes(tensor),
                                error))
            return false;
    }
    return true;
}

#define MAX_STRIP_ROWS ((size_t)512)
#define STRIP_BYTES ((size_t)8 << 20)

size_t quantized_strip_rows(const struct tensor *tensor) {
    size_t rows = round_up(divide_up(STRIP_BYTES, tensor_row_bytes(tensor)), 32);
    return min_size(min_size(rows, MAX_STRIP_ROWS), tensor_rows(tensor));
}

bool quantized_read(const struct tensor *tensor, size_t first, size_t count, uint8_t *rows,
                    quern_error *error) {
    /* A view may have given the tensor other dimensions, but not other rows. */
    const struct quantized_weight *weight = weight_of(tensor);
    struct tensor whole = *tensor;
    whole.shape[1] = weight->rows;
    whole.shape[2] = tensor_rows(tensor) / weight->rows;
    whole.shape[3] = 1;
    whole.read = read_rows;
    return weight->strips ? strips_read(weight->strips, &whole, quantized_strip_rows(&whole), first,
                                        count, rows, error)
                          : read_rows(&whole, first, count, rows, error);
}
