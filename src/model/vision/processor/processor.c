#include "model/vision/processor/processor.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"
bool processor_init(struct processor *processor, const struct metadata *meta,
                    const struct vision_config *tower, const quern_tokenizer *tokenizer,
                    size_t min_tokens, size_t max_tokens, quern_error *error) {
    error_set(error, "images are not supported yet");
    return false;
}
bool processor_estimate(const struct processor *processor, size_t width, size_t height,
                        struct image_cost *cost, quern_error *error) {
    error_set(error, "images are not supported yet");
    return false;
}
quern_image *processor_run(const struct processor *processor, const struct pixels *pixels,
                           quern_error *error) {
    error_set(error, "images are not supported yet");
    return NULL;
}
quern_image *image_keep(const quern_image *image) {
    return NULL;
}
void quern_image_free(quern_image *image) {
}
const quern_token *quern_image_tokens(const quern_image *image, size_t *count) {
    *count = image->count;
    return image->tokens;
}
bool processor_import(const char *folder, json_object *config, struct metadata *meta,
                      quern_error *error) {
    return true;
}
