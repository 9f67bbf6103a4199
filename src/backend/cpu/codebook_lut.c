#include "backend/cpu/codebook_lut.h"

#include "base/memory.h"
#include "quant/codebooks.h"

struct level_books level_books;

/* A book's magnitudes are evenly spaced, so that dividing by `step` gives their levels. */
static void fill_book(uint16_t *book, size_t entries, const void *grid, size_t values, int step) {
    static const int places[8] = {0, 8, 4, 12, 2, 10, 6, 14};
    const uint8_t *magnitudes = grid;
    for (size_t i = 0; i < entries * values; i++)
        book[i / values] |= (uint16_t)(magnitudes[i] / step << places[i % values]);
}

__attribute__((constructor)) static void fill_books(void) {
    struct level_books *books = &level_books;
    fill_book(books->iq2_xxs, COUNT_OF(books->iq2_xxs), iq2_xxs_grid, 8, 16);
    fill_book(books->iq2_xs, COUNT_OF(books->iq2_xs), iq2_xs_grid, 8, 16);
    fill_book(books->iq2_s, COUNT_OF(books->iq2_s), iq2_s_grid, 8, 16);
    fill_book(books->iq3_xxs, COUNT_OF(books->iq3_xxs), iq3_xxs_grid, 4, 8);
    fill_book(books->iq3_s, COUNT_OF(books->iq3_s), iq3_s_grid, 4, 2);
    fill_book(books->iq1, COUNT_OF(books->iq1), iq1_grid, 8, 1);
}
