/* The VNNI kernels' source, over a C model of the instruction. */
#include "models.h"

#include "backend/cpu/x86/lanes_avxvnni.h"

/* Each lane adds four products of an unsigned and a signed byte, and wraps. */
__attribute__((noinline)) static vint vpdpbusd(vint sums, vword unsigned_bytes,
                                               vword signed_bytes) {
    vword total = (vword)sums;
    for (int shift = 0; shift < 32; shift += 8)
        total +=
            (unsigned_bytes >> shift & 0xff) * (vword)((vint)(signed_bytes << (24 - shift)) >> 24);
    return (vint)total;
}

/* Each lane adds two products of int16, and wraps. */
__attribute__((noinline)) static vint vpdpwssd(vint sums, vword a, vword b) {
    return (vint)((vword)sums + (vword)(((vint)(a << 16) >> 16) * ((vint)(b << 16) >> 16)) +
                  (vword)(((vint)a >> 16) * ((vint)b >> 16)));
}

#include "backend/cpu/x86/dot_vnni.h"

#include "backend/cpu/vector/install.h"

void install_vnni_model(struct kernels *kernels) {
    install_block_kernels(kernels);
}
