/* A sequence's logits depend on its own adapter, and on nothing else. */
#include "backend/cpu/isa.h"
#include "model/adapter/adapter.h"
#include "model/adapter/pairs.h"
#include "tiny_kinds.h"

enum { LENGTH = 75, CHOICES = 4 };

static void add_factor(struct checkpoint *checkpoint, const struct tensor_spec *spec, size_t layer,
                       char factor, const char *type, struct pair_shape shape) {
    char *name = checkpoint_alloc(checkpoint, FACTOR_NAME_SIZE, NULL);
    pair_name(spec, layer, factor, name);
    add_tiny_tensor(checkpoint, &(struct recipe){0}, name, type_by_name(type), shape.inputs,
                    shape.outputs * shape.stack);
    struct tensor *added = &checkpoint->tensors[checkpoint->tensor_count - 1];
    added->rank += shape.stack > 1;
    added->shape[1] = shape.outputs;
    added->shape[2] = shape.stack;
}

/* Changes every matrix that can be changed. */
static quern_adapter *tiny_adapter(const quern_model *model, size_t rank, const char *type) {
    const struct model_config *config = &model->config;
    struct checkpoint *checkpoint = checkpoint_new(&error);
    checkpoint->tensors =
        checkpoint_alloc(checkpoint, sizeof(struct tensor) * 2 * MAX_LAYERS, NULL);
    assert_ok(
        meta_set_string(&checkpoint->meta, "general.architecture", config->family->name, &error) &&
        meta_set_string(&checkpoint->meta, "general.type", "adapter", &error) &&
        meta_set_string(&checkpoint->meta, "adapter.type", "lora", &error) &&
        meta_set(&checkpoint->meta, ADAPTER_ALPHA_KEY, META_F32, &(float){1}, &error));
    const struct device_weights *host = &model->weights[HOST];
    for (size_t i = 0; i <= host->tensor_count; i++) {
        struct model_tensor use = {.stored_role = ROLE_OUTPUT};
        use = i < host->tensor_count ? host->tensors[i] : use;
        const struct tensor_spec *spec = family_tensor(config->family, use.stored_role);
        char name[FACTOR_NAME_SIZE];
        pair_name(spec, use.layer, 'a', name);
        if (!pair_is_supported(spec, name, NULL) || checkpoint_find(checkpoint, name))
            continue;
        struct pair_shape shape = pair_shape_of(config, use.layer, spec);
        add_factor(checkpoint, spec, use.layer, 'a', type,
                   role_traits[spec->role].is_table
                       ? (struct pair_shape){rank, shape.inputs, 1}
                       : (struct pair_shape){shape.inputs, rank, shape.stack});
        add_factor(checkpoint, spec, use.layer, 'b', type,
                   (struct pair_shape){rank, shape.outputs, shape.stack});
    }
    assert_ok(checkpoint_write(checkpoint, "adapter.gguf", NULL, &error));
    checkpoint_free(checkpoint);
    quern_adapter *adapter = quern_adapter_open(model, "adapter.gguf", NULL, &error);
    assert_ok(adapter);
    return adapter;
}

static quern_adapter *sum_of(const quern_adapter *a, float a_scale, const quern_adapter *b,
                             float b_scale) {
    quern_adapter *sum =
        quern_adapter_combine((quern_scaled_adapter[]){{a, a_scale}, {b, b_scale}}, 2, &error);
    assert_ok(sum);
    return sum;
}

static void open_choices(const quern_model *model, quern_adapter *choices[CHOICES]) {
    choices[0] = tiny_adapter(model, 3, "F16");
    choices[1] = NULL;
    choices[2] = tiny_adapter(model, 37, "F32");
    quern_adapter *third = tiny_adapter(model, 16, "BF16");
    choices[3] = sum_of(choices[0], 0.5f, third, -2);
    quern_adapter_free(third);
}

static void free_choices(quern_model *model, quern_adapter *choices[CHOICES]) {
    for (size_t i = 0; i < CHOICES; i++)
        quern_adapter_free(choices[i]);
    quern_model_free(model);
}

