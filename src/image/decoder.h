/* What image.c and the file for each format share. */
#ifndef QUERN_IMAGE_DECODER_H
#define QUERN_IMAGE_DECODER_H

#include "image/pixels.h"

/* A format's function reads the header into this, and calls decoding_begin. Then it fills
 * `samples`, unless only the header is wanted. */
struct decoding {
    const uint8_t *file;
    size_t size;
    const char *format; /* its name */
    bool header_only;
    quern_error *error;

    size_t width, height;   /* as stored */
    size_t channels;        /* 3, or 4 with alpha that is not premultiplied */
    uint64_t library_bytes; /* the most that the format's library holds */
    const uint8_t *exif;    /* in the file, or NULL */
    size_t exif_size;
    uint8_t *samples; /* [height][width][channels], zeroed */
};

/* Checks the size, and allocates the samples if they are wanted. */
bool decoding_begin(struct decoding *decoding);
/* Both always fail. */
bool refuse_cut(const struct decoding *decoding);
bool refuse_damaged(const struct decoding *decoding, const char *cause);

bool decode_jpeg(struct decoding *decoding);
bool decode_png(struct decoding *decoding);
bool decode_webp(struct decoding *decoding);
bool decode_gif(struct decoding *decoding);

#endif
