/* Antialiased resizing in fixed point, with the same results as Pillow's or torchvision's. */
#ifndef QUERN_IMAGE_RESIZE_H
#define QUERN_IMAGE_RESIZE_H

#include "image/pixels.h"

enum resize_filter { RESIZE_BILINEAR, RESIZE_BICUBIC, RESIZE_LANCZOS, RESIZE_FILTERS };

struct resize_method {
    enum resize_filter filter;
    /* It rounds its weights to 16 bits, and always resizes across first. */
    bool as_torchvision;
};

/* Fills `to`, whose size is set and whose pixels are allocated. */
bool pixels_resize(const struct pixels *from, const struct pixels *to, struct resize_method method,
                   quern_error *error);
/* The most that it allocates. Only the pictures' sizes are read. */
uint64_t resize_working_bytes(const struct pixels *from, const struct pixels *to,
                              struct resize_method method);

#endif
