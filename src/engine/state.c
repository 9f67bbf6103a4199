/* Saved state. docs/state.md has the format. */
#include "engine/context.h"

#include "base/bytes.h"
#include "base/file.h"
#include "model/identity.h"

#include <xxhash.h>

#define MAGIC "QUERNSEQ"
#define VERSION 1

/* Offsets in the header. */
enum {
    AT_VERSION = 8,
    AT_TOKEN_COUNT = 12,
    AT_KEY_TYPE = 16,
    AT_VALUE_TYPE = 20,
    AT_IDENTITY = 24,
    HEADER_BYTES = 32,
    CHECKSUM_BYTES = 8
};

/* A file being read or written, with the checksum so far and room for a page of it. */
struct stream {
    XXH3_state_t *checksum;
    struct output_file *output;
    struct input_file input;
    uint64_t offset;
    uint8_t *page;
    size_t position_bytes; /* a token and its cache */
};

static bool stream_start(struct stream *stream, quern_context *context, quern_error *error) {
    stream->position_bytes = 4 + cache_position_bytes(&context->shape);
    stream->page = mem_alloc(PAGE_POSITIONS, stream->position_bytes, error);
    stream->checksum = XXH3_createState();
    if (!stream->page || !stream->checksum)
        return FAIL(error, "out of memory");
    XXH3_64bits_reset(stream->checksum);
    return context->identity || model_identity(context->forward.model, &context->forward.rope,
                                               &context->identity, error);
}

static void stream_end(struct stream *stream) {
    XXH3_freeState(stream->checksum);
    output_close(stream->output);
    input_close(&stream->input);
    free(stream->page);
}

static bool put(struct stream *stream, const uint8_t *bytes, size_t size, quern_error *error) {
    XXH3_64bits_update(stream->checksum, bytes, size);
    return output_write(stream->output, bytes, size, error);
}

static bool get(struct stream *stream, uint8_t *bytes, size_t size, quern_error *error) {
    if (!input_read(&stream->input, stream->offset, bytes, size, error))
        return false;
    stream->offset += size;
    XXH3_64bits_update(stream->checksum, bytes, size);
    return true;
}

static bool write_state(struct stream *stream, const quern_sequence *sequence, quern_error *error) {
    const quern_context *context = sequence->context;
    uint8_t header[HEADER_BYTES] = MAGIC, checksum[CHECKSUM_BYTES];
    store_le32(header + AT_VERSION, VERSION);
    store_le32(header + AT_TOKEN_COUNT, (uint32_t)sequence->count);
    store_le32(header + AT_KEY_TYPE, context->shape.key_type->id);
    store_le32(header + AT_VALUE_TYPE, context->shape.value_type->id);
    store_le64(header + AT_IDENTITY, context->identity);
    if (!put(stream, header, sizeof header, error))
        return false;
    for (size_t first = 0; first < sequence->count; first += PAGE_POSITIONS) {
        size_t count = min_size(PAGE_POSITIONS, sequence->count - first);
        for (size_t i = 0; i < count; i++)
            store_le32(stream->page + 4 * i, (uint32_t)sequence->tokens[first + i]);
        context->backend->cache_read(context->forward.cache,
                                     sequence->pages[first / PAGE_POSITIONS], count,
                                     stream->page + 4 * count);
        if (!put(stream, stream->page, count * stream->position_bytes, error))
            return false;
    }
    store_le64(checksum, XXH3_64bits_digest(stream->checksum));
    return put(stream, checksum, sizeof checksum, error) && output_commit(stream->output, error);
}

bool quern_sequence_save(const quern_sequence *sequence, const char *path, quern_error *error) {
    struct stream stream = {.output = output_open(path, error)};
    bool ok = stream.output && stream_start(&stream, sequence->context, error) &&
              write_state(&stream, sequence, error);
    stream_end(&stream);
    return ok;
}

static const char *type_name(uint32_t id) {
    return type_by_id(id) ? type_by_id(id)->name : "unknown";
}

static bool read_header(struct stream *stream, const quern_context *context, size_t *count,
                        quern_error *error) {
    uint8_t header[HEADER_BYTES];
    uint64_t size = stream->input.size;
    if (!get(stream, header, min_size(size, sizeof header), error))
        return false;
    if (memcmp(header, MAGIC, min_size(size, strlen(MAGIC))) != 0)
        return FAIL(error, "this is not a state that Quern saved");
    if (size < sizeof header)
        return FAIL(error, "the saved state is cut short, in its header");
    if (load_le32(header + AT_VERSION) != VERSION)
        return FAIL(error, "the saved state has format version %u, and this Quern reads version %d",
                    load_le32(header + AT_VERSION), VERSION);
    if (load_le64(header + AT_IDENTITY) != context->identity)
        return FAIL(error, "the state was saved from another model, or with another quantization "
                           "or other RoPE settings");
    uint32_t key_type = load_le32(header + AT_KEY_TYPE),
             value_type = load_le32(header + AT_VALUE_TYPE);
    if (key_type != context->shape.key_type->id || value_type != context->shape.value_type->id)
        return FAIL(error, "the state was saved with other cache types: %s keys and %s values",
                    type_name(key_type), type_name(value_type));
    *count = load_le32(header + AT_TOKEN_COUNT);
    uint64_t expected = HEADER_BYTES + (uint64_t)*count * stream->position_bytes + CHECKSUM_BYTES;
    if (size != expected)
        return FAIL(error, "the saved state is %s: it has %llu bytes, not %llu",
                    size < expected ? "cut short" : "damaged", (unsigned long long)size,
                    (unsigned long long)expected);
    return true;
}

static bool read_state(struct stream *stream, quern_sequence *sequence, quern_error *error) {
    quern_context *context = sequence->context;
    size_t total;
    if (!read_header(stream, context, &total, error) || !sequence_reserve(sequence, total, error))
        return false;
    while (sequence->count < total) {
        size_t count = min_size(PAGE_POSITIONS, total - sequence->count);
        if (!get(stream, stream->page, count * stream->position_bytes, error))
            return false;
        context->backend->cache_write(context->forward.cache,
                                      sequence->pages[sequence->count / PAGE_POSITIONS], count,
                                      stream->page + 4 * count);
        for (size_t i = 0; i < count; i++)
            sequence->tokens[sequence->count++] = (quern_token)load_le32(stream->page + 4 * i);
    }
    uint64_t computed = XXH3_64bits_digest(stream->checksum);
    uint8_t stored[CHECKSUM_BYTES];
    return get(stream, stored, sizeof stored, error) &&
           (load_le64(stored) == computed ||
            FAIL(error, "the saved state is damaged: its checksum is wrong"));
}

bool quern_sequence_restore(quern_sequence *sequence, const char *path, quern_error *error) {
    struct stream stream = {0};
    quern_sequence *restored = quern_sequence_new(sequence->context, error);
    bool ok = restored && input_open(&stream.input, path, error) &&
              stream_start(&stream, sequence->context, error) &&
              (read_state(&stream, restored, error) || FAIL_IN(error, "%s", path));
    if (ok) {
        quern_sequence old = *sequence;
        *sequence = *restored;
        *restored = old;
    }
    quern_sequence_free(restored);
    stream_end(&stream);
    return ok;
}
