/* AVX2's primitives, with the tile that suits vpdpbusd in 16 registers. */
#ifndef QUERN_BACKEND_CPU_X86_LANES_AVXVNNI_H
#define QUERN_BACKEND_CPU_X86_LANES_AVXVNNI_H

#define PASS_TOKENS 2
#define KEPT_CHUNKS(shape) 1

#include "backend/cpu/x86/lanes_256.h"

#endif
