#include "tools/calibration/survey.h"

#include "tools/calibration/measurement.h"
#include "tools/calibration/rescale.h"

#define TASK "measuring activations"
#define SURVEY_CHUNKS ((size_t)8)

static bool add_entry(const struct calibration *calibration, const struct site *site, size_t tensor,
                      struct imatrix *imatrix, quern_error *error) {
    const char *name = site->is_tied ? "output.weight"
                                     : calibration->checkpoint->tensors[site->tensors[tensor]].name;
    return imatrix_add(imatrix, name, site->hessians->columns, site->matrices, error) != NULL;
}

/* Gives a site's other tensors what was measured for its first. */
static bool share_entry(const struct calibration *calibration, const struct site *site,
                        size_t measured, struct imatrix *imatrix, quern_error *error) {
    const struct imatrix_entry first = imatrix->entries[measured];
    if (!all_finite(first.sums, first.matrices * first.columns))
        return FAIL(error,
                    "the inputs of tensor %s are not finite, so earlier weights are damaged or "
                    "overflow",
                    first.name);
    for (size_t i = 1; i < site->tensor_count; i++) {
        if (!add_entry(calibration, site, i, imatrix, error))
            return false;
        const struct imatrix_entry *entry = &imatrix->entries[imatrix->count - 1];
        memcpy(entry->sums, first.sums, first.matrices * first.columns * sizeof(float));
        memcpy(entry->counts, first.counts, first.matrices * sizeof(float));
    }
    return true;
}

static bool survey_stage(struct stage *stage, const struct activations *activations,
                         const struct tensor *planned, struct imatrix *imatrix,
                         quern_error *error) {
    size_t first = imatrix->count;
    struct site_list list;
    bool ok = sites_find(stage, &list, error);
    for (size_t i = 0; ok && i < list.count; i++)
        ok = add_entry(stage->calibration, &list.sites[i], 0, imatrix, error);
    ok = ok && measure_sites(
                   &(struct measurement){
                       .sites = list.sites,
                       .site_count = list.count,
                       .model = {.stage = stage, .activations = activations, .advances = true},
                       .importance = list.count ? &imatrix->entries[first] : NULL,
                       .task = TASK,
                       .end_share = 1},
                   error);
    for (size_t i = 0; ok && i < list.count; i++)
        ok = share_entry(stage->calibration, &list.sites[i], first + i, imatrix, error);
    if (ok && planned && stage->span.kind == STAGE_LAYERS)
        ok = rescale_stage(stage, &list, planned, imatrix, error);
    site_list_free(&list);
    return ok;
}

bool survey_model(const struct calibration *calibration, const struct tensor *planned,
                  struct imatrix *imatrix, quern_error *error) {
    const struct model_config *config = &calibration->config;
    struct activations activations;
    bool ok =
        activations_new(&activations, config, &calibration->text, SURVEY_CHUNKS, SIZE_MAX, error);
    for (struct stage_span span = {0}; ok && span.kind != NO_STAGE;
         span = next_span(config, span)) {
        struct stage stage;
        ok = stage_open(&stage, calibration, calibration->checkpoint->tensors, span, error) &&
             survey_stage(&stage, &activations, planned, imatrix, error);
        stage_close(&stage);
        report_stage(calibration, TASK, span, 1);
    }
    activations_free(&activations);
    return ok;
}
