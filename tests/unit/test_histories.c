/* Whatever steps, forks, rewinds and files led to a sequence, it has the logits of its tokens. */
#include "engine/context.h"
#include "tiny_kinds.h"

enum { SEEDS = 8, SEQUENCES = 3, ACTIONS = 40, LONGEST = 4 * PAGE_POSITIONS };

struct history {
    quern_model *model;
    quern_context_options options;
    quern_context *context;
    quern_sequence *sequences[SEQUENCES];
    /* What each sequence should hold, and last what the file should. */
    struct {
        quern_token tokens[LONGEST + 1];
        size_t count;
    } expected[SEQUENCES + 1];
    uint64_t random;
};

static size_t below(struct history *history, size_t limit) {
    return next_random(&history->random) % limit;
}

/* One step, which grows every sequence that has room by up to `most` tokens. */
static void grow(struct history *history, size_t max) {
    quern_input inputs[SEQUENCES];
    size_t count = 0;
    for (size_t i = 0; i < SEQUENCES; i++) {
        size_t held = history->expected[i].count;
        size_t more = min_size(below(history, max + 1), LONGEST - held);
        quern_token *tokens = history->expected[i].tokens + held;
        fill_tokens(tokens, more, history->random);
        history->expected[i].count += more;
        if (more)
            inputs[count++] = (quern_input){history->sequences[i], tokens, more, 0};
    }
    assert_ok(quern_step(history->context, inputs, count, &error));
}

static void act(struct history *history) {
    size_t index = below(history, SEQUENCES), other = below(history, SEQUENCES);
    quern_sequence **sequence = &history->sequences[index];
    size_t *count = &history->expected[index].count;
    switch (below(history, 7)) {
    case 0: {
        quern_sequence *fork = quern_sequence_fork(history->sequences[other], &error);
        assert_ok(fork);
        quern_sequence_free(*sequence);
        *sequence = fork;
        history->expected[index] = history->expected[other];
        break;
    }
    case 1: {
        size_t wanted = *count - min_size(*count, below(history, 2 * PAGE_POSITIONS));
        *count = quern_sequence_keep_prefix(*sequence, history->expected[index].tokens, wanted);
        assert_true(*count == wanted || (*count == 0 && !history->model->info.rewinds));
        break;
    }
    case 2:
        assert_ok(quern_sequence_save(*sequence, "state", &error));
        history->expected[SEQUENCES] = history->expected[index];
        break;
    case 3:
        assert_ok(quern_sequence_restore(*sequence, "state", &error));
        history->expected[index] = history->expected[SEQUENCES];
        break;
    default:
        grow(history, below(history, 2) ? 3 : PAGE_POSITIONS);
    }
}

static bool agrees_with_a_replay(struct history *history, size_t index) {
    size_t count = history->expected[index].count;
    quern_token *tokens = history->expected[index].tokens;
    tokens[count] = 1;
    logit_row *expected = logits_alone(history->model, history->options, tokens, count + 1);
    struct session fork = fork_of((struct session){history->context, history->sequences[index]});
    bool agrees = sequence_reusable(fork.sequence, text_content(tokens, count + 1)) == count &&
                  feed(fork, tokens + count, 1) &&
                  same_bits(quern_logits(history->context, 0), expected[count]);
    quern_sequence_free(fork.sequence);
    test_free(expected);
    return agrees;
}

static void run_history(struct history *history, unsigned seed) {
    history->random = seed;
    history->context = quern_context_new(history->model, &history->options, &error);
    assert_ok(history->context);
    for (size_t i = 0; i < SEQUENCES; i++)
        assert_ok((history->sequences[i] = quern_sequence_new(history->context, &error)));
    assert_ok(quern_sequence_save(history->sequences[0], "state", &error));
    for (int done = 1; done <= ACTIONS; done++) {
        act(history);
        for (size_t i = 0; done % (ACTIONS / 2) == 0 && i < SEQUENCES; i++)
            if (!agrees_with_a_replay(history, i))
                fail_msg("sequence %zu is wrong after %d actions", i, done);
    }
    for (size_t i = 0; i < SEQUENCES; i++)
        quern_sequence_free(history->sequences[i]);
    for (size_t kind = 0; kind < MAX_KV_CACHES; kind++)
        assert_int_equal(pages_used(&history->context->pools[kind]), 0);
    quern_context_free(history->context);
}

static void only_the_tokens_matter(void **state) {
    static unsigned seed;
    struct recipe recipe = recipe_of(state);
    quern_model *model = tiny_model(recipe, (quern_model_options){.threads = 1});
    for (int i = 0; i < SEEDS; i++) {
        print_message("seed %u\n", ++seed);
        run_history(&(struct history){model, .options = tiny_options(recipe, 40)}, seed);
    }
    quern_model_free(model);
}

int main(void) {
    const struct CMUnitTest tests[] = {WITH_EACH_KIND(only_the_tokens_matter)};
    return RUN_IN_SCRATCH(tests);
}
