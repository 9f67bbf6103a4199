/* Small models with seeded weights, built in memory, and short ways to run them. */
#ifndef QUERN_TESTS_TINY_MODEL_H
#define QUERN_TESTS_TINY_MODEL_H

#include "base/bytes.h"
#include "base/memory.h"
#include "model/load/read_config.h"
#include "model/model.h"
#include "scratch.h"

#include <math.h>

enum { TINY_LAYERS = 2, TINY_VOCABULARY = 259, TINY_EOS = 258, TINY_CONTEXT = 700 };

/* A whole number, under the architecture's prefix. */
struct tiny_key {
    const char *name;
    uint32_t value;
};

struct recipe {
    const char *architecture;
    uint32_t width, ffn, heads, kv_heads, head_size, window;
    const char *const *types; /* taken in turn by matrices that they fit; ends with NULL */
    /* May change a tensor's values before they are encoded. */
    void (*edit)(const char *name, float *values, size_t columns, size_t rows);
    struct tiny_key keys[24]; /* set after those that the sizes give */
    /* Arrays, set last. Without a count, one has a number for each of block_count's layers. */
    struct {
        const char *name;
        const uint32_t *values;
        size_t count;
    } layer_keys[6];
    const char *cache_type; /* for tests to use; NULL for the default */
};

static const char *const float_types[] = {"F32", "F16", "BF16", NULL};

/* No size is a multiple of a vector's width. */
static inline struct recipe odd_recipe(void) {
    return (struct recipe){"llama", 36, 43, 3, 1, 12, .types = float_types};
}

static quern_error error;

static inline void assert_ok(bool ok) {
    if (ok)
        return;
    fail_msg("%s", error.message);
    abort(); /* cmocka never comes back, but does not tell the analyzer so */
}

static inline uint32_t next_random(uint64_t *state) {
    *state = *state * 2862933555777941757u + 3037000493u;
    return (uint32_t)(*state >> 32);
}

static inline void fill_tokens(quern_token *tokens, size_t count, uint64_t seed) {
    for (size_t i = 0; i < count; i++)
        tokens[i] = (quern_token)(next_random(&seed) % TINY_EOS);
}

static inline void set_tiny_key(struct metadata *meta, const char *prefix, struct tiny_key key) {
    char name[96];
    snprintf(name, sizeof name, "%s.%s", prefix, key.name);
    assert_ok(meta_set_u32(meta, name, key.value, &error));
}

static inline void set_tiny_keys(struct metadata *meta, const struct recipe *recipe) {
    const struct tiny_key sizes[] = {{"block_count", TINY_LAYERS},
                                     {"context_length", TINY_CONTEXT},
                                     {"embedding_length", recipe->width},
                                     {"feed_forward_length", recipe->ffn},
                                     {"attention.head_count", recipe->heads},
                                     {"attention.head_count_kv", recipe->kv_heads},
                                     {"attention.key_length", recipe->head_size},
                                     {"attention.sliding_window", recipe->window}};
    assert_ok(meta_set_string(meta, "general.architecture", recipe->architecture, &error));
    for (size_t i = 0; i < COUNT_OF(sizes); i++)
        set_tiny_key(meta, recipe->architecture, sizes[i]);
    for (size_t i = 0; i < COUNT_OF(recipe->keys) && recipe->keys[i].name; i++)
        set_tiny_key(meta, recipe->architecture, recipe->keys[i]);
    char name[96];
    int64_t layers = 0;
    snprintf(name, sizeof name, "%s.block_count", recipe->architecture);
    assert_ok(meta_get_int(meta, name, &layers, &error));
    for (size_t i = 0; i < COUNT_OF(recipe->layer_keys) && recipe->layer_keys[i].name; i++) {
        snprintf(name, sizeof name, "%s.%s", recipe->architecture, recipe->layer_keys[i].name);
        size_t count = recipe->layer_keys[i].count ? recipe->layer_keys[i].count : (size_t)layers;
        assert_ok(
            meta_set_array(meta, name, META_U32, recipe->layer_keys[i].values, count, &error));
    }
}

static inline void set_tiny_vocabulary(struct metadata *meta) {
    char texts[TINY_VOCABULARY][8];
    struct meta_string tokens[TINY_VOCABULARY];
    for (int i = 0; i < TINY_VOCABULARY; i++) {
        int size = snprintf(texts[i], sizeof texts[i], i < 256 ? "<0x%02X>" : "t%d", i);
        tokens[i] = (struct meta_string){texts[i], (size_t)size};
    }
    assert_ok(meta_set_string(meta, "tokenizer.ggml.model", "llama", &error) &&
              meta_set_array(meta, "tokenizer.ggml.tokens", META_STRING, tokens, TINY_VOCABULARY,
                             &error) &&
              meta_set_u32(meta, "tokenizer.ggml.eos_token_id", TINY_EOS, &error));
}

