/* JPEG, through libjpeg-turbo. */
#include "base/memory.h"
#include "image/decoder.h"
#include "image/orientation.h"

#include <setjmp.h>
#include <stdio.h>

#include <jpeglib.h> /* needs stdio.h */

#include <jerror.h> /* numbers its codes by what jpeglib.h defines */

/* Each scan of a few bytes can cost a pass over the whole picture. Encoders write about ten. */
enum { MAX_SCANS = 100 };

struct jpeg_reader {
    struct jpeg_decompress_struct info; /* first, so that a callback's pointer is the reader's */
    struct jpeg_error_mgr errors;
    struct jpeg_progress_mgr progress;
    jmp_buf escape;
    struct decoding *decoding;
};

static void fail(j_common_ptr common) {
    struct jpeg_reader *reader = (struct jpeg_reader *)common;
    char cause[JMSG_LENGTH_MAX];
    common->err->format_message(common, cause);
    switch (common->err->msg_code) {
    case JWRN_JPEG_EOF:
        refuse_cut(reader->decoding);
        break;
    case JERR_BAD_PRECISION:
    case JERR_SOF_UNSUPPORTED:
    case JERR_CONVERSION_NOTIMPL:
    case JERR_IMAGE_TOO_BIG:
        error_set(reader->decoding->error, "this JPEG image is not supported: %s", cause);
        break;
    default:
        refuse_damaged(reader->decoding, cause);
    }
    longjmp(reader->escape, 1);
}

/* Some cameras leave a few bytes, or a run of one value, between a scan and the next marker. Any
 * more is the scan's own data, with which the decoder has lost step. */
static bool skipped_only_padding(const struct jpeg_reader *reader) {
    size_t count = (size_t)reader->errors.msg_parm.i[0];
    if (reader->info.input_scan_number == 0 || count <= 8)
        return true;
    const uint8_t *marker = reader->info.src->next_input_byte;
    return count <= (size_t)(marker - reader->decoding->file) &&
           memcmp(marker - count, marker - count + 1, count - 1) == 0;
}

/* libjpeg only warns of missing or damaged data, and makes up the pixels. */
static void hear_message(j_common_ptr common, int level) {
    int code = common->err->msg_code;
    bool is_harmless =
        level >= 0 || code == JWRN_JFIF_MAJOR || code == JWRN_ADOBE_XFORM ||
        code == JWRN_NOT_SEQUENTIAL ||
        (code == JWRN_EXTRANEOUS_DATA && skipped_only_padding((struct jpeg_reader *)common));
    if (!is_harmless)
        fail(common);
}

static void count_scans(j_common_ptr common) {
    struct jpeg_reader *reader = (struct jpeg_reader *)common;
    if (reader->info.input_scan_number > MAX_SCANS) {
        error_set(reader->decoding->error, "the JPEG image has more than %d scans", MAX_SCANS);
        longjmp(reader->escape, 1);
    }
}

/* Notes where the first EXIF block is, and copies nothing. */
static boolean read_app1(j_decompress_ptr info) {
    struct decoding *decoding = ((struct jpeg_reader *)info)->decoding;
    const uint8_t *segment = info->src->next_input_byte;
    size_t left = info->src->bytes_in_buffer;
    size_t size = left < 2 ? 2 : max_size((size_t)segment[0] << 8 | segment[1], 2);
    if (!decoding->exif && size <= left && size > 2 + sizeof EXIF_SIGNATURE &&
        info->input_scan_number == 0 &&
        memcmp(segment + 2, EXIF_SIGNATURE, sizeof EXIF_SIGNATURE) == 0) {
        decoding->exif = segment + 2;
        decoding->exif_size = size - 2;
    }
    info->src->skip_input_data(info, (long)size);
    return TRUE;
}

/* A few rows of blocks, and with several scans every 16-bit coefficient of the picture. */
static uint64_t library_bytes(struct jpeg_decompress_struct *info) {
    uint64_t bytes = 0;
    for (int i = 0; i < info->num_components; i++) {
        const jpeg_component_info *component = &info->comp_info[i];
        bytes += 64 * (uint64_t)info->image_width;
        if (jpeg_has_multiple_scans(info))
            bytes += sizeof(JBLOCK) * (component->width_in_blocks + MAX_SAMP_FACTOR) *
                     (uint64_t)(component->height_in_blocks + MAX_SAMP_FACTOR);
    }
    return bytes;
}

/* Inks are stored inverted, as Adobe's programs write them. */
static void cmyk_to_rgb(const uint8_t *cmyk, uint8_t *rgb, size_t count) {
    for (size_t i = 0; i < count; i++)
        for (size_t c = 0; c < 3; c++)
            rgb[3 * i + c] = (uint8_t)((cmyk[4 * i + c] * cmyk[4 * i + 3] + 127) / 255);
}

static void read_rows(struct jpeg_decompress_struct *info, uint8_t *rgb) {
    bool has_inks = info->out_color_space == JCS_CMYK; /* as it is for YCCK too */
    if (!has_inks)
        info->out_color_space = JCS_RGB;
    info->dct_method = JDCT_ISLOW; /* the one whose SIMD forms give the portable code's bits */
    jpeg_start_decompress(info);
    JSAMPARRAY inks = has_inks ? info->mem->alloc_sarray((j_common_ptr)info, JPOOL_IMAGE,
                                                         4 * info->output_width, 1)
                               : NULL;
    while (info->output_scanline < info->output_height) {
        JSAMPROW row = rgb + (size_t)3 * info->output_width * info->output_scanline;
        jpeg_read_scanlines(info, inks ? inks : &row, 1);
        if (inks)
            cmyk_to_rgb(inks[0], row, info->output_width);
    }
    jpeg_finish_decompress(info);
}

static bool read_jpeg(struct jpeg_reader *reader) {
    if (setjmp(reader->escape))
        return false;
    struct jpeg_decompress_struct *info = &reader->info;
    struct decoding *decoding = reader->decoding;
    jpeg_create_decompress(info);
    info->progress = &reader->progress;
    jpeg_mem_src(info, decoding->file, decoding->size);
    jpeg_set_marker_processor(info, JPEG_APP0 + 1, read_app1);
    jpeg_read_header(info, TRUE);
    decoding->width = info->image_width;
    decoding->height = info->image_height;
    decoding->channels = 3;
    decoding->library_bytes = library_bytes(info);
    if (!decoding_begin(decoding))
        return false;
    if (!decoding->header_only)
        read_rows(info, decoding->samples);
    return true;
}

bool decode_jpeg(struct decoding *decoding) {
    struct jpeg_reader reader = {.decoding = decoding, .progress.progress_monitor = count_scans};
    reader.info.err = jpeg_std_error(&reader.errors);
    reader.errors.error_exit = fail;
    reader.errors.emit_message = hear_message;
    bool ok = read_jpeg(&reader);
    jpeg_destroy_decompress(&reader.info);
    return ok;
}
