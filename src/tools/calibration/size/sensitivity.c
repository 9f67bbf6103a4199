#include "tools/calibration/size/sensitivity.h"

#include "model/quantize/importance.h"
#include "model/quantize/recipe_rules.h"
#include "model/quantize/type_view.h"
#include "tools/calibration/comparison.h"
#include "tools/calibration/measurement.h"

#define TASK "probing tensors"
#define PROBE_TYPE TYPE_Q4_0
#define MAX_PASSES ((size_t)8)
#define HESSIAN_CHUNKS ((size_t)16)
/* All probes read the same tokens, so that how hard those are favours no tensor. Together they read
 * about so many, which keeps the time in proportion to the model's. */
#define ALL_PROBES_TOKENS ((size_t)96 << 10)
#define PROBE_LENGTH ((size_t)64)

struct tensor_probe {
    size_t tensor;
    struct tensor quantized;
    struct activations activations;
    double ratios[CANDIDATE_TYPES];
};

struct prober {
    const struct calibration *calibration;
    const struct imatrix *imatrix;
    struct sensitivity *sensitivities;
    struct tensor *tensors; /* the checkpoint's, but for the one in a probe */
    struct stage stage;
    struct activations for_hessians, base;
    struct tensor_probe *probes; /* a tied embedding has two */
    size_t probe_count;
};

static bool open_with(struct prober *prober, const struct tensor_probe *probe, struct stage *stage,
                      quern_error *error) {
    prober->tensors[probe->tensor] = probe->quantized;
    bool ok = stage_open(stage, prober->calibration, prober->tensors, prober->stage.span, error);
    prober->tensors[probe->tensor] = prober->calibration->checkpoint->tensors[probe->tensor];
    return ok;
}

static bool start_probe(struct prober *prober, size_t index, const struct site *site,
                        quern_error *error) {
    struct checkpoint *checkpoint = prober->calibration->checkpoint;
    const struct tensor *tensor = &checkpoint->tensors[index];
    struct tensor_probe *probe = &prober->probes[prober->probe_count++];
    *probe = (struct tensor_probe){.tensor = index, .quantized = *tensor};
    const float *importance = NULL;
    struct stage stage = {0};
    bool ok = (!site || importance_of(checkpoint, tensor, prober->imatrix, &importance, error)) &&
              type_view_install(checkpoint, &probe->quantized, type_by_id(PROBE_TYPE), importance,
                                error) &&
              estimate_type_errors(prober->calibration->pool, site, tensor, &probe->quantized,
                                   probe->ratios, error) &&
              activations_copy(&probe->activations, &prober->base, error) &&
              (prober->stage.span.kind == STAGE_OUTPUT ||
               (open_with(prober, probe, &stage, error) &&
                stage_advance_all(&stage, &probe->activations, error)));
    stage_close(&stage);
    return ok;
}

static bool is_in_stage(const struct stage *stage, const struct model_tensor *use) {
    if (role_is_per_layer(use->role))
        return stage->span.kind == STAGE_LAYERS && use->layer >= stage->span.first &&
               use->layer < stage->span.end;
    if (stage->span.kind == STAGE_EMBEDDING)
        return role_traits[use->role].scope == BEFORE_LAYERS;
    return stage->span.kind == STAGE_OUTPUT &&
           use->role == (stage->blueprint.tensors.is_tied ? ROLE_EMBEDDING : ROLE_OUTPUT);
}

/* Of the stage's tensors that are in these sites, or with NULL in none. */
static bool start_probes(struct prober *prober, const struct site_list *list,
                         const struct site *sites, size_t count, quern_error *error) {
    const struct model_tensors *tensors = &prober->stage.blueprint.tensors;
    size_t last = SIZE_MAX; /* the parts of a fused tensor are neighbours */
    for (size_t i = 0; i < tensors->matrix_count; i++) {
        if (!is_in_stage(&prober->stage, &tensors->uses[i]))
            continue;
        size_t index = stage_tensor_index(&prober->stage, &tensors->uses[i]);
        const struct site *site = site_of(list, index);
        bool is_due = sites ? site && site >= sites && site < sites + count : !site;
        if (is_due && index != last && prober->sensitivities[index].is_wanted &&
            !start_probe(prober, index, site, error))
            return false;
        last = index;
    }
    return true;
}

