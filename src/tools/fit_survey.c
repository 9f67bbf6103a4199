#include "tools/fit_survey.h"

#include "model/load/source.h"
#include "model/model.h"
#include "model/quantize/recipe.h"
#include "model/vision/source.h"
#include "tools/read_speeds.h"

#include <stdio.h>

static const char *const usual_recipes[] = {"F16",    "Q8_0", "Q6_K",   "Q5_K_M", "Q4_K_M",
                                            "Q4_K_S", "Q4_0", "IQ4_XS", "Q3_K_M", "Q2_K"};

static bool add_variant(const struct checkpoint *checkpoint, const char *name,
                        const struct fit_request *request, struct fit_survey *survey,
                        quern_error *error) {
    struct fit_variant *variant = &survey->variants[survey->variant_count++];
    snprintf(variant->name, sizeof variant->name, "%s", name);
    return fit_checkpoint(checkpoint, request, &variant->fit, error);
}

/* Each recipe starts from the published types, since it leaves some tensors as they are. */
static bool add_recipes(struct checkpoint *checkpoint, const struct fit_request *request,
                        struct fit_survey *survey, quern_error *error) {
    size_t size = checkpoint->tensor_count * sizeof(struct tensor);
    struct tensor *published = checkpoint_alloc(checkpoint, size, error);
    bool ok = published && (survey->variants = mem_alloc(COUNT_OF(usual_recipes),
                                                         sizeof *survey->variants, error));
    if (ok)
        memcpy(published, checkpoint->tensors, size);
    for (size_t i = 0; ok && i < COUNT_OF(usual_recipes); i++) {
        struct recipe_options recipe = {
            .name = usual_recipes[i], .allow_requantize = true, .types_only = true};
        memcpy(checkpoint->tensors, published, size);
        ok = recipe_apply(checkpoint, &recipe, error) &&
             add_variant(checkpoint, recipe.name, request, survey, error);
    }
    return ok;
}

/* Only one file's header is fetched. The others' weights differ from its as their sizes do. */
static bool add_files(const struct checkpoint *checkpoint, const struct hub_preview *preview,
                      struct fit_request request, struct fit_survey *survey, quern_error *error) {
    bool ok = (survey->variants = mem_alloc(preview->model_count, sizeof *survey->variants, error));
    for (size_t i = 0; ok && i < preview->model_count; i++) {
        request.extra_weights = (double)preview->models[i].size - (double)preview->size;
        ok = add_variant(checkpoint, preview->models[i].path, &request, survey, error);
    }
    return ok;
}

static int compare_weights(const void *a, const void *b) {
    uint64_t left = fit_weights(&((const struct fit_variant *)a)->fit);
    uint64_t right = fit_weights(&((const struct fit_variant *)b)->fit);
    return (left < right) - (left > right);
}

static bool add_variants(struct checkpoint *checkpoint, const struct hub_preview *preview,
                         struct fit_request request, struct fit_survey *survey,
                         quern_error *error) {
    /* Another file may lack the head, or have it in another type. */
    quern_model_options options = *request.model;
    options.use_mtp = false;
    request.model = &options;
    request.program = survey->fit.program;
    if (!(preview->size ? add_files(checkpoint, preview, request, survey, error)
                        : add_recipes(checkpoint, &request, survey, error)))
        return false;
    qsort(survey->variants, survey->variant_count, sizeof *survey->variants, compare_weights);
    return true;
}

static bool measure_tower(const struct checkpoint *text, const quern_model_options *options,
                          uint64_t *bytes, quern_error *error) {
    if (options->no_mmproj)
        return true;
    quern_error cause = {0};
    *bytes = projector_tower_bytes(options->mmproj, text, &cause);
    if (!*bytes && options->mmproj)
        report_warning(&options->reporter, "the vision tower is left out: %s", cause.message);
    return may_pass_over(&cause, error);
}

static bool measure_speeds(const struct checkpoint *checkpoint, const struct fit_request *request,
                           struct fit_survey *survey, quern_error *error) {
    const struct paging_plan *plan = &survey->fit.paging;
    return !plan->token_read_bytes ||
           (measure_memory_speed(request->model->threads, &survey->memory_speed, error) &&
            (!request->times_disk || survey->lacks_weights ||
             measure_disk_speed(checkpoint->storage, plan->sizes, &survey->disk_speed, error)));
}

bool fit_survey(const char *source, struct fit_request request, struct fit_survey *survey,
                quern_error *error) {
    const quern_model_options *options = request.model;
    *survey = (struct fit_survey){0};
    if (options->ranks)
        return FAIL(error, "only one process's needs can be fitted; run this without --mpi");
    if (!source_lacks_weights(source, &survey->lacks_weights, error))
        return false;
    struct hub_preview preview = {0};
    struct checkpoint *checkpoint = survey->lacks_weights
                                        ? model_preview_checkpoint(source, options, &preview, error)
                                        : model_open_checkpoint(source, options, error);
    if (!checkpoint)
        return false;
    bool ok = fit_checkpoint(checkpoint, &request, &survey->fit, error) &&
              measure_tower(checkpoint, options, &survey->tower_bytes, error) &&
              measure_speeds(checkpoint, &request, survey, error) &&
              (!survey->lacks_weights || options->quant ||
               add_variants(checkpoint, &preview, request, survey, error));
    checkpoint_free(checkpoint);
    return ok || FAIL_IN(error, "%s", source);
}
