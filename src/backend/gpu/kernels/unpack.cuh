/* Each weight type's unpacker, from a panel to a chunk of one row. quant/blocks.c and
 * quant/grid_blocks.c define the layouts. All the matmuls and the embedding are built on these. */
#ifndef QUERN_BACKEND_GPU_KERNELS_UNPACK_CUH
#define QUERN_BACKEND_GPU_KERNELS_UNPACK_CUH

#include "backend/cpu/panel.h"
#include "backend/gpu/kernels/common.cuh"

constexpr int PANEL = (int)PANEL_ROWS;
constexpr uint32_t EACH_BYTE = 0x01010101;

/* A row of a panel's block, and one of its chunks. Offsets are those within the type's block. */
struct place {
    const uint8_t *words; /* where a word at offset 0 would be */
    const codebooks *tables;
    uint32_t row, chunk;
};

template <typename T> DEVICE uint32_t field(place at, size_t offset) {
    return __ldg(reinterpret_cast<const T *>(at.words - at.row * (4 - sizeof(T)) + offset * PANEL));
}

DEVICE uint32_t word(place at, size_t offset) {
    return field<uint32_t>(at, offset);
}

/* An F16 before or after the block's words. */
DEVICE float lone_scale(place at, uint32_t offset) {
    return half_to_float(field<unsigned short>(at, offset));
}

/* Of an array of numbers that are `bits` wide. */
DEVICE uint32_t number(place at, uint32_t offset, uint32_t bits, uint32_t index) {
    return word(at, (size_t)offset + index * bits / 32 * 4) >> index * bits % 32 &
           ((1u << bits) - 1);
}

/* As in quant/blocks.c. */
struct bit_plane {
    uint32_t offset, bits, run;
};

DEVICE size_t byte_of(bit_plane plane, uint32_t index) {
    return index / plane.run / (8 / plane.bits) * plane.run + index % plane.run;
}

/* Four numbers from `start + within` on, a byte for each. The two are kept apart so that a chunk's
 * loads share one address, and so `within` must not carry into start's bits. */
DEVICE uint32_t four_numbers(place at, bit_plane plane, uint32_t start, uint32_t within = 0) {
    uint32_t shift = (start + within) / plane.run % (8 / plane.bits) * plane.bits;
    return word(at, plane.offset + byte_of(plane, start) + byte_of(plane, within)) >> shift &
           EACH_BYTE * ((1u << plane.bits) - 1);
}

/* From four bits to the lowest bit of each byte. */
DEVICE uint32_t spread(uint32_t bits) {
    return (bits & 15) * 0x00204081 & EACH_BYTE;
}

/* For bytes under 128. */
DEVICE uint32_t subtract(uint32_t bytes, uint32_t zero) {
    return zero ? (bytes + EACH_BYTE * (128 - zero)) ^ EACH_BYTE * 128 : bytes;
}

DEVICE chunk scaled(float first, float second) {
    return {{}, {first, second}, {0, 0}};
}

DEVICE chunk scaled(float scale) {
    return scaled(scale, scale);
}

/* From a word of two F16s, with a multiplier for each. */
DEVICE chunk scaled_with_min(uint32_t halves, int scale, int min) {
    float all = half_to_float(halves) * (float)scale;
    float offset = half_to_float(halves >> 16) * (float)min;
    return {{}, {all, all}, {offset, offset}};
}

DEVICE chunk with_values(chunk out, place at, uint32_t zero, bit_plane low, bit_plane high = {}) {
    UNROLL for (uint32_t i = 0; i < CHUNK / 4; i++) {
        uint32_t bytes = four_numbers(at, low, at.chunk * CHUNK, 4 * i);
        if (high.run == 1)
            bytes |= spread(word(at, high.offset) >> 4 * i) << low.bits;
        else if (high.run)
            bytes |= four_numbers(at, high, at.chunk * CHUNK, 4 * i) << low.bits;
        out.words[i] = subtract(bytes, zero);
    }
    return out;
}

DEVICE chunk with_table(chunk out, place at, uint32_t offset, const uint32_t *table,
                        uint32_t run = 16) {
    out = with_values(out, at, 0, {offset, 4, run});
    UNROLL for (uint32_t &bytes : out.words) {
        uint32_t within = bytes & EACH_BYTE * 7, upper = (bytes >> 3 & EACH_BYTE) * 255;
        bytes = (pick_bytes(table[0], table[1], within) & ~upper) |
                (pick_bytes(table[2], table[3], within) & upper);
    }
    return out;
}

