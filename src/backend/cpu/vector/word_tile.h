/* Exact integer products of a few rows by a few vectors, a word of each lane at a time. */
#ifndef QUERN_BACKEND_CPU_VECTOR_WORD_TILE_H
#define QUERN_BACKEND_CPU_VECTOR_WORD_TILE_H

#include "backend/cpu/vector/types.h"

#define WORD_TILE_ROWS 6
#define WORD_TILE_VECTORS 4

/* Words hold two int16, as pair_of gives them or as load_pairs takes them, or else four bytes of
 * which one operand's are unsigned. */
enum word_form { WORDS_PAIRS, WORDS_I16, WORDS_UNSIGNED_TERMS, WORDS_UNSIGNED_FACTORS };

/* The first three are constants. */
struct word_tile {
    enum word_form form;
    size_t rows, vectors;
    /* Each row's numbers: query_runs for unsigned terms. If DOT_IS_SIGNED, unsigned factors come
     * with 128 taken off. */
    const uint8_t *factors;
    size_t factor_stride;
    const uint8_t *terms; /* a word for each lane */
    size_t term_stride;
    size_t runs;
    const uint8_t **ahead; /* moves on by `ahead_step` bytes for each 64 of the terms */
    size_t ahead_step;
};

typedef vint word_totals[WORD_TILE_ROWS][WORD_TILE_VECTORS];

INLINE size_t run_words(enum word_form form) {
    return form <= WORDS_I16 ? 4 : Q8_RUN / 4;
}

INLINE bool fits_registers(enum word_form form, size_t rows, size_t vectors) {
    return rows * vectors * (1 + (form > WORDS_I16) * (DOT_VECTORS - 1)) <= FLOAT_ACCUMULATORS;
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
        for (size_t v = 0; v < tile.vectors; v++)
            pairs[v] = tile.form == WORDS_PAIRS ? load_words(tile.terms + v * sizeof(vword))
                                                : load_pairs(tile.terms + v * sizeof(vword));
        add_pairs_of_rows(tile, pairs, word, totals);
    }
}

/* Where partial sums are int16 and unsigned, the limits in kv_format.h and of weight_limit let them
 * take a whole run. They may wrap on the way. */
INLINE void add_byte_run(struct word_tile tile, word_totals totals) {
    bool flips = DOT_IS_SIGNED && tile.form == WORDS_UNSIGNED_TERMS;
    bool swaps = !DOT_IS_SIGNED && tile.form == WORDS_UNSIGNED_FACTORS;
    int run = DOT_IS_SIGNED ? dot_run(8) : 8;
    vint partials[WORD_TILE_ROWS][WORD_TILE_VECTORS][DOT_VECTORS];
    UNROLL
    for (int step = 0; step < 8; step++, tile.terms += tile.term_stride) {
        vword terms[WORD_TILE_VECTORS];
        UNROLL
        for (size_t v = 0; v < tile.vectors; v++)
            terms[v] = (vword)pin(
                (vint)(load_words(tile.terms + v * sizeof(vword)) ^ (flips ? 0x80808080 : 0)));
        UNROLL
        for (size_t r = 0; r < tile.rows; r++) {
            const struct query_run *own = (const void *)(tile.factors + r * tile.factor_stride);
            vword factors = dot_inputs(own->numbers, step);
            UNROLL
            for (size_t v = 0; v < tile.vectors; v++) {
                vint *partial = DOT_IS_INT32 ? &totals[r][v] : partials[r][v];
                if (!DOT_IS_INT32 && step % run == 0)
                    *partial =
                        DOT_IS_SIGNED || swaps ? new_zeros() : (vint)splat_word_at(own->offsets);
                dot_step(partial, swaps ? factors : terms[v], swaps ? terms[v] : factors,
                         step % run, 8);
                if (DOT_IS_INT32 || (step + 1) % run)
                    *partial = pin(*partial);
                else
                    totals[r][v] = dot_add(totals[r][v], partial,
                                           dot_multiplier((vint)splat_word(1), 8), run, 8);
            }
        }
    }
}

INLINE void add_words(struct word_tile tile, word_totals totals) {
    size_t step = tile.ahead_step * run_words(tile.form) * tile.vectors * sizeof(vword) / 64;
    for (size_t run = 0; run < tile.runs; run++) {
        prefetch_on(tile.ahead, step);
        if (tile.form <= WORDS_I16)
            add_i16_run(tile, totals);
        else
            add_byte_run(tile, totals);
        tile.terms += run_words(tile.form) * tile.term_stride;
        tile.factors +=
            tile.form == WORDS_UNSIGNED_TERMS ? sizeof(struct query_run) : 4 * run_words(tile.form);
    }
}

/* Runs `statement` for tiles that cover `count` rows by `lanes` lanes, a multiple of 16. Each is as
 * large as the registers allow. It has the constants `rows` and `vectors`, and starts at `row` and
 * `lane`. */
#define FOR_EACH_TILE(form, count, lanes, statement)                                               \
    do {                                                                                           \
        size_t row = 0;                                                                            \
        TILES_OF_ROWS(6, form, count, lanes, statement)                                            \
        TILES_OF_ROWS(4, form, count, lanes, statement)                                            \
        TILES_OF_ROWS(2, form, count, lanes, statement)                                            \
        TILES_OF_ROWS(1, form, count, lanes, statement)                                            \
    } while (0)

#define TILES_OF_ROWS(rows_, form, count, lanes, statement)                                        \
    for (const size_t rows = rows_; row + rows <= (count); row += rows) {                          \
        size_t lane = 0;                                                                           \
        TILES_OF_VECTORS(4, form, lanes, statement)                                                \
        TILES_OF_VECTORS(2, form, lanes, statement)                                                \
        TILES_OF_VECTORS(1, form, lanes, statement)                                                \
    }

/* A tile of under 16 lanes is needed only if no wider one fits. */
#define TILES_OF_VECTORS(vectors_, form, lanes, statement)                                         \
    if (fits_registers(form, rows, vectors_) &&                                                    \
        ((vectors_) >= GROUP_VECTORS || !fits_registers(form, rows, (size_t)2 * (vectors_))))      \
        for (const size_t vectors = vectors_; lane + vectors * LANES <= (lanes);                   \
             lane += vectors * LANES)                                                              \
            (statement);

#endif