/* A stage of several layers takes a few passes, so as not to hold all its Hessians at once. */
static bool probe_sites(struct prober *prober, const struct site_list *list, quern_error *error) {
    struct stage *stage = &prober->stage;
    size_t passes = min_size(stage->span.end - stage->span.first, MAX_PASSES);
    size_t step = divide_up(list->count, max_size(passes, 1));
    for (size_t first = 0; first < list->count; first += step) {
        size_t count = min_size(step, list->count - first);
        const struct measurement measurement = {.sites = list->sites + first,
                                                .site_count = count,
                                                .model = {.stage = stage,
                                                          .activations = &prober->for_hessians,
                                                          .advances = first + count == list->count},
                                                .task = TASK};
        if (!measure_sites(&measurement, error) ||
            !start_probes(prober, list, measurement.sites, count, error))
            return false;
        for (size_t i = 0; i < count; i++)
            site_forget_inputs(&measurement.sites[i]);
    }
    return list->count || stage_advance_all(stage, &prober->for_hessians, error);
}

static bool probe_stage(struct prober *prober, quern_error *error) {
    struct stage *stage = &prober->stage;
    struct site_list list;
    bool ok = sites_find(stage, &list, error);
    for (size_t i = 0; ok && i < prober->probe_count; i++)
        ok = stage_advance_all(stage, &prober->probes[i].activations, error);
    ok = ok && probe_sites(prober, &list, error) && start_probes(prober, &list, NULL, 0, error) &&
         stage_advance_all(stage, &prober->base, error);
    site_list_free(&list);
    report_stage(prober->calibration, TASK, stage->span, 1);
    return ok;
}

/* The probes from `earlier` on are of the output matrix, of which there is at most one. */
static bool score_probes(struct prober *prober, size_t earlier, quern_error *error) {
    struct compared_model *models = mem_alloc(prober->probe_count, sizeof *models, error);
    struct stage changed = {0};
    for (size_t i = 0; models && i < prober->probe_count; i++)
        models[i] = (struct compared_model){.stage = i < earlier ? &prober->stage : &changed,
                                            .activations = &prober->probes[i].activations};
    bool ok = models &&
              (earlier == prober->probe_count ||
               open_with(prober, &prober->probes[earlier], &changed, error)) &&
              compare_predictions(
                  (struct compared_model){.stage = &prober->stage, .activations = &prober->base},
                  models, prober->probe_count, prober->base.length / 4, error);
    for (size_t i = 0; ok && i < prober->probe_count; i++) {
        struct sensitivity *result = &prober->sensitivities[prober->probes[i].tensor];
        /* Rounding can make a mean that is all but 0 negative. */
        double divergence = fmax(moments_mean(models[i].fidelity.divergence).value, 1e-9);
        result->is_measured = true;
        for (size_t type = 0; type < CANDIDATE_TYPES; type++)
            result->divergences[type] += divergence * prober->probes[i].ratios[type];
    }
    stage_close(&changed);
    free(models);
    return ok;
}

bool measure_sensitivities(const struct calibration *calibration, const struct imatrix *imatrix,
                           struct sensitivity *sensitivities, quern_error *error) {
    const struct model_config *config = &calibration->config;
    size_t max_probes = 1;
    for (size_t i = 0; i < calibration->checkpoint->tensor_count; i++)
        max_probes += sensitivities[i].is_wanted;
    struct prober prober = {.calibration = calibration,
                            .imatrix = imatrix,
                            .sensitivities = sensitivities,
                            .tensors = calibration_snapshot(calibration, error),
                            .probes = mem_alloc(max_probes, sizeof *prober.probes, error)};
    size_t chunks = divide_up(ALL_PROBES_TOKENS, max_probes * PROBE_LENGTH);
    bool ok =
        prober.tensors && prober.probes &&
        activations_new(&prober.for_hessians, config, &calibration->text, HESSIAN_CHUNKS, SIZE_MAX,
                        error) &&
        activations_new(&prober.base, config, &calibration->text, chunks, PROBE_LENGTH, error);
    for (struct stage_span span = {0}; ok && span.kind != NO_STAGE;
         span = next_span(config, span)) {
        size_t earlier = prober.probe_count;
        ok = stage_open(&prober.stage, calibration, prober.tensors, span, error) &&
             probe_stage(&prober, error) &&
             (span.kind != STAGE_OUTPUT || score_probes(&prober, earlier, error));
        stage_close(&prober.stage);
    }
    for (size_t i = 0; i < prober.probe_count; i++)
        activations_free(&prober.probes[i].activations);
    activations_free(&prober.for_hessians);
    activations_free(&prober.base);
    free(prober.probes);
    free(prober.tensors);
    return ok;
}
