/* Matmuls of F16, BF16 and F8_E4M3 weights, as int16. A lane is a row. */
#ifndef QUERN_BACKEND_CPU_VECTOR_I16_MATMUL_H
#define QUERN_BACKEND_CPU_VECTOR_I16_MATMUL_H

#include "backend/cpu/vector/float_matmul.h"
#include "backend/cpu/vector/word_tile.h"

INLINE size_t column_bytes(enum term_format format) {
    return term_bytes(format) * PANEL_ROWS;
}

static void measure_panel(const uint8_t *panel, enum term_format format, size_t columns,
                          uint8_t *multipliers) {
    for (size_t row = 0; row < PANEL_ROWS; row += LANES) {
        vint largest = {0}, longest = {0};
        for (size_t first = 0; first < columns; first += I16_BLOCK) {
            vfloat squares = {0};
            for (size_t i = first; i < min_size(first + I16_BLOCK, columns); i++) {
                vfloat weights = load_terms(format, panel + i * column_bytes(format), row);
                squares = fused(weights, weights, squares);
                largest = larger_int(largest, magnitudes(weights));
            }
            longest = larger_int(longest, magnitudes(squares));
        }
        for (size_t i = 0; i < LANES; i++)
            store_le16(multipliers + 2 * (row + i),
                       row_multiplier(((vfloat)largest)[i], ((vfloat)longest)[i]));
    }
}

/* One block of columns of a matmul. */
struct i16_block {
    const struct i16_matmul *matmul;
    size_t first_column, runs;
    const vfloat *multipliers, *scales;
};

INLINE const uint8_t *block_of_panel(struct i16_block block, size_t panel) {
    return block.matmul->panels + (panel * block.matmul->columns + block.first_column) *
                                      column_bytes(block.matmul->format);
}

/* An E4M3 NaN need not be kept, since its row's multiplier is NaN. */
INLINE vint round_column(enum term_format format, const uint8_t *column, size_t lane,
                         vfloat multiplier) {
    vfloat rounder = splat(INTEGER_ROUNDER);
    return (vint)(format == TERMS_F8
                      ? fused(load_e4m3_256ths(column + lane), multiplier * 256, rounder)
                      : fused(load_terms(format, column, lane), multiplier, rounder));
}

/* Two neighbouring columns, from `lane` of a panel. */
INLINE vword round_pair(enum term_format format, const uint8_t *columns, size_t lane,
                        vfloat multiplier) {
    return pair_of(round_column(format, columns, lane, multiplier),
                   round_column(format, columns + column_bytes(format), lane, multiplier));
}

INLINE struct word_tile tile_of_tokens(struct i16_block block, size_t token, size_t tokens,
                                       size_t vectors) {
    const struct i16_matmul *matmul = block.matmul;
    return (struct word_tile){.form = WORDS_PAIRS,
                              .rows = tokens,
                              .vectors = vectors,
                              .factors =
                                  matmul->inputs + token * matmul->input_stride +
                                  block.first_column / I16_BLOCK * sizeof(struct input_i16_block),
                              .factor_stride = matmul->input_stride,
                              .runs = block.runs};
}

INLINE void add_to_sums(struct i16_block block, struct word_tile tile, size_t token, size_t row,
                        word_totals totals) {
    size_t stride = block.matmul->rows;
    float *sums = block.matmul->sums + token * stride + row;
    UNROLL
    for (size_t t = 0; t < tile.rows; t++, sums += stride) {
        const struct input_i16_block *input = (const void *)(tile.factors + t * tile.factor_stride);
        vfloat scale = splat(input->scale);
        UNROLL
        for (size_t v = 0; v < tile.vectors; v++)
            store_floats(sums + v * LANES,
                         fused(to_floats(totals[t][v]), scale * block.scales[row / LANES + v],
                               load_floats(sums + v * LANES)));
    }
}

/* For a few tokens, a panel is rounded in registers as it streams by. Memory is much slower if
 * several are read side by side. */
INLINE void multiply_in_passing(enum term_format format, struct i16_block block, size_t tokens,
                                size_t row) {
    word_totals totals;
    struct word_tile tile = tile_of_tokens(block, 0, tokens, GROUP_VECTORS), step = tile;
    clear_totals(tile, totals);
    const uint8_t *columns = block_of_panel(block, row / PANEL_ROWS);
    for (size_t run = 0; run < tile.runs; run++, step.factors += 16) {
        UNROLL
        for (int word = 0; word < 4; word++, columns += 2 * column_bytes(format)) {
            vword pairs[GROUP_VECTORS];
            if (format != TERMS_F8 || word % 2 == 0)
                prefetch_stream(columns);
            UNROLL
            for (size_t v = 0; v < GROUP_VECTORS; v++)
                pairs[v] =
                    round_pair(format, columns, v * LANES, block.multipliers[row / LANES + v]);
            add_pairs_of_rows(step, pairs, word, totals);
        }
    }
    add_to_sums(block, tile, 0, row, totals);
}

