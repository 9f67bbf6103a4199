/* The codebooks again, with each entry in 16 bits, since vectors look up small tables faster.
 *
 * A value's level is its rank among the codebook's magnitudes. Nibbles 0, 2, 1 and 3 hold the
 * levels of values 0 to 3. In a codebook of eight values, their upper two bits hold those of values
 * 4 to 7. */
#ifndef QUERN_BACKEND_CPU_CODEBOOK_LUT_H
#define QUERN_BACKEND_CPU_CODEBOOK_LUT_H

#include <stdint.h>

struct codebook_lut {
    _Alignas(64) uint16_t iq2_xxs[256];
    uint16_t iq2_xs[512], iq2_s[1024], iq3_xxs[256], iq3_s[512], iq1[2048];
};

/* Filled in when the program starts. */
extern struct codebook_lut codebook_lut;

#endif
