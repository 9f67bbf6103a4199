/* With a second CPU back end for a device, no placement changes a bit. */
#include "backend/cpu/cpu.h"
#include "engine/context.h"
#include "model/load/offload.h"
#include "placed.h"

#include <xxhash.h>

static struct backend *open_cpu(const struct device *device, struct pool *pool, quern_error *why) {
    (void)device;
    return cpu_backend_new(pool, NULL, why);
}

static quern_model *offloaded(struct recipe recipe, quern_model_options options,
                              device_opener *open) {
    struct checkpoint *checkpoint = tiny_checkpoint(recipe);
    struct blueprint blueprint;
    options.threads = 1;
    assert_ok(blueprint_read(&blueprint, checkpoint, &options, &error));
    quern_model *model = model_build(&blueprint, &options, all_layers(&blueprint.config),
                                     &(struct device){.vendor = "test"}, open, &error);
    blueprint_release(&blueprint);
    checkpoint_free(checkpoint);
    assert_ok(model);
    return model;
}

static void digest_layer(void *sum, int32_t layer, const float *rows, size_t count, size_t width) {
    *(uint64_t *)sum += XXH3_64bits_withSeed(rows, count * width * sizeof *rows, (uint64_t)layer);
}

static void digest_input(void *sum, const struct matrix_input *input) {
    uint64_t seed = XXH3_64bits(input->tensor_name, strlen(input->tensor_name)) + input->expert;
    *(uint64_t *)sum +=
        XXH3_64bits_withSeed(input->rows, input->row_count * input->columns * sizeof(float), seed);
}

static uint64_t all_that_is_observed(quern_model *model) {
    quern_token tokens[12];
    fill_tokens(tokens, COUNT_OF(tokens), 1);
    uint64_t sum = 0;
    struct session session = session_start(
        model, (quern_context_options){.observer = digest_layer, .observer_user = &sum});
    context_observe_inputs(session.context, digest_input, &sum);
    float embedding[64];
    assert_ok(quern_embed(session.context, &(quern_text){tokens, .count = COUNT_OF(tokens)}, 1,
                          QUERN_POOLING_LAST, embedding, &error));
    digest_layer(&sum, 0, embedding, 1, model->config.width);
    session_end(session);
    return sum;
}

static void every_border_gives_the_same_bits(void **state) {
    struct recipe recipe = recipe_of(state);
    quern_model *whole = tiny_model(recipe, (quern_model_options){.threads = 1});
    int32_t layers = whole->info.layers, max_kept = whole->config.experts ? layers : 0;
    for (int32_t count = 1; count <= layers + 1; count++) {
        for (int32_t kept = 0; kept <= max_kept; kept += kept ? layers - 1 : 1) {
            quern_model_options options = {.gpu_layers = count, .cpu_expert_layers = kept};
            quern_model *model = offloaded(recipe, options, open_cpu);
            assert_in_range(model->info.gpu_layers, 1, count);
            assert_same_model(model, whole, recipe);
            assert_int_equal(all_that_is_observed(model), all_that_is_observed(whole));
            quern_model_free(model);
        }
    }
    quern_model_free(whole);
}

static void each_side_holds_only_its_own(UNUSED_STATE) {
    quern_model *model = offloaded(shared_expert, (quern_model_options){.gpu_layers = 2}, open_cpu);
    const struct device_weights *host = &model->weights[HOST], *device = &model->weights[DEVICE];
    assert_true(host->layers[0].matrix[ROLE_QUERY] && !device->layers[0].matrix[ROLE_QUERY]);
    assert_true(device->layers[1].matrix[ROLE_EXPERT_UP] &&
                !host->layers[1].matrix[ROLE_EXPERT_UP]);
    quern_model_free(model);

    quern_model_options options = {.gpu_layers = QUERN_GPU_LAYERS_ALL};
    model = offloaded(shared_expert, options, open_cpu);
    assert_null(model->weights[HOST].backend);
    quern_model_free(model);

    options.cpu_expert_layers = INT32_MAX;
    model = offloaded(shared_expert, options, open_cpu);
    host = &model->weights[HOST], device = &model->weights[DEVICE];
    assert_true(host->layers[1].matrix[ROLE_EXPERT_UP] &&
                !device->layers[1].matrix[ROLE_EXPERT_UP]);
    assert_true(device->layers[1].matrix[ROLE_SHARED_UP] &&
                !host->layers[1].matrix[ROLE_SHARED_UP]);
    quern_model_free(model);
}

static void layers_that_share_a_cache_stay_together(UNUSED_STATE) {
    quern_model *model = offloaded(shared_caches, (quern_model_options){.gpu_layers = 4}, open_cpu);
    assert_int_equal(model->info.gpu_layers, 1);
    quern_model_free(model);
}

static struct backend *fail_self_test(const struct device *device, struct pool *pool,
                                      quern_error *why) {
    (void)device, (void)pool;
    error_set(why, "it failed its self-test");
    return NULL;
}

static void keep_warning(void *warning, const char *message) {
    error_set(warning, "%s", message);
}

static void a_device_that_fails_leaves_the_model_on_the_cpu(UNUSED_STATE) {
    quern_error warning = {0};
    quern_model_options options = {.gpu_layers = 2,
                                   .reporter = {.warning = keep_warning, .user = &warning}};
    quern_model *model = offloaded(delta_nets, options, fail_self_test);
    quern_model *whole = tiny_model(delta_nets, (quern_model_options){.threads = 1});
    assert_string_equal(warning.message, "the model runs on the CPU: it failed its self-test");
    assert_true(model->info.gpu_layers == 0 && !model->info.device);
    assert_same_model(model, whole, delta_nets);
    quern_model_free(model);
    quern_model_free(whole);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        WITH_EACH_PLACED_KIND(every_border_gives_the_same_bits),
        cmocka_unit_test(each_side_holds_only_its_own),
        cmocka_unit_test(layers_that_share_a_cache_stay_together),
        cmocka_unit_test(a_device_that_fails_leaves_the_model_on_the_cpu)};
    return RUN_IN_SCRATCH(tests);
}
