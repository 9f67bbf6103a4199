/* AVX2's primitives, with the tile that suits vpdpbusd in 16 registers. */
#ifndef QUERN_BACKEND_CPU_X86_LANES_AVXVNNI_H
#define QUERN_BACKEND_CPU_X86_LANES_AVXVNNI_H

#define TILE_TOKENS 6
#define PASS_TOKENS 3
#define SMALL_PASS_TOKENS 6
#define TILE_FILLS_REGISTERS true
#define KEPT_CHUNKS(shape) 1

#include "backend/cpu/x86/lanes_256.h"

#endif