DEVICE chunk six_bit_groups(place at) {
    uint32_t scale = number(at, 4, 8, at.chunk % 4), min = number(at, 8, 8, at.chunk % 4);
    uint32_t last = number(at, 12, 8, at.chunk % 4);
    scale = at.chunk < 4 ? scale & 63 : (last & 15) | scale >> 6 << 4;
    min = at.chunk < 4 ? min & 63 : last >> 4 | min >> 6 << 4;
    return scaled_with_min(word(at, 0), (int)scale, -(int)min);
}

/* From the two signed bytes at the bottom of a word. */
DEVICE chunk scaled_halves(float scale, uint32_t bytes) {
    return scaled(scale * (float)(int8_t)bytes, scale * (float)(int8_t)(bytes >> 8));
}

DEVICE chunk unpack_q2_k(place at) {
    uint32_t groups = number(at, 0, 16, at.chunk), halves = word(at, 80);
    chunk out = scaled_halves(half_to_float(halves), groups & 0x0f0f);
    out.offsets[0] = -half_to_float(halves >> 16) * (float)(groups >> 4 & 15);
    out.offsets[1] = -half_to_float(halves >> 16) * (float)(groups >> 12);
    return with_values(out, at, 0, {16, 2, 32});
}

DEVICE chunk unpack_q3_k(place at) {
    uint32_t first = at.chunk / 2 * 4;
    uint32_t groups = four_numbers(at, {96, 4, 8}, first) | four_numbers(at, {104, 2, 4}, first)
                                                                << 4;
    return with_values(
        scaled_halves(lone_scale(at, 108), subtract(groups, 32) >> at.chunk % 2 * 16), at, 4,
        {32, 2, 32}, {0, 1, 32});
}

DEVICE chunk unpack_iq4_xs(place at) {
    int group = (int)(number(at, 4, 4, at.chunk) | number(at, 0, 2, 8 + at.chunk) << 4) - 32;
    return with_table(scaled(half_to_float(word(at, 0)) * (float)group), at, 8, at.tables->iq4);
}

/* E4M3's bits in an F16's place are worth 1/256 as much. */
DEVICE float e4m3_magnitude(uint32_t byte) {
    return 256 * half_to_float((byte & 0x7f) << 7);
}

DEVICE float nvfp4_scale(uint32_t byte) {
    return (byte & 255) == 0x7f ? 0 : e4m3_magnitude(byte) / 2;
}

DEVICE chunk unpack_nvfp4(place at) {
    uint32_t scales = number(at, 0, 16, at.chunk);
    return with_table(scaled(nvfp4_scale(scales), nvfp4_scale(scales >> 8)), at, 4,
                      at.tables->mxfp4, 8);
}

/* Q1_0 and Q2_0, whose values lie in the order of their bits. */
template <uint32_t BITS> DEVICE chunk unpack_few_bits(place at) {
    chunk out = scaled(lone_scale(at, 0));
    UNROLL for (uint32_t i = 0; i < CHUNK / 4; i++) {
        uint32_t four = word(at, 2 + 4 * (BITS * at.chunk + BITS * i / 8)) >> 4 * BITS * i % 32;
        uint32_t pairs = ((four & 255) | (four & 255) << 12) & 0x000f000f;
        out.words[i] =
            subtract(BITS == 1 ? spread(four) * 2 : (pairs | pairs << 6) & EACH_BYTE * 3, 1);
    }
    return out;
}

/* Each byte is a fraction of 256, whose digits in base 3 are values. */
DEVICE chunk unpack_tq1_0(place at) {
    chunk out = scaled(lone_scale(at, 52));
    UNROLL for (uint32_t i = 0; i < CHUNK / 4; i++) {
        uint32_t index = 8 * at.chunk + i, low = 0x00ff00ff;
        uint32_t digit = index < 40 ? at.chunk : index < 60 ? (index - 40) / 4 : index - 60;
        uint32_t bytes = word(at, index < 40 ? 4 * i : index < 60 ? 32 + i % 4 * 4 : 48);
        uint32_t power = digit == 4 ? 81 : 0x1b090301u >> 8 * digit & 255;
        uint32_t even = ((bytes & low) * power & low) * 3,
                 odd = ((bytes >> 8 & low) * power & low) * 3;
        out.words[i] = subtract((even >> 8 & low) | (odd & ~low), 1);
    }
    return out;
}

