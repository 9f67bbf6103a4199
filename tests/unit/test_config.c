/* A config for each layer: what it may say, and the hash that identifies it. */
#include "model/identity.h"
#include "model/load/random_weights.h"
#include "tiny_kinds.h"

struct bytes {
    size_t first, end;
};

#define FROM_TO(type, first, last)                                                                 \
    { offsetof(struct type, first), offsetof(struct type, last) + sizeof((struct type *)0)->last }

static uint64_t both_hashes(const struct model_config *config) {
    return config_hash(config) + image_config_hash(config);
}

/* Flips each byte that is no padding and not exempt. So a field that is added to a struct, but not
 * to the hash, fails here. */
static void assert_all_hashed(const struct model_config *config, uint8_t *object,
                              const uint8_t *is_data, size_t size, const struct bytes *exempt) {
    uint64_t hash = both_hashes(config);
    for (size_t i = 0; i < size; i++) {
        bool counts = is_data[i];
        for (const struct bytes *range = exempt; range->end; range++)
            counts &= i < range->first || i >= range->end;
        if (!counts)
            continue;
        object[i] ^= 1;
        if (both_hashes(config) == hash)
            fail_msg("the byte at %zu of %zu is not hashed", i, size);
        object[i] ^= 1;
    }
}

static void every_field_enters_the_hash(UNUSED_STATE) {
#if __has_builtin(__builtin_clear_padding)
    /* Pointers, what follows from other fields, and what changes no token's result. */
    /* NOLINTBEGIN(bugprone-sizeof-expression) */
    static const struct bytes model_exempt[] = {
        FROM_TO(model_config, family, layer_count),
        FROM_TO(model_config, mtp_layers, sliding_window),
        FROM_TO(model_config, pooling, pooling),
        FROM_TO(model_config, ropes[NO_ROPE], ropes[INDEX_ROPE]),
        FROM_TO(model_config, mtp, expert_parameters),
        {0}};
    static const struct bytes layer_exempt[] = {
        FROM_TO(layer_config, mixer, ffn),
        FROM_TO(layer_config, state.journal_floats, state.journal_floats),
        FROM_TO(layer_config, compressed.journal_floats, compressed.journal_floats),
        FROM_TO(layer_config, index_keys.journal_floats, index_keys.journal_floats),
        FROM_TO(layer_config, index, gpu_lacks),
        {0}};
    /* NOLINTEND(bugprone-sizeof-expression) */
    struct model_config model_data;
    struct layer_config layer_data;
    memset(&model_data, 0xff, sizeof model_data);
    memset(&layer_data, 0xff, sizeof layer_data);
    __builtin_clear_padding(&model_data);
    __builtin_clear_padding(&layer_data);

    quern_model *model = tiny_model(delta_nets, (quern_model_options){.threads = 1});
    struct model_config *config = &model->config;
    assert_all_hashed(config, (uint8_t *)config, (uint8_t *)&model_data, sizeof model_data,
                      model_exempt);
    assert_all_hashed(config, (uint8_t *)&config->layers[2], (uint8_t *)&layer_data,
                      sizeof layer_data, layer_exempt);
    uint64_t hash = config_hash(config);
    config->layers[0].mixer = config->layers[1].mixer;
    assert_int_not_equal(config_hash(config), hash);
    model_free(model);
#else
    (void)assert_all_hashed;
    print_message("this compiler cannot tell a struct's padding from its fields\n");
    skip();
#endif
}

static void halve_outputs(const char *name, float *values, size_t columns, size_t rows) {
    for (size_t i = 0; i < columns * rows; i++)
        values[i] *= strstr(name, "attn_output") || strstr(name, "ffn_down") ? 0.5f : 1;
}

static void a_residual_scale_is_a_smaller_output_matrix(UNUSED_STATE) {
    static const char *const f32[] = {"F32", NULL};
    enum { COUNT = 20 };
    quern_token tokens[COUNT];
    fill_tokens(tokens, COUNT, 1);
    struct recipe recipe = grouped_experts;
    recipe.types = f32;
    quern_model *scaled = tiny_model(recipe, (quern_model_options){.threads = 1});
    for (size_t i = 0; i < scaled->config.layer_count; i++)
        scaled->config.layers[i].residual_scale = 0.5f;
    recipe.edit = halve_outputs;
    quern_model *halved = tiny_model(recipe, (quern_model_options){.threads = 1});

    logit_row *expected = logits_alone(halved, tiny_options(recipe, 0), tokens, COUNT);
    struct session session = session_start(scaled, tiny_options(recipe, 0));
    assert_continues(session, tokens, 0, COUNT, expected);
    session_end(session);
    test_free(expected);
    model_free(scaled);
    model_free(halved);
}

