/* Skylake streams faster straight into its first-level cache, from less far ahead. */
#define STREAM_DISTANCE 3072
#define STREAM_LOCALITY 3

#include "backend/cpu/x86/lanes_512.h"

#include "backend/cpu/x86/dot_int16.h"

#include "backend/cpu/vector/install.h"

void install_avx512(struct kernels *kernels) {
    install_vector_kernels(kernels);
}
