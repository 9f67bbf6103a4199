#include "tools/calibration/measurement.h"

#include "backend/cpu/isa.h"
#include "backend/cpu/kernels.h"
#include "tools/statistics.h"

#include <math.h>

/* A few tokens, such as the first, have inputs hundreds of times the rest, and would be all that
 * counted. So no input counts as longer than this many times the median. */
#define MAX_LENGTH 10.0f
/* Likewise for a token's drift, which is otherwise huge where its residual stream is. */
#define MAX_DRIFT 2.0f

struct measurer {
    const struct measurement *measurement;
    struct pool *pool;
    struct dense inputs;                   /* room for any site's */
    struct dense input_drifts, sum_drifts; /* they first hold the float model's values */
    struct dense writer;                   /* transposed */
    float *weights;                        /* for each token, and then as much room again */
    bool ok;
    quern_error *error;
};

static const struct site *site_shown(const struct measurement *measurement,
                                     const struct stage *stage, const struct matrix_input *input) {
    for (size_t i = 0; i < measurement->site_count; i++)
        if (measurement->sites[i].call == stage->runner.forward.call)
            return measurement->sites[i].role == input->role ? &measurement->sites[i] : NULL;
    return NULL;
}

static const float *residual_row(const struct stage *stage, size_t row) {
    const struct device_context *host = &stage->runner.forward.devices[HOST];
    return host->backend->rows_read(host->rows[HIDDEN], row);
}

static void keep_reference(void *user, const struct matrix_input *input) {
    struct measurer *measurer = user;
    const struct measurement *measurement = measurer->measurement;
    if (site_shown(measurement, measurement->reference.stage, input) != measurement->sites)
        return;
    for (size_t row = 0; row < input->row_count; row++) {
        memcpy(dense_row(measurer->input_drifts, row), input->rows + row * input->columns,
               input->columns * sizeof(float));
        if (measurer->sum_drifts.data)
            memcpy(dense_row(measurer->sum_drifts, row),
                   residual_row(measurement->reference.stage, row),
                   measurer->sum_drifts.columns * sizeof(float));
    }
}

static float length_of(const float *values, size_t count) {
    float sums[16] = {0}, sum = 0;
    size_t whole = count / 16 * 16;
    for (size_t first = 0; first < whole; first += 16)
        for (size_t i = 0; i < 16; i++)
            sums[i] += values[first + i] * values[first + i];
    for (size_t i = 0; i < 16; i++)
        sum += sums[i] + (whole + i < count ? values[whole + i] * values[whole + i] : 0);
    return isnan(sum) ? INFINITY : sqrtf(sum);
}

/* Sets each row's weight, so that none is then longer than `limit` times the median. */
static void limit_lengths(struct dense rows, float limit, float *weights) {
    float *sorted = weights + rows.rows;
    for (size_t row = 0; row < rows.rows; row++)
        weights[row] = sorted[row] = length_of(dense_row(rows, row), rows.columns);
    qsort(sorted, rows.rows, sizeof *sorted, compare_floats);
    limit *= sorted[rows.rows / 2];
    for (size_t row = 0; row < rows.rows; row++)
        weights[row] = weights[row] > limit ? limit / weights[row] : 1;
}

static void weigh_rows(struct dense to, struct dense from, const float *weights) {
    for (size_t row = 0; row < from.rows; row++)
        best_kernels()->scale(dense_row(from, row), from.columns, weights[row], dense_row(to, row));
}

/* For inputs that have been weighted. */
static struct dense find_drifts(const struct measurer *measurer, const struct site *site,
                                struct dense inputs) {
    const struct kernels *kernels = best_kernels();
    struct dense drifts = measurer->input_drifts;
    for (size_t row = 0; row < inputs.rows; row++)
        kernels->blend(dense_row(inputs, row), inputs.columns, -1, measurer->weights[row],
                       dense_row(drifts, row));
    if (measurer->writer.data) {
        drifts = measurer->sum_drifts;
        for (size_t row = 0; row < inputs.rows; row++) {
            float weight = measurer->weights[row] / site->residual_scale;
            kernels->blend(residual_row(measurer->measurement->model.stage, row), drifts.columns,
                           -weight, weight, dense_row(drifts, row));
        }
        dense_multiply_add(measurer->pool, drifts, measurer->input_drifts, measurer->writer,
                           DENSE_WHOLE);
    }
    limit_lengths(drifts, MAX_DRIFT, measurer->weights);
    weigh_rows(drifts, drifts, measurer->weights);
    return drifts;
}

