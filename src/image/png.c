/* PNG, through libpng. */
#include "base/memory.h"
#include "image/decoder.h"

#include <png.h>

/* libpng inflates whatever data follows the last row, and each byte can give a thousand. */
enum { MAX_SURPLUS = 64 << 10 };

struct png_reader {
    struct decoding *decoding;
    size_t position, surplus;
};

static void fail(png_structp png, const char *cause) {
    refuse_damaged(png_get_error_ptr(png), cause);
    png_longjmp(png, 1);
}

static void ignore_warning(png_structp png, const char *message) {
    (void)png;
    (void)message;
}

static bool is_reading_surplus(png_structp png, size_t height) {
    return png_get_io_chunk_type(png) == png_get_uint_32((png_const_bytep) "IDAT") &&
           (png_get_current_row_number(png) >= height ||
            png_get_current_pass_number(png) >= PNG_INTERLACE_ADAM7_PASSES);
}

static void read_bytes(png_structp png, png_bytep bytes, size_t count) {
    struct png_reader *reader = png_get_io_ptr(png);
    if (count > reader->decoding->size - reader->position) {
        refuse_cut(reader->decoding);
        png_longjmp(png, 1);
    }
    if (is_reading_surplus(png, reader->decoding->height) &&
        (reader->surplus += count) > MAX_SURPLUS)
        png_error(png, "it has far more data than its pixels take");
    memcpy(bytes, reader->decoding->file + reader->position, count);
    reader->position += count;
}

/* It may follow the pixels, which libpng would have to decode first. */
static void find_exif(struct decoding *decoding) {
    enum { SIGNATURE = 8, FRAMING = 12 }; /* a chunk has a length, a name, data and a CRC */
    for (size_t at = SIGNATURE; at + FRAMING <= decoding->size && !decoding->exif;) {
        const uint8_t *chunk = decoding->file + at;
        size_t length = png_get_uint_32(chunk);
        if (length > decoding->size - at - FRAMING || memcmp(chunk + 4, "IEND", 4) == 0)
            return;
        if (memcmp(chunk + 4, "eXIf", 4) == 0) {
            decoding->exif = chunk + 8;
            decoding->exif_size = length;
        }
        at += FRAMING + length;
    }
}

static void read_rows(png_structp png, png_infop info, const struct decoding *decoding) {
    png_set_expand(png);
    png_set_strip_16(png);
    png_set_gray_to_rgb(png);
    int passes = png_set_interlace_handling(png);
    png_read_update_info(png, info);
    size_t stride = decoding->width * decoding->channels;
    if (png_get_rowbytes(png, info) != stride)
        png_error(png, "its transparency does not suit its colours");
    for (int pass = 0; pass < passes; pass++)
        for (size_t y = 0; y < decoding->height; y++)
            png_read_row(png, decoding->samples + y * stride, NULL);
    png_read_end(png, NULL);
}

static bool read_png(png_structp png, png_infop info, struct png_reader *reader) {
    if (setjmp(png_jmpbuf(png)))
        return false;
    struct decoding *decoding = reader->decoding;
    png_set_read_fn(png, reader, read_bytes);
    png_set_user_limits(png, PNG_UINT_31_MAX, PNG_UINT_31_MAX); /* ours are lower, and say more */
    /* Skips all ancillary chunks but tRNS, so that no text or profile is inflated. */
    png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_NEVER, NULL, -1);
    png_set_crc_action(png, PNG_CRC_ERROR_QUIT, PNG_CRC_QUIET_USE);
    png_read_info(png, info);
    decoding->width = png_get_image_width(png, info);
    decoding->height = png_get_image_height(png, info);
    bool has_alpha = png_get_color_type(png, info) & PNG_COLOR_MASK_ALPHA ||
                     png_get_valid(png, info, PNG_INFO_tRNS);
    decoding->channels = has_alpha ? 4 : 3;
    decoding->library_bytes = 16 * (uint64_t)decoding->width; /* two rows of 16-bit RGBA */
    find_exif(decoding);
    if (!decoding_begin(decoding))
        return false;
    if (!decoding->header_only)
        read_rows(png, info, decoding);
    return true;
}

bool decode_png(struct decoding *decoding) {
    struct png_reader reader = {.decoding = decoding};
    png_structp png = png_create_read_struct(PNG_LIBPNG_VER_STRING, decoding, fail, ignore_warning);
    png_infop info = png_create_info_struct(png);
    bool ok = info ? read_png(png, info, &reader) : FAIL_FOR_MEMORY(decoding->error);
    png_destroy_read_struct(&png, &info, NULL);
    return ok;
}
