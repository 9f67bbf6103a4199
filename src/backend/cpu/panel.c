#include "backend/cpu/panel.h"

#include <string.h>

#define WORD ((size_t)4)

/* Inlined with a constant size, each copy is one move. */
static inline void interleave(const uint8_t *field, size_t row_bytes, size_t size, uint8_t *out) {
#pragma GCC unroll 16
    for (size_t row = 0; row < PANEL_ROWS; row++)
        memcpy(out + row * size, field + row * row_bytes, size);
}

static size_t field_size(const struct weight_type *type, size_t offset) {
    if (offset < type->lead_bytes)
        return type->lead_bytes;
    return offset + WORD <= type->block_bytes ? WORD : type->block_bytes - offset;
}

void panel_pack(const struct weight_type *type, const uint8_t *rows, size_t blocks,
                uint8_t *panel) {
    size_t row_bytes = blocks * type->block_bytes;
    for (size_t block = 0; block < row_bytes; block += type->block_bytes) {
        for (size_t offset = 0, size; offset < type->block_bytes; offset += size) {
            size = field_size(type, offset);
            const uint8_t *field = rows + block + offset;
            uint8_t *out = panel + (block + offset) * PANEL_ROWS;
            if (size == WORD)
                interleave(field, row_bytes, WORD, out);
            else if (size == 2)
                interleave(field, row_bytes, 2, out);
            else
                interleave(field, row_bytes, 1, out);
        }
    }
}

void panel_extract(const struct weight_type *type, const uint8_t *panel, size_t row, size_t blocks,
                   uint8_t *out) {
    for (size_t block = 0; block < blocks * type->block_bytes; block += type->block_bytes) {
        for (size_t offset = 0, size; offset < type->block_bytes; offset += size) {
            size = field_size(type, offset);
            const uint8_t *field = panel + (block + offset) * PANEL_ROWS + row * size;
            if (size == WORD)
                memcpy(out + block + offset, field, WORD);
            else if (size == 2)
                memcpy(out + block + offset, field, 2);
            else
                out[block + offset] = *field;
        }
    }
}
