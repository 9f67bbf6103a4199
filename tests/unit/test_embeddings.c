/* A text's embedding does not depend on its batch, the threads or the instruction set. */
#include "base/pool.h"
#include "tiny_kinds.h"

/* Within a page and past one, past a micro-batch, and past a span of attention. */
static const size_t lengths[] = {1, 64, 7, 270, 2, 65, 30, 30};

enum { TEXTS = COUNT_OF(lengths), MAX_TOKENS = 470 };

static quern_token tokens[MAX_TOKENS];
static quern_text texts[TEXTS];

struct embedder {
    quern_model *model;
    quern_context *context;
    size_t width;
};

static struct embedder embedder_new(struct recipe recipe, quern_model_options loading,
                                    int32_t micro_batch) {
    quern_model *model = tiny_model(recipe, loading);
    quern_context_options options = tiny_options(recipe, micro_batch);
    quern_context *context = quern_context_new(model, &options, &error);
    assert_ok(context);
    return (struct embedder){model, context, recipe.width};
}

static void embedder_free(struct embedder embedder) {
    quern_context_free(embedder.context);
    quern_model_free(embedder.model);
}

/* Embeds every text, `together` in a call. Release the rows with test_free. */
static float *embed_all(struct embedder embedder, enum quern_pooling pooling, size_t together) {
    float *rows = test_calloc(MAX_TOKENS * embedder.width, sizeof *rows);
    for (size_t i = 0; i < TEXTS; i += together) {
        size_t row = pooling == QUERN_POOLING_NONE ? (size_t)(texts[i].tokens - tokens) : i;
        assert_ok(quern_embed(embedder.context, texts + i, together, pooling,
                              rows + row * embedder.width, &error));
    }
    return rows;
}

static void batches_change_nothing(void **state) {
    struct recipe recipe = recipe_of(state);
    struct embedder alone = embedder_new(recipe, (quern_model_options){.threads = 1}, 0);
    struct embedder others[] = {
        embedder_new(recipe, (quern_model_options){.threads = 3}, 1024),
        embedder_new(recipe, (quern_model_options){.threads = 2}, 100),
        embedder_new(recipe, (quern_model_options){.threads = 1, .isa = "scalar"}, 5)};
    for (enum quern_pooling pooling = QUERN_POOLING_NONE; pooling < QUERN_POOLING_RANK; pooling++) {
        float *expected = embed_all(alone, pooling, 1);
        assert_memory_not_equal(expected, expected + alone.width, alone.width * sizeof(float));
        /* The slow portable kernels run once. */
        for (size_t i = 0; i < COUNT_OF(others) - (pooling != QUERN_POOLING_MEAN); i++) {
            float *rows = embed_all(others[i], pooling, TEXTS);
            assert_memory_equal(rows, expected, MAX_TOKENS * alone.width * sizeof(float));
            test_free(rows);
        }
        test_free(expected);
    }
    embedder_free(alone);
    for (size_t i = 0; i < COUNT_OF(others); i++)
        embedder_free(others[i]);
}

static void bad_requests_are_named(UNUSED_STATE) {
    static const quern_token too_many[TINY_CONTEXT + 1];
    struct embedder embedder = embedder_new(odd_recipe(), (quern_model_options){.threads = 1}, 0);
    const struct {
        quern_text text;
        enum quern_pooling pooling;
        const char *cause;
    } cases[] = {{texts[0], QUERN_POOLING_DEFAULT, "names no pooling"},
                 {texts[0], QUERN_POOLING_RANK, "no classifier head"},
                 {{tokens, 0, 0}, QUERN_POOLING_MEAN, "text 2 has no tokens"},
                 {{too_many, COUNT_OF(too_many), 0}, QUERN_POOLING_MEAN, "text 2, of 701 tokens"},
                 {{(quern_token[]){TINY_VOCABULARY}, 1, 0}, QUERN_POOLING_CLS, "259 is outside"}};
    float rows[2 * 36];
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        const quern_text pair[] = {texts[1], cases[i].text};
        assert_false(quern_embed(embedder.context, pair, 2, cases[i].pooling, rows, &error));
        assert_mentions(error.message, cases[i].cause);
    }
    embedder_free(embedder);
}

/* With those of tiny_kinds.h and test_same_bits.c, every family. */
/* clang-format off */
static const struct recipe bert = {"bert", 32, 64, 2, 2, 16, .types = mixed_types};
static const struct recipe nomic = {"nomic-bert", 36, 43, 3, 3, 12, .types = float_types};
static const struct recipe jina = {"jina-bert-v2", 32, 32, 3, 3, 32, .types = mixed_types,
    .cache_type = "q8_0"};
static const struct recipe phi3 = {"phi3", 32, 32, 2, 1, 16, TINY_WINDOW, .types = mixed_types};
static const struct recipe baichuan_alibi = {"baichuan", 8, 8, 2, 2, 4, .types = float_types,
    .keys = {{"block_count", 40}}};
static const struct recipe qwen3moe = {"qwen3moe", 32, 32, 2, 1, 16, .types = mixed_types,
    .keys = {EXPERT_KEYS}};
static const struct recipe qwen35moe = {"qwen35moe", 32, 32, 2, 1, 16, .types = mixed_types,
    .keys = {EXPERT_KEYS, DELTA_KEYS}};
/* clang-format on */

int main(void) {
    fill_tokens(tokens, MAX_TOKENS, 1);
    for (size_t i = 0, start = 0; i < TEXTS; start += lengths[i++])
        texts[i] = (quern_text){tokens + start, lengths[i], i % 2 * lengths[i] / 2};
    const struct CMUnitTest tests[] = {WITH_EACH_KIND(batches_change_nothing),
                                       WITH_KIND(batches_change_nothing, bert),
                                       WITH_KIND(batches_change_nothing, nomic),
                                       WITH_KIND(batches_change_nothing, jina),
                                       WITH_KIND(batches_change_nothing, phi3),
                                       WITH_KIND(batches_change_nothing, baichuan_alibi),
                                       WITH_KIND(batches_change_nothing, qwen3moe),
                                       WITH_KIND(batches_change_nothing, qwen35moe),
                                       cmocka_unit_test(bad_requests_are_named)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
