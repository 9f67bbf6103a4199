/* Image files, decoded to 8-bit RGB. */
#ifndef QUERN_IMAGE_IMAGE_H
#define QUERN_IMAGE_IMAGE_H

#include "image/pixels.h"

struct image_header {
    size_t width, height;    /* once it is turned upright */
    uint64_t decoding_bytes; /* the most that image_decode holds, with its result */
};

/* Reads no pixels. It refuses another format by name, and more than QUERN_MAX_IMAGE_PIXELS. */
bool image_read_header(const uint8_t *file, size_t size, struct image_header *header,
                       quern_error *error);
/* The pixels are upright, and the caller's. What is transparent is shown over white, and an
 * animation gives its first frame. A cut or damaged file is refused. */
bool image_decode(const uint8_t *file, size_t size, struct pixels *pixels, quern_error *error);

#endif