DEVICE float odd_scale(float scale, uint32_t stored) {
    return scale * (float)(2 * stored + 1);
}

/* For magnitudes that are not 0. */
DEVICE uint32_t with_signs(uint32_t magnitudes, uint32_t signs) {
    return (magnitudes ^ spread(signs) * 255) + spread(signs);
}

DEVICE uint32_t even_signs(uint32_t bits) {
    return (bits & 127) | ((uint32_t)__popc(bits & 127) & 1) << 7;
}

/* The grid types. Word i is half of the block's octet `octet`, which is the chunk's `j`. */
template <int TYPE> DEVICE uint32_t grid_word(place at, uint32_t i) {
    const codebooks *tables = at.tables;
    uint32_t j = i / 2, half = i % 2, octet = 4 * at.chunk + j, magnitudes = 0, signs = 0;
    if constexpr (TYPE == TYPE_IQ2_XXS) {
        magnitudes = tables->iq2_xxs[number(at, 2, 8, 8 * at.chunk + j)][half];
        signs = even_signs(word(at, 6 + 8 * at.chunk) >> 7 * j);
    } else if constexpr (TYPE == TYPE_IQ2_XS) {
        magnitudes = tables->iq2_xs[number(at, 2, 16, octet) & 511][half];
        signs = even_signs(number(at, 2, 16, octet) >> 9);
    } else if constexpr (TYPE == TYPE_IQ2_S) {
        magnitudes = tables->iq2_s[number(at, 2, 8, octet) | number(at, 66, 2, octet) << 8][half];
        signs = number(at, 34, 8, octet);
    } else if constexpr (TYPE == TYPE_IQ3_XXS) {
        magnitudes = tables->iq3_xxs[number(at, 2, 8, 8 * at.chunk + i)];
        signs = even_signs(word(at, 66 + 4 * at.chunk) >> 7 * j);
    } else if constexpr (TYPE == TYPE_IQ3_S) {
        uint32_t index = 8 * at.chunk + i;
        magnitudes = tables->iq3_s[number(at, 2, 8, index) | number(at, 66, 1, index) << 8];
        signs = number(at, 74, 8, octet);
    } else {
        uint32_t shared = TYPE == TYPE_IQ1_S ? number(at, 34, 16, at.chunk) : 0;
        uint32_t high = TYPE == TYPE_IQ1_S ? (shared >> 3 * j & 7) | shared >> 15 << 3
                                           : number(at, 32, 4, octet);
        uint32_t index = number(at, TYPE == TYPE_IQ1_S ? 2 : 0, 8, octet) | (high & 7) << 8;
        return subtract(tables->iq1[index][half] << 3, high >> 3 ? 9 : 7);
    }
    return with_signs(magnitudes, signs >> 4 * half);
}

template <int TYPE> DEVICE chunk grid_scales(place at) {
    if constexpr (TYPE == TYPE_IQ1_M) {
        uint32_t half = 0, groups = number(at, 48, 16, at.chunk / 2) >> at.chunk % 2 * 6;
        UNROLL for (uint32_t i = 0; i < 4; i++) {
            half |= number(at, 48, 4, 4 * i + 3) << 4 * i;
        }
        float scale = half_to_float(half) * 0.125f;
        return scaled(odd_scale(scale, groups & 7), odd_scale(scale, groups >> 3 & 7));
    } else if constexpr (TYPE == TYPE_IQ2_XS || TYPE == TYPE_IQ2_S) {
        uint32_t groups = number(at, TYPE == TYPE_IQ2_XS ? 66 : 74, 8, at.chunk);
        float scale = lone_scale(at, 0) * 0.125f;
        return scaled(odd_scale(scale, groups & 15), odd_scale(scale, groups >> 4));
    } else if constexpr (TYPE == TYPE_IQ2_XXS) {
        return scaled(odd_scale(lone_scale(at, 0) * 0.125f, word(at, 6 + 8 * at.chunk) >> 28));
    } else if constexpr (TYPE == TYPE_IQ3_XXS) {
        return scaled(odd_scale(lone_scale(at, 0) * 0.25f, word(at, 66 + 4 * at.chunk) >> 28));
    } else if constexpr (TYPE == TYPE_IQ3_S) {
        return scaled(odd_scale(lone_scale(at, 0), number(at, 106, 4, at.chunk)));
    } else {
        return scaled(
            odd_scale(lone_scale(at, 0) * 0.125f, number(at, 34, 16, at.chunk) >> 12 & 7));
    }
}

