/* The tables that some weight types index. */
#ifndef QUERN_QUANT_CODEBOOKS_H
#define QUERN_QUANT_CODEBOOKS_H

#include <stdint.h>

/* Magnitudes. Signs are stored apart. */
extern const uint8_t iq2_xxs_grid[256][8], iq2_xs_grid[512][8], iq2_s_grid[1024][8];
extern const uint8_t iq3_xxs_grid[256][4], iq3_s_grid[512][4];
/* 0, 1 and 2 stand for -1, 0 and 1. */
extern const uint8_t iq1_grid[2048][8];
/* MXFP4's values are doubled, to make them integers. */
extern const int8_t iq4_values[16], mxfp4_values[16];

/* What the first byte of a block stands for. */
float f8q8_scale(uint8_t byte);
float mxfp4_scale(uint8_t byte);

#endif
