/* Saved states hold balanced keys but not the factors, so a change that this test notices needs a
 * new version of their format. */
#include "tiny_model.h"

enum { HEAD = 32, CHANNELS = 2 * HEAD };

static void add_outliers(const char *name, float *values, size_t columns, size_t rows) {
    bool is_bias = strstr(name, "attn_k.bias"), is_norm = strstr(name, "attn_k_norm.");
    for (size_t i = 0; i < rows * columns; i++) {
        size_t row = i / columns, column = i % columns;
        /* A row's size grows with its number, and the late columns would change it again. */
        if (strstr(name, "attn_k.weight") && row % 4 == 0)
            values[i] *= powf(column < 512 ? 1.1f : 1.2f, (float)row);
        else if ((is_bias || is_norm) && i % 8 == 1)
            values[i] = 2.5f * (float)i;
    }
}

static void assert_halvings(const char *architecture, const char *expected) {
    struct recipe recipe = {architecture,        640, 32, 2, 2, HEAD, .types = float_types,
                            .edit = add_outliers};
    struct checkpoint *checkpoint = tiny_checkpoint(recipe);
    add_tiny_tensor(checkpoint, &recipe, "blk.0.attn_k.bias", type_by_name("F32"), CHANNELS, 1);
    quern_model *model = model_load(checkpoint, &(quern_model_options){.threads = 1}, &error);
    checkpoint_free(checkpoint);
    assert_ok(model);
    const struct device_weights *weights = &model->weights[HOST];
    const float *factors = weights->backend->rows_read(weights->layers[0].balance, BALANCE_KEYS);
    char halvings[CHANNELS + 1] = {0};
    for (size_t i = 0; i < CHANNELS; i++)
        halvings[i] = "0123456789abc"[-ilogbf(factors[i])];
    assert_string_equal(halvings, expected);
    quern_model_free(model);
}

static void the_factors_are_those_of_version_3(UNUSED_STATE) {
    assert_halvings("qwen2", "0200000013001000020000001300100043005000530060004300500053006000");
    assert_halvings("qwen3", "0700000018001000070000001800100048005000590060004800500059006000");
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(the_factors_are_those_of_version_3)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
