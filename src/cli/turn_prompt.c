/* Evaluates what is new in a prompt. */
#include "cli/turn.h"
#include "os/clock.h"

/* Keeps as much of the prompt as the sequence or its checkpoint holds, and says how much. */
static size_t resume(struct generator *generator, const quern_token *prompt, size_t count) {
    quern_sequence *spare = generator->checkpoint;
    size_t held = quern_sequence_keep_prefix(generator->sequence, prompt, count);
    size_t held_by_spare = spare ? quern_sequence_keep_prefix(spare, prompt, count) : 0;
    if (held_by_spare > held) {
        spare = generator->sequence;
        generator->sequence = generator->checkpoint;
    }
    quern_sequence_free(spare);
    generator->checkpoint = NULL;
    return max_size(held, held_by_spare);
}

/* Evaluates a prompt of `count` tokens as far as `end`. */
static bool read_to(struct generator *generator, const quern_token *prompt, size_t end,
                    size_t count, struct turn *turn, quern_error *error) {
    size_t stride = (size_t)context_options_of(&generator->settings->context).micro_batch;
    /* The pipeline of several ranks empties after each step. */
    if (generator->settings->model.options.ranks)
        stride = (size_t)generator->settings->context.batch;
    double start = clock_seconds();
    for (size_t done = turn->reused + turn->evaluated; done < end && !*turn->interrupted;) {
        report_progress(&terminal_reporter, "reading the prompt", done, count);
        size_t step = min_size(end - done, stride);
        quern_input input = {generator->sequence, prompt + done, step, done + step == count};
        if (!quern_step(generator->context, &input, 1, error))
            return false;
        done += step;
        turn->evaluated += step;
    }
    report_progress(&terminal_reporter, "reading the prompt", count, count);
    turn->prompt_seconds += clock_seconds() - start;
    return true;
}

/* The last token is evaluated even if it is in the cache, for its logits. A model that cannot go
 * back is therefore saved, and gets its checkpoint, before that token. */
bool turn_read_prompt(struct generator *generator, const quern_token *prompt, size_t count,
                      struct turn *turn, quern_error *error) {
    bool rewinds = quern_model_describe(generator->model)->rewinds;
    size_t lasting = rewinds ? count : count - 1;
    size_t held = resume(generator, prompt, lasting);
    turn->reused = quern_sequence_keep_prefix(generator->sequence, prompt, count - 1);
    if (!read_to(generator, prompt, lasting, count, turn, error))
        return false;
    bool is_worth_saving = !generator->has_prompted && turn->reused + turn->evaluated > held;
    generator->has_prompted = true;
    return (!is_worth_saving || generator_save_cache(generator, error)) &&
           (rewinds || (generator->checkpoint = quern_sequence_fork(generator->sequence, error))) &&
           read_to(generator, prompt, count, count, turn, error);
}