static struct session session_with(quern_model *model, struct recipe recipe,
                                   const quern_adapter *adapter) {
    struct session session = session_start(model, tiny_options(recipe, 0));
    assert_ok(quern_sequence_set_adapter(session.sequence, adapter, &error));
    return session;
}

static quern_token tokens[LENGTH];
static logit_row expected[CHOICES][LENGTH];

/* The sequences advance by pieces of any size, and want the logits of only some tokens. Some
 * neighbours have the same adapter. */
static void assert_same_together(quern_model *model, struct recipe recipe, uint64_t seed,
                                 quern_adapter *choices[CHOICES]) {
    static const size_t chosen[] = {0, 0, 1, 2, 3, 0};
    quern_context_options options = tiny_options(recipe, 50);
    quern_context *context = quern_context_new(model, &options, &error);
    quern_input inputs[COUNT_OF(chosen)];
    for (size_t i = 0; i < COUNT_OF(chosen); i++) {
        inputs[i].sequence = quern_sequence_new(context, &error);
        assert_ok(quern_sequence_set_adapter(inputs[i].sequence, choices[chosen[i]], &error));
    }
    for (size_t step = 0, left = 1; left; step++) {
        left = 0;
        for (quern_input *input = inputs; input < inputs + COUNT_OF(chosen); input++) {
            size_t done = length_of(input->sequence);
            input->tokens = tokens + done;
            input->count = min_size(LENGTH - done, next_random(&seed) % (step % 2 ? 2 : 40));
            input->logit_rows = next_random(&seed) % (input->count + 1);
            left += LENGTH - done - input->count;
        }
        assert_ok(quern_step(context, inputs, COUNT_OF(chosen), &error));
        for (size_t i = 0, row = 0; i < COUNT_OF(chosen); i++)
            for (size_t back = inputs[i].logit_rows; back; back--)
                if (!same_bits(quern_logits(context, row++),
                               expected[chosen[i]][length_of(inputs[i].sequence) - back]))
                    fail_msg("sequence %zu differs in step %zu, with %s", i, step, model->info.isa);
    }
    for (size_t i = 0; i < COUNT_OF(chosen); i++)
        quern_sequence_free(inputs[i].sequence);
    quern_context_free(context);
}

static void neighbours_and_settings_change_nothing(void **state) {
    struct recipe recipe = recipe_of(state);
    quern_adapter *choices[CHOICES];
    fill_tokens(tokens, LENGTH, 1);
    quern_model *model =
        tiny_model(recipe, (quern_model_options){.isa = isa_name(0), .threads = 1});
    open_choices(model, choices);
    for (size_t i = 0; i < CHOICES; i++) {
        struct session session = session_with(model, recipe, choices[i]);
        assert_ok(feed(session, tokens, LENGTH));
        for (size_t row = 0; row < LENGTH; row++)
            memcpy(expected[i][row], quern_logits(session.context, row), sizeof(logit_row));
        assert_false(i && same_bits(expected[i][LENGTH - 1], expected[i - 1][LENGTH - 1]));
        session_end(session);
    }
    free_choices(model, choices);
    size_t best;
    assert_ok(isa_choose(NULL, &best, &error));
    for (size_t isa = best > 0; isa <= best; isa++) {
        if (!isa_available(isa))
            continue;
        int32_t threads = isa == best ? 9 : 1 + (int32_t)isa % 2;
        model = tiny_model(recipe, (quern_model_options){.isa = isa_name(isa), .threads = threads});
        open_choices(model, choices);
        assert_same_together(model, recipe, isa, choices);
        free_choices(model, choices);
    }
}