template <int TYPE> DEVICE chunk unpack_at(place at) {
    if constexpr (TYPE == TYPE_Q4_0) {
        return with_values(scaled(lone_scale(at, 0)), at, 8, {2, 4, 16});
    } else if constexpr (TYPE == TYPE_Q4_1) {
        return with_values(scaled_with_min(word(at, 0), 1, 1), at, 0, {4, 4, 16});
    } else if constexpr (TYPE == TYPE_Q5_0) {
        return with_values(scaled(lone_scale(at, 0)), at, 16, {6, 4, 16}, {2, 1, 1});
    } else if constexpr (TYPE == TYPE_Q5_1) {
        return with_values(scaled_with_min(word(at, 0), 1, 1), at, 0, {8, 4, 16}, {4, 1, 1});
    } else if constexpr (TYPE == TYPE_Q8_0) {
        return with_values(scaled(lone_scale(at, 0)), at, 0, {2, 8, 32});
    } else if constexpr (TYPE == TYPE_F8Q8) {
        return with_values(scaled(at.tables->f8q8_scales[field<unsigned char>(at, 0)]), at, 0,
                           {1, 8, 32});
    } else if constexpr (TYPE == TYPE_MXFP4) {
        return with_table(scaled(at.tables->mxfp4_scales[field<unsigned char>(at, 0)]), at, 1,
                          at.tables->mxfp4);
    } else if constexpr (TYPE == TYPE_IQ4_NL) {
        return with_table(scaled(lone_scale(at, 0)), at, 2, at.tables->iq4);
    } else if constexpr (TYPE == TYPE_IQ4_XS) {
        return unpack_iq4_xs(at);
    } else if constexpr (TYPE == TYPE_NVFP4) {
        return unpack_nvfp4(at);
    } else if constexpr (TYPE == TYPE_Q1_0 || TYPE == TYPE_Q2_0) {
        return unpack_few_bits<(TYPE == TYPE_Q1_0 ? 1 : 2)>(at);
    } else if constexpr (TYPE == TYPE_TQ1_0) {
        return unpack_tq1_0(at);
    } else if constexpr (TYPE == TYPE_TQ2_0) {
        return with_values(scaled(lone_scale(at, 64)), at, 1, {0, 2, 32});
    } else if constexpr (TYPE == TYPE_Q2_K) {
        return unpack_q2_k(at);
    } else if constexpr (TYPE == TYPE_Q3_K) {
        return unpack_q3_k(at);
    } else if constexpr (TYPE == TYPE_Q4_K) {
        return with_values(six_bit_groups(at), at, 0, {16, 4, 32});
    } else if constexpr (TYPE == TYPE_Q5_K) {
        return with_values(six_bit_groups(at), at, 0, {48, 4, 32}, {16, 1, 32});
    } else if constexpr (TYPE == TYPE_Q6_K) {
        return with_values(scaled_halves(lone_scale(at, 208), number(at, 192, 16, at.chunk)), at,
                           32, {0, 4, 64}, {128, 2, 32});
    } else {
        chunk out = grid_scales<TYPE>(at);
        UNROLL for (uint32_t i = 0; i < CHUNK / 4; i++) {
            out.words[i] = grid_word<TYPE>(at, i);
        }
        return out;
    }
}

/* One row of a matrix. */
struct matrix_row {
    const uint8_t *panel;
    const codebooks *tables;
    uint32_t row, block_bytes, block_shift;
    int type;
};

DEVICE matrix_row row_of(const gpu_matrix &matrix, int expert, int row) {
    return {matrix.panels + expert * matrix.expert_bytes + row / PANEL * matrix.panel_bytes,
            matrix.codebooks,
            (uint32_t)row % PANEL,
            (uint32_t)matrix.block_bytes * PANEL,
            (uint32_t)matrix.block_shift,
            matrix.type};
}

