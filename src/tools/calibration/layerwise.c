#include "tools/calibration/layerwise.h"

#include "model/quantize/recipe_rules.h"
#include "model/quantize/type_view.h"
#include "tools/calibration/measurement.h"
#include "tools/calibration/rounding.h"

#define TASK "calibrating"

struct layerwise {
    const struct calibration *calibration;
    const struct journal *journal;
    const struct tensor *floats;
    struct tensor *working; /* those that are done, and the floats of the rest */
    struct stage reference;
    struct activations reference_rows, working_rows;
    bool reference_has_advanced;
};

/* One matrix of a tensor. With no Hessian, it is quantized as it is without calibration. */
struct matrix_job {
    const struct tensor *planned;
    const struct factored_hessian *hessian;
    bool drifts_are_inputs;
    size_t first_row, rows;
    uint8_t *bytes; /* of the whole tensor */
};

static bool quantize_band(void *argument, size_t band, int thread, quern_error *error) {
    (void)thread;
    const struct matrix_job *job = argument;
    const struct tensor *planned = job->planned;
    size_t first = job->first_row + band * ROUNDING_ROWS, columns = planned->shape[0];
    size_t rows = min_size(ROUNDING_ROWS, job->rows - band * ROUNDING_ROWS);
    uint8_t *bytes = job->bytes + first * tensor_row_bytes(planned);
    if (!job->hessian)
        return planned->read(planned, first, rows, bytes, error);
    float *weights = mem_alloc(rows, columns * sizeof(float), error);
    bool ok = weights && type_view_read_floats(planned, first, rows, weights, error) &&
              round_rows(&(struct rounding){.type = planned->type,
                                            .hessian = job->hessian,
                                            .weights = weights,
                                            .rows = rows,
                                            .drifts_are_inputs = job->drifts_are_inputs,
                                            .first_output = first,
                                            .unit = tensor_scale(planned, first)},
                         bytes, error);
    free(weights);
    return ok;
}

static bool is_calibrated(const struct layerwise *run, size_t index) {
    const struct tensor *planned = &run->calibration->checkpoint->tensors[index];
    return planned->type->unpack && planned->type != run->floats[index].type;
}

static bool is_due(const struct layerwise *run, size_t index) {
    return is_calibrated(run, index) && !journal_has(run->journal, run->floats[index].name);
}

/* Quantizes one expert's matrices, or all that a plain site has. Those that group their columns
 * alike share one factoring. */
static bool quantize_matrices(const struct layerwise *run, const struct site *site, size_t matrix,
                              uint8_t *const *bytes, quern_error *error) {
    struct hessian *hessian = &site->hessians[matrix];
    struct pool *pool = run->calibration->pool;
    struct factored_hessian factored = {0};
    bool ok = true;
    for (size_t i = 0; ok && i < site->tensor_count; i++) {
        const struct tensor *planned = &run->calibration->checkpoint->tensors[site->tensors[i]];
        if (!bytes[i])
            continue;
        struct column_grouping grouping = grouping_for(planned->type);
        if (hessian->count && (grouping.size != factored.grouping.size ||
                               grouping.keeps_order != factored.grouping.keeps_order)) {
            factored_hessian_free(&factored);
            ok = site_factor(site, matrix, pool, grouping, &factored, error) ||
                 FAIL_IN(error, "tensor %s", planned->name);
        }
        size_t rows = tensor_rows(planned) / site->matrices;
        struct matrix_job job = {.planned = planned,
                                 .hessian = hessian->count ? &factored : NULL,
                                 .drifts_are_inputs = site->residual_scale == 0,
                                 .first_row = matrix * rows,
                                 .rows = rows,
                                 .bytes = bytes[i]};
        ok = ok && pool_try(pool, quantize_band, &job, divide_up(rows, ROUNDING_ROWS), error);
    }
    factored_hessian_free(&factored);
    hessian_free(hessian);
    return ok;
}

static bool quantize_site(const struct layerwise *run, const struct site *site,
                          quern_error *error) {
    const struct tensor *planned = run->calibration->checkpoint->tensors;
    uint8_t *bytes[MAX_MATMULS] = {0};
    bool ok = true;
    for (size_t i = 0; ok && i < site->tensor_count; i++)
        if (is_due(run, site->tensors[i]))
            ok = (bytes[i] = mem_alloc(tensor_bytes(&planned[site->tensors[i]]), 1, error)) != NULL;
    for (size_t matrix = 0; ok && matrix < site->matrices; matrix++)
        ok = quantize_matrices(run, site, matrix, bytes, error);
    for (size_t i = 0; i < site->tensor_count; i++) {
        const struct tensor *tensor = &planned[site->tensors[i]];
        ok = ok && (!bytes[i] || journal_write(run->journal, tensor->name, bytes[i],
                                               tensor_bytes(tensor), error));
        free(bytes[i]);
    }
    return ok;
}

