#include "model/hf/quantized/field.h"

#include "quant/codebooks.h"

#include <math.h>

static size_t element_bytes(const struct field *field) {
    return field->stored.type->block_bytes;
}

/* How many elements the first `rows` rows take, in the dimension that they go along. */
static size_t extent(const struct field *field, size_t rows) {
    size_t entries = divide_up(rows, field->share);
    return field->packs_rows ? divide_up(entries * field->bits, 32) : entries;
}

bool field_fit(struct field *field, size_t rows, size_t matrices, quern_error *error) {
    const struct tensor *stored = &field->stored;
    if (!stored->name)
        return true;
    size_t across = field->packs_rows
                        ? field->count
                        : divide_up(field->count * field->bits, 8 * element_bytes(field));
    field->height = field->is_transposed ? across : extent(field, rows);
    field->width = field->is_transposed ? extent(field, rows) : across;
    size_t size = tensor_values(stored), each = field->height * field->width;
    if (((const struct stored_tensor *)stored->source)->file->big_endian)
        return FAIL(error, "the tensor %.200s is big-endian, which is not supported", stored->name);
    /* A column of numbers may be stored as a vector, and a single one may serve every matrix. */
    if ((field->width == 1 || stored->shape[0] == field->width || stored->shape[0] == 1) &&
        (size == matrices * each || (size == 1 && each == 1)))
        return true;
    return FAIL(error, "the tensor %.200s is %zu x %zu, but its weight makes it %zu x %zu",
                stored->name, tensor_rows(stored), stored->shape[0], matrices * field->height,
                field->width);
}

bool field_read(const struct field *field, size_t matrix, size_t first_row, size_t rows,
                struct field_slice *slice, quern_error *error) {
    *slice = (struct field_slice){.field = field};
    if (!field->stored.name)
        return true;
    const struct stored_tensor *stored = field->stored.source;
    size_t size = element_bytes(field), line = field->width * size;
    size_t entry = first_row / field->share;
    slice->first = field->packs_rows ? entry * field->bits / 32 : entry;
    slice->row_stride = field->is_transposed ? size : line;
    size_t run = (extent(field, first_row + rows) - slice->first) * slice->row_stride;
    size_t runs = field->is_transposed ? field->height : 1;
    slice->number_stride = field->is_transposed ? run : size;
    uint64_t offset = stored->offset + slice->first * slice->row_stride +
                      matrix * field->height * line % tensor_bytes(&field->stored);
    bool ok = (slice->data = mem_alloc(runs, run, error)) != NULL;
    for (size_t i = 0; ok && i < runs; i++)
        ok = input_read(&stored->file->input, offset + i * line, slice->data + i * run, run, error);
    return ok;
}

static const uint8_t *start_of(const struct field_slice *slice, size_t place) {
    return slice->data + (place - slice->first) * slice->row_stride;
}

static void unpack_across_rows(const struct field_slice *slice, size_t row, uint8_t *numbers) {
    const struct field *field = slice->field;
    if (field->is_interleaved)
        row = row / 8 * 8 + row % 8 / 2 + row % 2 * 4;
    size_t bit = row * field->bits % 32, stride = slice->number_stride, count = field->count;
    const uint8_t *words = start_of(slice, row * field->bits / 32);
    uint32_t mask = (1u << field->bits) - 1;
    /* Where numbers fill a word, the subtraction was from the whole word, and a 0 has borrowed. */
    uint32_t ones = !field->is_lowered ? 0 : 32 % field->bits ? 1u << bit : UINT32_MAX / mask;
    size_t next = bit + field->bits > 32 ? slice->row_stride : 0;
    for (size_t i = 0; i < count; i++, words += stride) {
        uint64_t both = load_le32(words) | (uint64_t)load_le32(words + next) << 32;
        numbers[i] = (uint8_t)((both + ones) >> bit & mask);
    }
}

static void unpack_words(const uint8_t *words, size_t stride, size_t bits, size_t count,
                         uint8_t *numbers) {
    uint64_t held = 0;
    for (size_t i = 0, held_bits = 0; i < count; i++, held >>= bits, held_bits -= bits) {
        if (held_bits < bits) {
            held |= (uint64_t)load_le32(words) << held_bits;
            held_bits += 32;
            words += stride;
        }
        numbers[i] = (uint8_t)(held & ((1u << bits) - 1));
    }
}

/* Each of 8 nibbles goes to a byte. */
static uint64_t spread_nibbles(uint64_t word) {
    word = (word | word << 16) & 0x0000ffff0000ffff;
    word = (word | word << 8) & 0x00ff00ff00ff00ff;
    return (word | word << 4) & 0x0f0f0f0f0f0f0f0f;
}

void field_numbers(const struct field_slice *slice, size_t row, uint8_t *numbers) {
    const struct field *field = slice->field;
    size_t count = field->count, stride = field->is_transposed ? slice->number_stride : 4;
    if (field->packs_rows) {
        unpack_across_rows(slice, row, numbers);
        return;
    }
    const uint8_t *bytes = start_of(slice, row / field->share);
    if (field->bits == 8 && !field->is_transposed)
        memcpy(numbers, bytes, count);
    else if (field->bits == 4 && count % 8 == 0)
        for (size_t i = 0; i < count / 8; i++)
            store_le64(numbers + 8 * i, spread_nibbles(load_le32(bytes + i * stride)));
    else if (element_bytes(field) == 4)
        unpack_words(bytes, stride, field->bits, count, numbers);
    else
        for (size_t i = 0; i < count; i++)
            numbers[i] = bytes[i / 2] >> i % 2 * 4 & 15;
}

bool is_scale_type(const struct weight_type *type) {
    return type == type_by_id(type->id) || strcmp(type->name, "F8_E8M0") == 0 ||
           strcmp(type->name, "U8") == 0;
}

void field_floats(const struct field_slice *slice, size_t row, float *values) {
    const struct field *field = slice->field;
    const uint8_t *bytes = start_of(slice, row / field->share);
    bool is_exponent = !tensor_is_readable(&field->stored);
    for (size_t i = 0; i < field->count; i++, bytes += slice->number_stride) {
        if (is_exponent)
            values[i] = *bytes == 255 ? NAN : 2 * mxfp4_scale(*bytes);
        else
            type_decode(field->stored.type, bytes, 1, values + i);
    }
}