static void layers_of_one_shape_share_a_kv_cache(UNUSED_STATE) {
    quern_model *model = tiny_model(uneven_layers, (quern_model_options){.threads = 1});
    const struct model_config *config = &model->config;
    assert_int_equal(config->cache_count, 3);
    assert_int_equal(config->caches[0].layers, 2);
    assert_true(slot_in(&config->layers[5], 0) == 1);
    assert_true(!config->layers[2].mixer && !config->layers[2].ffn);
    model_free(model);
}

static bool keys_are_accepted(struct recipe recipe) {
    struct checkpoint *checkpoint = checkpoint_new(&error);
    set_tiny_keys(&checkpoint->meta, &recipe);
    struct model_config config;
    bool ok = config_read_keys(checkpoint, &config, &error);
    config_release(&config);
    checkpoint_free(checkpoint);
    return ok;
}

static void too_many_shapes_of_kv_cache_are_refused(UNUSED_STATE) {
    struct recipe recipe = odd_recipe();
    recipe.keys[0] = (struct tiny_key){"block_count", MAX_KV_CACHES + 1};
    recipe.layer_keys[0].name = "attention.head_count";
    uint32_t heads[MAX_KV_CACHES + 1];
    for (uint32_t i = 0; i < COUNT_OF(heads); i++)
        heads[i] = i + 1;
    recipe.layer_keys[0].values = heads;
    assert_false(keys_are_accepted(recipe));
    assert_mentions(error.message, "more than 8 different shapes of KV cache");
}

static void a_family_with_experts_may_have_only_dense_layers(UNUSED_STATE) {
    struct recipe recipe = odd_recipe();
    recipe.architecture = "glm4moe";
    assert_ok(keys_are_accepted(recipe));
    recipe.keys[0] = (struct tiny_key){"expert_count", 6};
    recipe.keys[1] = (struct tiny_key){"leading_dense_block_count", TINY_LAYERS};
    assert_ok(keys_are_accepted(recipe));

    recipe.architecture = "qwen2";
    recipe.keys[1].name = NULL;
    assert_false(keys_are_accepted(recipe));
    assert_mentions(error.message, "expert_count is set, but this architecture has no experts");
}

/* Layer 4 should read layer 2's keys, and must not fall back on layer 0's. */
static void a_layer_shares_only_the_last_cache_with_its_window(UNUSED_STATE) {
    struct recipe recipe = shared_caches;
    recipe.keys[1] = (struct tiny_key){"block_count", 6};
    assert_ok(keys_are_accepted(recipe));
    recipe.layer_keys[0].name = "attention.head_count";
    recipe.layer_keys[0].values = (const uint32_t[]){2, 2, 4, 2, 2, 2};
    assert_false(keys_are_accepted(recipe));
    assert_mentions(error.message, "layer 4 has no earlier cache to share");
}

static void a_window_pattern_means_nothing_without_a_window(UNUSED_STATE) {
    struct recipe recipe = odd_recipe();
    recipe.architecture = "qwen2";
    recipe.keys[0] = (struct tiny_key){"attention.sliding_window_pattern", UINT32_MAX};
    assert_ok(keys_are_accepted(recipe));
}

/* Phi-2's output matrix has a bias, so it is a tensor of its own even if it is tied. */
static void random_weights_have_every_required_tensor(UNUSED_STATE) {
    write_text("config.json",
               "{\"model_type\": \"phi\", \"tie_word_embeddings\": true, \"vocab_size\": 64, "
               "\"hidden_size\": 32, \"intermediate_size\": 32, \"num_hidden_layers\": 1, "
               "\"num_attention_heads\": 2}");
    quern_model *model =
        random_model_open("config.json", &(quern_model_options){.threads = 1}, &error);
    assert_ok(model);
    model_free(model);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_field_enters_the_hash),
        cmocka_unit_test(a_residual_scale_is_a_smaller_output_matrix),
        cmocka_unit_test(layers_of_one_shape_share_a_kv_cache),
        cmocka_unit_test(too_many_shapes_of_kv_cache_are_refused),
        cmocka_unit_test(a_family_with_experts_may_have_only_dense_layers),
        cmocka_unit_test(a_layer_shares_only_the_last_cache_with_its_window),
        cmocka_unit_test(a_window_pattern_means_nothing_without_a_window),
        cmocka_unit_test(random_weights_have_every_required_tensor)};
    return RUN_IN_SCRATCH(tests);
}
