/* WebP, through libwebp. */
#include "base/bytes.h"
#include "base/memory.h"
#include "image/decoder.h"

#include <webp/decode.h>
#include <webp/demux.h>

/* Lossy colour needs only some rows. Lossless colour or alpha needs the whole frame as ARGB, and
 * sets of Huffman tables, of which libwebp's encoder writes at most 2600. */
static uint64_t library_bytes(const WebPIterator *frame) {
    enum { MAX_TABLE_SETS = 2600, TABLE_SET_BYTES = 21000, LOSSY = 1 };
    uint64_t area = (uint64_t)frame->width * (uint64_t)frame->height;
    uint64_t rows = 256 * (uint64_t)frame->width;
    WebPBitstreamFeatures features;
    if (WebPGetFeatures(frame->fragment.bytes, frame->fragment.size, &features) == VP8_STATUS_OK &&
        features.format == LOSSY && !frame->has_alpha)
        return rows;
    return rows + 6 * area + TABLE_SET_BYTES * min_size(area / 16 + 1, MAX_TABLE_SETS);
}

/* An animation's frame may cover only part of the canvas, and the rest stays transparent. */
static bool read_frame(struct decoding *decoding, const WebPIterator *frame) {
    /* Debian 12's libwebp crashes if it cannot allocate its Huffman tables, so try that first. */
    void *room = pages_alloc(decoding->library_bytes, decoding->error);
    if (!room)
        return false;
    pages_free(room, decoding->library_bytes);
    size_t stride = decoding->width * decoding->channels;
    size_t start = (size_t)frame->y_offset * stride + (size_t)frame->x_offset * decoding->channels;
    return (decoding->channels == 4 ? WebPDecodeRGBAInto : WebPDecodeRGBInto)(
               frame->fragment.bytes, frame->fragment.size, decoding->samples + start,
               decoding->height * stride - start, (int)stride) ||
           refuse_damaged(decoding, "its pixels cannot be decoded");
}

static bool read_webp(struct decoding *decoding, const WebPDemuxer *file) {
    WebPChunkIterator exif;
    if (WebPDemuxGetChunk(file, "EXIF", 1, &exif)) {
        decoding->exif = exif.chunk.bytes;
        decoding->exif_size = exif.chunk.size;
        WebPDemuxReleaseChunkIterator(&exif);
    }
    WebPIterator frame;
    if (!WebPDemuxGetFrame(file, 1, &frame))
        return refuse_damaged(decoding, "it has no frame");
    decoding->width = WebPDemuxGetI(file, WEBP_FF_CANVAS_WIDTH);
    decoding->height = WebPDemuxGetI(file, WEBP_FF_CANVAS_HEIGHT);
    bool is_animated = WebPDemuxGetI(file, WEBP_FF_FORMAT_FLAGS) & ANIMATION_FLAG;
    decoding->channels = frame.has_alpha || is_animated ? 4 : 3;
    decoding->library_bytes = library_bytes(&frame);
    bool ok = decoding_begin(decoding) && (decoding->header_only || read_frame(decoding, &frame));
    WebPDemuxReleaseIterator(&frame);
    return ok;
}

bool decode_webp(struct decoding *decoding) {
    if (load_le32(decoding->file + 4) > decoding->size - 8) /* RIFF's count of what follows it */
        return refuse_cut(decoding);
    WebPDemuxer *file = WebPDemux(&(WebPData){.bytes = decoding->file, .size = decoding->size});
    bool ok = file ? read_webp(decoding, file) : refuse_damaged(decoding, "its chunks are invalid");
    WebPDemuxDelete(file);
    return ok;
}
