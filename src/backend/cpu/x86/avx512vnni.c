#include "backend/cpu/x86/lanes_512.h"

/* A register, or with gcc a word in memory that the instruction itself broadcasts. */
#if __GNUC__ >= 11
#define VECTOR_OR_WORD "vBr"
#else
#define VECTOR_OR_WORD "v"
#endif

/* With the intrinsic, gcc 12 copies the accumulator before and after each instruction. */
INLINE vint vpdpbusd(vint sums, vword unsigned_bytes, vword signed_bytes) {
    __asm__("vpdpbusd %2, %1, %0"
            : "+v"(sums)
            : "v"(unsigned_bytes), VECTOR_OR_WORD((vint)signed_bytes));
    return sums;
}

INLINE vint vpdpwssd(vint sums, vword pairs, vword factors) {
    __asm__("vpdpwssd %2, %1, %0" : "+v"(sums) : "v"(pairs), VECTOR_OR_WORD((vint)factors));
    return sums;
}

#include "backend/cpu/x86/dot_vnni.h"

#include "backend/cpu/vector/install.h"

void install_avx512vnni(struct kernels *kernels) {
    install_block_kernels(kernels);
}
