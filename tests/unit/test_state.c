/* Saved state. */
#include "base/bytes.h"
#include "base/file.h"
#include "tiny_model.h"

#include <xxhash.h>

enum { LENGTH = 150, SAVED = 70, HEADER_BYTES = 32 };

static const quern_model_options one_thread = {.threads = 1};
static const quern_context_options defaults;
static quern_model *model;
static quern_token tokens[LENGTH];

static void save(size_t count, quern_context_options options) {
    struct session session = session_start(model, options);
    assert_ok(feed(session, tokens, count) &&
              quern_sequence_save(session.sequence, "state", &error));
    session_end(session);
}

static struct buffer saved_bytes(void) {
    struct buffer bytes = {0};
    assert_ok(file_read_all("state", SIZE_MAX / 2, &bytes, &error));
    return bytes;
}

static void write_state(const void *bytes, size_t size) {
    FILE *file = fopen("state", "wb");
    assert_true(file && fwrite(bytes, 1, size, file) == size && !fclose(file));
}

/* The sequence must go on as if nothing had been tried. */
static void assert_refused(quern_model *reader, quern_context_options options, const char *cause) {
    const quern_token *own = tokens + 1;
    logit_row *expected = logits_alone(reader, options, own, 4);
    struct session session = session_start(reader, options);
    assert_ok(feed(session, own, 2));
    assert_false(quern_sequence_restore(session.sequence, "state", &error));
    assert_mentions(error.message, "state: ");
    assert_mentions(error.message, cause);
    assert_continues(session, own, 2, 4, expected);
    session_end(session);
    test_free(expected);
}

static void a_restored_state_continues_with_the_same_bits(UNUSED_STATE) {
    static const size_t counts[] = {0, 1, PAGE_POSITIONS, 2 * PAGE_POSITIONS + 1};
    quern_model *reader =
        tiny_model(odd_recipe(), (quern_model_options){.threads = 2, .isa = "scalar"});
    for (size_t i = 0; i < COUNT_OF(counts); i++) {
        static const char *const types[] = {"f16", "f32", "i16", "i16", "f16"};
        quern_context_options options = {.key_type = types[i], .value_type = types[i + 1]};
        logit_row *expected = logits_alone(model, options, tokens, LENGTH);
        save(counts[i], options);
        struct session session = session_start(reader, options);
        assert_ok(feed(session, tokens + 5, 9) &&
                  quern_sequence_restore(session.sequence, "state", &error));
        assert_int_equal(quern_sequence_keep_prefix(session.sequence, tokens, LENGTH), counts[i]);
        assert_continues(session, tokens, counts[i], LENGTH, expected);
        session_end(session);
        test_free(expected);
    }
    quern_model_free(reader);
}

static void the_file_is_as_documented_whatever_wrote_it(UNUSED_STATE) {
    struct recipe recipe = odd_recipe();
    size_t position_bytes = 4 + (size_t)TINY_LAYERS * recipe.kv_heads * recipe.head_size * (4 + 2);
    quern_context_options options = {.key_type = "f32", .value_type = "f16"};
    save(SAVED, options);
    struct buffer file = saved_bytes();
    assert_int_equal(file.size, HEADER_BYTES + SAVED * position_bytes + 8);
    assert_memory_equal(file.data, "QUERNSEQ\3\0\0\0\106\0\0\0\0\0\0\0\1\0\0\0", 24);
    assert_int_equal(load_le32(file.data + HEADER_BYTES + 4), tokens[1]);
    assert_int_equal(load_le32(file.data + HEADER_BYTES + 64 * position_bytes), tokens[64]);
    assert_int_equal(load_le64(file.data + file.size - 8), XXH3_64bits(file.data, file.size - 8));

    /* Forgotten tokens stay in the last page, but must not reach the file. */
    options.micro_batch = 3;
    struct session session = session_start(model, options);
    assert_ok(feed(session, tokens, LENGTH));
    quern_sequence_keep_prefix(session.sequence, tokens, SAVED);
    assert_ok(quern_sequence_save(session.sequence, "state", &error));
    session_end(session);
    struct buffer again = saved_bytes();
    assert_int_equal(again.size, file.size);
    assert_memory_equal(again.data, file.data, file.size);
    buffer_free(&file);
    buffer_free(&again);
}

static const char *nudged_tensor;

static void nudge_last_weight(const char *name, float *values, size_t columns, size_t rows) {
    if (strcmp(name, nudged_tensor) == 0)
        values[rows * columns - 1] += 0.01f;
}

static void assert_foreign(struct recipe recipe, quern_model_options options) {
    quern_model *other = tiny_model(recipe, options);
    assert_refused(other, defaults, "another model");
    quern_model_free(other);
}

static void another_model_s_state_is_refused(UNUSED_STATE) {
    save(SAVED, defaults);
    struct recipe nudged = odd_recipe(), retyped = odd_recipe(), windowed = odd_recipe();
    nudged.edit = nudge_last_weight;
    nudged_tensor = "blk.0.ffn_down.weight";
    assert_foreign(nudged, one_thread);
    nudged_tensor = "blk.1.attn_norm.weight";
    assert_foreign(nudged, one_thread);
    retyped.types++;
    assert_foreign(retyped, one_thread);
    windowed.window = 9;
    assert_foreign(windowed, one_thread);
    assert_foreign(odd_recipe(), (quern_model_options){.threads = 1, .rope_base = 10001});
    assert_foreign(odd_recipe(),
                   (quern_model_options){.threads = 1, .rope_scaling = "linear", .rope_scale = 2});
}

