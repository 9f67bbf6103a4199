#include "formats/gguf/encode.h"

#include <string.h>

enum { GGUF_VERSION = 3, BAND_VALUES = 1 << 16, BANDS_PER_THREAD = 32, MAX_BANDS = 512 };

static const uint8_t padding[GGUF_DEFAULT_ALIGNMENT];

/* After a failure, further puts do nothing. */
struct gguf_header {
    struct buffer bytes;
    bool big_endian, failed;
    quern_error *error;
};

static void put_numbers(struct gguf_header *header, const void *numbers, size_t size,
                        size_t count) {
    size_t start = header->bytes.size;
    if (header->failed || !buffer_append(&header->bytes, numbers, size * count, header->error))
        header->failed = true;
    else
        gguf_order_bytes(header->bytes.data + start, size, count, header->big_endian);
}

static void put_u32(struct gguf_header *header, uint32_t value) {
    put_numbers(header, &value, sizeof value, 1);
}

static void put_u64(struct gguf_header *header, uint64_t value) {
    put_numbers(header, &value, sizeof value, 1);
}

static void put_string(struct gguf_header *header, const char *text, size_t size) {
    put_u64(header, size);
    put_numbers(header, text, 1, size);
}

static void put_entry(struct gguf_header *header, const struct meta_entry *entry) {
    put_string(header, entry->key, strlen(entry->key));
    if (entry->is_array)
        put_u32(header, META_ARRAY);
    put_u32(header, entry->type);
    if (entry->is_array)
        put_u64(header, entry->count);
    if (entry->type != META_STRING) {
        put_numbers(header, entry->values, meta_type_size(entry->type), entry->count);
        return;
    }
    const struct meta_string *strings = entry->values;
    for (size_t i = 0; i < entry->count; i++)
        put_string(header, strings[i].data, strings[i].size);
}

static void put_header(struct gguf_header *header, const struct gguf_contents *file,
                       const struct metadata *extra_keys) {
    put_numbers(header, "GGUF", 1, 4);
    put_u32(header, GGUF_VERSION);
    put_u64(header, file->tensor_count);
    put_u64(header, file->meta->count + extra_keys->count);
    for (size_t i = 0; i < file->meta->count; i++)
        put_entry(header, &file->meta->entries[i]);
    for (size_t i = 0; i < extra_keys->count; i++)
        put_entry(header, &extra_keys->entries[i]);
    uint64_t offset = 0;
    for (size_t i = 0; i < file->tensor_count; i++) {
        const struct tensor *tensor = &file->tensors[i];
        put_string(header, tensor->name, strlen(tensor->name));
        put_u32(header, (uint32_t)tensor->rank);
        for (int d = 0; d < tensor->rank; d++)
            put_u64(header, tensor->shape[d]);
        put_u32(header, tensor->type->id);
        put_u64(header, offset);
        offset += gguf_padded_bytes(tensor);
    }
    size_t size = header->bytes.size;
    put_numbers(header, padding, 1, round_up(size, GGUF_DEFAULT_ALIGNMENT) - size);
}

struct encoded_band {
    const struct tensor *tensor;
    size_t first, rows;
    uint8_t *bytes;
    size_t capacity;
};

struct encoded_batch {
    struct encoded_band bands[MAX_BANDS];
    size_t count;
};

/* While one batch of bands is read, the one before it is written. */
struct pipeline {
    struct output_file *output;
    bool big_endian;
    const struct tensor *next_tensor, *end;
    size_t next_row;
    struct encoded_batch batches[2], *reading, *writing;
};

static bool read_band(struct encoded_band *band, bool big_endian, quern_error *error) {
    const struct tensor *tensor = band->tensor;
    if (!mem_reserve(&band->bytes, &band->capacity, band->rows * tensor_row_bytes(tensor), 1,
                     error) ||
        !tensor->read(tensor, band->first, band->rows, band->bytes, error))
        return false;
    if (big_endian)
        type_swap(tensor->type, band->bytes, band->rows * tensor->shape[0]);
    return true;
}

