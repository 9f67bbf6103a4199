#include "grammar/grammar.h"
#include "tiny_model.h"

#include <pthread.h>

enum { VOCABULARY = 12000, END = VOCABULARY - 3, STEPS = 60, THREADS = 4 };

static quern_model *model;

/* Bytes, then enough words of up to six letters and marks that listing all of them takes long, then
 * three tokens that are no text. The last two rows of logits have no token. */
static quern_model *model_with_words(void) {
    static char texts[VOCABULARY][8];
    static struct meta_string tokens[VOCABULARY];
    static int32_t types[VOCABULARY];
    uint64_t seed = 1;
    for (int i = 0; i < VOCABULARY; i++) {
        size_t size =
            i < 256 ? (size_t)snprintf(texts[i], 8, "<0x%02X>", i) : 1 + next_random(&seed) % 6;
        for (size_t j = 0; i >= 256 && j < size; j++)
            texts[i][j] = "abcdefghijkl01\",\xc3\xa9"[next_random(&seed) % 18];
        tokens[i] = (struct meta_string){texts[i], size};
        types[i] = i < 256        ? TOKEN_BYTE
                   : i == END - 2 ? TOKEN_UNUSED
                   : i >= END - 1 ? TOKEN_CONTROL
                                  : TOKEN_NORMAL;
    }
    struct recipe recipe = odd_recipe();
    struct checkpoint *checkpoint = tiny_checkpoint(recipe);
    size_t count = checkpoint->tensor_count;
    checkpoint->tensor_count = 0;
    add_tiny_tensor(checkpoint, &recipe, "token_embd.weight", type_by_name("F32"), recipe.width,
                    VOCABULARY);
    checkpoint->tensor_count = count;
    struct metadata *meta = &checkpoint->meta;
    assert_ok(meta_set_array(meta, "tokenizer.ggml.tokens", META_STRING, tokens, END + 1, &error) &&
              meta_set_array(meta, "tokenizer.ggml.token_type", META_I32, types, END + 1, &error) &&
              meta_set_u32(meta, "tokenizer.ggml.eos_token_id", END, &error));
    quern_model *result = model_load(checkpoint, &(quern_model_options){.threads = 1}, &error);
    checkpoint_free(checkpoint);
    assert_ok(result);
    return result;
}

static void *make_grammar(void *gbnf) {
    return quern_grammar_new(model->tokenizer, gbnf, NULL);
}

/* It runs first, while the vocabulary has no trie. */
static void threads_share_a_tokenizer(UNUSED_STATE) {
    pthread_t threads[THREADS];
    for (size_t i = 0; i < THREADS; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, make_grammar, "root ::= [z]"), 0);
    for (size_t i = 0; i < THREADS; i++) {
        void *grammar;
        pthread_join(threads[i], &grammar);
        const struct token_list *allowed = grammar_allowed(grammar, false);
        assert_int_equal(allowed->count, 1);
        assert_int_equal(allowed->items[0], 'z');
        quern_grammar_free(grammar);
    }
}

/* Logits come in steps, so that many tie. */
static void assert_same_as_masking(const char *gbnf, quern_sampler_options options) {
    static float logits[VOCABULARY], masked[VOCABULARY];
    quern_grammar *grammar = make_grammar((void *)gbnf), *mask = make_grammar((void *)gbnf);
    quern_sampler *sampler = quern_sampler_new(model, &options, &error);
    assert_ok(sampler);
    quern_token history[STEPS] = {0};
    for (size_t step = 0; step < STEPS && (!step || history[step - 1] != END); step++) {
        for (quern_token token = 0; token < VOCABULARY; token++) {
            logits[token] =
                (float)(next_random(&options.seed) % 512) / 16 + (token >= END - 2 ? 9.0f : 0);
            masked[token] = grammar_allows(mask, token) ? logits[token] : -INFINITY;
        }
        history[step] = quern_sample_within(sampler, grammar, logits, history, step, &error);
        assert_int_equal(history[step], quern_sample(sampler, masked, history, step));
        assert_ok(grammar_accept(mask, history[step], &error));
    }
    quern_sampler_free(sampler);
    quern_grammar_free(grammar);
    quern_grammar_free(mask);
}

static void sampling_within_is_masking_then_sampling(UNUSED_STATE) {
    static const char *const grammars[] = {
        "root ::= ([\"] [^\"]{0,30} [\"] \",\" [01]{1,3} (\"abc\" | \"é\"+ [a]))+",
        "root ::= !<[11996]>{0,8} <[11996]> (<[300]> | [a-c]){9} .*"};
    static const quern_logit_bias biases[] = {{'"', 12}, {'1', -INFINITY}, {END - 2, 99}};
    static const quern_sampler_options options[] = {
        {.temperature = 0},
        {.temperature = 1e-6f, .top_k = 40},
        {.temperature = 0.8f, .top_k = 40, .top_p = 0.95f, .min_p = 0.05f},
        {.temperature = 1, .top_p = 0.5f},
        {.temperature = 2, .top_k = 2 * VOCABULARY, .min_p = 0.2f},
        {.temperature = 3,
         .top_k = 300,
         .repeat_penalty = 2,
         .penalty_window = -1,
         .biases = biases,
         .bias_count = COUNT_OF(biases),
         .ignore_eos = true}};
    for (size_t i = 0; i < COUNT_OF(grammars); i++)
        for (size_t j = 0; j < COUNT_OF(options); j++)
            assert_same_as_masking(grammars[i], options[j]);
}

static void only_a_token_rule_takes_a_control_token_and_none_an_unused_one(UNUSED_STATE) {
    quern_grammar *text = make_grammar("root ::= .+"), *tokens = make_grammar("root ::= !<[0]>+");
    assert_null(grammar_allowed(text, true));
    for (quern_token token = END - 2; token < VOCABULARY; token++) {
        assert_false(grammar_allows(text, token));
        assert_int_equal(grammar_allows(tokens, token), token == END - 1);
    }
    quern_grammar_free(text);
    quern_grammar_free(tokens);
}

int main(void) {
    model = model_with_words();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(threads_share_a_tokenizer),
        cmocka_unit_test(sampling_within_is_masking_then_sampling),
        cmocka_unit_test(only_a_token_rule_takes_a_control_token_and_none_an_unused_one)};
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    quern_model_free(model);
    return failures;
}
