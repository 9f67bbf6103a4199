/* Exact int16 products of a few rows by a few vectors, a word of two terms at a time. */
#ifndef QUERN_BACKEND_CPU_VECTOR_WORD_TILE_H
#define QUERN_BACKEND_CPU_VECTOR_WORD_TILE_H

#include "backend/cpu/vector/types.h"

#define WORD_TILE_ROWS 6
#define WORD_TILE_VECTORS 4

/* How a lane's two terms lie: as pair_of gives them, or as load_byte_pairs or load_pairs takes
 * them. */
enum word_form { WORDS_PAIRS, WORDS_BYTE_PAIRS, WORDS_I16 };

/* The first three are constants. */
struct word_tile {
    enum word_form form;
    size_t rows, vectors;
    const uint8_t *factors; /* each row's int16 */
    size_t factor_stride;
    const uint8_t *terms;
    size_t term_stride;
    size_t runs;           /* of four words */
    const uint8_t **ahead; /* moves on by `ahead_step` bytes for each 64 of the terms */
    size_t ahead_step;
};

typedef vint word_totals[WORD_TILE_ROWS][WORD_TILE_VECTORS];

INLINE size_t lane_bytes(enum word_form form) {
    return form == WORDS_BYTE_PAIRS ? 2 : 4;
}

INLINE void add_pairs_of_rows(struct word_tile tile, const vword *pairs, int word,
                              word_totals totals) {
    UNROLL
    for (size_t i = 0; i < tile.rows * tile.vectors; i++) {
        size_t r = i / tile.vectors, v = i % tile.vectors;
        const int16_t *factors = (const void *)(tile.factors + r * tile.factor_stride);
        totals[r][v] = pin(add_pair(totals[r][v], pairs[v], factors, word));
    }
}

INLINE void add_i16_run(struct word_tile tile, word_totals totals) {
    UNROLL
    for (int word = 0; word < 4; word++, tile.terms += tile.term_stride) {
        vword pairs[WORD_TILE_VECTORS];
        UNROLL
        for (size_t v = 0; v < tile.vectors; v++) {
            const uint8_t *own = tile.terms + v * LANES * lane_bytes(tile.form);
            pairs[v] = tile.form == WORDS_PAIRS ? load_words(own)
                       : tile.form == WORDS_I16 ? load_pairs(own)
                                                : load_byte_pairs(own);
        }
        add_pairs_of_rows(tile, pairs, word, totals);
    }
}

INLINE void clear_totals(struct word_tile tile, word_totals totals) {
    UNROLL
    for (size_t i = 0; i < tile.rows * tile.vectors; i++)
        totals[i / tile.vectors][i % tile.vectors] = (vint){0};
}

INLINE void sum_words(struct word_tile tile, word_totals totals) {
    clear_totals(tile, totals);
    size_t step = tile.ahead_step * 4 * tile.vectors * LANES * lane_bytes(tile.form) / 64;
    for (size_t run = 0; run < tile.runs; run++) {
        prefetch_on(tile.ahead, step);
        add_i16_run(tile, totals);
        tile.terms += 4 * tile.term_stride;
        tile.factors += 8 * sizeof(int16_t);
    }
}

/* Runs `statement` for tiles that cover `count` rows by `lanes` lanes, a multiple of 16. Each is as
 * large as the registers allow. It has the constants `rows` and `vectors`, and starts at `row` and
 * `lane`. */
#define FOR_EACH_TILE(count, lanes, statement)                                                     \
    do {                                                                                           \
        size_t row = 0;                                                                            \
        TILES_OF_ROWS(6, count, lanes, statement)                                                  \
        TILES_OF_ROWS(4, count, lanes, statement)                                                  \
        TILES_OF_ROWS(2, count, lanes, statement)                                                  \
        TILES_OF_ROWS(1, count, lanes, statement)                                                  \
    } while (0)

#define TILES_OF_ROWS(rows_, count, lanes, statement)                                              \
    for (const size_t rows = rows_; row + rows <= (count); row += rows) {                          \
        size_t lane = 0;                                                                           \
        TILES_OF_VECTORS(4, lanes, statement)                                                      \
        TILES_OF_VECTORS(2, lanes, statement)                                                      \
        TILES_OF_VECTORS(1, lanes, statement)                                                      \
    }

#define TILES_OF_VECTORS(vectors_, lanes, statement)                                               \
    if (rows * (vectors_) <= FLOAT_ACCUMULATORS && (vectors_) >= GROUP_VECTORS)                    \
        for (const size_t vectors = vectors_; lane + vectors * LANES <= (lanes);                   \
             lane += vectors * LANES)                                                              \
            (statement);

#endif