static inline bool read_tiny_rows(const struct tensor *tensor, size_t first, size_t count,
                                  uint8_t *rows, quern_error *unused) {
    (void)unused;
    size_t row_bytes = tensor_row_bytes(tensor);
    memcpy(rows, (const uint8_t *)tensor->source + first * row_bytes, count * row_bytes);
    return true;
}

static inline void add_tiny_tensor(struct checkpoint *checkpoint, const struct recipe *recipe,
                                   const char *name, const struct weight_type *type, size_t columns,
                                   size_t rows) {
    uint64_t seed = checkpoint->tensor_count;
    float *values = test_malloc(rows * columns * sizeof *values);
    for (size_t i = 0; i < rows * columns; i++) {
        float unit = (float)next_random(&seed) * 0x1p-31f - 1;
        values[i] = rows == 1 ? 1 + unit / 4 : 2 * unit / sqrtf((float)columns);
        /* A recurrent state must decay, and slowly enough to be seen many tokens later. */
        if (strstr(name, "ssm_a") && !strstr(name, "ssm_alpha"))
            values[i] = (1 + unit / 4) / -50;
    }
    if (recipe->edit)
        recipe->edit(name, values, columns, rows);
    uint8_t *blocks = checkpoint_alloc(checkpoint, type_bytes(type, rows * columns), NULL);
    type_encode(type, values, NULL, rows * columns, blocks);
    test_free(values);
    checkpoint->tensors[checkpoint->tensor_count++] =
        (struct tensor){.name = name,
                        .type = type,
                        .rank = 2,
                        .shape = {columns, rows, 1, 1},
                        .read = read_tiny_rows,
                        .source = blocks};
}

/* Takes the next of the recipe's types if that fits. */
static inline void add_tiny_role(struct checkpoint *checkpoint, const struct recipe *recipe,
                                 const struct model_config *config, size_t layer,
                                 const struct tensor_spec *spec, const char *const **type) {
    char *name = checkpoint_alloc(checkpoint, TENSOR_NAME_SIZE, NULL);
    tensor_gguf_name(spec, layer, name);
    size_t columns = config_dimension(config, layer, spec->columns);
    size_t rows = config_dimension(config, layer, spec->rows);
    size_t stack = tensor_stack(config, layer, spec);
    bool takes_turn = spec->rows != DIM_ONE && !role_traits[spec->role].is_floats &&
                      columns % type_by_name(**type)->block_values == 0;
    add_tiny_tensor(checkpoint, recipe, name, type_by_name(takes_turn ? **type : "F32"), columns,
                    rows * stack);
    struct tensor *added = &checkpoint->tensors[checkpoint->tensor_count - 1];
    added->rank += stack > 1;
    added->shape[1] = rows;
    added->shape[2] = stack;
    if (spec->role == ROLE_EXPERT_TABLE) {
        added->type = type_by_id(TYPE_I32);
        for (size_t i = 0; i < rows * columns; i++)
            store_le32((uint8_t *)added->source + 4 * i,
                       (uint32_t)((i / columns + i % columns) %
                                  config_dimension(config, layer, DIM_EXPERTS)));
    }
    if (takes_turn)
        *type = (*type)[1] ? *type + 1 : recipe->types;
}

static inline bool is_in_required_fusion(const struct family *family, enum tensor_role role) {
    for (enum tensor_role fused = 0; fused < role; fused++) {
        const struct tensor_spec *spec = family_tensor(family, fused);
        for (size_t i = 0; spec && i < role_traits[fused].slice_count; i++)
            if (role_traits[fused].slices[i].role == role && !(spec->flags & TENSOR_OPTIONAL))
                return true;
    }
    return false;
}

