/* Saved state. docs/state.md has the format. */
#include "engine/context.h"

#include "base/bytes.h"
#include "base/file.h"
#include "engine/memory/journal.h"
#include "engine/memory/loan.h"
#include "engine/memory/migration.h"
#include "engine/pipeline/ranks.h"
#include "model/identity.h"

#include <xxhash.h>

#define MAGIC "QUERNSEQ"
#define TEXT_VERSION 3
#define VERSION 4 /* which adds media spans, and is written only if there are some */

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

/* Offsets in what follows the header in version 4, and in each of the spans after that. */
enum { AT_SPAN_COUNT = 8, MEDIA_HEADER_BYTES = 12 };
enum { AT_LENGTH = 4, AT_COLUMNS = 8, AT_DIGEST = 12, SPAN_BYTES = AT_DIGEST + MEDIA_DIGEST_BYTES };

/* A file being read or written, with the checksum so far and room for its largest piece. */
struct state_stream {
    XXH3_state_t *checksum;
    struct output_file *output;
    struct input_file input;
    uint64_t offset;
    uint8_t *piece;
    size_t span_count;
    uint64_t salt;   /* of the adapter, which is XORed with the model's identity */
    bool finds_salt; /* from the file, in place of requiring that one */
    bool migrates; /* the file's KV caches have the types of version 1, and the context's do not */
};

static size_t position_bytes(const struct kv_layout *layout, bool migrates) {
    struct kv_layout in_file = migrates ? kv_layout_v1(*layout) : *layout;
    return kv_position_bytes(&in_file);
}

/* The recurrent state that a layer has after `count` tokens. */
static size_t recurrent_bytes(const quern_context *context, size_t layer, size_t count) {
    return count ? 4 * context->model->config.layers[layer].state.recurrent_floats : 0;
}

static size_t positions_in_page(size_t page, size_t count) {
    return min_size(PAGE_POSITIONS, count - page * PAGE_POSITIONS);
}

/* How many of a cache's entries follow a page of tokens in the file. A page of entries that stand
 * for several positions each comes after the last of those. */
static size_t entries_after(const struct kv_layout *layout, size_t page, size_t total) {
    size_t ratio = max_size(layout->ratio, 1), before = page / ratio * PAGE_POSITIONS;
    bool is_due = (page + 1) % ratio == 0 || (page + 1) * PAGE_POSITIONS >= total;
    return is_due && page >= first_visible_page(layout, total)
               ? min_size(PAGE_POSITIONS, kv_entries(layout, total) - before)
               : 0;
}

static uint64_t file_bytes(const quern_context *context, size_t count, bool migrates) {
    uint64_t bytes = HEADER_BYTES + 4 * (uint64_t)count + CHECKSUM_BYTES;
    for (size_t layer = 0; layer < context->model->config.layer_count; layer++)
        bytes += recurrent_bytes(context, layer, count);
    for (size_t cache = 0; cache < context->pool_count; cache++) {
        const struct kv_layout *layout = &context->pools[cache].layout;
        bytes += (uint64_t)(kv_entries(layout, count) -
                            first_visible_page(layout, count) * PAGE_POSITIONS) *
                 position_bytes(layout, migrates);
    }
    return bytes;
}

static uint64_t media_bytes(size_t span_count) {
    return span_count ? MEDIA_HEADER_BYTES + (uint64_t)span_count * SPAN_BYTES : 0;
}

uint64_t state_bytes(const quern_context *context, size_t count, size_t span_count) {
    return file_bytes(context, count, false) + media_bytes(span_count);
}

bool context_identify(quern_context *context, quern_error *error) {
    if (context->identity)
        return true;
    uint8_t digests[8] = {0};
    if (!ranks_apply(&context->runner,
                     (struct memory_op){.kind = IDENTIFY, .data = digests, .size = sizeof digests},
                     error))
        return false;
    const struct model_config *config = &context->model->config;
    const struct rope *ropes = context->runner.forward.ropes;
    context->identity = model_identity(config, ropes, load_le64(digests));
    context->identity_v1 = model_identity_v1(config, ropes, load_le64(digests));
    return true;
}

static bool stream_start(struct state_stream *stream, quern_context *context, quern_error *error) {
    size_t largest = max_size(4 * PAGE_POSITIONS, 4 * context->model->config.recurrent_floats);
    for (size_t i = 0; i < 2 * context->pool_count; i++)
        largest = max_size(largest,
                           PAGE_POSITIONS * position_bytes(&context->pools[i / 2].layout, i % 2));
    stream->piece = mem_alloc(largest, 1, error);
    stream->checksum = XXH3_createState();
    if (!stream->piece || !stream->checksum)
        return FAIL_FOR_MEMORY(error);
    XXH3_64bits_reset(stream->checksum);
    return context_identify(context, error);
}

