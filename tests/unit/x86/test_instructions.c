/* Tests the AVX-VNNI and AMX kernels on processors that lack their instructions. */
#include "../tiny_model.h"
#include "backend/cpu/check/check.h"
#include "backend/cpu/isa.h"
#include "models.h"
#include "pretend.h"

#define QUANTIZED_TYPES 21

struct tally {
    const char *kernel;
    size_t types;
};

static void require_equal(void *user, const struct kernel_verdict *verdict) {
    struct tally *tally = user;
    if (verdict->difference[0])
        fail_msg("%s %s differs for %s", verdict->kernel, verdict->type ? verdict->type->name : "",
                 verdict->difference);
    tally->types += strcmp(verdict->kernel, tally->kernel) == 0;
}

static void assert_equals_the_reference(const struct kernels *kernels, const char *kernel) {
    struct tally tally = {kernel, 0};
    assert_true(check_kernels(kernels, false, require_equal, &tally, NULL));
    assert_in_range(tally.types, QUANTIZED_TYPES, SIZE_MAX);
}

static struct kernels kernels_or_skip(const char *name) {
    size_t isa;
    pretence = NULL;
    if (!isa_choose(name, &isa, NULL)) {
        print_message("this needs a processor with %s\n", name);
        skip();
    }
    struct kernels kernels;
    isa_kernels(isa, &kernels);
    return kernels;
}

static void the_source_of_both_equals_the_reference(UNUSED_STATE) {
    struct kernels kernels = kernels_or_skip("avx2");
    install_vnni_model(&kernels);
    install_amx_source(&kernels);
    assert_equals_the_reference(&kernels, "multiply_tile, AMX");
}

/* Makes the library believe that this processor has AMX too, and returns its kernels. */
static struct kernels pretend_amx(bool grants_tiles) {
    static struct pretence machine;
    struct kernels kernels = kernels_or_skip("avx512vnni");
    machine = (struct pretence){real_processor(), grants_tiles, 0};
    /* XCR0 decides whether they trap, whatever a sandbox makes CPUID say. */
    if (grants_tiles && machine.processor.saved_registers & TILE_STATE) {
        print_message("this processor executes AMX itself, which quern check tests\n");
        skip();
    }
    machine.processor.leaf_7_edx |= AMX_BITS;
    machine.processor.saved_registers |= TILE_STATE;
    pretence = &machine;
    trap_amx_instructions();
    install_amx(&kernels);
    return kernels;
}

static void the_library_s_amx_code_equals_the_reference(UNUSED_STATE) {
    struct kernels kernels = pretend_amx(true);
    size_t before = trapped_instructions();
    assert_equals_the_reference(&kernels, "multiply_tile, AMX");
    assert_true(trapped_instructions() > before);
    assert_true(kernels.integer_peak(1) == 4 * 16 * 16 * 64);
}

/* Compares the best kernels' logits with AVX2's, and returns how many AMX instructions ran. */
static size_t run_model(const char *expected_isa, size_t count) {
    static const char *const types[] = {"Q4_K", "Q4_0", "Q6_K",   "Q4_1", "IQ4_XS",
                                        "Q2_K", "F16",  "IQ4_NL", NULL};
    struct recipe recipe = {"qwen3", 256, 96, 2, 1, 32, .types = types};
    quern_token tokens[TINY_CONTEXT];
    fill_tokens(tokens, count, 1);
    quern_model *plain = tiny_model(recipe, (quern_model_options){.isa = "avx2", .threads = 1});
    quern_model *best = tiny_model(recipe, (quern_model_options){.threads = 3});
    assert_string_equal(best->info.isa, expected_isa);
    size_t before = trapped_instructions();
    logit_row *expected = logits_alone(plain, (quern_context_options){0}, tokens, count);
    struct session session = session_start(best, (quern_context_options){0});
    assert_continues(session, tokens, 0, count, expected);
    session_end(session);
    test_free(expected);
    quern_model_free(plain);
    quern_model_free(best);
    return trapped_instructions() - before;
}

static void prompts_run_on_amx_and_small_batches_do_not(UNUSED_STATE) {
    pretend_amx(true);
    assert_true(run_model("amx", 2 * MAX_TILE_TOKENS + 3) > 0);
    assert_true(run_model("amx", MATRIX_UNIT_TOKENS) > 0);
    assert_int_equal(run_model("amx", MATRIX_UNIT_TOKENS - 1), 0);
}

static void a_model_runs_when_permission_is_denied(UNUSED_STATE) {
    pretend_amx(false);
    assert_int_equal(run_model("avx512vnni", MAX_TILE_TOKENS), 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_source_of_both_equals_the_reference),
        cmocka_unit_test(the_library_s_amx_code_equals_the_reference),
        cmocka_unit_test(prompts_run_on_amx_and_small_batches_do_not),
        cmocka_unit_test(a_model_runs_when_permission_is_denied)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