/* The same weights, run with one setting changed. */
static void the_config_is_part_of_the_identity(UNUSED_STATE) {
    save(SAVED, defaults);
    model->config.layers[1].activation.gate = ACTIVATION_GELU;
    assert_refused(model, defaults, "another model");
    model->config.layers[1].activation.gate = ACTIVATION_SILU;
}

static void another_kind_of_context_is_refused(UNUSED_STATE) {
    save(SAVED, defaults);
    assert_refused(model, (quern_context_options){.value_type = "f32"}, "i16 keys and i16 values");
    assert_refused(model, (quern_context_options){.context = SAVED - 1}, "context size of 69");
}

static void a_cut_or_damaged_state_is_refused(UNUSED_STATE) {
    save(SAVED, defaults);
    struct buffer file = saved_bytes();
    const size_t cuts[] = {0, 5, HEADER_BYTES - 1, HEADER_BYTES, file.size / 2, file.size - 1};
    for (size_t i = 0; i < COUNT_OF(cuts); i++) {
        write_state(file.data, cuts[i]);
        assert_refused(model, defaults, "cut short");
    }
    write_state(file.data, file.size + 1);
    assert_refused(model, defaults, "damaged");
    const struct {
        size_t offset;
        const char *cause;
    } flips[] = {{0, "not a state"},          {8, "another model"},
                 {9, "version 515"},          {12, "damaged"},
                 {15, "cut short"},           {19, "unknown keys"},
                 {24, "another model"},       {HEADER_BYTES, "checksum"},
                 {file.size / 2, "checksum"}, {file.size - 9, "checksum"},
                 {file.size - 1, "checksum"}};
    for (size_t i = 0; i < COUNT_OF(flips); i++) {
        file.data[flips[i].offset] ^= 2;
        write_state(file.data, file.size);
        assert_refused(model, defaults, flips[i].cause);
        file.data[flips[i].offset] ^= 2;
    }
    store_le32(file.data + 8, 0);
    write_state(file.data, file.size);
    assert_refused(model, defaults, "version 0");
    buffer_free(&file);
}

static void a_checksum_excuses_no_unknown_token(UNUSED_STATE) {
    save(SAVED, defaults);
    struct buffer file = saved_bytes();
    store_le32(file.data + HEADER_BYTES, INT32_MAX);
    store_le64(file.data + file.size - 8, XXH3_64bits(file.data, file.size - 8));
    write_state(file.data, file.size);
    assert_refused(model, defaults, "2147483647");
    buffer_free(&file);
}

static void add_key_outliers(const char *name, float *values, size_t columns, size_t rows) {
    float factor = strstr(name, "attn_k.") ? 64 : strstr(name, "attn_q.") ? 1.0f / 64 : 1;
    for (size_t i = 0; i < rows * columns; i++)
        values[i] *= i / columns % 32 / 2 == 7 ? factor : 1;
}

/* Version 2's default cache had the bytes of today's F16 one. */
static void an_f16_state_of_version_2_is_converted_and_balanced(UNUSED_STATE) {
    quern_model *usual = model;
    struct recipe recipe = {
        "llama", 64, 64, 4, 2, 32, .types = float_types, .edit = add_key_outliers};
    model = tiny_model(recipe, one_thread);
    logit_row *expected = logits_alone(model, defaults, tokens, SAVED + 1);
    save(SAVED, (quern_context_options){.key_type = "f16", .value_type = "f16"});
    assert_refused(model, defaults, "f16 keys and f16 values");
    struct buffer file = saved_bytes();
    store_le32(file.data + 8, 2);
    store_le64(file.data + file.size - 8, XXH3_64bits(file.data, file.size - 8));
    write_state(file.data, file.size);
    struct session session = session_start(model, defaults);
    assert_ok(quern_sequence_restore(session.sequence, "state", &error) &&
              feed(session, tokens + SAVED, 1));
    /* Logits are about 1 in size, and F16 keeps three digits. */
    for (size_t i = 0; i < TINY_VOCABULARY; i++)
        assert_float_equal(quern_logits(session.context, 0)[i], expected[SAVED][i], 0.01);
    session_end(session);
    buffer_free(&file);
    test_free(expected);
    quern_model_free(model);
    model = usual;
}

static void a_missing_file_or_folder_is_named(UNUSED_STATE) {
    struct session session = session_start(model, defaults);
    assert_false(quern_sequence_restore(session.sequence, "absent", &error));
    assert_mentions(error.message, "absent");
    assert_false(quern_sequence_save(session.sequence, "absent/state", &error));
    assert_mentions(error.message, "absent/state");
    session_end(session);
}

static int set_up(UNUSED_STATE) {
    model = tiny_model(odd_recipe(), one_thread);
    fill_tokens(tokens, LENGTH, 1);
    return 0;
}

static int tear_down(UNUSED_STATE) {
    quern_model_free(model);
    return 0;
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(a_restored_state_continues_with_the_same_bits),
        SCRATCH_TEST(the_file_is_as_documented_whatever_wrote_it),
        SCRATCH_TEST(another_model_s_state_is_refused),
        SCRATCH_TEST(the_config_is_part_of_the_identity),
        SCRATCH_TEST(another_kind_of_context_is_refused),
        SCRATCH_TEST(a_cut_or_damaged_state_is_refused),
        SCRATCH_TEST(a_checksum_excuses_no_unknown_token),
        SCRATCH_TEST(an_f16_state_of_version_2_is_converted_and_balanced),
        SCRATCH_TEST(a_missing_file_or_folder_is_named)};
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
