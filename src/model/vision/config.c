#include "model/vision/config.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"
bool vision_config_read(const struct checkpoint *projector, struct vision_config *config,
                        quern_error *error) {
    error_set(error, "images are not supported yet");
    return false;
}
