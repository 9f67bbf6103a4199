#include "api/memory.h"

#include "base/memory.h"
#include "engine/context.h"
#include "model/load/offload.h"
#include "model/vision/source.h"

#include <stdio.h>

static double megabytes(uint64_t bytes) {
    return (double)bytes / 1e6;
}

/* As loading will place it. */
static bool place(struct estimator *estimator, const quern_model_options *options,
                  quern_error *error) {
    const struct blueprint *model = estimator->model;
    struct layer_range range = all_layers(&model->config);
    struct device device = {0};
    quern_error reason;
    if (options->gpu_layers && !offload_find_device(options, &device, &reason))
        return FAIL_WITH(error, &reason);
    return estimator_place(
        estimator,
        device.vendor ? offload_place(&model->config, &model->tensors, options, range, &device)
                      : place_on_device(&model->config, range, 0, 0),
        error);
}

/* A double for each column of each matrix, and a float in the result. */
static uint64_t sum_bytes(const struct model_tensors *tensors) {
    uint64_t columns = 0;
    for (size_t i = 0; i < tensors->matrix_count; i++)
        columns += tensors->sources[i]->shape[0] * tensors->sources[i]->shape[2];
    return columns * (sizeof(double) + sizeof(float));
}

/* A tower that may never be needed is no reason to page a model. But a paged one would leave it no
 * room, unless its cache of experts can lend that. A pass takes about half as much as the tower. */
static bool add_tower(const struct model_opening *opening, const struct blueprint *blueprint,
                      const quern_model_options *options, struct memory_request *request,
                      quern_error *error) {
    uint64_t bytes = 0;
    quern_error cause = {0};
    if (!options->no_mmproj &&
        (opening->sees || request->is_served || request->locks || !blueprint->config.experts))
        bytes = projector_tower_bytes(options->mmproj, blueprint->checkpoint, &cause);
    request->image_bytes = bytes + bytes / 2;
    request->sees = opening->sees;
    return may_pass_over(&cause, error);
}

struct context_search {
    const struct estimator *estimator;
    const struct memory_request *request;
    bool may_stream;
};

static bool context_fits(const void *user, struct run_shape shape) {
    const struct context_search *search = user;
    struct memory_request request = *search->request;
    request.context.context = (int32_t)shape.context;
    request.may_cut_context = false;
    struct memory_division division = memory_divide(search->estimator, &request);
    return division.shape.context && (search->may_stream || !division.paging.streamed_bytes);
}

/* The longest -c that would work, up to the one that was asked for; or 0. */
static size_t shorter_context(const struct estimator *estimator,
                              const struct memory_request *request, bool may_stream) {
    const struct context_search search = {
        .estimator = estimator, .request = request, .may_stream = may_stream};
    size_t asked = context_limit(&estimator->model->config, &request->context);
    return longest_context((struct run_shape){.context = asked}, context_fits, &search);
}

static bool refuse(const struct estimator *estimator, const struct memory_request *request,
                   uint64_t least, quern_error *error) {
    char use[48] = "", advice[64] = "";
    size_t context = shorter_context(estimator, request, true);
    if (request->context.context)
        snprintf(use, sizeof use, " with a context of %d tokens", request->context.context);
    if (context)
        snprintf(advice, sizeof advice, "; %zu tokens fit (-c)", context);
    /* A server's margins grow with its budget. */
    least += request->is_served ? (least - request->bytes) / 16 : 0;
    return FAIL(error, "the model needs at least %.0f MB of memory%s (--memory), but has %.0f MB%s",
                sufficient_megabytes(least), use, megabytes(request->bytes), advice);
}

/* Loading warns of streamed layers, once it has timed the disk. */
static void announce(const struct estimator *estimator, const struct memory_request *request,
                     const struct paging_plan *plan, const quern_reporter *reporter) {
    size_t context = plan->streamed_bytes ? shorter_context(estimator, request, false) : 0;
    if (context)
        report_warning(
            reporter,
            "layers are streamed to make room for the context; with -c %zu, none would be",
            context);
    if (plan->expert_bytes && !plan->streamed_bytes)
        report_warning(
            reporter,
            "the model and its context do not fit in %.0f MB, so it is paged: each token "
            "reads up to %.1f MB of experts from the disk",
            megabytes(request->bytes), megabytes(plan->token_read_bytes));
}

/* Measuring the program takes a tokenizer, which a model that easily fits is spared. */
static bool divide(struct estimator *estimator, const quern_model_options *options,
                   struct memory_request *request, struct memory_division *division,
                   quern_error *error) {
    bool is_given = request->bytes != 0;
    if (!is_given)
        request->bytes = default_memory_budget();
    if (request->is_served)
        estimator->program = tokenizer_bytes(estimator->model->config.vocabulary);
    else
        estimator_guess_program(estimator);
    *division = memory_divide(estimator, request);
    if (request->is_served || (!is_given && division->shape.context && !division->paging.is_paged))
        return true;
    /* Loading builds the tokenizer again, and gives its warnings. */
    quern_model_options quiet = *options;
    quiet.reporter = (quern_reporter){0};
    if (!estimator_measure_program(estimator, &quiet, error))
        return false;
    *division = memory_divide(estimator, request);
    return true;
}

bool opening_divide_memory(struct model_opening *opening, const struct blueprint *blueprint,
                           const quern_model_options *options, quern_error *error) {
    struct memory_request request = opening->request;
    struct memory_division *division = &opening->division;
    struct estimator estimator;
    if (opening->fills_context && !request.context.context)
        request.context.context = (int32_t)blueprint->config.context;
    request.locks = options->lock_memory;
    request.extra_bytes += opening->sums_inputs ? sum_bytes(&blueprint->tensors) : 0;
    bool ok = estimator_open(&estimator, blueprint, options, &request.context, error) &&
              place(&estimator, options, error) &&
              estimator_find_head(&estimator, options, &request.context, error) &&
              add_tower(opening, blueprint, options, &request, error);
    estimator.sequences = max_size(opening->sequences, 1);
    estimator.embeds = opening->embeds;
    estimator.logit_rows = max_size(opening->logit_rows, 1);
    ok = ok && divide(&estimator, options, &request, division, error) &&
         (division->shape.context || refuse(&estimator, &request, division->least_bytes, error)) &&
         (!opening->approve || opening->approve(opening, error));
    if (ok) {
        opening->position_bytes = estimate_position_bytes(&estimator);
        opening->omits_head = estimator.head && !division->head_bytes;
        if (opening->omits_head && options->mtp && !options->mtp_is_optional)
            report_warning(&options->reporter,
                           "the MTP head is not used: it does not fit in memory");
        announce(&estimator, &request, &division->paging, &options->reporter);
    }
    estimator_close(&estimator);
    return ok;
}