static bool write_batch(struct output_file *output, const struct encoded_batch *batch,
                        quern_error *error) {
    for (const struct encoded_band *band = batch->bands; band < batch->bands + batch->count;
         band++) {
        const struct tensor *tensor = band->tensor;
        bool is_last = band->first + band->rows == tensor_rows(tensor);
        size_t gap = is_last ? gguf_padded_bytes(tensor) - tensor_bytes(tensor) : 0;
        if (!output_write(output, band->bytes, band->rows * tensor_row_bytes(tensor), error) ||
            !output_write(output, padding, gap, error))
            return false;
    }
    return true;
}

static bool pipeline_task(void *job, size_t task, int thread, quern_error *error) {
    (void)thread;
    struct pipeline *pipeline = job;
    if (task == 0)
        return write_batch(pipeline->output, pipeline->writing, error);
    return read_band(&pipeline->reading->bands[task - 1], pipeline->big_endian, error);
}

/* Swaps the batches and plans the next to read. Returns its size in bytes. */
static uint64_t advance(struct pipeline *pipeline, size_t max_bands) {
    struct encoded_batch *batch = pipeline->writing;
    pipeline->writing = pipeline->reading;
    pipeline->reading = batch;
    uint64_t bytes = 0;
    for (batch->count = 0; batch->count < max_bands && pipeline->next_tensor != pipeline->end;) {
        const struct tensor *tensor = pipeline->next_tensor;
        struct encoded_band *band = &batch->bands[batch->count++];
        band->tensor = tensor;
        band->first = pipeline->next_row;
        band->rows =
            min_size(divide_up(BAND_VALUES, tensor->shape[0]), tensor_rows(tensor) - band->first);
        bytes += band->rows * tensor_row_bytes(tensor);
        pipeline->next_row = (band->first + band->rows) % tensor_rows(tensor);
        pipeline->next_tensor += pipeline->next_row == 0;
    }
    return bytes;
}

static bool write_tensors(struct output_file *output, const struct gguf_contents *file,
                          const struct gguf_write_options *options, struct gguf_progress *progress,
                          quern_error *error) {
    struct pipeline *pipeline = mem_alloc(1, sizeof *pipeline, error);
    if (!pipeline)
        return false;
    pipeline->output = output;
    pipeline->big_endian = options->big_endian;
    pipeline->next_tensor = file->tensors;
    pipeline->end = file->tensors + file->tensor_count;
    pipeline->reading = &pipeline->batches[0];
    pipeline->writing = &pipeline->batches[1];
    size_t max_bands = min_size(MAX_BANDS, (size_t)pool_size(options->pool) * BANDS_PER_THREAD);
    bool ok;
    do {
        if (progress->done < progress->total)
            report_progress(options->reporter, options->task, progress->done, progress->total);
        progress->done += advance(pipeline, max_bands);
        ok = pool_try(options->pool, pipeline_task, pipeline, 1 + pipeline->reading->count, error);
    } while (ok && pipeline->reading->count > 0);
    for (size_t i = 0; i < MAX_BANDS; i++) {
        free(pipeline->reading->bands[i].bytes);
        free(pipeline->writing->bands[i].bytes);
    }
    free(pipeline);
    return ok;
}

bool gguf_file_size(const struct gguf_contents *file, uint64_t *size, quern_error *error) {
    struct gguf_header header = {.error = error};
    put_header(&header, file, &(struct metadata){0});
    *size = header.bytes.size;
    for (size_t i = 0; i < file->tensor_count; i++)
        *size += gguf_padded_bytes(&file->tensors[i]);
    buffer_free(&header.bytes);
    return !header.failed;
}

bool gguf_encode(struct output_file *output, const struct gguf_contents *file,
                 const struct metadata *extra_keys, const struct gguf_write_options *options,
                 struct gguf_progress *progress, quern_error *error) {
    struct gguf_header header = {.big_endian = options->big_endian, .error = error};
    put_header(&header, file, extra_keys);
    bool ok = !header.failed && output_write(output, header.bytes.data, header.bytes.size, error);
    buffer_free(&header.bytes);
    return ok && (!file->tensor_count || write_tensors(output, file, options, progress, error));
}
