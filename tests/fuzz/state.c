/* The first byte chooses a model and the repairs to make, and the rest is a saved state. */
#include "../unit/tiny_kinds.h"
#include "engine/context.h"
#include "formats/gguf/gguf.h"
#include "fuzz.h"

#include <xxhash.h>

enum { KIND_BITS = 7, REPAIRS_SIZE = 8, REPAIRS_CHECKSUM = 16 };
enum { AT_TOKEN_COUNT = 12, HEADER_BYTES = 32, CHECKSUM_BYTES = 8, CONTEXT = 200, OWN_TOKENS = 3 };
enum { AT_VERSION = 8, IMAGES_VERSION = 4, AT_SPAN_COUNT = 40 };

static const struct recipe *const recipes[] = {&shared_expert,     &grouped_experts, &delta_nets,
                                               &mixed_windows,     &sinks_and_q8_0,  &shared_caches,
                                               &learned_positions, &uneven_layers};

/* Its sequence holds a few tokens, and is only ever forked. */
static struct session session_of_kind(size_t kind) {
    static struct session sessions[COUNT_OF(recipes)];
    if (!sessions[kind].context) {
        quern_context_options options = tiny_options(*recipes[kind], PAGE_POSITIONS);
        quern_token tokens[OWN_TOKENS];
        options.context = CONTEXT;
        fill_tokens(tokens, OWN_TOKENS, 1);
        sessions[kind] =
            session_start(tiny_model(*recipes[kind], (quern_model_options){.threads = 1}), options);
        assert_ok(feed(sessions[kind], tokens, OWN_TOKENS));
        sessions[kind].context->encoder.identity = 1; /* in place of a projector's */
    }
    return sessions[kind];
}

static struct buffer saved(const quern_sequence *sequence) {
    struct buffer bytes = {0};
    const char *path = scratch_path("saved");
    CHECK(quern_sequence_save(sequence, path, &fault) &&
          file_read_all(path, SIZE_MAX / 2, &bytes, &fault));
    return bytes;
}

static void repair(struct buffer *file, const quern_context *context, int repairs) {
    if (file->size < HEADER_BYTES)
        return;
    size_t count = load_le32(file->data + AT_TOKEN_COUNT);
    bool has_images =
        file->size >= AT_SPAN_COUNT + 4 && load_le32(file->data + AT_VERSION) == IMAGES_VERSION;
    size_t spans = has_images ? load_le32(file->data + AT_SPAN_COUNT) : 0;
    if (repairs & REPAIRS_SIZE && max_size(count, spans) <= CONTEXT + 1) {
        size_t size = state_bytes(context, count, spans);
        CHECK(mem_reserve(&file->data, &file->capacity, size, 1, &fault));
        if (size > file->size)
            memset(file->data + file->size, 0, size - file->size);
        file->size = size;
    }
    size_t end = file->size - CHECKSUM_BYTES;
    if (repairs & REPAIRS_CHECKSUM)
        store_le64(file->data + end, XXH3_64bits(file->data, end));
}

static size_t pages_of(const quern_context *context) {
    size_t pages = 0;
    for (size_t i = 0; i < context->pool_count; i++)
        pages += pages_used(&context->pools[i]);
    return pages;
}

/* It must be saved as it came, and go on, unless it is not finite, full or within an image. */
static void check_restored(struct session session, struct slice file, const char *path) {
    size_t count;
    const quern_token *tokens = quern_sequence_tokens(session.sequence, &count);
    struct sequence_content listed = state_content(session.context, path);
    const struct media_span *cut = span_from(sequence_content(session.sequence), count);
    CHECK(listed.tokens && !listed.salt && listed.count == count &&
          shared_prefix(sequence_content(session.sequence), listed) == (cut ? cut->first : count));
    CHECK(context_knows(session.context, tokens, count, &fault));
    state_content_free(listed);
    struct buffer again = saved(session.sequence);
    CHECK(slice_equals(file, (struct slice){again.data, again.size}));
    buffer_free(&again);
    quern_input input = {session.sequence, (quern_token[]){1}, 1, 1};
    CHECK(quern_step(session.context, &input, 1, &fault) || fault_mentions("not finite") ||
          count == CONTEXT || (cut && fault_mentions("within an image")));
}

