#include "tools/fit.h"

#include "base/memory.h"
#include "engine/context.h"
#include "model/load/offload.h"
#include "model/quantize/recipe.h"

#include <math.h>

/* As in llama.cpp, the context shrinks to this before a layer leaves the GPU. */
#define MIN_GPU_CONTEXT 4096
/* For a GPU's driver and kernels, unless it is over an eighth of the memory. */
#define GPU_SPARE_BYTES ((uint64_t)256 << 20)

struct fit_plan {
    struct estimator estimator;
    uint64_t device_memory;
};

static struct memory_needs needs_on_device(const struct fit_plan *plan, struct run_shape shape) {
    struct memory_needs needs = estimate_needs(&plan->estimator, DEVICE, shape);
    needs.program = needs.weights ? min_size(plan->device_memory / 8, GPU_SPARE_BYTES) : 0;
    return needs;
}

static bool fits_on_device(const void *plan, struct run_shape shape) {
    struct memory_needs needs = needs_on_device(plan, shape);
    return memory_total(&needs) <= ((const struct fit_plan *)plan)->device_memory;
}

/* Takes the layers that the options ask for, or else the most that fit beside the shape. */
static bool choose_layers(struct fit_plan *plan, const quern_model_options *options,
                          struct run_shape shape, quern_error *error) {
    struct device device = {0};
    if (options->gpu_layers && !offload_find_device(options, &device, error))
        return false;
    plan->device_memory = device.free_bytes;
    struct estimator *estimator = &plan->estimator;
    const struct model_config *config = &estimator->model->config;
    size_t layers = !device.vendor            ? 0
                    : options->gpu_layers < 0 ? config->layer_count + 1
                                              : (size_t)options->gpu_layers;
    do
        estimator->placement = place_on_device(config, all_layers(config), layers--,
                                               (size_t)options->cpu_expert_layers);
    while (options->gpu_layers == QUERN_GPU_LAYERS_AUTO && !fits_on_device(plan, shape));
    return estimator_place(estimator, estimator->placement, error);
}

static struct budget_cost cost_of(const struct fit_plan *plan, struct memory_request request,
                                  uint64_t bytes) {
    request.bytes = (uint64_t)sufficient_megabytes(bytes) * 1000000;
    return (struct budget_cost){request.bytes,
                                memory_divide(&plan->estimator, &request).paging.token_read_bytes};
}

/* If the context that was asked for does not fit, it finds one that does. */
static void divide(const struct fit_plan *plan, struct memory_request request,
                   struct run_shape asked, struct fit *fit) {
    struct memory_division division = memory_divide(&plan->estimator, &request);
    fit->asked = (struct fitting){asked.context, division.resident, needs_on_device(plan, asked)};
    fit->least = cost_of(plan, request, division.least_bytes);
    if (plan->estimator.model->config.experts && division.unstreamed_bytes < UINT64_MAX)
        fit->unstreamed = cost_of(plan, request, division.unstreamed_bytes);
    request.max_context = longest_context(asked, fits_on_device, plan);
    if (!request.max_context)
        return;
    if (!division.shape.context || request.max_context < asked.context) {
        request.context.context = 0;
        division = memory_divide(&plan->estimator, &request);
    }
    fit->fitted = (struct fitting){division.shape.context, division.needs,
                                   needs_on_device(plan, division.shape)};
    fit->micro_batch = division.shape.micro_batch;
    fit->head_bytes = division.head_bytes;
    fit->paging = division.paging;
}

static bool fit_blueprint(const struct blueprint *model, const struct fit_request *request,
                          struct fit_plan *plan, struct fit *fit, quern_error *error) {
    const quern_model_options *options = request->model;
    const quern_context_options *context = &request->memory.context;
    struct estimator *estimator = &plan->estimator;
    struct run_shape asked = {context_limit(&model->config, context),
                              context->micro_batch ? (size_t)context->micro_batch
                                                   : DEFAULT_MICRO_BATCH};
    struct run_shape min = asked;
    min.context = context->context ? asked.context : min_size(asked.context, MIN_GPU_CONTEXT);
    if (!estimator_open(estimator, model, options, context, error))
        return false;
    estimator->program = request->program;
    estimator->weight_scale = fmax(0, 1 + request->extra_weights / (double)model->tensors.bytes);
    if ((!request->program && !estimator_measure_program(estimator, options, error)) ||
        !choose_layers(plan, options, min, error) ||
        !estimator_find_head(estimator, options, context, error))
        return false;
    *fit = (struct fit){.gpu_layers = layers_on_device(&estimator->placement),
                        .program = estimator->program,
                        .device_memory = plan->device_memory,
                        .architecture = model->config.family->name,
                        .type = recipe_describe(model->checkpoint),
                        .parameters = model->tensors.parameters};
    divide(plan, request->memory, asked, fit);
    return true;
}

bool fit_checkpoint(const struct checkpoint *checkpoint, const struct fit_request *request,
                    struct fit *fit, quern_error *error) {
    struct blueprint model;
    struct fit_plan plan = {0};
    bool ok = blueprint_read(&model, checkpoint, request->model, error) &&
              fit_blueprint(&model, request, &plan, fit, error);
    estimator_close(&plan.estimator);
    blueprint_release(&model);
    return ok;
}
