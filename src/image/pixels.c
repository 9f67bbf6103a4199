#include "image/pixels.h"

#include "base/memory.h"
#include "quern_image.h"

bool pixels_check_size(size_t width, size_t height, quern_error *error) {
    if (!width || !height)
        return FAIL(error, "the image is empty: it has %zu x %zu pixels", width, height);
    if (width > QUERN_MAX_IMAGE_PIXELS / height)
        return FAIL(error, "the image is too large: it has %zu x %zu pixels, and the limit is %d",
                    width, height, QUERN_MAX_IMAGE_PIXELS);
    return max_size(width, height) <= MAX_IMAGE_SIDE ||
           FAIL(error, "the image is too long: it has %zu x %zu pixels, and a side's limit is %d",
                width, height, MAX_IMAGE_SIDE);
}

bool pixels_alloc(struct pixels *pixels, size_t width, size_t height, quern_error *error) {
    *pixels = (struct pixels){
        .width = width, .height = height, .rgb = mem_alloc(width * height, 3, error)};
    return pixels->rgb != NULL;
}
