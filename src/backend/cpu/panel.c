#include "backend/cpu/panel.h"

#include "base/bytes.h"

#define WORD ((size_t)4)
/* A panel is seldom in any cache, and the stores to it would wait for each line. */
#define PREFETCH_BYTES 2048

/* Inlined with a constant size, each copy is one move. */
static inline void interleave(const uint8_t *field, size_t row_bytes, size_t size, uint8_t *out) {
    __builtin_prefetch(out + PREFETCH_BYTES, 1);
#pragma GCC unroll 16
    for (size_t row = 0; row < PANEL_ROWS; row++)
        memcpy(out + row * size, field + row * row_bytes, size);
}

/* Every processor has a vector of this size, and an instruction for each shuffle below. */
#define HALVES ((size_t)8)
typedef uint16_t halves __attribute__((vector_size(2 * HALVES), aligned(1), may_alias));

#ifdef __clang__
#define SHUFFLE __builtin_shufflevector
#else
#define SHUFFLE(a, b, ...) __builtin_shuffle(a, b, (halves){__VA_ARGS__})
#endif

/* Interleaves 8 fields of 16 bits from each of 8 rows. Zipping them three times transposes them. */
static inline void interleave_halves(const uint8_t *fields, size_t row_bytes, uint8_t *out) {
    halves rows[4][HALVES];
#pragma GCC unroll 8
    for (size_t i = 0; i < HALVES; i++)
        rows[0][i] = *(const halves *)(fields + i * row_bytes);
#pragma GCC unroll 12
    for (size_t i = 0; i < 12; i++) {
        halves a = rows[i / 4][i % 4], b = rows[i / 4][4 + i % 4];
        rows[i / 4 + 1][i % 4 * 2] = SHUFFLE(a, b, 0, 8, 1, 9, 2, 10, 3, 11);
        rows[i / 4 + 1][i % 4 * 2 + 1] = SHUFFLE(a, b, 4, 12, 5, 13, 6, 14, 7, 15);
    }
#pragma GCC unroll 8
    for (size_t i = 0; i < HALVES; i++) {
        __builtin_prefetch(out + i * 2 * PANEL_ROWS + PREFETCH_BYTES, 1);
        *(halves *)(out + i * 2 * PANEL_ROWS) = rows[3][i];
    }
}

static size_t field_size(const struct weight_type *type, size_t offset) {
    if (offset < type->lead_bytes)
        return type->lead_bytes;
    return offset + WORD <= type->block_bytes ? WORD : type->block_bytes - offset;
}

