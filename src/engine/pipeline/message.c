#include "engine/pipeline/message.h"

#include "base/bytes.h"

enum { AT_SIZE = OP_HEADER_BYTES - 4 };

struct word_writer {
    uint8_t *bytes; /* NULL to count */
    size_t size;
};

static void put(struct word_writer *writer, const uint32_t *words, size_t count) {
    for (size_t i = 0; writer->bytes && i < count; i++)
        store_le32(writer->bytes + writer->size + 4 * i, words[i]);
    writer->size += 4 * count;
}

static void put_number(struct word_writer *writer, size_t number) {
    put(writer, &(uint32_t){(uint32_t)number}, 1);
}

uint8_t *message_add(struct message *message, uint32_t context, const struct memory_op *op,
                     quern_error *error) {
    size_t end = message->size + OP_HEADER_BYTES + op->size;
    if (end > RING_MAX_BYTES) {
        error_set(error, "a message of %zu MB is too large for MPI; use a smaller -ub",
                  end / 1000000);
        return NULL;
    }
    if (!mem_reserve(&message->bytes, &message->capacity, end, 1, error))
        return NULL;
    const uint32_t header[] = {context,    op->kind,   op->which,
                               op->target, op->source, (uint32_t)op->size};
    put(&(struct word_writer){message->bytes, message->size}, header, COUNT_OF(header));
    message->size = end;
    uint8_t *data = message->bytes + end - op->size;
    return op->data ? memcpy(data, op->data, op->size) : data;
}

struct memory_op message_read(const struct message *message, size_t offset, uint32_t *context) {
    uint8_t *header = message->bytes + offset;
    *context = load_le32(header);
    return (struct memory_op){load_le32(header + 4),    load_le32(header + 8),
                              load_le32(header + 12),   load_le32(header + 16),
                              header + OP_HEADER_BYTES, load_le32(header + AT_SIZE)};
}

void message_cut(struct message *message, size_t offset, size_t data_size) {
    store_le32(message->bytes + offset + AT_SIZE, (uint32_t)data_size);
    message->size = offset + OP_HEADER_BYTES + data_size;
}

size_t micro_batch_encode(const struct micro_batch *micro_batch, uint8_t *bytes) {
    const struct batch *batch = &micro_batch->batch;
    struct word_writer writer = {bytes, 4}; /* after the count of words */
    put_number(&writer, batch->count);
    put_number(&writer, batch->segment_count);
    put_number(&writer, batch->output_count);
    for (int lookup = 0; lookup < LOOKUPS; lookup++)
        put(&writer, (const uint32_t *)batch->ids[lookup], batch->count);
    put(&writer, batch->output_rows, batch->output_count);
    put(&writer, micro_batch->states, batch->segment_count);
    for (const struct segment *segment = batch->segments;
         segment < batch->segments + batch->segment_count; segment++) {
        put_number(&writer, segment->count);
        put_number(&writer, segment->position);
        put_number(&writer, segment->block_begin);
        put_number(&writer, segment->block_end);
        for (size_t cache = 0; cache < MAX_KV_CACHES; cache++) {
            put_number(&writer, segment->page_counts[cache]);
            put(&writer, segment->pages[cache], segment->page_counts[cache]);
        }
    }
    if (bytes)
        store_le32(bytes, (uint32_t)(writer.size / 4));
    return writer.size;
}

static const uint32_t *take(const uint32_t **cursor, size_t count) {
    *cursor += count;
    return count ? *cursor - count : NULL;
}

bool micro_batch_decode(struct decoded_batch *decoded, const uint8_t *bytes, quern_error *error) {
    size_t words = load_le32(bytes);
    if (!mem_reserve(&decoded->words, &decoded->word_capacity, words, 4, error))
        return false;
    decoded->size = 4 * words;
    for (size_t i = 0; i < words; i++)
        decoded->words[i] = load_le32(bytes + 4 * i);
    const uint32_t *cursor = decoded->words + 1;
    struct batch *batch = &decoded->micro_batch.batch;
    batch->count = *cursor++;
    batch->segment_count = *cursor++;
    batch->output_count = *cursor++;
    for (int lookup = 0; lookup < LOOKUPS; lookup++)
        batch->ids[lookup] = (const int32_t *)take(&cursor, batch->count);
    batch->output_rows = take(&cursor, batch->output_count);
    decoded->micro_batch.states = take(&cursor, batch->segment_count);
    if (!mem_reserve(&decoded->segments, &decoded->segment_capacity, batch->segment_count,
                     sizeof *decoded->segments, error))
        return false;
    batch->segments = decoded->segments;
    for (size_t i = 0, row = 0; i < batch->segment_count; row += decoded->segments[i++].count) {
        struct segment *segment = &decoded->segments[i];
        *segment = (struct segment){.first_row = row};
        segment->count = *cursor++;
        segment->position = *cursor++;
        segment->block_begin = *cursor++;
        segment->block_end = *cursor++;
        for (size_t cache = 0; cache < MAX_KV_CACHES; cache++) {
            segment->page_counts[cache] = *cursor++;
            segment->pages[cache] = take(&cursor, segment->page_counts[cache]);
        }
    }
    return true;
}
