#include "model/vision/tower/tower.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"
uint64_t tower_bytes(const struct checkpoint *projector, const struct vision_config *config) {
    return 0;
}
uint64_t tower_pass_bytes(const struct vision_config *config, const struct crop *crop,
                          const struct tower_options *options) {
    return 0;
}
struct tower *tower_load(const struct checkpoint *projector, const struct vision_config *config,
                         const struct tower_options *options, quern_error *error) {
    error_set(error, "images are not supported yet");
    return NULL;
}
void tower_free(struct tower *tower) {
}
struct tower_pass *tower_pass_new(struct tower *tower, const struct crop *crop, float *rows,
                                  quern_error *error) {
    error_set(error, "images are not supported yet");
    return NULL;
}
void tower_pass_free(struct tower_pass *pass) {
}
bool tower_pass_advance(struct tower_pass *pass, uint64_t work, quern_error *error) {
    error_set(error, "images are not supported yet");
    return false;
}
uint64_t tower_pass_left(const struct tower_pass *pass) {
    return 0;
}
