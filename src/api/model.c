/* quern.h's models. */
#include "model/model.h"

#include <stdlib.h>

void quern_free(void *memory) {
    free(memory);
}

quern_model *quern_model_open(const char *source, const quern_model_options *options,
                              quern_error *error) {
    const quern_model_options defaults = {0};
    if (!options)
        options = &defaults;
    struct checkpoint *checkpoint = model_open_checkpoint(source, options, error);
    if (!checkpoint)
        return NULL;
    quern_model *model = model_load(checkpoint, options, error);
    if (!model)
        error_prefix(error, "%s", source);
    checkpoint_free(checkpoint);
    return model;
}

void quern_model_free(quern_model *model) {
    model_free(model);
}

const quern_model_info *quern_model_describe(const quern_model *model) {
    return &model->info;
}

const quern_tokenizer *quern_model_tokenizer(const quern_model *model) {
    return model->tokenizer;
}
