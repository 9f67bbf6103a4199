/* quern.h's models. */
#include "api/model.h"

#include "base/options.h"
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

quern_model *model_finish_opening(quern_model *model, struct checkpoint *checkpoint,
                                  const char *source, const quern_model_options *options,
                                  quern_error *error) {
    if (!model)
        error_prefix(error, "%s", source);
    bool ok = model && vision_attach(model, checkpoint, options, error) &&
              mtp_attach(model, checkpoint, options, error);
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
    if (!OPTIONS_ARE_KNOWN(quern_model_options, options, error))
        return NULL;
    struct checkpoint *checkpoint = model_open_checkpoint(source, options, error);
    if (!checkpoint)
        return NULL;
    quern_model *model = options->ranks ? ranks_load_model(source, checkpoint, options, error)
                                        : model_load(checkpoint, options, error);
    return model_finish_opening(model, checkpoint, source, options, error);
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