void fuzz_state(struct slice input) {
    if (!input.size)
        return;
    struct session source = session_of_kind((*input.data & KIND_BITS) % COUNT_OF(recipes));
    struct buffer file = {0};
    CHECK(buffer_append(&file, input.data + 1, input.size - 1, &fault));
    repair(&file, source.context, *input.data);
    const char *path = scratch_write("state", (struct slice){file.data, file.size});
    size_t pages = pages_of(source.context);
    struct session session = fork_of(source);
    if (succeeded(quern_sequence_restore(session.sequence, path, &fault)))
        check_restored(session, (struct slice){file.data, file.size}, path);
    else
        CHECK(sequence_reusable(session.sequence,
                                text_content(source.sequence->tokens, OWN_TOKENS)) == OWN_TOKENS);
    quern_sequence_free(session.sequence);
    CHECK(pages_of(source.context) == pages);
    buffer_free(&file);
}

/* Seeds */

static void write_state_seed(const char *path, size_t kind, size_t count, size_t spans) {
    enum { KEPT_BYTES = 1024 };
    struct session session = fork_of(session_of_kind(kind));
    quern_token tokens[CONTEXT];
    struct buffer bytes = {0};
    fill_tokens(tokens, count, 2);
    assert_ok(feed(session, tokens, count));
    for (size_t i = 0; i < spans; i++) {
        const struct media_span span = {.first = 1 + 7 * i, .count = 6, .columns = 3 * i};
        assert_ok(sequence_add_media(session.sequence, span, &error));
    }
    assert_ok(quern_sequence_save(session.sequence, path, &error) &&
              file_read_all(path, SIZE_MAX / 2, &bytes, &error));
    size_t size = min_size(bytes.size, KEPT_BYTES);
    FILE *file = fopen(path, "wb");
    CHECK(file && fputc((int)kind | REPAIRS_SIZE | REPAIRS_CHECKSUM, file) != EOF &&
          fwrite(bytes.data, 1, size, file) == size && !fclose(file));
    buffer_free(&bytes);
    quern_sequence_free(session.sequence);
}

/* A fuzzer changes the keys that are there, but hardly ever spells a new one. */
static void add_optional_keys(struct metadata *meta, size_t kind) {
    static const struct {
        const char *name;
        float value;
    } keys[] = {{"attention.layer_norm_rms_epsilon", 1e-5f},
                {"attention.scale", 0.25f},
                {"attention.clamp_kqv", 0},
                {"attn_logit_softcapping", 0},
                {"final_logit_softcapping", 30},
                {"expert_weights_scale", 1},
                {"rope.freq_base", 1e4f},
                {"rope.scaling.factor", 2},
                {"rope.scaling.attn_factor", 1},
                {"rope.scaling.yarn_beta_fast", 32}};
    const char *architecture = recipes[kind]->architecture;
    char key[96];
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        snprintf(key, sizeof key, "%s.%s", architecture, keys[i].name);
        assert_ok(meta_set(meta, key, META_F32, &keys[i].value, &error));
    }
    snprintf(key, sizeof key, "%s.rope.scaling.type", architecture);
    assert_ok(meta_set_string(meta, key, kind % 2 ? "linear" : "yarn", &error));
}

/* Without its weights, so that mutations fall on the header. */
static void write_model_seed(const char *path, size_t kind) {
    struct checkpoint *checkpoint = tiny_checkpoint(*recipes[kind]);
    add_optional_keys(&checkpoint->meta, kind);
    struct gguf_contents contents = {&checkpoint->meta, checkpoint->tensors,
                                     checkpoint->tensor_count, NULL};
    struct metadata meta = {0};
    struct tensor_store store = {0};
    CHECK(gguf_write(path, &contents, NULL, &fault) &&
          gguf_read(path, false, &meta, &store, &fault));
    CHECK(!truncate(path, (off_t)((const struct stored_tensor *)store.tensors->source)->offset));
    meta_free(&meta);
    store_free(&store);
    checkpoint_free(checkpoint);
}

void write_tiny_seeds(const char *folder) {
    static const size_t counts[] = {0, TINY_WINDOW + PAGE_POSITIONS};
    char path[4096];
    for (size_t kind = 0; kind < COUNT_OF(recipes); kind++) {
        const char *name = recipes[kind]->architecture;
        snprintf(path, sizeof path, "%s/gguf/good-%s", folder, name);
        write_model_seed(path, kind);
        for (size_t i = 0; i < COUNT_OF(counts); i++) {
            snprintf(path, sizeof path, "%s/state/good-%s-%zu", folder, name, counts[i]);
            write_state_seed(path, kind, counts[i], 0);
        }
        snprintf(path, sizeof path, "%s/state/good-%s-images", folder, name);
        write_state_seed(path, kind, 16, 2);
    }
}
