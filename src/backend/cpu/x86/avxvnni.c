#include "backend/cpu/x86/lanes_avxvnni.h"

/* Unless told otherwise, assemblers choose AVX-512's encoding, which these processors lack. */
INLINE vint vpdpbusd(vint sums, vword unsigned_bytes, vword signed_bytes) {
    __asm__("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sums) : "x"(unsigned_bytes), "x"(signed_bytes));
    return sums;
}

INLINE vint vpdpwssd(vint sums, vword pairs, vword factors) {
    __asm__("%{vex%} vpdpwssd %2, %1, %0" : "+x"(sums) : "x"(pairs), "xm"((vint)factors));
    return sums;
}

#include "backend/cpu/x86/dot_vnni.h"

#include "backend/cpu/vector/install.h"

void install_avxvnni(struct kernels *kernels) {
    install_block_kernels(kernels);
}