static bool any_tensor(const struct layerwise *run, const struct site *sites, size_t count,
                       bool (*test)(const struct layerwise *run, size_t index)) {
    for (const struct site *site = sites; site < sites + count; site++)
        for (size_t i = 0; i < site->tensor_count; i++)
            if (test(run, site->tensors[i]))
                return true;
    return false;
}

static bool measure(struct layerwise *run, struct measurement measurement, bool is_last,
                    quern_error *error) {
    const struct site *first = measurement.sites;
    struct stage working;
    measurement.model =
        (struct measured_model){.stage = &working, .activations = &run->working_rows};
    /* The two models route tokens to different experts, so those have no drift to measure. */
    if (first->matrices == 1 && !first->is_tied) {
        measurement.reference = (struct measured_model){
            .stage = &run->reference, .activations = &run->reference_rows, .advances = is_last};
        measurement.writer = first->residual_scale != 0 ? &run->floats[first->tensors[0]] : NULL;
        run->reference_has_advanced = is_last;
    }
    bool ok = stage_open(&working, run->calibration, run->working, run->reference.span, error) &&
              measure_sites(&measurement, error);
    stage_close(&working);
    return ok;
}

static bool adopt_results(struct layerwise *run, const struct site *site, quern_error *error) {
    struct checkpoint *checkpoint = run->calibration->checkpoint;
    for (const size_t *index = site->tensors; index < site->tensors + site->tensor_count; index++) {
        if (!is_calibrated(run, *index))
            continue;
        if (!journal_attach(run->journal, checkpoint, &checkpoint->tensors[*index], error))
            return false;
        run->working[*index] = checkpoint->tensors[*index];
    }
    return true;
}

/* A pass for each site would make a stage of several layers take the square of their number. So
 * such a stage has as many passes as one layer would, and each serves several sites. */
static bool quantize_sites(struct layerwise *run, struct site *sites, size_t count,
                           quern_error *error) {
    size_t step = run->reference.span.end - run->reference.span.first;
    bool ok = true;
    for (size_t first = 0; ok && first < count; first += step) {
        size_t end = min_size(first + step, count);
        struct measurement measurement = {.sites = sites + first,
                                          .site_count = end - first,
                                          .task = TASK,
                                          .first_share = (double)first / (double)count,
                                          .end_share = (double)end / (double)count};
        if (any_tensor(run, sites + first, end - first, is_due))
            ok = measure(run, measurement, end == count, error);
        for (size_t i = first; ok && i < end; i++)
            ok = quantize_site(run, &sites[i], error) && adopt_results(run, &sites[i], error);
    }
    return ok;
}

static bool quantize_stage(struct layerwise *run, struct stage_span span, quern_error *error) {
    struct site_list list = {0};
    struct stage working = {0};
    run->reference_has_advanced = false;
    bool ok = stage_open(&run->reference, run->calibration, run->floats, span, error) &&
              (span.kind == STAGE_EMBEDDING || sites_find(&run->reference, &list, error));
    size_t count = 0;
    for (size_t i = 0; ok && i < list.count; i++)
        if (any_tensor(run, &list.sites[i], 1, is_calibrated)) {
            struct site site = list.sites[i];
            list.sites[i] = list.sites[count];
            list.sites[count++] = site;
        }
    ok = ok && quantize_sites(run, list.sites, count, error) &&
         (run->reference_has_advanced ||
          stage_advance_all(&run->reference, &run->reference_rows, error));
    site_list_free(&list);
    stage_close(&run->reference);
    ok = ok && (span.kind == STAGE_OUTPUT ||
                (stage_open(&working, run->calibration, run->working, span, error) &&
                 stage_advance_all(&working, &run->working_rows, error)));
    stage_close(&working);
    report_stage(run->calibration, TASK, span, 1);
    return ok;
}

bool quantize_layerwise(const struct calibration *calibration, const struct tensor *floats,
                        const struct journal *journal, quern_error *error) {
    const struct checkpoint *checkpoint = calibration->checkpoint;
    const struct model_config *config = &calibration->config;
    struct layerwise run = {.calibration = calibration,
                            .journal = journal,
                            .floats = floats,
                            .working = calibration_snapshot(calibration, error)};
    /* An embedding that is only looked up is quantized from the start. */
    for (size_t i = 0; run.working && i < checkpoint->tensor_count; i++)
        if (!recipe_is_embedding(&floats[i]) || recipe_is_output(checkpoint, &floats[i]))
            run.working[i] = floats[i];
    bool ok =
        run.working &&
        activations_new(&run.reference_rows, config, &calibration->text, SIZE_MAX, SIZE_MAX,
                        error) &&
        activations_new(&run.working_rows, config, &calibration->text, SIZE_MAX, SIZE_MAX, error);
    for (struct stage_span span = {0}; ok && span.kind != NO_STAGE; span = next_span(config, span))
        ok = quantize_stage(&run, span, error);
    free(run.working);
    activations_free(&run.reference_rows);
    activations_free(&run.working_rows);
    return ok;
}
