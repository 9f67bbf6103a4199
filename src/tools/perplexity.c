#include "tools/perplexity.h"

#include "backend/cpu/softmax.h"

#include <string.h>

struct scorer {
    const struct perplexity_run *run;
    quern_sequence *sequence;
    quern_token *tokens; /* the chunk's */
    size_t vocabulary;
    struct moments *losses;
};

static bool score(const struct scorer *scorer, const float *logits, quern_token actual,
                  quern_error *error) {
    const struct perplexity_run *run = scorer->run;
    struct prediction prediction = {
        .logits = logits, .vocabulary = scorer->vocabulary, .actual = actual};
    prediction.log_total = log_sum_exp(logits, scorer->vocabulary, &prediction.max_logit);
    moments_add(scorer->losses, prediction_loss(&prediction));
    return !run->on_prediction || run->on_prediction(run->user, &prediction, error);
}

/* Evaluates a chunk's tokens from `start` up to `end`, in steps of even size. */
static bool evaluate(const struct scorer *scorer, size_t chunk, size_t start, size_t end,
                     bool with_logits, quern_error *error) {
    const struct perplexity_run *run = scorer->run;
    const struct corpus *corpus = run->corpus;
    size_t max = STEP_MAX_TOKENS;
    if (with_logits)
        max = min_size(
            max, max_size(STEP_LOGIT_BYTES / sizeof(float) / scorer->vocabulary, STEP_MIN_ROWS));
    while (start < end) {
        size_t count = divide_up(end - start, divide_up(end - start, max));
        quern_input input = {scorer->sequence, scorer->tokens + start, count,
                             with_logits ? count : 0};
        if (!quern_step(run->context, &input, 1, error))
            return false;
        for (size_t row = 0; row < input.logit_rows; row++) {
            size_t next = start + row + 1;
            if (next > corpus_first_scored(corpus) && next < corpus->chunk_size &&
                !score(scorer, quern_logits(run->context, row), scorer->tokens[next], error))
                return false;
        }
        start += count;
        report_progress(run->reporter, "evaluating", chunk * corpus->chunk_size + start,
                        corpus->chunk_count * corpus->chunk_size);
    }
    return true;
}

static bool score_chunk(const struct scorer *scorer, size_t chunk, quern_error *error) {
    const struct perplexity_run *run = scorer->run;
    const quern_tokenizer *tokenizer = quern_model_tokenizer(run->model);
    size_t size = run->corpus->chunk_size, half = corpus_first_scored(run->corpus);
    memcpy(scorer->tokens, run->corpus->tokens + chunk * size, size * sizeof *scorer->tokens);
    if (quern_tokenizer_adds_bos(tokenizer))
        scorer->tokens[0] = quern_token_bos(tokenizer);
    quern_sequence_keep_prefix(scorer->sequence, scorer->tokens, 0);
    return evaluate(scorer, chunk, 0, half, run->all_logits, error) &&
           evaluate(scorer, chunk, half, size, true, error) &&
           (!run->on_chunk || run->on_chunk(run->user, chunk + 1, *scorer->losses, error));
}

bool perplexity_measure(const struct perplexity_run *run, struct moments *losses,
                        quern_error *error) {
    struct scorer scorer = {.run = run,
                            .sequence = quern_sequence_new(run->context, error),
                            .tokens =
                                mem_alloc(run->corpus->chunk_size, sizeof(quern_token), error),
                            .vocabulary = (size_t)quern_model_describe(run->model)->vocabulary,
                            .losses = losses};
    bool ok = scorer.sequence && scorer.tokens &&
              quern_sequence_set_adapter(scorer.sequence, run->adapter, error);
    for (size_t chunk = 0; ok && chunk < run->corpus->chunk_count; chunk++)
        ok = score_chunk(&scorer, chunk, error);
    quern_sequence_free(scorer.sequence);
    free(scorer.tokens);
    return ok;
}