static void add_squares(struct imatrix_entry *entry, size_t matrix, struct dense inputs) {
    float *sums = entry->sums + matrix * entry->columns;
    for (size_t row = 0; row < inputs.rows; row++)
        for (size_t i = 0; i < inputs.columns; i++)
            sums[i] = fmaf(dense_row(inputs, row)[i], dense_row(inputs, row)[i], sums[i]);
    entry->counts[matrix] += (float)inputs.rows;
}

static void add_inputs(void *user, const struct matrix_input *input) {
    struct measurer *measurer = user;
    const struct measurement *measurement = measurer->measurement;
    const struct site *site = site_shown(measurement, measurement->model.stage, input);
    if (!site || !input->row_count || !measurer->ok)
        return;
    struct dense shown = dense_over(input->rows, input->row_count, input->columns);
    struct dense inputs = dense_part(measurer->inputs, 0, 0, shown.rows, shown.columns);
    limit_lengths(shown, MAX_LENGTH, measurer->weights);
    weigh_rows(inputs, shown, measurer->weights);
    if (measurement->importance) {
        add_squares(&measurement->importance[site - measurement->sites], input->expert, inputs);
        return;
    }
    struct dense drifts = {0};
    if (measurement->reference.stage && site == measurement->sites)
        drifts = find_drifts(measurer, site, inputs);
    struct hessian *hessian = &site->hessians[input->expert];
    measurer->ok = site->matrices > 1
                       ? hessian_keep(hessian, measurer->pool, inputs, measurer->error)
                       : hessian_add(hessian, measurer->pool, inputs, drifts, measurer->error);
}

static bool load_writer(struct measurer *measurer, const struct tensor *tensor, size_t length) {
    size_t columns = tensor->shape[0], rows = tensor_rows(tensor);
    float *values = mem_alloc(rows, columns * sizeof(float), measurer->error);
    bool ok = values && dense_new(&measurer->writer, columns, rows, measurer->error) &&
              dense_new(&measurer->sum_drifts, length, rows, measurer->error) &&
              tensor_read_floats(tensor, 0, rows, values, measurer->error);
    if (ok)
        dense_transpose(measurer->pool, measurer->writer, dense_over(values, rows, columns), 1);
    free(values);
    return ok;
}

static bool make_room(struct measurer *measurer) {
    const struct measurement *measurement = measurer->measurement;
    size_t length = measurement->model.activations->length, widest = 0;
    for (size_t i = 0; i < measurement->site_count; i++)
        widest = max_size(widest, measurement->sites[i].hessians->columns);
    if (!(measurer->weights = mem_alloc(2 * length, sizeof(float), measurer->error)) ||
        !dense_new(&measurer->inputs, length, widest, measurer->error))
        return false;
    return !measurement->reference.stage ||
           (dense_new(&measurer->input_drifts, length, measurement->sites->hessians->columns,
                      measurer->error) &&
            (!measurement->writer || load_writer(measurer, measurement->writer, length)));
}

static bool run_chunk(struct measurer *measurer, struct measured_model model, size_t chunk,
                      input_observer *observer, size_t site_count) {
    const struct site *sites = measurer->measurement->sites;
    struct forward *forward = &model.stage->runner.forward;
    bool advances = model.advances && model.stage->span.kind != STAGE_OUTPUT;
    forward->observe_input = observer;
    forward->input_user = measurer;
    forward->first_shown_call = site_count ? sites->call : SIZE_MAX;
    forward->last_call = advances ? 0 : site_count ? sites[site_count - 1].call : 1;
    bool ok = stage_run(model.stage, model.activations, chunk, advances, measurer->error);
    forward->observe_input = NULL;
    forward->first_shown_call = forward->last_call = 0;
    return ok && measurer->ok;
}

bool measure_sites(const struct measurement *measurement, quern_error *error) {
    const struct stage *stage = measurement->model.stage;
    struct measurer measurer = {
        .measurement = measurement, .pool = stage->calibration->pool, .ok = true, .error = error};
    size_t chunks = measurement->model.activations->chunk_count;
    bool ok = make_room(&measurer);
    for (size_t chunk = 0; ok && chunk < chunks; chunk++) {
        double share = (measurement->end_share - measurement->first_share) / (double)chunks;
        report_stage(stage->calibration, measurement->task, stage->span,
                     measurement->first_share + share * (double)chunk);
        ok = (!measurement->reference.stage ||
              run_chunk(&measurer, measurement->reference, chunk, keep_reference, 1)) &&
             run_chunk(&measurer, measurement->model, chunk, add_inputs, measurement->site_count);
    }
    free(measurer.weights);
    dense_free(&measurer.inputs);
    dense_free(&measurer.input_drifts);
    dense_free(&measurer.sum_drifts);
    dense_free(&measurer.writer);
    return ok;
}
