#include "model/vision/source.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"
struct checkpoint *projector_open(const char *source, const quern_model_options *options,
                                  quern_error *error) {
    error_set(error, "images are not supported yet");
    return NULL;
}
