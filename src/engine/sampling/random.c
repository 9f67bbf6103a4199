#include "engine/sampling/random.h"

enum { STATE_WORDS = 624, MIDDLE_WORD = 397 };

/* Word 1 is a bijection of the seed's low half, so the high half goes into word 2. */
static void seed_words(struct twister *twister, uint64_t seed) {
    uint32_t *words = twister->words;
    words[0] = (uint32_t)seed;
    for (uint32_t i = 1; i < STATE_WORDS; i++)
        words[i] = 1812433253 * (words[i - 1] ^ words[i - 1] >> 30) + i +
                   (i == 2 ? (uint32_t)(seed >> 32) : 0);
    twister->made = STATE_WORDS;
}

uint32_t twister_output(struct twister *twister, uint64_t seed, size_t number) {
    uint32_t *words = twister->words;
    size_t wanted = STATE_WORDS + number;
    if (!twister->made || wanted + TWISTER_KEPT < twister->made)
        seed_words(twister, seed);
    for (; twister->made <= wanted; twister->made++) {
        size_t oldest = twister->made - STATE_WORDS;
        uint32_t joined = (words[oldest % TWISTER_KEPT] & 0x80000000) |
                          (words[(oldest + 1) % TWISTER_KEPT] & 0x7fffffff);
        words[twister->made % TWISTER_KEPT] =
            words[(oldest + MIDDLE_WORD) % TWISTER_KEPT] ^ joined >> 1 ^ (joined & 1) * 0x9908b0df;
    }
    uint32_t word = words[wanted % TWISTER_KEPT];
    word ^= word >> 11;
    word ^= word << 7 & 0x9d2c5680;
    word ^= word << 15 & 0xefc60000;
    return word ^ word >> 18;
}
