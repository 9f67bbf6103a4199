/* A picture in memory, and the limits on its size. */
#ifndef QUERN_IMAGE_PIXELS_H
#define QUERN_IMAGE_PIXELS_H

#include "base/error.h"

/* As in JPEG and GIF. It bounds all that grows with one side, such as a filter's weights. */
#define MAX_IMAGE_SIDE 65535

struct pixels {
    size_t width, height;
    uint8_t *rgb; /* [height][width][3] */
};

/* Refuses an empty picture, a side over MAX_IMAGE_SIDE, and more than QUERN_MAX_IMAGE_PIXELS. */
bool pixels_check_size(size_t width, size_t height, quern_error *error);
bool pixels_alloc(struct pixels *pixels, size_t width, size_t height, quern_error *error);

#endif