/* Has the tensors that the family requires. */
static inline struct checkpoint *tiny_checkpoint(struct recipe recipe) {
    struct checkpoint *checkpoint = calloc(1, sizeof *checkpoint);
    checkpoint->storage = calloc(1, sizeof *checkpoint->storage);
    checkpoint->tensors =
        checkpoint_alloc(checkpoint, sizeof(struct tensor) * 2 * MAX_LAYERS, NULL);
    set_tiny_keys(&checkpoint->meta, &recipe);
    set_tiny_vocabulary(&checkpoint->meta);
    add_tiny_tensor(checkpoint, &recipe, "token_embd.weight", type_by_name(recipe.types[0]),
                    recipe.width, TINY_VOCABULARY);
    struct model_config config;
    assert_ok(config_read(checkpoint, &config, &error));
    const char *const *type = recipe.types;
    for (size_t layer = 0; layer < config.layer_count; layer++) {
        for (int role = 0; role < ROLE_COUNT; role++) {
            const struct tensor_spec *spec = family_tensor(config.family, (enum tensor_role)role);
            if (spec && !(spec->flags & TENSOR_OPTIONAL) && role != ROLE_EMBEDDING &&
                !is_in_required_fusion(config.family, spec->role) &&
                (!layer || role_is_per_layer(spec->role)) &&
                layer_has_role(&config, layer, spec->role))
                add_tiny_role(checkpoint, &recipe, &config, layer, spec, &type);
        }
    }
    config_release(&config);
    return checkpoint;
}

static inline quern_model *tiny_model(struct recipe recipe, quern_model_options options) {
    struct checkpoint *checkpoint = tiny_checkpoint(recipe);
    quern_model *model = model_load(checkpoint, &options, &error);
    checkpoint_free(checkpoint);
    assert_ok(model);
    return model;
}

/* Only the token TINY_EOS has an infinite embedding, and the output matrix is another. */
static inline quern_model *model_with_a_bad_token(struct recipe recipe) {
    struct checkpoint *checkpoint = tiny_checkpoint(recipe);
    if (!checkpoint_find(checkpoint, "output.weight"))
        add_tiny_tensor(checkpoint, &recipe, "output.weight", type_by_name("F32"), recipe.width,
                        TINY_VOCABULARY);
    const struct tensor *embedding = &checkpoint->tensors[0];
    store_le32((uint8_t *)embedding->source + TINY_EOS * tensor_row_bytes(embedding),
               float_to_bits(INFINITY));
    quern_model *loaded = model_load(checkpoint, &(quern_model_options){.threads = 1}, &error);
    checkpoint_free(checkpoint);
    assert_ok(loaded);
    return loaded;
}

static inline quern_context_options tiny_options(struct recipe recipe, int32_t micro_batch) {
    return (quern_context_options){
        .micro_batch = micro_batch, .key_type = recipe.cache_type, .value_type = recipe.cache_type};
}

/* A context with one sequence. */
struct session {
    quern_context *context;
    quern_sequence *sequence;
};

static inline struct session session_start(quern_model *model, quern_context_options options) {
    struct session session = {.context = quern_context_new(model, &options, &error)};
    assert_ok(session.context);
    session.sequence = quern_sequence_new(session.context, &error);
    assert_ok(session.sequence);
    return session;
}

static inline void session_end(struct session session) {
    quern_sequence_free(session.sequence);
    quern_context_free(session.context);
}

static inline struct session fork_of(struct session session) {
    session.sequence = quern_sequence_fork(session.sequence, &error);
    assert_ok(session.sequence);
    return session;
}

/* Asks for every token's logits. */
static inline bool feed(struct session session, const quern_token *tokens, size_t count) {
    return quern_step(session.context, &(quern_input){session.sequence, tokens, count, count}, 1,
                      &error);
}

static inline size_t length_of(const quern_sequence *sequence) {
    size_t count;
    quern_sequence_tokens(sequence, &count);
    return count;
}

typedef float logit_row[TINY_VOCABULARY];

/* Every token's logits, from a context of its own. Release them with test_free. */
static inline logit_row *logits_alone(quern_model *model, quern_context_options options,
                                      const quern_token *tokens, size_t count) {
    struct session session = session_start(model, options);
    assert_ok(feed(session, tokens, count));
    logit_row *rows = test_malloc(count * sizeof *rows);
    for (size_t i = 0; i < count; i++)
        memcpy(rows[i], quern_logits(session.context, i), sizeof *rows);
    session_end(session);
    return rows;
}

static inline bool same_bits(const void *row, const void *other) {
    return row && other && memcmp(row, other, sizeof(logit_row)) == 0;
}

/* Feeds tokens [first, end), whose logits must be those rows of `expected`. */
static inline void assert_continues(struct session session, const quern_token *tokens, size_t first,
                                    size_t end, logit_row *expected) {
    assert_int_equal(length_of(session.sequence), first);
    assert_ok(feed(session, tokens + first, end - first));
    for (size_t i = first; i < end; i++)
        if (!same_bits(quern_logits(session.context, i - first), expected[i]))
            fail_msg("the logits of position %zu differ", i);
}

#endif
