/* How the CPU back end cuts up the matrices that stay in their file, and what that costs. */
#ifndef QUERN_BACKEND_CPU_PAGING_SIZES_H
#define QUERN_BACKEND_CPU_PAGING_SIZES_H

#include "backend/cpu/panel.h"
#include "base/memory.h"
#include "formats/tensor.h"

enum residence {
    RESIDENT,
    BY_ROW, /* an embedding that is never multiplied */
    IN_SLABS
};

/* A slab is what the cache holds or lacks as a whole: one expert's matrix, or some rows of a plain
 * one. Slabs of one size share a size class's slots. A reader reads and packs a piece of one at a
 * time.
 */
struct paging_sizes {
    size_t expert_bytes; /* of all the experts' size classes together */
    size_t stream_slots, stream_slot_bytes;
    size_t readers, piece_bytes;
};

/* What the pager records of each slab, and what a reader touches of its stack. */
#define SLAB_RECORD_BYTES ((size_t)96)
#define READER_STACK_BYTES ((size_t)16 << 10)

static inline size_t packed_bytes(const struct tensor *tensor, size_t rows) {
    return round_up(round_up(rows, BAND_ROWS) * tensor_row_bytes(tensor), PAGES_ALIGNMENT);
}

/* A stream's slots must have room for a band of any plain matrix. */
static inline size_t slab_rows(const struct tensor *tensor, size_t stream_slot_bytes) {
    return tensor->shape[2] > 1
               ? round_up(tensor->shape[1], BAND_ROWS)
               : max_size(stream_slot_bytes / tensor_row_bytes(tensor) / BAND_ROWS, 1) * BAND_ROWS;
}

static inline size_t slab_count(const struct tensor *tensor, size_t stream_slot_bytes) {
    return tensor->shape[2] * divide_up(tensor->shape[1], slab_rows(tensor, stream_slot_bytes));
}

#endif
