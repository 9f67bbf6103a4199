/* EXIF orientation: how a camera says which way up its picture is. */
#ifndef QUERN_IMAGE_ORIENTATION_H
#define QUERN_IMAGE_ORIENTATION_H

#include "image/pixels.h"

/* What to do to the stored picture: first the flips, and then the transposition. */
enum orientation { UPRIGHT = 0, FLIP_COLUMNS = 1, FLIP_ROWS = 2, TRANSPOSE = 4 };

#define EXIF_SIGNATURE "Exif\0"

/* `exif` may be NULL, or lack the signature. If it is damaged, the picture counts as upright, as it
 * does in viewers, so this fails only for lack of memory. */
bool orientation_read(const uint8_t *exif, size_t size, unsigned *orientation, quern_error *error);
/* Replaces the pixels with upright ones. */
bool orientation_apply(struct pixels *pixels, unsigned orientation, quern_error *error);

#endif
