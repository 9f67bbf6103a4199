/* mtp_replay MODEL RATE TOKENS ROUNDS
 * Times replies with the model's MTP head and without it, in turn, and prints a line for each pair:
 * both speeds, the tokens for a step, and the share of judged draft tokens that were right.
 *
 * It stands in for a trained head. All the work of drafting, verifying and sampling is done, but
 * each sampled token is then replaced: with the chance RATE by the head's draft for that position,
 * and otherwise by a token that differs from it. */
#include "engine/speculative/draft.h"
#include "os/clock.h"

#include <stdio.h>
#include <stdlib.h>

enum { PROMPT = 256, MAX_TOKENS = 4096 };

struct replay {
    quern_context *context;
    quern_sampler *sampler;
    double rate;
    size_t end;
    uint64_t random;
    size_t steps, judged, right;
};

static double chance(struct replay *replay) {
    replay->random = replay->random * 6364136223846793005u + 1442695040888963407u;
    return (double)(replay->random >> 11) * 0x1p-53;
}

/* From the whole vocabulary, which makes the head's shortlist grow faster than text does. */
static quern_token any_token(struct replay *replay) {
    return (quern_token)(chance(replay) * (double)replay->context->model->config.vocabulary);
}

static quern_token next_token(struct replay *replay, const struct predictor_record *record) {
    quern_token token = any_token(replay);
    if (record->judged == record->count)
        return token;
    quern_token drafted = record->tokens[record->judged];
    while (token == drafted)
        token = any_token(replay);
    bool is_right = chance(replay) < replay->rate;
    replay->judged++;
    replay->right += is_right;
    return is_right ? drafted : token;
}

static bool generate(struct replay *replay, struct draft *draft, quern_sequence **sequence,
                     quern_token *tokens, quern_error *error) {
    for (size_t count = PROMPT, row = 0; count < replay->end;) {
        quern_sample(replay->sampler, quern_logits(replay->context, row++), tokens, count);
        tokens[count++] = next_token(replay, &draft->records[WORK_MTP]);
        if (draft_confirm(draft, *sequence, tokens, count))
            continue;
        draft_retract(draft, sequence, count - 1);
        const quern_input input = draft_extend(draft, *sequence, tokens, count, replay->end - count,
                                               &(struct step_forecast){.tokens = 1, .yield = 1});
        double started = clock_seconds();
        if (!quern_step(replay->context, &input, 1, error))
            return false;
        drafter_time_step(draft->drafter, 1, input.count, clock_seconds() - started);
        replay->steps++;
        row = 0;
    }
    return true;
}

/* Returns the tokens a second, or 0. Each reply starts with no knowledge of the costs. */
static double time_reply(struct replay *replay, bool drafts, quern_error *error) {
    static quern_token tokens[PROMPT + MAX_TOKENS + QUERN_MAX_DRAFT];
    for (size_t i = 0; i < PROMPT; i++)
        tokens[i] = any_token(replay);
    replay->steps = replay->judged = replay->right = 0;
    struct draft draft = {
        .drafter = quern_drafter_new(replay->context, &(quern_draft_options){.mtp = drafts}, error),
        .sampler = replay->sampler};
    quern_sequence *sequence = draft.drafter ? quern_sequence_new(replay->context, error) : NULL;
    const quern_input prompt = {
        .sequence = sequence, .tokens = tokens, .count = PROMPT, .logit_rows = 1};
    bool ok = sequence && quern_step(replay->context, &prompt, 1, error);
    double started = clock_seconds();
    ok = ok && generate(replay, &draft, &sequence, tokens, error);
    double seconds = clock_seconds() - started;
    draft_release(&draft);
    quern_sequence_free(sequence);
    quern_drafter_free(draft.drafter);
    return ok ? (double)(replay->end - PROMPT) / seconds : 0;
}

int main(int argc, char **argv) {
    size_t length = argc == 5 ? strtoul(argv[3], NULL, 10) : 0;
    if (!length || length > MAX_TOKENS)
        return 2;
    quern_error error = {.message = "the model has no MTP head"};
    quern_model *model = quern_model_open(argv[1], &(quern_model_options){.use_mtp = true}, &error);
    struct replay replay = {.rate = strtod(argv[2], NULL), .end = PROMPT + length, .random = 1};
    if (model && model->mtp && (replay.context = quern_context_new(model, NULL, &error)))
        replay.sampler = quern_sampler_new(model, &model->sampling, &error);
    bool ok = replay.sampler != NULL;
    for (size_t round = strtoul(argv[4], NULL, 10); ok && round; round--) {
        double plain = time_reply(&replay, false, &error);
        double drafted = plain > 0 ? time_reply(&replay, true, &error) : 0;
        if ((ok = drafted > 0))
            printf("plain %.1f drafted %.1f ratio %.3f yield %.2f acceptance %.3f\n", plain,
                   drafted, drafted / plain, (double)length / (double)replay.steps,
                   (double)replay.right / (double)replay.judged);
    }
    if (!ok)
        fprintf(stderr, "%s\n", error.message);
    quern_sampler_free(replay.sampler);
    quern_context_free(replay.context);
    quern_model_free(model);
    return ok ? 0 : 1;
}