static void stream_end(struct state_stream *stream) {
    XXH3_freeState(stream->checksum);
    output_close(stream->output);
    input_close(&stream->input);
    free(stream->piece);
}

static bool put(struct state_stream *stream, const uint8_t *bytes, size_t size,
                quern_error *error) {
    XXH3_64bits_update(stream->checksum, bytes, size);
    return output_write(stream->output, bytes, size, error);
}

static bool get(struct state_stream *stream, uint8_t *bytes, size_t size, quern_error *error) {
    if (!input_read(&stream->input, stream->offset, bytes, size, error))
        return false;
    stream->offset += size;
    XXH3_64bits_update(stream->checksum, bytes, size);
    return true;
}

/* Writes to the file what the operation reads, or reads from the file what it writes. */
static bool stream_op(struct state_stream *stream, quern_context *context, struct memory_op op,
                      quern_error *error) {
    op.data = stream->piece;
    if (stream->output)
        return ranks_apply(&context->runner, op, error) && put(stream, op.data, op.size, error);
    return get(stream, op.data, op.size, error) && ranks_apply(&context->runner, op, error);
}

/* A page of each KV cache that can still see it after `total` tokens. */
static bool stream_page(struct state_stream *stream, const quern_sequence *sequence, size_t page,
                        size_t total, quern_error *error) {
    for (uint32_t cache = 0; cache < sequence->context->pool_count; cache++) {
        const struct kv_layout *layout = &sequence->context->pools[cache].layout;
        size_t count = entries_after(layout, page, total);
        if (!count)
            continue;
        const struct memory_op op = {.kind = stream->output     ? READ_PAGE
                                             : stream->migrates ? MIGRATE_PAGE
                                                                : WRITE_PAGE,
                                     .which = cache,
                                     .target =
                                         sequence->tables[cache].pages[kv_entries(layout, page)],
                                     .source = (uint32_t)count,
                                     .size = count * position_bytes(layout, stream->migrates)};
        if (!stream_op(stream, sequence->context, op, error))
            return false;
    }
    return true;
}

static bool stream_recurrent(struct state_stream *stream, const quern_sequence *sequence,
                             quern_error *error) {
    quern_context *context = sequence->context;
    for (uint32_t layer = 0; layer < context->model->config.layer_count; layer++) {
        const struct memory_op op = {.kind = stream->output ? READ_STATE : WRITE_STATE,
                                     .which = layer,
                                     .target = sequence->state,
                                     .size = recurrent_bytes(context, layer, sequence->count)};
        if (op.size && !stream_op(stream, context, op, error))
            return false;
    }
    return true;
}

static bool write_page(struct state_stream *stream, const quern_sequence *sequence, size_t page,
                       quern_error *error) {
    size_t count = positions_in_page(page, sequence->count);
    for (size_t i = 0; i < count; i++)
        store_le32(stream->piece + 4 * i, (uint32_t)sequence->tokens[page * PAGE_POSITIONS + i]);
    return put(stream, stream->piece, 4 * count, error) &&
           stream_page(stream, sequence, page, sequence->count, error);
}

static bool write_media(struct state_stream *stream, const quern_sequence *sequence,
                        quern_error *error) {
    struct image_encoder *encoder = &sequence->context->encoder;
    uint8_t bytes[SPAN_BYTES];
    bool ok = encoder_identify(encoder, error);
    store_le64(bytes, encoder->identity);
    store_le32(bytes + AT_SPAN_COUNT, (uint32_t)stream->span_count);
    ok = ok && put(stream, bytes, MEDIA_HEADER_BYTES, error);
    for (size_t i = 0; ok && i < stream->span_count; i++) {
        const struct media_span *span = &sequence->spans[i];
        store_le32(bytes, (uint32_t)span->first);
        store_le32(bytes + AT_LENGTH, (uint32_t)span->count);
        store_le32(bytes + AT_COLUMNS, (uint32_t)span->columns);
        memcpy(bytes + AT_DIGEST, span->digest, sizeof span->digest);
        ok = put(stream, bytes, SPAN_BYTES, error);
    }
    return ok;
}

