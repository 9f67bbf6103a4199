/* What makes a tiny model's drafts often right and sometimes wrong. */
#ifndef QUERN_TESTS_DRAFTED_MODELS_H
#define QUERN_TESTS_DRAFTED_MODELS_H

#include "engine/context.h"
#include "model/mtp/mtp.h"
#include "quern_draft.h"
#include "tiny_kinds.h"

static inline quern_model *one_thread(struct recipe recipe) {
    return tiny_model(recipe, (quern_model_options){.threads = 1});
}

static inline quern_model *model_with_head(int32_t threads) {
    struct recipe recipe = delta_nets;
    struct checkpoint *checkpoint = tiny_checkpoint(recipe);
    set_tiny_key(&checkpoint->meta, recipe.architecture, (struct tiny_key){"block_count", 4});
    set_tiny_key(&checkpoint->meta, recipe.architecture,
                 (struct tiny_key){"nextn_predict_layers", 1});
    struct model_config config;
    assert_ok(config_read_mtp(checkpoint, &config, &error));
    /* The tiny tensors are named after their layer's place in the config. */
    struct layer_config layers[4] = {[0] = config.layers[0], [3] = config.layers[0]};
    struct model_config placed = config;
    placed.layers = layers;
    const char *const *type = recipe.types;
    for (enum tensor_role role = 0; role < ROLE_COUNT; role++) {
        const struct tensor_spec *spec = family_tensor(config.family, role);
        if (role_is_per_layer(role) && layer_has_role(&config, 0, role) &&
            !(spec->flags & TENSOR_OPTIONAL))
            add_tiny_role(checkpoint, &recipe, &placed, 3, spec, &type);
    }
    config_release(&config);
    const quern_model_options options = {.threads = threads, .use_mtp = true};
    quern_model *model = model_load(checkpoint, &options, &error);
    assert_ok(model && mtp_attach(model, checkpoint, &options, &error));
    assert_non_null(model->mtp);
    checkpoint_free(checkpoint);
    return model;
}

/* Mostly one token, which n-grams then guess, and now and then another. */
static inline quern_sampler_options repetitive_sampling(uint64_t seed) {
    static const quern_logit_bias biases[] = {{5, 1060}, {6, 1000}, {7, 1000}};
    return (quern_sampler_options){seed, 16, .biases = biases, .bias_count = COUNT_OF(biases)};
}

static inline void nudge(const char *name, float *values, size_t columns, size_t rows) {
    for (size_t i = 0; strstr(name, "token_embd") && i < columns * rows; i += 7)
        values[i] *= 1.1f;
}

/* A draft model that mostly agrees with the recipe's. */
static inline quern_context *understudy_of(struct recipe recipe) {
    recipe.edit = nudge;
    quern_context_options options = tiny_options(recipe, 64);
    quern_context *context = quern_context_new(one_thread(recipe), &options, &error);
    assert_ok(context);
    return context;
}

static inline void dismiss(quern_context *understudy) {
    quern_model *model = (quern_model *)understudy->model;
    quern_context_free(understudy);
    quern_model_free(model);
}

static inline void assert_some_were_right_and_some_wrong(quern_draft_counts counts) {
    assert_true(counts.accepted > 0);
    assert_true(counts.accepted < counts.drafted);
}

#endif