/* With a panel's other rows, asks for all of the block that holds a chunk, if there is one. */
DEVICE void prefetch_chunk(matrix_row row, int index, int chunks) {
    if (index < chunks)
        prefetch(row.panel + (((uint32_t)index >> row.block_shift) * PANEL + row.row) *
                                 (row.block_bytes / PANEL));
}

/* A type as a constant, with the number of chunks in its block. */
template <int TYPE, int CHUNKS> struct unpacker {
    static constexpr int chunks = CHUNKS;

    DEVICE chunk unpack(matrix_row row, uint32_t index) {
        return unpack_at<TYPE>(
            {as_base(row.panel + (index / CHUNKS * row.block_bytes + 4 * row.row)), row.tables,
             row.row, index % CHUNKS});
    }
};

/* Calls `use` with the type's unpacker. So one kernel serves every type, and one launch can mix
 * them. */
template <typename F> DEVICE auto with_unpacker(int type, F use) {
#define UNPACKS(TYPE, CHUNKS)                                                                      \
    case TYPE:                                                                                     \
        return use(unpacker<TYPE, CHUNKS>())
    switch (type) {
    default:
        UNPACKS(TYPE_Q4_0, 1);
        UNPACKS(TYPE_Q4_1, 1);
        UNPACKS(TYPE_Q5_0, 1);
        UNPACKS(TYPE_Q5_1, 1);
        UNPACKS(TYPE_Q8_0, 1);
        UNPACKS(TYPE_F8Q8, 1);
        UNPACKS(TYPE_MXFP4, 1);
        UNPACKS(TYPE_IQ4_NL, 1);
        UNPACKS(TYPE_NVFP4, 2);
        UNPACKS(TYPE_Q2_0, 2);
        UNPACKS(TYPE_Q1_0, 4);
        UNPACKS(TYPE_TQ1_0, 8);
        UNPACKS(TYPE_TQ2_0, 8);
        UNPACKS(TYPE_IQ4_XS, 8);
        UNPACKS(TYPE_Q2_K, 8);
        UNPACKS(TYPE_Q3_K, 8);
        UNPACKS(TYPE_Q4_K, 8);
        UNPACKS(TYPE_Q5_K, 8);
        UNPACKS(TYPE_Q6_K, 8);
        UNPACKS(TYPE_IQ1_S, 8);
        UNPACKS(TYPE_IQ1_M, 8);
        UNPACKS(TYPE_IQ2_XXS, 8);
        UNPACKS(TYPE_IQ2_XS, 8);
        UNPACKS(TYPE_IQ2_S, 8);
        UNPACKS(TYPE_IQ3_XXS, 8);
        UNPACKS(TYPE_IQ3_S, 8);
    }
#undef UNPACKS
}

DEVICE chunk unpack(matrix_row row, int index) {
    return with_unpacker(row.type,
                         [&](auto type) INLINED { return type.unpack(row, (uint32_t)index); });
}

constexpr int HALF_CHUNK = CHUNK / 2;

/* Widens the values of a float type from column HALF_CHUNK x index on. */
DEVICE void widen(matrix_row row, int index, float *values) {
    place at = {as_base(row.panel + ((uint32_t)index * (row.block_bytes / 2) + 4 * row.row)),
                nullptr, row.row, 0};
    if (row.type == TYPE_F32) {
        UNROLL for (uint32_t i = 0; i < HALF_CHUNK; i++) {
            values[i] = __uint_as_float(word(at, 4 * i));
        }
        return;
    }
    if (row.type == TYPE_F8_E4M3) {
        UNROLL for (uint32_t i = 0; i < HALF_CHUNK; i++) {
            uint32_t byte = number(at, 0, 8, i);
            float magnitude = (byte & 0x7f) == 0x7f ? NAN : e4m3_magnitude(byte);
            values[i] = byte & 0x80 ? -magnitude : magnitude;
        }
        return;
    }
    UNROLL for (uint32_t i = 0; i < HALF_CHUNK; i += 2) {
        uint32_t pair = word(at, 2 * i);
        bool is_f16 = row.type == TYPE_F16;
        values[i] = is_f16 ? half_to_float(pair) : __uint_as_float(pair << 16);
        values[i + 1] = is_f16 ? half_to_float(pair >> 16) : __uint_as_float(pair & 0xffff0000);
    }
}

#endif