static bool write_state(struct state_stream *stream, const quern_sequence *sequence,
                        quern_error *error) {
    const quern_context *context = sequence->context;
    uint8_t header[HEADER_BYTES] = MAGIC, checksum[CHECKSUM_BYTES];
    while (stream->span_count < sequence->span_count &&
           sequence->spans[stream->span_count].first < sequence->count)
        stream->span_count++;
    store_le32(header + AT_VERSION, stream->span_count ? VERSION : TEXT_VERSION);
    store_le32(header + AT_TOKEN_COUNT, (uint32_t)sequence->count);
    store_le32(header + AT_KEY_TYPE, context->runner.layouts->key_type);
    store_le32(header + AT_VALUE_TYPE, context->runner.layouts->value_type);
    store_le64(header + AT_IDENTITY, context->identity ^ sequence->salt);
    if (!put(stream, header, sizeof header, error) ||
        (stream->span_count && !write_media(stream, sequence, error)))
        return false;
    for (size_t page = 0; page * PAGE_POSITIONS < sequence->count; page++)
        if (!write_page(stream, sequence, page, error))
            return false;
    if (!stream_recurrent(stream, sequence, error))
        return false;
    store_le64(checksum, XXH3_64bits_digest(stream->checksum));
    return put(stream, checksum, sizeof checksum, error) && output_commit(stream->output, error);
}

bool quern_sequence_save(const quern_sequence *sequence, const char *path, quern_error *error) {
    journal_settle((quern_sequence *)sequence, sequence->count);
    struct state_stream stream = {.output = output_open(path, error)};
    bool ok = stream.output && stream_start(&stream, sequence->context, error) &&
              write_state(&stream, sequence, error);
    stream_end(&stream);
    return ok;
}

static bool read_media_header(struct state_stream *stream, quern_context *context,
                              quern_error *error) {
    uint8_t bytes[MEDIA_HEADER_BYTES];
    if (stream->input.size < HEADER_BYTES + sizeof bytes)
        return FAIL(error, "the saved state is cut short, in its header");
    if (!get(stream, bytes, sizeof bytes, error))
        return false;
    if (!encoder_identify(&context->encoder, error))
        return FAIL_IN(error, "the saved state has images");
    stream->span_count = load_le32(bytes + AT_SPAN_COUNT);
    return load_le64(bytes) == context->encoder.identity ||
           FAIL(error, "the state's images were encoded by another projector");
}

static bool read_header(struct state_stream *stream, quern_context *context, size_t *count,
                        quern_error *error) {
    uint8_t header[HEADER_BYTES];
    uint64_t size = stream->input.size;
    if (!get(stream, header, min_size(size, sizeof header), error))
        return false;
    if (memcmp(header, MAGIC, min_size(size, strlen(MAGIC))) != 0)
        return FAIL(error, "this is not a state that Quern saved");
    if (size < sizeof header)
        return FAIL(error, "the saved state is cut short, in its header");
    uint32_t version = load_le32(header + AT_VERSION);
    if (version < 1 || version > VERSION)
        return FAIL(error, "the saved state has format version %u, and this Quern reads 1 to %d",
                    version, VERSION);
    uint64_t salt =
        load_le64(header + AT_IDENTITY) ^ (version == 1 ? context->identity_v1 : context->identity);
    if (salt != stream->salt && !stream->finds_salt)
        return FAIL(error, "the state was saved from another model, or with another quantization, "
                           "other adapters or other settings, such as RoPE's");
    stream->salt = salt;
    uint32_t key_type = load_le32(header + AT_KEY_TYPE),
             value_type = load_le32(header + AT_VALUE_TYPE);
    const struct kv_layout *own = context->runner.layouts;
    struct kv_layout wanted = version < 3 ? kv_layout_v1(*own) : *own;
    stream->migrates = wanted.key_type != own->key_type || wanted.value_type != own->value_type;
    if (key_type != wanted.key_type || value_type != wanted.value_type)
        return FAIL(error, "the state was saved with other cache types: %s keys and %s values",
                    kv_type_name(key_type), kv_type_name(value_type));
    *count = load_le32(header + AT_TOKEN_COUNT);
    if (version > TEXT_VERSION && !read_media_header(stream, context, error))
        return false;
    uint64_t expected =
        file_bytes(context, *count, stream->migrates) + media_bytes(stream->span_count);
    if (size != expected)
        return FAIL(error, "the saved state is %s: it has %llu bytes, not %llu",
                    size < expected ? "cut short" : "damaged", (unsigned long long)size,
                    (unsigned long long)expected);
    return true;
}

/* The last span may go on past the `total` tokens, if the state was saved within it. */
static bool read_spans(struct state_stream *stream, size_t total, struct media_span **spans,
                       quern_error *error) {
    if (!(*spans = mem_alloc(stream->span_count, sizeof **spans, error)))
        return false;
    for (size_t i = 0, earliest = 0; i < stream->span_count; i++) {
        uint8_t bytes[SPAN_BYTES];
        if (!get(stream, bytes, sizeof bytes, error))
            return false;
        struct media_span *span = &(*spans)[i];
        *span = (struct media_span){.first = load_le32(bytes),
                                    .count = load_le32(bytes + AT_LENGTH),
                                    .columns = load_le32(bytes + AT_COLUMNS)};
        memcpy(span->digest, bytes + AT_DIGEST, sizeof span->digest);
        if (span->first < earliest || span->first >= total || !span->count ||
            (span->columns && span->count % span->columns))
            return FAIL(error, "the saved state is damaged, in its list of images");
        earliest = span_end(span);
    }
    return true;
}

