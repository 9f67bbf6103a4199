/* Opens an adapter for a loaded model. */
#include "base/options.h"
#include "model/adapter/adapter.h"
#include "model/adapter/loader.h"
#include "model/adapter/source.h"
#include "model/model.h"

quern_adapter *quern_adapter_open(const quern_model *model, const char *source,
                                  const quern_adapter_options *options, quern_error *error) {
    static const quern_adapter_options defaults;
    options = options ? options : &defaults;
    if (!OPTIONS_ARE_KNOWN(quern_adapter_options, options, error))
        return NULL;
    if (model->ranks) {
        error_set(error, "a model on several ranks takes no adapter; run it without --mpi");
        return NULL;
    }
    if (model->is_rescaled) {
        error_set(error, "calibration has rescaled this model's channels, so no adapter fits it; "
                         "quantize it again with --no-rescale");
        return NULL;
    }
    struct checkpoint *checkpoint = adapter_checkpoint_open(source, &model->config, options, error);
    struct adapter_updates *updates = checkpoint ? updates_load(checkpoint, model, error) : NULL;
    if (checkpoint && !updates)
        error_prefix(error, "%s", source);
    checkpoint_free(checkpoint);
    return updates ? adapter_of(updates, model, error) : NULL;
}
