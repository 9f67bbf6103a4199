/* The layout of weights in memory.
 *
 * A panel is 16 rows, interleaved so that a vector's lanes are rows. It keeps the type's blocks
 * and their size: the field at offset n of a block lies at offset 16 n of the panel's block, once
 * for each row. Fields are 32-bit words, but for a block's leading and trailing odd bytes. */
#ifndef QUERN_BACKEND_CPU_PANEL_H
#define QUERN_BACKEND_CPU_PANEL_H

#include "quant/block_format.h"

#define PANEL_ROWS ((size_t)16)
/* Matmuls take two panels at a time, so a matrix is padded to a whole band with zeros. */
#define BAND_ROWS (2 * PANEL_ROWS)

/* Interleaves PANEL_ROWS consecutive rows of `blocks` blocks. */
void panel_interleave(const struct weight_type *type, const uint8_t *rows, size_t blocks,
                      uint8_t *panel);
/* The reverse, for one of the rows. */
void panel_separate(const struct weight_type *type, const uint8_t *panel, size_t row, size_t blocks,
                    uint8_t *out);

/* The same for the CPU's kernels, which have Q6_K's bits in the order of their use. Each quarter of
 * its block is a word of four scales, and then three words for each 16 values. Those hold 12 values
 * in their bytes' low six bits, and the last four in the top two, lowest bits first.
 *
 * They also have the words of Q1_0 and Q2_0 transposed, so that each four values lie at the same
 * place in the word's four bytes. */
void panel_pack(const struct weight_type *type, const uint8_t *rows, size_t blocks, uint8_t *panel);
void panel_extract(const struct weight_type *type, const uint8_t *panel, size_t row, size_t blocks,
                   uint8_t *out);

static inline size_t q6_k_scales_offset(size_t group) {
    return group / 4 * (4 + 4 * 12);
}

static inline size_t q6_k_values_offset(size_t group) {
    return q6_k_scales_offset(group) + 4 + group % 4 * 12;
}

#endif
