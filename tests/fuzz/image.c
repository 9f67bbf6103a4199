/* The input is an image file. */
#include "image/image.h"
#include "base/memory.h"
#include "fuzz.h"
#include "image/resize.h"

static void check_resizing(const struct pixels *pixels, size_t choice) {
    struct pixels resized;
    CHECK(pixels_alloc(&resized, 1 + choice % 61, 1 + choice % 37, &fault));
    const struct resize_method method = {.filter = (enum resize_filter)(choice % RESIZE_FILTERS),
                                         .as_torchvision = choice % 2};
    CHECK(pixels_resize(pixels, &resized, method, &fault));
    free(resized.rgb);
}

void fuzz_image(struct slice input) {
    enum { MAX_PIXELS = 1 << 18 }; /* more would only slow the fuzzer down */
    const uint8_t *file = (const uint8_t *)input.data;
    struct image_header header;
    struct pixels pixels;
    if (!succeeded(image_read_header(file, input.size, &header, &fault)))
        CHECK(!image_decode(file, input.size, &pixels, &fault));
    else if (header.width * header.height <= MAX_PIXELS &&
             succeeded(image_decode(file, input.size, &pixels, &fault))) {
        CHECK(pixels.width == header.width && pixels.height == header.height);
        check_resizing(&pixels, input.size);
        free(pixels.rgb);
    }
}
