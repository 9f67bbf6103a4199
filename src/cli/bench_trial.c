/* Timed as llama-bench times it: arbitrary tokens, logits for a prompt's last token and for each
 * generated one, and no sampling. */
#include "cli/bench_trial.h"

#include "base/machine.h"
#include "base/memory.h"
#include "cli/terminal/report.h"

struct rig {
    const struct trial *trial;
    quern_context *context;
    quern_input *inputs;
    quern_sequence **starts; /* forks at the depth, since not every model can rewind to it */
    quern_token *tokens;     /* sequence i starts at token i, so that no two are alike */
    uint64_t done, total;
};

static bool rig_open(struct rig *rig, quern_error *error) {
    const struct trial *trial = rig->trial;
    int64_t length = (int64_t)trial->depth + trial->prompt + trial->generated;
    if (length > INT32_MAX)
        return FAIL(error, "a test of %lld tokens is too long", (long long)length);
    quern_context_options options = trial->options;
    options.context = (int32_t)length;
    size_t count = (size_t)length + (size_t)trial->sequences;
    if (!(rig->context = quern_context_new(trial->model, &options, error)) ||
        !(rig->inputs = mem_alloc((size_t)trial->sequences, sizeof *rig->inputs, error)) ||
        !(rig->starts = mem_alloc((size_t)trial->sequences, sizeof(quern_sequence *), error)) ||
        !(rig->tokens = mem_alloc(count, sizeof *rig->tokens, error)))
        return false;
    size_t vocabulary = (size_t)quern_model_describe(trial->model)->vocabulary;
    for (size_t i = 0; i < count; i++)
        rig->tokens[i] = (quern_token)(i * 2654435761U % vocabulary);
    for (int32_t i = 0; i < trial->sequences; i++)
        if (!(rig->inputs[i].sequence = quern_sequence_new(rig->context, error)))
            return false;
    return true;
}

static void rig_close(struct rig *rig) {
    for (int32_t i = 0; rig->starts && i < rig->trial->sequences; i++) {
        quern_sequence_free(rig->inputs[i].sequence);
        quern_sequence_free(rig->starts[i]);
    }
    quern_context_free(rig->context);
    free(rig->inputs);
    free((void *)rig->starts);
    free(rig->tokens);
}

/* Adds `count` tokens to every sequence, in steps of at most `stride`. */
static bool advance(struct rig *rig, int32_t count, int32_t stride, quern_error *error) {
    size_t sequences = (size_t)rig->trial->sequences;
    for (size_t left = (size_t)count; left;) {
        size_t step = min_size(left, (size_t)stride), position;
        for (size_t i = 0; i < sequences; i++) {
            quern_sequence *sequence = rig->inputs[i].sequence;
            quern_sequence_tokens(sequence, &position);
            rig->inputs[i] = (quern_input){sequence, rig->tokens + i + position, step, 1};
        }
        if (!quern_step(rig->context, rig->inputs, sequences, error))
            return false;
        left -= step;
        report_progress(&terminal_reporter, "timing", rig->done += step, rig->total);
    }
    return true;
}

static bool return_to_depth(quern_sequence **sequence, quern_sequence **start, quern_error *error) {
    if (*start)
        quern_sequence_free(*sequence);
    else
        *start = *sequence;
    *sequence = quern_sequence_fork(*start, error);
    return *sequence != NULL;
}

static bool time_once(struct rig *rig, int32_t generated, double *seconds, quern_error *error) {
    const struct trial *trial = rig->trial;
    for (int32_t i = 0; i < trial->sequences; i++)
        if (!return_to_depth(&rig->inputs[i].sequence, &rig->starts[i], error))
            return false;
    double start = clock_seconds();
    bool ok = advance(rig, trial->prompt, trial->batch, error) && advance(rig, generated, 1, error);
    *seconds = clock_seconds() - start;
    return ok;
}

bool trial_run(const struct trial *trial, double *seconds, quern_error *error) {
    int32_t first_token = trial->generated > 0;
    uint64_t prompt = (uint64_t)trial->prompt;
    struct rig rig = {
        .trial = trial,
        .total = (uint64_t)trial->depth + (trial->warm_up ? prompt + (uint64_t)first_token : 0) +
                 (prompt + (uint64_t)trial->generated) * (uint64_t)trial->repetitions};
    bool ok = rig_open(&rig, error) && advance(&rig, trial->depth, trial->batch, error) &&
              (!trial->warm_up || time_once(&rig, first_token, seconds, error));
    for (int32_t i = 0; ok && i < trial->repetitions; i++)
        ok = time_once(&rig, trial->generated, &seconds[i], error);
    rig_close(&rig);
    return ok;
}
