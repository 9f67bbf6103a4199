#include "image/image.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"
bool image_read_header(const uint8_t *file, size_t size, struct image_header *header,
                       quern_error *error) {
    error_set(error, "images are not supported yet");
    return false;
}
bool image_decode(const uint8_t *file, size_t size, struct pixels *pixels, quern_error *error) {
    error_set(error, "images are not supported yet");
    return false;
}
