/* What must hold wherever a model's layers are. `whole` is the same model on one back end. */
#ifndef QUERN_TESTS_PLACED_H
#define QUERN_TESTS_PLACED_H

#include "tiny_kinds.h"

static const struct recipe encoder = {"bert", 32, 32, 2, 2, 16, .types = mixed_types};

/* Its first two layers can be parted from the rest, which then need their inputs handed over. */
/* clang-format off */
static const struct recipe layer_inputs = {"gemma4", 32, 32, 2, 1, 32, TINY_WINDOW, mixed_types,
    .keys = {EVERY_OTHER_WINDOW, {"block_count", 6}, {"attention.shared_kv_layers", 2},
             {"attention.key_length_swa", 16}, {"embedding_length_per_layer_input", 8}}};
/* It has no KV cache, and a rank or a device may get only layers that have no tensors. */
static const struct recipe no_attention = {"deci", 32, 32, 2, 1, 16, .types = mixed_types,
    .keys = {{"block_count", 4}},
    .layer_keys = {{"attention.head_count",    LIST(0,  2, 0, 0)},
                   {"attention.head_count_kv", LIST(0,  0, 0, 0)},
                   {"feed_forward_length",     LIST(0, 32, 0, 0)}}};
/* clang-format on */

#define WITH_EACH_PLACED_KIND(test)                                                                \
    WITH_EACH_KIND(test), WITH_KIND(test, encoder), WITH_KIND(test, layer_inputs),                 \
        WITH_KIND(test, no_attention)

enum { PLACED_TOKENS = 170, PLACED_FORK = 150 };

static inline void assert_same_file(const char *path, const char *other_path) {
    FILE *file = fopen(path, "rb"), *other = fopen(other_path, "rb");
    int byte, other_byte;
    do {
        byte = getc(file);
        other_byte = getc(other);
    } while (byte == other_byte && byte != EOF);
    fclose(file);
    fclose(other);
    assert_int_equal(byte, other_byte);
}

static inline void assert_same_embeddings(struct session placed, struct session whole,
                                          const quern_token *tokens) {
    const quern_text texts[] = {{tokens, .count = 9}, {tokens + 9, .count = 40}};
    float rows[2][COUNT_OF(texts) * 64] = {{0}};
    assert_ok(quern_embed(placed.context, texts, 2, QUERN_POOLING_MEAN, rows[0], &error) &&
              quern_embed(whole.context, texts, 2, QUERN_POOLING_MEAN, rows[1], &error));
    assert_true(rows[0][0] != 0);
    assert_memory_equal(rows[0], rows[1], sizeof *rows);
}

/* Logits, forks, saved states and embeddings. */
static inline void assert_same_model(quern_model *placed, quern_model *whole,
                                     struct recipe recipe) {
    quern_token tokens[PLACED_TOKENS];
    fill_tokens(tokens, PLACED_TOKENS, 1);
    struct session session = session_start(placed, tiny_options(recipe, 37));
    struct session reference = session_start(whole, tiny_options(recipe, 0));
    assert_same_embeddings(session, reference, tokens);
    if (!whole->info.is_encoder) {
        logit_row *expected = logits_alone(whole, tiny_options(recipe, 0), tokens, PLACED_TOKENS);
        /* Most of these micro-batches want no logits. */
        assert_ok(quern_step(session.context, &(quern_input){session.sequence, tokens, 80, 1}, 1,
                             &error));
        assert_true(same_bits(quern_logits(session.context, 0), expected[79]));
        assert_continues(session, tokens, 80, PLACED_FORK, expected);

        struct session fork = fork_of(session);
        const quern_input both[] = {{fork.sequence, tokens + PLACED_FORK, 20, 1},
                                    {session.sequence, tokens + PLACED_FORK, 1, 1}};
        assert_ok(quern_step(session.context, both, 2, &error));
        assert_true(same_bits(quern_logits(session.context, 0), expected[PLACED_FORK + 19]));
        assert_true(same_bits(quern_logits(session.context, 1), expected[PLACED_FORK]));

        assert_ok(feed(reference, tokens, PLACED_FORK + 1) &&
                  quern_sequence_save(reference.sequence, "whole", &error) &&
                  quern_sequence_save(session.sequence, "placed", &error) &&
                  quern_sequence_restore(fork.sequence, "whole", &error));
        assert_same_file("placed", "whole");
        assert_continues(fork, tokens, PLACED_FORK + 1, PLACED_TOKENS, expected);
        quern_sequence_free(fork.sequence);
        test_free(expected);
    }
    session_end(session);
    session_end(reference);
}

#endif