static bool read_tokens(struct state_stream *stream, quern_token *tokens, size_t count,
                        quern_error *error) {
    if (!get(stream, stream->piece, 4 * count, error))
        return false;
    for (size_t i = 0; i < count; i++)
        tokens[i] = (quern_token)load_le32(stream->piece + 4 * i);
    return true;
}

bool is_saved_state(const char *path) {
    char start[sizeof MAGIC] = "";
    FILE *file = os_open(path, OS_READ);
    bool is_read = file && fread(start, strlen(MAGIC), 1, file);
    if (file)
        fclose(file);
    return is_read && !strcmp(start, MAGIC);
}

void state_content_free(struct sequence_content content) {
    free((void *)content.tokens);
    free((void *)content.spans);
}

struct sequence_content state_content(quern_context *context, const char *path) {
    struct state_stream stream = {.finds_salt = true};
    quern_token *tokens = NULL;
    struct media_span *spans = NULL;
    size_t count = 0;
    bool ok = input_open(&stream.input, path, NULL) && stream_start(&stream, context, NULL) &&
              read_header(&stream, context, &count, NULL) && count <= context->limit &&
              read_spans(&stream, count, &spans, NULL) &&
              (tokens = mem_alloc(count, sizeof *tokens, NULL));
    for (size_t page = 0; ok && page * PAGE_POSITIONS < count; page++) {
        size_t positions = positions_in_page(page, count);
        ok = read_tokens(&stream, tokens + page * PAGE_POSITIONS, positions, NULL);
        for (const struct page_pool *pool = context->pools;
             pool < context->pools + context->pool_count; pool++)
            stream.offset += entries_after(&pool->layout, page, count) *
                             position_bytes(&pool->layout, stream.migrates);
    }
    stream_end(&stream);
    const struct sequence_content content = {.tokens = tokens,
                                             .count = count,
                                             .spans = spans,
                                             .span_count = stream.span_count,
                                             .salt = stream.salt};
    if (ok)
        return content;
    state_content_free(content);
    return (struct sequence_content){0};
}

/* Appends the next page, of a sequence that will have `total` tokens. */
static bool read_page(struct state_stream *stream, quern_sequence *sequence, size_t total,
                      quern_error *error) {
    size_t page = sequence->count / PAGE_POSITIONS, count = positions_in_page(page, total);
    loan_grow_sequence(sequence, count);
    if (!sequence_reserve(sequence, count, error) ||
        !read_tokens(stream, sequence->tokens + sequence->count, count, error))
        return false;
    sequence->count += count;
    for (size_t cache = 0; cache < sequence->context->pool_count; cache++) {
        struct page_pool *pool = &sequence->context->pools[cache];
        pages_keep(pool, &sequence->tables[cache], first_visible_page(&pool->layout, total),
                   sequence->count);
    }
    return stream_page(stream, sequence, page, total, error);
}

static bool read_state(struct state_stream *stream, quern_sequence *sequence, quern_error *error) {
    size_t total;
    if (!read_header(stream, sequence->context, &total, error) ||
        !sequence_admits(sequence, total, error) ||
        (stream->span_count && !read_spans(stream, total, &sequence->spans, error)))
        return false;
    sequence->span_count = sequence->span_capacity = stream->span_count;
    while (sequence->count < total)
        if (!read_page(stream, sequence, total, error))
            return false;
    if (!stream_recurrent(stream, sequence, error))
        return false;
    uint64_t computed = XXH3_64bits_digest(stream->checksum);
    uint8_t stored[CHECKSUM_BYTES];
    if (!get(stream, stored, sizeof stored, error))
        return false;
    if (load_le64(stored) != computed)
        return FAIL(error, "the saved state is damaged: its checksum is wrong");
    return context_knows(sequence->context, sequence->tokens, total, error) ||
           FAIL_IN(error, "the saved state is damaged");
}

bool quern_sequence_restore(quern_sequence *sequence, const char *path, quern_error *error) {
    struct state_stream stream = {.salt = sequence->salt};
    quern_sequence *restored = quern_sequence_new(sequence->context, error);
    bool ok = restored && quern_sequence_set_adapter(restored, sequence->adapter, error) &&
              input_open(&stream.input, path, error) &&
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
