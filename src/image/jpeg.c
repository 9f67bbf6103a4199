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

/* A few rows of blocks, and every 16-bit coefficient of the picture. */
static uint64_t library_bytes(const struct jpeg_decompress_struct *info) {
    uint64_t bytes = 0;
    for (int i = 0; i < info->num_components; i++)
        bytes += 64 * (uint64_t)info->image_width +
                 sizeof(JBLOCK) * (info->comp_info[i].width_in_blocks + MAX_SAMP_FACTOR) *
                     (uint64_t)(info->comp_info[i].height_in_blocks + MAX_SAMP_FACTOR);
    return bytes;
}

static bool read_scans(struct jpeg_decompress_struct *info, quern_error *error) {
    info->buffered_image = TRUE;
    jpeg_start_decompress(info);
    while (jpeg_consume_input(info) != JPEG_REACHED_EOI)
        if (info->input_scan_number > MAX_SCANS)
            return FAIL(error, "the JPEG image has more than %d scans", MAX_SCANS);
    return true;
}

/* The DCT keeps a block's norm, which for 64 samples within 128 of grey is at most 1024. Each
 * coefficient is allowed a step for its rounding, and the norm a half more for encoders that
 * overshoot white on purpose. */
static bool is_possible(const JCOEF *block, const UINT16 *steps) {
    enum { MAX_NORM = 1536 };
    int32_t squares = 0;
    for (size_t i = 0; i < DCTSIZE2; i++) {
        uint16_t count = (uint16_t)(abs(block[i]) - (block[i] != 0));
        uint32_t product = (uint32_t)count * steps[i];
        int16_t size = (int16_t)(product < MAX_NORM ? product : MAX_NORM);
        squares += size * size;
    }
    return squares < MAX_NORM * MAX_NORM;
}

/* JPEG has no checksum, and a decoder soon falls back into step after damage. What is left is often
 * a block that no picture has, for which the SIMD and the portable code give different pixels. */
static bool check_blocks(struct jpeg_decompress_struct *info, const struct decoding *decoding) {
    jvirt_barray_ptr *planes = jpeg_read_coefficients(info);
    for (int i = 0; i < info->num_components; i++) {
        const jpeg_component_info *component = &info->comp_info[i];
        if (!component->quant_table)
            return refuse_damaged(decoding, "one of its colours has no scan");
        for (JDIMENSION y = 0; y < component->height_in_blocks; y++) {
            JBLOCKROW row =
                *info->mem->access_virt_barray((j_common_ptr)info, planes[i], y, 1, FALSE);
            for (JDIMENSION x = 0; x < component->width_in_blocks; x++)
                if (!is_possible(row[x], component->quant_table->quantval))
                    return refuse_damaged(decoding, "it has values that no picture could give");
        }
    }
    return true;
}

/* Inks are stored inverted, as Adobe's programs write them. */
static void cmyk_to_rgb(const uint8_t *cmyk, uint8_t *rgb, size_t count) {
    for (size_t i = 0; i < count; i++)
        for (size_t c = 0; c < 3; c++)
            rgb[3 * i + c] = (uint8_t)((cmyk[4 * i + c] * cmyk[4 * i + 3] + 127) / 255);
}

static void read_rows(struct jpeg_decompress_struct *info, uint8_t *rgb) {
    bool has_inks = info->out_color_space == JCS_CMYK;
    jpeg_start_output(info, info->input_scan_number);
    JSAMPARRAY inks = has_inks ? info->mem->alloc_sarray((j_common_ptr)info, JPOOL_IMAGE,
                                                         4 * info->output_width, 1)
                               : NULL;
    while (info->output_scanline < info->output_height) {
        JSAMPROW row = rgb + (size_t)3 * info->output_width * info->output_scanline;
        jpeg_read_scanlines(info, inks ? inks : &row, 1);
        if (inks)
            cmyk_to_rgb(inks[0], row, info->output_width);
    }
}

static bool read_jpeg(struct jpeg_reader *reader) {
    if (setjmp(reader->escape))
        return false;
    struct jpeg_decompress_struct *info = &reader->info;
    struct decoding *decoding = reader->decoding;
    jpeg_create_decompress(info);
    jpeg_mem_src(info, decoding->file, decoding->size);
    jpeg_set_marker_processor(info, JPEG_APP0 + 1, read_app1);
    jpeg_read_header(info, TRUE);
    decoding->width = info->image_width;
    decoding->height = info->image_height;
    decoding->channels = 3;
    decoding->library_bytes = library_bytes(info);
    if (!decoding_begin(decoding))
        return false;
    if (decoding->header_only)
        return true;
    if (info->out_color_space != JCS_CMYK) /* as it is for YCCK too */
        info->out_color_space = JCS_RGB;
    info->dct_method = JDCT_ISLOW; /* the one whose SIMD forms give the portable code's bits */
    if (!read_scans(info, decoding->error) || !check_blocks(info, decoding))
        return false;
    read_rows(info, decoding->samples);
    return true;
}

bool decode_jpeg(struct decoding *decoding) {
    struct jpeg_reader reader = {.decoding = decoding};
    reader.info.err = jpeg_std_error(&reader.errors);
    reader.errors.error_exit = fail;
    reader.errors.emit_message = hear_message;
    bool ok = read_jpeg(&reader);
    jpeg_destroy_decompress(&reader.info);
    return ok;
}
