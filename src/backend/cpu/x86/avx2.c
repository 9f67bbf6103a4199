#include "backend/cpu/x86/lanes_256.h"

#include "backend/cpu/x86/dot_int16.h"

#include "backend/cpu/vector/install.h"

void install_avx2(struct kernels *kernels) {
    install_vector_kernels(kernels);
}