/* As [pair of columns][row]. */
INLINE void round_block(enum term_format format, struct i16_block block) {
    for (size_t row = 0; row < block.matmul->rows; row += LANES) {
        const uint8_t *columns = block_of_panel(block, row / PANEL_ROWS);
        vword *out = (vword *)block.matmul->rounded + row / LANES;
        vfloat multiplier = block.multipliers[row / LANES];
        for (size_t word = 0; word < 4 * block.runs; word++)
            out[word * (FLOAT_ROWS / LANES)] = round_pair(
                format, columns + 2 * word * column_bytes(format), row % PANEL_ROWS, multiplier);
    }
}

INLINE void multiply_rounded_tile(struct i16_block block, size_t token, size_t tokens, size_t row,
                                  size_t vectors, const uint8_t **ahead, size_t ahead_step) {
    word_totals totals;
    struct word_tile tile = tile_of_tokens(block, token, tokens, vectors);
    tile.terms = (const uint8_t *)block.matmul->rounded + 4 * row;
    tile.term_stride = 4 * FLOAT_ROWS;
    tile.ahead = ahead;
    tile.ahead_step = ahead_step;
    sum_words(tile, totals);
    add_to_sums(block, tile, token, row, totals);
}

/* The tiles take turns to fetch each panel's next block. */
static void multiply_rounded(const struct i16_block *own) {
    const struct i16_block block = *own;
    size_t count = block.matmul->tokens, panels = block.matmul->rows / PANEL_ROWS;
    size_t turns = max_size(count / WORD_TILE_ROWS / panels, 1);
    size_t column = column_bytes(block.matmul->format),
           step = divide_up(2 * column, panels * turns);
    bool is_last = block.first_column + I16_BLOCK >= block.matmul->columns;
    struct i16_block next = {.matmul = block.matmul,
                             .first_column = is_last ? 0 : block.first_column + I16_BLOCK};
    for (size_t first = 0, i = 0; first < count; first += WORD_TILE_ROWS, i++) {
        const uint8_t *ahead = block_of_panel(next, i % panels + (is_last ? panels : 0)) +
                               i / panels % turns * (I16_BLOCK * column / turns);
        FOR_EACH_TILE(min_size(WORD_TILE_ROWS, count - first), block.matmul->rows,
                      multiply_rounded_tile(block, first + row, rows, lane, vectors, &ahead, step));
    }
}

INLINE bool next_block(struct i16_block *block) {
    size_t columns = block->matmul->columns;
    block->first_column += 8 * block->runs;
    block->runs = min_size(I16_BLOCK, columns - block->first_column) / 8;
    return block->runs;
}

INLINE void multiply_panels(enum term_format format, struct i16_block start, size_t tokens) {
    for (size_t row = 0; row < start.matmul->rows; row += PANEL_ROWS)
        for (struct i16_block block = start; next_block(&block);)
            multiply_in_passing(format, block, tokens, row);
}

INLINE void multiply_i16_as(enum term_format format, struct i16_block block) {
    switch (block.matmul->tokens) {
    case 1:
        multiply_panels(format, block, 1);
        break;
    case 2:
        multiply_panels(format, block, 2);
        break;
    case 3:
        multiply_panels(format, block, 3);
        break;
    case FEW_TOKENS:
        multiply_panels(format, block, FEW_TOKENS);
        break;
    default:
        while (next_block(&block)) {
            round_block(format, block);
            multiply_rounded(&block);
        }
    }
}

static void multiply_i16(const struct i16_matmul *matmul) {
    vfloat multipliers[FLOAT_ROWS / LANES], scales[FLOAT_ROWS / LANES];
    for (size_t v = 0; v < matmul->rows / LANES; v++) {
        multipliers[v] = load_terms(TERMS_BF16, matmul->multipliers, v * LANES);
        scales[v] = 1 / multipliers[v];
    }
    memset(matmul->sums, 0, matmul->tokens * matmul->rows * sizeof(float));
    struct i16_block start = {.matmul = matmul, .multipliers = multipliers, .scales = scales};
    if (matmul->format == TERMS_F16)
        multiply_i16_as(TERMS_F16, start);
    else if (matmul->format == TERMS_BF16)
        multiply_i16_as(TERMS_BF16, start);
    else
        multiply_i16_as(TERMS_F8, start);
}

#endif