void panel_interleave(const struct weight_type *type, const uint8_t *rows, size_t blocks,
                      uint8_t *panel) {
    size_t row_bytes = blocks * type->block_bytes, block = 0;
    for (; type->block_bytes == 2 && block + sizeof(halves) <= row_bytes; block += sizeof(halves))
        for (size_t row = 0; row < PANEL_ROWS; row += HALVES)
            interleave_halves(rows + row * row_bytes + block, row_bytes,
                              panel + block * PANEL_ROWS + 2 * row);
    for (; block < row_bytes; block += type->block_bytes) {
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

void panel_separate(const struct weight_type *type, const uint8_t *panel, size_t row, size_t blocks,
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

/* Q6_K. A file has 128 bytes of nibbles, 64 of high bits, 16 of scales, and then an F16. */
enum { Q6_K_GROUPS = 16, Q6_K_SCALES = 192, Q6_K_WORD_BYTES = 208 };

/* A word of each of four rows. */
typedef uint32_t words __attribute__((vector_size(4 * WORD), aligned(1), may_alias));
#define WORDS_STEP (PANEL_ROWS / 4)

/* Where a file keeps a word's four values: two bytes' offsets, and the bits' places in them. */
struct q6_k_place {
    size_t low, high;
    unsigned low_shift, high_shift;
};

static inline struct q6_k_place q6_k_place(size_t group, size_t word) {
    size_t chunk = group / 2, column = group % 2 * 16 + word * WORD;
    return (struct q6_k_place){chunk / 4 * 64 + chunk % 2 * 32 + column,
                               128 + chunk / 4 * 32 + column, chunk % 4 / 2 * 4, chunk % 4 * 2};
}

static void reorder_q6_k(words *block) {
    words file[Q6_K_WORD_BYTES / WORD], values[4];
#pragma GCC unroll 52
    for (size_t i = 0; i < Q6_K_WORD_BYTES / WORD; i++)
        file[i] = block[i * WORDS_STEP];
#pragma GCC unroll 16
    for (size_t group = 0; group < Q6_K_GROUPS; group++) {
        block[q6_k_scales_offset(group) / WORD * WORDS_STEP] = file[(Q6_K_SCALES + group) / WORD];
#pragma GCC unroll 4
        for (size_t i = 0; i < 4; i++) {
            struct q6_k_place at = q6_k_place(group, i);
            values[i] = (file[at.low / WORD] >> at.low_shift & 0x0f0f0f0fu) |
                        (file[at.high / WORD] >> at.high_shift & 0x03030303u) << 4;
        }
#pragma GCC unroll 3
        for (size_t i = 0; i < 3; i++)
            block[(q6_k_values_offset(group) / WORD + i) * WORDS_STEP] =
                values[i] | (values[3] << (6 - 2 * i) & 0xc0c0c0c0u);
    }
}

static void restore_q6_k(uint8_t *block) {
    uint32_t kept[Q6_K_WORD_BYTES / WORD], file[Q6_K_WORD_BYTES / WORD] = {0};
    memcpy(kept, block, sizeof kept);
#pragma GCC unroll 16
    for (size_t group = 0; group < Q6_K_GROUPS; group++) {
        file[(Q6_K_SCALES + group) / WORD] = kept[q6_k_scales_offset(group) / WORD];
        uint32_t values[4] = {0};
        memcpy(values, kept + q6_k_values_offset(group) / WORD, 3 * WORD);
#pragma GCC unroll 4
        for (size_t i = 0; i < 4; i++) {
            struct q6_k_place at = q6_k_place(group, i);
            file[at.low / WORD] |= (values[i] & 0x0f0f0f0fu) << at.low_shift;
            file[at.high / WORD] |= (values[i] >> 4 & 0x03030303u) << at.high_shift;
            if (i < 3)
                values[3] |= (values[i] & 0xc0c0c0c0u) >> (6 - 2 * i);
        }
    }
    memcpy(block, file, sizeof file);
}

/* Moves each bit to where bits `low` and `high` of its position are exchanged. */
static inline uint32_t exchange(uint32_t word, int low, int high) {
    static const uint32_t has_bit[] = {0xaaaaaaaa, 0xcccccccc, 0xf0f0f0f0, 0xff00ff00, 0xffff0000};
    int distance = (1 << high) - (1 << low);
    uint32_t differing = (word ^ word >> distance) & has_bit[low] & ~has_bit[high];
    return word ^ differing ^ differing << distance;
}

/* For two bits, this is its own inverse. */
static inline uint32_t transpose_q2_0(uint32_t word) {
    return exchange(exchange(word, 1, 3), 2, 4);
}

/* Bit 4 i + j goes to 8 j + i. */
static inline uint32_t transpose_q1_0(uint32_t word) {
    return exchange(exchange(exchange(exchange(word, 0, 1), 0, 2), 1, 3), 2, 4);
}

static inline uint32_t restore_q1_0(uint32_t word) {
    return exchange(exchange(exchange(exchange(word, 2, 4), 1, 3), 0, 2), 0, 1);
}

/* Of `rows` interleaved rows, whose blocks are an F16 and four words. */
static inline void change_words(uint32_t (*change)(uint32_t), size_t rows, uint8_t *bytes,
                                size_t blocks) {
    for (size_t block = 0; block < blocks; block++, bytes += (2 + 4 * WORD) * rows)
        for (size_t i = 0; i < 4 * rows; i++)
            store_le32(bytes + 2 * rows + WORD * i, change(load_le32(bytes + 2 * rows + WORD * i)));
}

void panel_pack(const struct weight_type *type, const uint8_t *rows, size_t blocks,
                uint8_t *panel) {
    panel_interleave(type, rows, blocks, panel);
    for (size_t block = 0; type->id == TYPE_Q6_K && block < blocks; block++)
        for (size_t i = 0; i < WORDS_STEP; i++)
            reorder_q6_k((words *)(panel + block * PANEL_ROWS * type->block_bytes) + i);
    if (type->id == TYPE_Q1_0)
        change_words(transpose_q1_0, PANEL_ROWS, panel, blocks);
    if (type->id == TYPE_Q2_0)
        change_words(transpose_q2_0, PANEL_ROWS, panel, blocks);
}

void panel_extract(const struct weight_type *type, const uint8_t *panel, size_t row, size_t blocks,
                   uint8_t *out) {
    panel_separate(type, panel, row, blocks, out);
    for (size_t block = 0; type->id == TYPE_Q6_K && block < blocks; block++)
        restore_q6_k(out + block * type->block_bytes);
    if (type->id == TYPE_Q1_0)
        change_words(restore_q1_0, 1, out, blocks);
    if (type->id == TYPE_Q2_0)
        change_words(transpose_q2_0, 1, out, blocks);
}
