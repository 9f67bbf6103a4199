#include "tools/state_check.h"

#include "base/memory.h"

#include <string.h>

/* The save falls inside the second page, and the continuation reaches the third. */
enum { SAVED_TOKENS = 120, CONTINUED_TOKENS = 16, SIDES = 2 };

struct side {
    quern_context *context;
    quern_sequence *sequence;
};

static bool feed(const struct side *side, const quern_token *tokens, size_t count,
                 quern_error *error) {
    return quern_step(side->context, &(quern_input){side->sequence, tokens, count, 1}, 1, error);
}

static bool compare_sides(const struct side sides[SIDES], size_t vocabulary, const char *path,
                          struct state_check *result, quern_error *error) {
    size_t limit = (size_t)quern_context_limit(sides[0].context);
    if (limit < 2)
        return FAIL(error, "a context of one token leaves nothing to continue");
    size_t more = min_size(CONTINUED_TOKENS, limit / 2);
    size_t saved = min_size(SAVED_TOKENS, limit - more);
    *result = (struct state_check){saved, more};
    quern_token tokens[SAVED_TOKENS + CONTINUED_TOKENS];
    for (size_t i = 0; i < COUNT_OF(tokens); i++)
        tokens[i] = (quern_token)((i + 1) * 7919 % vocabulary);
    if (!feed(&sides[0], tokens, saved, error) ||
        !quern_sequence_save(sides[0].sequence, path, error) ||
        !quern_sequence_restore(sides[1].sequence, path, error))
        return false;
    for (size_t i = saved; i < saved + more; i++) {
        if (!feed(&sides[0], tokens + i, 1, error) || !feed(&sides[1], tokens + i, 1, error))
            return false;
        const void *expected = quern_logits(sides[0].context, 0);
        if (memcmp(quern_logits(sides[1].context, 0), expected, vocabulary * sizeof(float)) != 0)
            return FAIL(error, "the restored state gives other logits at position %zu", i);
    }
    return true;
}

bool check_saved_state(quern_model *model, const quern_context_options *options, const char *path,
                       struct state_check *result, quern_error *error) {
    if (quern_model_describe(model)->is_encoder)
        return FAIL(error, "a %s model keeps no state between texts, so there is none to check",
                    quern_model_describe(model)->architecture);
    struct side sides[SIDES] = {0};
    bool ok = true;
    for (struct side *side = sides; ok && side < sides + SIDES; side++) {
        side->context = quern_context_new(model, options, error);
        side->sequence = side->context ? quern_sequence_new(side->context, error) : NULL;
        ok = side->sequence != NULL;
    }
    ok = ok &&
         compare_sides(sides, (size_t)quern_model_describe(model)->vocabulary, path, result, error);
    for (struct side *side = sides; side < sides + SIDES; side++) {
        quern_sequence_free(side->sequence);
        quern_context_free(side->context);
    }
    return ok;
}
