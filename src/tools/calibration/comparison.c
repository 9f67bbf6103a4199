#include "tools/calibration/comparison.h"

#include "backend/cpu/softmax.h"

#define SLICE_TOKENS ((size_t)64)

/* The base's predictions for some tokens, and one other model's scores against them. */
struct prediction_slice {
    const struct runner *runner;
    size_t vocabulary;
    float *logits, *probabilities;
    double log_totals[SLICE_TOKENS], divergences[SLICE_TOKENS];
    size_t tops[SLICE_TOKENS];
    bool same_tops[SLICE_TOKENS];
};

static size_t index_of(const float *values, size_t count, float value) {
    size_t i = 0;
    while (i + 1 < count && values[i] != value)
        i++;
    return i;
}

static void keep_base(void *argument, size_t row, int thread) {
    (void)thread;
    struct prediction_slice *slice = argument;
    size_t count = slice->vocabulary;
    float top, *logits = slice->logits + row * count;
    memcpy(logits, runner_result(slice->runner, row), count * sizeof(float));
    slice->log_totals[row] = log_sum_exp(logits, count, &top);
    slice->tops[row] = index_of(logits, count, top);
    exp_shifted(logits, count, (float)slice->log_totals[row], slice->probabilities + row * count);
}

static void score_other(void *argument, size_t row, int thread) {
    (void)thread;
    struct prediction_slice *slice = argument;
    size_t count = slice->vocabulary;
    const float *logits = runner_result(slice->runner, row), *base = slice->logits + row * count;
    const float *probabilities = slice->probabilities + row * count;
    float top, shift = (float)(log_sum_exp(logits, count, &top) - slice->log_totals[row]);
    double sum = 0;
    for (size_t i = 0; i < count; i++)
        sum += probabilities[i] * (base[i] - logits[i] + shift);
    slice->divergences[row] = sum;
    slice->same_tops[row] = index_of(logits, count, top) == slice->tops[row];
}

static bool run_slice(struct prediction_slice *slice, struct compared_model model, pool_task *task,
                      size_t chunk, size_t first, size_t count, quern_error *error) {
    if (!stage_logits(model.stage, model.activations, chunk, first, count, error))
        return false;
    slice->runner = &model.stage->runner;
    pool_run(model.stage->calibration->pool, task, slice, count);
    return true;
}

static bool add_scores(const struct prediction_slice *slice, size_t count,
                       struct fidelity *fidelity, quern_error *error) {
    for (size_t row = 0; row < count; row++) {
        moments_add(&fidelity->divergence, slice->divergences[row]);
        moments_add(&fidelity->same_top, slice->same_tops[row]);
    }
    return isfinite(fidelity->divergence.sum) ||
           FAIL(error, "the model's logits are not finite, so its weights are damaged or overflow");
}

bool compare_predictions(struct compared_model base, struct compared_model *others, size_t count,
                         size_t first, quern_error *error) {
    const struct calibration *calibration = base.stage->calibration;
    size_t vocabulary = calibration->config.vocabulary, length = base.activations->length;
    struct prediction_slice slice = {
        .vocabulary = vocabulary,
        .logits = mem_alloc(2 * SLICE_TOKENS, vocabulary * sizeof(float), error)};
    if (!slice.logits)
        return false;
    slice.probabilities = slice.logits + SLICE_TOKENS * vocabulary;
    bool ok = true;
    for (size_t chunk = 0; ok && chunk < base.activations->chunk_count; chunk++)
        for (size_t row = first; ok && row < length; row += SLICE_TOKENS) {
            size_t rows = min_size(SLICE_TOKENS, length - row);
            ok = run_slice(&slice, base, keep_base, chunk, row, rows, error);
            for (size_t i = 0; ok && i < count; i++)
                ok = run_slice(&slice, others[i], score_other, chunk, row, rows, error) &&
                     add_scores(&slice, rows, &others[i].fidelity, error);
            report_progress(calibration->reporter, "comparing predictions",
                            chunk * length + row + rows, base.activations->chunk_count * length);
        }
    free(slice.logits);
    return ok;
}

/* Leaves the output stage open. */
static bool run_to_output(const struct calibration *calibration, const struct tensor *tensors,
                          const char *task, struct stage *stage, struct activations *activations,
                          quern_error *error) {
    const struct model_config *config = &calibration->config;
    bool ok =
        activations_new(activations, config, &calibration->held_out, SIZE_MAX, SIZE_MAX, error);
    for (struct stage_span span = {0}; ok && span.kind != NO_STAGE;
         span = next_span(config, span)) {
        stage_close(stage);
        ok = stage_open(stage, calibration, tensors, span, error) &&
             stage_advance_all(stage, activations, error);
        report_stage(calibration, task, span, 1);
    }
    return ok;
}

bool compare_held_out(const struct calibration *calibration, const struct tensor *original,
                      struct fidelity *fidelity, quern_error *error) {
    struct stage stages[2] = {0};
    struct activations activations[2] = {0};
    struct compared_model base = {.stage = &stages[0], .activations = &activations[0]};
    struct compared_model result = {.stage = &stages[1], .activations = &activations[1]};
    bool ok =
        run_to_output(calibration, original, "running the original", &stages[0], &activations[0],
                      error) &&
        run_to_output(calibration, calibration->checkpoint->tensors, "running the result",
                      &stages[1], &activations[1], error) &&
        compare_predictions(base, &result, 1, corpus_first_scored(&calibration->held_out), error);
    *fidelity = result.fidelity;
    for (size_t i = 0; i < 2; i++) {
        stage_close(&stages[i]);
        activations_free(&activations[i]);
    }
    return ok;
}
