#include "image/orientation.h"

#include "base/memory.h"

#include <errno.h>
#include <libexif/exif-data.h>

static unsigned orientation_of(ExifData *data) {
    static const uint8_t by_tag[] = {
        [2] = FLIP_COLUMNS,
        [3] = FLIP_COLUMNS | FLIP_ROWS,
        [4] = FLIP_ROWS,
        [5] = TRANSPOSE,
        [6] = TRANSPOSE | FLIP_ROWS,
        [7] = TRANSPOSE | FLIP_ROWS | FLIP_COLUMNS,
        [8] = TRANSPOSE | FLIP_COLUMNS,
    };
    const ExifEntry *entry = exif_content_get_entry(data->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION);
    if (!entry || !entry->data)
        return UPRIGHT;
    ExifByteOrder order = exif_data_get_byte_order(data);
    size_t value = 0;
    if (entry->format == EXIF_FORMAT_SHORT && entry->size >= 2)
        value = exif_get_short(entry->data, order);
    else if (entry->format == EXIF_FORMAT_LONG && entry->size >= 4)
        value = exif_get_long(entry->data, order);
    return value < COUNT_OF(by_tag) ? by_tag[value] : UPRIGHT;
}

bool orientation_read(const uint8_t *exif, size_t size, unsigned *orientation, quern_error *error) {
    enum { SIGNATURE = sizeof EXIF_SIGNATURE, LIBEXIF_LIMIT = 0xfffe };
    *orientation = UPRIGHT;
    if (!exif || size < SIGNATURE)
        return true;
    size_t skipped = memcmp(exif, EXIF_SIGNATURE, SIGNATURE) == 0 ? SIGNATURE : 0;
    size = min_size(size - skipped, LIBEXIF_LIMIT);
    uint8_t *block = mem_alloc(SIGNATURE + size, 1, error);
    if (!block)
        return false;
    memcpy(block, EXIF_SIGNATURE, SIGNATURE);
    memcpy(block + SIGNATURE, exif + skipped, size);

    errno = 0; /* libexif silently drops a tag for which it has no memory */
    ExifData *data = exif_data_new();
    if (data) {
        exif_data_unset_option(data, EXIF_DATA_OPTION_FOLLOW_SPECIFICATION);
        exif_data_load_data(data, block, (unsigned)(SIGNATURE + size));
        *orientation = orientation_of(data);
    }
    bool ok = data && errno != ENOMEM;
    if (data)
        exif_data_unref(data);
    free(block);
    return ok || FAIL_FOR_MEMORY(error);
}

bool orientation_apply(struct pixels *pixels, unsigned orientation, quern_error *error) {
    if (orientation == UPRIGHT)
        return true;
    const uint8_t *corner = pixels->rgb;
    ptrdiff_t right = 3, down = 3 * (ptrdiff_t)pixels->width;
    if (orientation & FLIP_COLUMNS) {
        corner += right * (ptrdiff_t)(pixels->width - 1);
        right = -right;
    }
    if (orientation & FLIP_ROWS) {
        corner += down * (ptrdiff_t)(pixels->height - 1);
        down = -down;
    }
    bool transposes = orientation & TRANSPOSE;
    size_t width = transposes ? pixels->height : pixels->width;
    size_t height = transposes ? pixels->width : pixels->height;
    ptrdiff_t x_step = transposes ? down : right, y_step = transposes ? right : down;
    struct pixels upright;
    if (!pixels_alloc(&upright, width, height, error))
        return false;
    enum { BAND = 64 }; /* of columns, so that a transposition's reads stay in the cache */
    for (size_t left = 0; left < width; left += BAND)
        for (size_t y = 0; y < height; y++)
            for (size_t x = left; x < min_size(left + BAND, width); x++)
                memcpy(upright.rgb + 3 * (y * width + x),
                       corner + (ptrdiff_t)x * x_step + (ptrdiff_t)y * y_step, 3);
    free(pixels->rgb);
    *pixels = upright;
    return true;
}
