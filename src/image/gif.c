/* GIF, through giflib. */
#include "base/memory.h"
#include "image/decoder.h"

#include <gif_lib.h>

struct gif_reader {
    struct decoding *decoding;
    GifFileType *gif;
    size_t position;
    bool is_cut;
    int transparent; /* an index, or NO_TRANSPARENT_COLOR */
};

static int read_bytes(GifFileType *gif, GifByteType *bytes, int count) {
    struct gif_reader *reader = gif->UserData;
    if ((size_t)count > reader->decoding->size - reader->position) {
        reader->is_cut = true;
        return 0;
    }
    memcpy(bytes, reader->decoding->file + reader->position, (size_t)count);
    reader->position += (size_t)count;
    return count;
}

static bool refuse(const struct gif_reader *reader, int code) {
    const char *cause = GifErrorString(code);
    return reader->is_cut ? refuse_cut(reader->decoding)
                          : refuse_damaged(reader->decoding, cause ? cause : "it has no frame");
}

static bool check(const struct gif_reader *reader, int result) {
    return result == GIF_OK || refuse(reader, reader->gif->Error);
}

static bool read_extension(struct gif_reader *reader) {
    int kind;
    GifByteType *block; /* its size, and then its bytes */
    GraphicsControlBlock control;
    if (!check(reader, DGifGetExtension(reader->gif, &kind, &block)))
        return false;
    if (block && kind == GRAPHICS_EXT_FUNC_CODE &&
        DGifExtensionToGCB(block[0], block + 1, &control) == GIF_OK)
        reader->transparent = control.TransparentColor;
    while (block)
        if (!check(reader, DGifGetExtensionNext(reader->gif, &block)))
            return false;
    return true;
}

/* Reads up to the next frame's pixels, or the file's end. Some writers leave out the trailer, or
 * put stray bytes between blocks. */
static bool find_frame(struct gif_reader *reader, bool *found) {
    GifRecordType type = UNDEFINED_RECORD_TYPE;
    *found = false;
    while (type != TERMINATE_RECORD_TYPE && reader->position < reader->decoding->size) {
        if (DGifGetRecordType(reader->gif, &type) != GIF_OK)
            continue;
        if (type == EXTENSION_RECORD_TYPE && !read_extension(reader))
            return false;
        if (type == IMAGE_DESC_RECORD_TYPE)
            return *found = check(reader, DGifGetImageHeader(reader->gif));
    }
    reader->is_cut = type != TERMINATE_RECORD_TYPE;
    reader->gif->Error = 0;
    return true;
}

/* Passes over the other frames without decoding them, to see that the file is whole. */
static bool skip_frames(struct gif_reader *reader) {
    for (bool found; find_frame(reader, &found);) {
        if (!found)
            return true;
        GifByteType *block;
        do {
            if (!check(reader, DGifGetCodeNext(reader->gif, &block)))
                return false;
        } while (block);
    }
    return false;
}

static void make_palette(const struct gif_reader *reader, uint8_t palette[256][3]) {
    const GifFileType *gif = reader->gif;
    const ColorMapObject *map = gif->Image.ColorMap ? gif->Image.ColorMap : gif->SColorMap;
    for (int i = 0; i < 256; i++) {
        if (i == reader->transparent)
            memset(palette[i], 255, 3);
        else if (map && i < map->ColorCount)
            memcpy(palette[i], &map->Colors[i], 3);
        else
            memset(palette[i], map ? 0 : i, 3);
    }
}

static bool read_frame(struct gif_reader *reader, uint8_t *indices) {
    /* An interlaced frame has four passes, and a plain one is the fifth of these. */
    static const uint8_t starts[] = {0, 4, 2, 1, 0}, steps[] = {8, 8, 4, 2, 1};
    const struct decoding *decoding = reader->decoding;
    const GifImageDesc *frame = &reader->gif->Image;
    uint8_t palette[256][3];
    make_palette(reader, palette);
    const uint8_t *background = palette[reader->transparent < 0 ? 0 : reader->transparent];
    for (size_t i = 0; i < decoding->width * decoding->height; i++)
        memcpy(decoding->samples + 3 * i, background, 3);
    for (int pass = frame->Interlace ? 0 : 4; pass < (frame->Interlace ? 4 : 5); pass++)
        for (int y = starts[pass]; y < frame->Height; y += steps[pass]) {
            if (!check(reader, DGifGetLine(reader->gif, indices, frame->Width)))
                return false;
            uint8_t *row = decoding->samples +
                           3 * ((size_t)(frame->Top + y) * decoding->width + (size_t)frame->Left);
            for (size_t x = 0; x < (size_t)frame->Width; x++)
                memcpy(row + 3 * x, palette[indices[x]], 3);
        }
    return true;
}

static bool read_gif(struct gif_reader *reader) {
    struct decoding *decoding = reader->decoding;
    const GifFileType *gif = reader->gif;
    const GifImageDesc *frame = &gif->Image;
    bool found;
    if (!find_frame(reader, &found))
        return false;
    if (!found || !frame->Width || !frame->Height)
        return refuse(reader, 0);
    /* As in browsers, the canvas grows to hold the first frame. */
    decoding->width = max_size((size_t)gif->SWidth, (size_t)frame->Left + (size_t)frame->Width);
    decoding->height = max_size((size_t)gif->SHeight, (size_t)frame->Top + (size_t)frame->Height);
    decoding->channels = 3;
    decoding->library_bytes = decoding->width;
    if (!decoding_begin(decoding))
        return false;
    if (decoding->header_only)
        return true;
    uint8_t *indices = mem_alloc(decoding->width, 1, decoding->error);
    bool ok = indices && read_frame(reader, indices) && skip_frames(reader);
    free(indices);
    return ok;
}

bool decode_gif(struct decoding *decoding) {
    struct gif_reader reader = {.decoding = decoding, .transparent = NO_TRANSPARENT_COLOR};
    int code = 0;
    if (!(reader.gif = DGifOpen(&reader, read_bytes, &code)))
        return refuse(&reader, code);
    bool ok = read_gif(&reader);
    DGifCloseFile(reader.gif, &code);
    return ok;
}
