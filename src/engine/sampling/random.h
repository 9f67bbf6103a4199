/* The Mersenne Twister MT19937, which llama.cpp draws from, with its outputs found by number. So a
 * token's draw depends only on the seed and its place, and a draft or a neighbour changes none. */
#ifndef QUERN_ENGINE_SAMPLING_RANDOM_H
#define QUERN_ENGINE_SAMPLING_RANDOM_H

#include <stddef.h>
#include <stdint.h>

/* More than the generator's state, so that going back over a draft costs nothing. */
enum { TWISTER_KEPT = 1024 };

/* Start from {0}. */
struct twister {
    uint32_t words[TWISTER_KEPT]; /* the latest of its sequence, in a ring */
    size_t made;
};

/* The output of that number, from 0. A twister always takes the same seed. One that fits 32 bits
 * gives the standard's outputs. */
uint32_t twister_output(struct twister *twister, uint64_t seed, size_t number);

#endif
