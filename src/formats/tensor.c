#include "formats/tensor.h"

#include "base/bytes.h"
#include "base/memory.h"

/* Small enough that stored rows are decoded from the cache. */
#define STAGING_BYTES ((size_t)64 << 10)

bool tensor_read_floats(const struct tensor *tensor, size_t first, size_t count, float *values,
                        quern_error *error) {
    size_t row_bytes = tensor_row_bytes(tensor), columns = tensor->shape[0];
    size_t band = min_size(count, divide_up(STAGING_BYTES, row_bytes));
    uint8_t *rows = mem_alloc(band, row_bytes, error);
    bool ok = rows != NULL;
    for (size_t done = 0; ok && done < count; done += band) {
        size_t taken = min_size(band, count - done);
        ok = tensor->read(tensor, first + done, taken, rows, error);
        if (ok)
            type_decode(tensor->type, rows, taken * columns, values + done * columns);
    }
    for (size_t row = 0; ok && tensor->scales && row < count; row++) {
        float scale = tensor_scale(tensor, first + row);
        for (size_t i = 0; i < columns; i++)
            values[row * columns + i] *= scale;
    }
    free(rows);
    return ok;
}

bool tensor_read_memory(const struct tensor *tensor, size_t first, size_t count, uint8_t *rows,
                        quern_error *error) {
    (void)error;
    const float *values = (const float *)tensor->source + first * tensor->shape[0];
    for (size_t i = 0; i < count * tensor->shape[0]; i++)
        store_le32(rows + i * sizeof(float), float_to_bits(values[i]));
    return true;
}