static void the_salt_follows_contents_and_scales(UNUSED_STATE) {
    quern_model *model = tiny_model(odd_recipe(), (quern_model_options){.threads = 1});
    quern_adapter *a = tiny_adapter(model, 3, "F32"), *b = tiny_adapter(model, 4, "F32");
    quern_adapter *again = tiny_adapter(model, 3, "F32");
    quern_adapter *sums[] = {sum_of(a, 1, b, 2), sum_of(b, 2, again, 1), sum_of(a, 2, b, 1),
                             sum_of(again, 1, b, 0), sum_of(a, 0, b, -0.0f)};
    assert_int_equal(adapter_salt(sums[0]), adapter_salt(sums[1]));
    assert_int_not_equal(adapter_salt(sums[0]), adapter_salt(sums[2]));
    assert_int_equal(adapter_salt(sums[3]), adapter_salt(a));
    assert_int_not_equal(adapter_salt(a), adapter_salt(b));
    assert_int_equal(adapter_salt(sums[4]), 0);
    assert_null(quern_adapter_combine(&(quern_scaled_adapter){a, NAN}, 1, &error));
    assert_mentions(error.message, "finite");
    for (size_t i = 0; i < COUNT_OF(sums); i++)
        quern_adapter_free(sums[i]);
    free_choices(model, (quern_adapter *[CHOICES]){a, b, again});
}

static void tokens_and_states_stay_with_their_adapter(UNUSED_STATE) {
    struct recipe recipe = odd_recipe();
    quern_model *model = tiny_model(recipe, (quern_model_options){.threads = 1});
    quern_adapter *own = tiny_adapter(model, 3, "F32"), *half = sum_of(own, 0.5f, NULL, 0);
    struct session session = session_with(model, recipe, own);
    quern_adapter_free(own); /* the sequence keeps it */
    fill_tokens(tokens, LENGTH, 1);
    assert_ok(feed(session, tokens, LENGTH));
    for (size_t row = 0; row < LENGTH; row++)
        memcpy(expected[0][row], quern_logits(session.context, row), sizeof(logit_row));
    assert_int_equal(quern_sequence_keep_prefix(session.sequence, tokens, 9), 9);
    assert_ok(quern_sequence_save(session.sequence, "state", &error));
    struct session fork = fork_of(session);
    assert_continues(fork, tokens, 9, LENGTH, expected[0]);

    const quern_adapter *others[] = {half, NULL};
    for (size_t i = 0; i < COUNT_OF(others); i++) {
        assert_ok(quern_sequence_set_adapter(fork.sequence, others[i], &error));
        assert_int_equal(length_of(fork.sequence), 0);
        assert_false(quern_sequence_restore(fork.sequence, "state", &error));
        assert_mentions(error.message, "other adapters");
    }
    own = tiny_adapter(model, 3, "F32");
    assert_ok(quern_sequence_set_adapter(session.sequence, own, &error) &&
              quern_sequence_set_adapter(fork.sequence, own, &error) &&
              quern_sequence_restore(fork.sequence, "state", &error));
    assert_continues(session, tokens, 9, LENGTH, expected[0]);
    assert_continues(fork, tokens, 9, LENGTH, expected[0]);
    quern_sequence_free(fork.sequence);
    session_end(session);
    free_choices(model, (quern_adapter *[CHOICES]){own, half});
}

static void an_adapter_serves_only_its_own_model(UNUSED_STATE) {
    quern_model *model = tiny_model(odd_recipe(), (quern_model_options){.threads = 1});
    quern_model *other = tiny_model(delta_nets, (quern_model_options){.threads = 1});
    quern_adapter *own = tiny_adapter(model, 3, "F32"), *foreign = tiny_adapter(other, 3, "F32");
    struct session session = session_with(model, odd_recipe(), own);
    assert_false(quern_sequence_set_adapter(session.sequence, foreign, &error));
    assert_mentions(error.message, "another model");
    assert_null(quern_adapter_combine((quern_scaled_adapter[]){{own, 1}, {foreign, 1}}, 2, &error));
    session_end(session);
    quern_model_free(other);
    free_choices(model, (quern_adapter *[CHOICES]){own, foreign});
}

int main(void) {
    const struct CMUnitTest tests[] = {WITH_EACH_KIND(neighbours_and_settings_change_nothing),
                                       cmocka_unit_test(the_salt_follows_contents_and_scales),
                                       cmocka_unit_test(tokens_and_states_stay_with_their_adapter),
                                       cmocka_unit_test(an_adapter_serves_only_its_own_model)};
    return RUN_IN_SCRATCH(tests);
}
