/* The layout of weights in memory.
 *
 * A panel is 16 rows, interleaved so that a vector's lanes are rows. It keeps the type's blocks
 * and their size: the field at offset n of a block lies at offset 16 n of the panel's block, once
 * for each row. Fields are 32-bit words, but for a block's leading and trailing odd bytes. */
#ifndef QUERN_BACKEND_CPU_PANEL_H
#define QUERN_BACKEND_CPU_PANEL_H

#include "quant/weight_type.h"

#define PANEL_ROWS ((size_t)16)
/* Products take two panels at a time, so a matrix is padded to a whole band with zeros. */
#define BAND_ROWS (2 * PANEL_ROWS)

/* Interleaves PANEL_ROWS consecutive rows of `blocks` blocks. */
void panel_pack(const struct weight_type *type, const uint8_t *rows, size_t blocks, uint8_t *panel);
/* The reverse, for one of the rows. */
void panel_extract(const struct weight_type *type, const uint8_t *panel, size_t row, size_t blocks,
                   uint8_t *out);

#endif
