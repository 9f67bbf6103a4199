#include "backend/cpu/x86/lanes_512.h"

#include "backend/cpu/x86/amx_instructions.h"

#include "backend/cpu/x86/amx_matmul.h"

void install_amx(struct kernels *kernels) {
    install_amx_kernels(kernels);
}
