/* Timed as llama-bench times it: arbitrary tokens, logits for a prompt's last token and for each
 * generated one, and no sampling. */
#include "cli/commands/bench/trial.h"

#include "base/memory.h"
#include "cli/terminal/report.h"
#include "os/clock.h"

struct bench_run {
    const struct bench_trial *trial;
    quern_context *context;
    quern_input *inputs;
    quern_sequence **starts; /* forks at the depth, since not every model can rewind to it */
    quern_token *tokens;     /* sequence i starts at token i, so that no two are alike */
    size_t count;
    uint64_t done, total;
};

/* Each repetition has new ones, or a paged model would find its experts in memory. */
static void draw_tokens(struct bench_run *run) {
    size_t vocabulary = (size_t)quern_model_describe(run->trial->model)->vocabulary;
    for (size_t i = 0; i < run->count; i++)
        run->tokens[i] = (quern_token)((*run->trial->drawn)++ * 2654435761U % vocabulary);
}

static bool bench_run_open(struct bench_run *run, quern_error *error) {
    const struct bench_trial *trial = run->trial;
    int64_t length = (int64_t)trial->depth + trial->prompt + trial->generated;
    if (length > INT32_MAX)
        return FAIL(error, "a test of %lld tokens is too long", (long long)length);
    quern_context_options options = trial->options;
    options.context = (int32_t)length;
    run->count = (size_t)length + (size_t)trial->sequences;
    if (!(run->context = quern_context_new(trial->model, &options, error)) ||
        !(run->inputs = mem_alloc((size_t)trial->sequences, sizeof *run->inputs, error)) ||
        !(run->starts = mem_alloc((size_t)trial->sequences, sizeof(quern_sequence *), error)) ||
        !(run->tokens = mem_alloc(run->count, sizeof *run->tokens, error)))
        return false;
    draw_tokens(run);
    for (int32_t i = 0; i < trial->sequences; i++)
        if (!(run->inputs[i].sequence = quern_sequence_new(run->context, error)))
            return false;
    return true;
}

static void bench_run_close(struct bench_run *run) {
    for (int32_t i = 0; run->starts && i < run->trial->sequences; i++) {
        quern_sequence_free(run->inputs[i].sequence);
        quern_sequence_free(run->starts[i]);
    }
    quern_context_free(run->context);
    free(run->inputs);
    free((void *)run->starts);
    free(run->tokens);
}

/* Adds `count` tokens to every sequence, in steps of at most `stride`. */
static bool advance(struct bench_run *run, int32_t count, int32_t stride, quern_error *error) {
    size_t sequences = (size_t)run->trial->sequences;
    for (size_t left = (size_t)count; left;) {
        size_t step = min_size(left, (size_t)stride), position;
        for (size_t i = 0; i < sequences; i++) {
            quern_sequence *sequence = run->inputs[i].sequence;
            quern_sequence_tokens(sequence, &position);
            run->inputs[i] = (quern_input){sequence, run->tokens + i + position, step, 1};
        }
        if (!quern_step(run->context, run->inputs, sequences, error))
            return false;
        left -= step;
        report_progress(&terminal_reporter, "timing", run->done += step, run->total);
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

static bool time_once(struct bench_run *run, int32_t generated, double *seconds,
                      quern_error *error) {
    const struct bench_trial *trial = run->trial;
    for (int32_t i = 0; i < trial->sequences; i++)
        if (!return_to_depth(&run->inputs[i].sequence, &run->starts[i], error))
            return false;
    draw_tokens(run);
    double start = clock_seconds();
    bool ok = advance(run, trial->prompt, trial->batch, error) && advance(run, generated, 1, error);
    *seconds = clock_seconds() - start;
    return ok;
}

bool trial_run(struct bench_trial *trial, double *seconds, quern_error *error) {
    int32_t first_token = trial->generated > 0;
    uint64_t prompt = (uint64_t)trial->prompt;
    struct bench_run run = {
        .trial = trial,
        .total = (uint64_t)trial->depth + (trial->warm_up ? prompt + (uint64_t)first_token : 0) +
                 (prompt + (uint64_t)trial->generated) * (uint64_t)trial->repetitions};
    bool ok = bench_run_open(&run, error) && advance(&run, trial->depth, trial->batch, error) &&
              (!trial->warm_up || time_once(&run, first_token, seconds, error));
    uint64_t read_before = quern_model_bytes_read(trial->model);
    for (int32_t i = 0; ok && i < trial->repetitions; i++)
        ok = time_once(&run, trial->generated, &seconds[i], error);
    trial->read_bytes = quern_model_bytes_read(trial->model) - read_before;
    bench_run_close(&run);
    return ok;
}
