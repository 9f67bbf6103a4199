/* Gathers the scales of a page's integer keys or values. */
#include "backend/cpu/attention/job.h"

/* A word has two channels of one position. */
static void read_key_scales(const uint8_t *restrict numbers, float *restrict scales) {
    for (size_t slot = 0; slot < PAGE_POSITIONS; slot++) {
        uint32_t bits = 0;
#pragma GCC unroll 8
        for (size_t word = 0; word < I16_SCALE_BITS / 2; word++)
            bits |= (load_le32(numbers + 4 * (word * PAGE_POSITIONS + slot)) & 0x10001) << 2 * word;
        scales[slot] = kv_scale_of((bits & 0xffff) | bits >> 15, I16_SCALE_BITS);
    }
}

/* A word has one channel of two positions. */
static void read_value_scales(const uint8_t *numbers, size_t stride, float *scales) {
    for (size_t slot = 0; slot < PAGE_POSITIONS; slot += 2, numbers += stride) {
        uint64_t bits = 0;
#pragma GCC unroll 8
        for (size_t i = 0; i < I16_SCALE_BITS; i += 2)
            bits |= (load_le64(numbers + 4 * i) & 0x0001000100010001) << i;
        uint32_t both = (uint32_t)(bits | bits >> 31);
        scales[slot] = kv_scale_of(both & 0xffff, I16_SCALE_BITS);
        scales[slot + 1] = kv_scale_of(both >> 16, I16_SCALE_BITS);
    }
}

static void read_q8_scales(const uint8_t *restrict codes, float *restrict scales) {
    for (size_t slot = 0; slot < PAGE_POSITIONS; slot++)
        scales[slot] = kv_scale_of(load_le16(codes + 2 * slot), Q8_SCALE_BITS);
}

void read_page_scales(const struct kv_plane *plane, enum kv_part part, const uint8_t *numbers,
                      float *scales) {
    if (plane->type == KV_Q8)
        read_q8_scales(numbers - plane->numbers + plane->scales, scales);
    else if (part == KV_KEY)
        read_key_scales(numbers, scales);
    else
        read_value_scales(numbers, plane->position_stride, scales);
}
