/* quern.h's models. */
#include "api/model.h"

#include "base/options.h"
#include "engine/context.h"
#include "engine/pipeline/ranks.h"
#include "model/mtp/mtp.h"
#include "model/vision/vision.h"

#include <stdlib.h>

const char *quern_version(void) {
    return QUERN_VERSION;
}

void quern_free(void *memory) {
    free(memory);
}

static quern_model *load(const struct checkpoint *checkpoint, const quern_model_options *options,
                         struct model_opening *opening, quern_error *error) {
    struct blueprint blueprint;
    bool ok = blueprint_read(&blueprint, checkpoint, options, error) &&
              opening_divide_memory(opening, &blueprint, options, error);
    blueprint.host_limit = opening->division.host_limit;
    quern_model *model =
        ok ? model_load_range(&blueprint, options, all_layers(&blueprint.config), error) : NULL;
    blueprint_release(&blueprint);
    if (model) {
        const struct paging_plan *plan = &model->paging;
        model->allowance = opening->division.allowance;
        model->info.paged_bytes = plan->table_bytes + plan->expert_bytes + plan->streamed_bytes;
    }
    return model;
}

quern_model *model_open(const char *source, const quern_model_options *options,
                        struct model_opening *opening, quern_error *error) {
    if (options->ranks && options->memory_bytes) {
        error_set(error, "a memory budget (--memory) cannot be divided among ranks");
        return NULL;
    }
    if (!opening->request.bytes)
        opening->request.bytes = options->memory_bytes;
    struct checkpoint *checkpoint = model_open_checkpoint(source, options, error);
    if (!checkpoint)
        return NULL;
    quern_model *model = options->ranks ? ranks_load_model(source, checkpoint, options, error)
                                        : load(checkpoint, options, opening, error);
    if (!model)
        error_prefix(error, "%s", source);
    bool ok = model && vision_attach(model, checkpoint, options, error) &&
              (opening->omits_head || mtp_attach(model, checkpoint, options, error));
    checkpoint_free(checkpoint);
    if (ok) {
        model->info.has_mtp = model->mtp != NULL;
        return model;
    }
    quern_model_free(model);
    return NULL;
}

quern_model *quern_model_open(const char *source, const quern_model_options *options,
                              quern_error *error) {
    options = options ? options : &(quern_model_options){0};
    const quern_context_options *context = options->memory_context;
    if (!OPTIONS_ARE_KNOWN(quern_model_options, options, error) ||
        (context && !context_options_check(context, error)))
        return NULL;
    struct model_opening opening = {.request.context =
                                        context ? *context : (quern_context_options){0}};
    quern_model *model = model_open(source, options, &opening, error);
    /* A caller that set no bounds may mean to use the model in any way. */
    if (model && !options->memory_bytes && !model->paging.is_paged)
        model->allowance = (struct allowance){0};
    return model;
}

void quern_model_free(quern_model *model) {
    if (model && model->ranks)
        ranks_close_model(model->ranks);
    if (model)
        vision_free(model->vision);
    model_free(model);
}

const quern_model_info *quern_model_describe(const quern_model *model) {
    return &model->info;
}

quern_sampler_options quern_model_sampling(const quern_model *model) {
    return model->sampling;
}

const quern_tokenizer *quern_model_tokenizer(const quern_model *model) {
    return model->tokenizer;
}

uint64_t quern_model_bytes_read(const quern_model *model) {
    return model_paging_counts(model).read_bytes;
}
