#include "image/image.h"

#include "base/memory.h"
#include "image/decoder.h"
#include "image/orientation.h"
#include "os/text.h"

#include <errno.h>

#define WANTED "JPEG, PNG, WebP or GIF"
#define MAGIC(offset, bytes) .at = (offset), .magic = (bytes), .size = sizeof(bytes) - 1

static const struct format {
    const char *name;
    size_t at;
    const char *magic;
    size_t size;
    bool (*decode)(struct decoding *decoding); /* NULL if it is only recognised */
} formats[] = {
    {.name = "JPEG", MAGIC(0, "\xff\xd8\xff"), .decode = decode_jpeg},
    {.name = "PNG", MAGIC(0, "\x89PNG"), .decode = decode_png},
    {.name = "WebP", MAGIC(8, "WEBP"), .decode = decode_webp},
    {.name = "GIF", MAGIC(0, "GIF8"), .decode = decode_gif},
    {.name = "AVIF", MAGIC(4, "ftypavi")},
    {.name = "HEIC", MAGIC(4, "ftyphe")},
    {.name = "HEIC or AVIF", MAGIC(4, "ftypmif1")},
    {.name = "HEIC or AVIF", MAGIC(4, "ftypmsf1")},
    {.name = "MP4 or QuickTime", MAGIC(4, "ftyp")},
    {.name = "JPEG XL", MAGIC(0, "\xff\x0a")},
    {.name = "JPEG XL", MAGIC(4, "JXL ")},
    {.name = "JPEG 2000", MAGIC(4, "jP  ")},
    {.name = "TIFF", MAGIC(0, "II*\0")},
    {.name = "TIFF", MAGIC(0, "MM\0*")},
    {.name = "BMP", MAGIC(0, "BM")},
    {.name = "ICO", MAGIC(0, "\0\0\1\0")},
    {.name = "PDF", MAGIC(0, "%PDF")},
};

/* A declaration or a comment may come before the first element. */
static bool has_early(const uint8_t *file, size_t size, const char *text) {
    return size && os_find_bytes((const char *)file, min_size(size, 1024), text, strlen(text));
}

static bool refuse_format(const char *name, quern_error *error) {
    return FAIL(error, "%s files are not supported; convert this one to " WANTED, name);
}

static bool read_file(struct decoding *decoding, unsigned *orientation) {
    const uint8_t *file = decoding->file;
    size_t size = decoding->size;
    quern_error *error = decoding->error;
    for (const struct format *format = formats; format < formats + COUNT_OF(formats); format++) {
        if (size < format->at + format->size ||
            memcmp(file + format->at, format->magic, format->size) != 0)
            continue;
        if (!format->decode)
            return refuse_format(format->name, error);
        decoding->format = format->name;
        errno = 0; /* for refuse_damaged */
        return format->decode(decoding) &&
               orientation_read(decoding->exif, decoding->exif_size, orientation, error);
    }
    if (has_early(file, size, "<html") || has_early(file, size, "<!DOCTYPE html"))
        return FAIL(error, "this is a web page (HTML), not a " WANTED " image");
    if (has_early(file, size, "<svg"))
        return refuse_format("SVG", error);
    return size ? FAIL(error, "this is not a " WANTED " image") : FAIL(error, "the image is empty");
}

bool image_read_header(const uint8_t *file, size_t size, struct image_header *header,
                       quern_error *error) {
    enum { SMALL_TABLES = 1 << 20 }; /* the libraries' own state, and libexif's tags */
    struct decoding decoding = {.file = file, .size = size, .header_only = true, .error = error};
    unsigned orientation;
    if (!read_file(&decoding, &orientation))
        return false;
    uint64_t area = (uint64_t)decoding.width * decoding.height;
    uint64_t turning = orientation == UPRIGHT ? 0 : 3 * area; /* once the library has finished */
    *header = (struct image_header){
        .width = orientation & TRANSPOSE ? decoding.height : decoding.width,
        .height = orientation & TRANSPOSE ? decoding.width : decoding.height,
        .decoding_bytes = SMALL_TABLES + area * decoding.channels +
                          (turning > decoding.library_bytes ? turning : decoding.library_bytes),
    };
    return true;
}

/* From RGBA to RGB in place. As in transformers, the background is white. */
static void show_over_white(uint8_t *samples, size_t count) {
    for (size_t i = 0; i < count; i++) {
        unsigned alpha = samples[4 * i + 3];
        for (size_t c = 0; c < 3; c++)
            samples[3 * i + c] = (uint8_t)(255 - ((255 - samples[4 * i + c]) * alpha + 127) / 255);
    }
}

bool image_decode(const uint8_t *file, size_t size, struct pixels *pixels, quern_error *error) {
    struct decoding decoding = {.file = file, .size = size, .error = error};
    unsigned orientation;
    bool ok = read_file(&decoding, &orientation);
    if (ok && decoding.channels == 4)
        show_over_white(decoding.samples, decoding.width * decoding.height);
    *pixels = (struct pixels){
        .width = decoding.width, .height = decoding.height, .rgb = decoding.samples};
    if (ok && orientation_apply(pixels, orientation, error))
        return true;
    free(pixels->rgb);
    *pixels = (struct pixels){0};
    return false;
}
