/* Tiles with smmla, which multiplies 8 values of two tokens by those of two rows. Within a block,
 * totals[t + half][v] is therefore that half of the vector's rows, for an even token t and then for
 * the next. One token alone takes sdot. */
#define TILE_VECTORS 4
#define TILE_TOKENS 4
#define SMALL_PASS_TOKENS 2
#define OWN_TILE_STEP
#define OWN_ZEROS
#define READY_SPARE_VECTORS 16 /* the second half's multipliers */

#include "backend/cpu/arm/dot_sdot.h"

#include "backend/cpu/vector/ready_blocks.h"

/* That half of a, and then of b. */
INLINE vword join_halves(vword a, vword b, int half) {
    return (vword)(half ? vzip2q_u64((uint64x2_t)a, (uint64x2_t)b)
                        : vzip1q_u64((uint64x2_t)a, (uint64x2_t)b));
}

INLINE int multipliers_of(int half) {
    return half ? READY_SPARE : READY_MULTIPLIERS;
}

INLINE void arrange_for_tiles(struct shape shape, size_t chunk, vword *ready) {
    UNROLL
    for (size_t i = 0; i < 8; i += 2) {
        vword *words = ready + 8 * chunk + i, first = words[0], second = words[1];
        words[0] = vzip1q_u32(first, second);
        words[1] = vzip2q_u32(first, second);
    }
    size_t groups = chunk_groups(shape);
    UNROLL
    for (size_t i = 0; i < groups; i++) {
        vword *group = ready + groups * chunk + i, multiplier = group[READY_MULTIPLIERS];
        group[multipliers_of(0)] = join_halves(multiplier, multiplier, 0);
        group[multipliers_of(1)] = join_halves(multiplier, multiplier, 1);
    }
}

/* These cores do this form while renaming. */
INLINE vint new_zeros(void) {
    vint zeros;
    __asm__ volatile("movi %0.2d, #0" : "=w"(zeros));
    return zeros;
}

/* Tiles have no bias to undo, so a small block's totals start at 0 too. */
INLINE void add_tile_chunk(struct block_tile tile, int first, vint totals[][TILE_VECTORS]) {
    int pairs = tile.tokens / 2, group_words = tile.shape.group_values / 4;
    vword inputs[PASS_TOKENS / 2][4];
    UNROLL
    for (int i = 0; i < 4 * pairs; i++) {
        int pair = i / 4, word = i % 4 * 2;
        if (!takes_word(tile, word))
            continue;
        inputs[pair][i % 4] = (vword)pin(
            (vint)join_halves(dot_inputs(chunk_inputs(tile, 2 * pair, first), word),
                              dot_inputs(chunk_inputs(tile, 2 * pair + 1, first), word), i % 2));
    }
    vint partials[PASS_TOKENS / 2];
    UNROLL
    for (int i = 0; i < 8 * TILE_VECTORS; i++) {
        int v = i / 8, half = i / 4 % 2, word = i % 4 * 2;
        if (!takes_word(tile, word))
            continue;
        vword weights = ready_at(tile, v, first + word + half);
        UNROLL
        for (int pair = 0; pair < pairs; pair++) {
            vint *total = &totals[2 * pair + half][v], *partial = &partials[pair];
            *partial = pin(vmmlaq_s32(word % group_words ? *partial : new_zeros(),
                                      (int8x16_t)inputs[pair][i % 4], (int8x16_t)weights));
            int multiplier = multipliers_of(half) + group_at(tile.shape, first, word);
            if (tile.shape.block_values == 32)
                *total = *partial;
            else if ((word + 2) % group_words == 0)
                *total = pin(
                    dot_add(*total, partial, (vint)ready_at(tile, v, multiplier), group_words, 8));
        }
    }
}

INLINE void arrange_totals(int tokens, vint totals[][TILE_VECTORS]) {
    UNROLL
    for (int i = 0; i < tokens / 2 * TILE_VECTORS; i++) {
        int t = i / TILE_VECTORS * 2, v = i % TILE_VECTORS;
        vword low = (vword)totals[t][v], high = (vword)totals[t + 1][v];
        totals[t][v] = (vint)join_halves(low, high, 0);
        totals[t + 1][v] = (vint)join_halves(low, high, 1);
    }
}

#include "backend/cpu/vector/install.h"

static double smmla_peak(size_t rounds) {
    enum { SUMS = 16, PRODUCTS = 2 * 2 * 8 };
    vint sums[SUMS];
    UNROLL
    for (int i = 0; i < SUMS; i++)
        sums[i] = new_zeros();
    int8x16_t operand = vdupq_n_s8(1);
    for (size_t round = 0; round < rounds; round++) {
        UNROLL
        for (int i = 0; i < SUMS; i++)
            sums[i] = pin(vmmlaq_s32(sums[i], operand, operand));
    }
    return (double)rounds * SUMS * PRODUCTS;
}

void install_i8mm(struct kernels *kernels) {
    install_block_kernels(kernels);
    kernels->integer_peak = smmla_peak;
}
