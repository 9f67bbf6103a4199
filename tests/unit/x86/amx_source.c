/* The AMX kernels' source, over the C model of the instructions. */
#include "models.h"

#include "backend/cpu/x86/lanes_256.h"

#define LDTILECFG model_ldtilecfg
#define STTILECFG model_sttilecfg
#define TILEZERO model_tilezero
#define TILELOADD model_tileloadd
#define TILESTORED model_tilestored
#define TDPBSSD(sums, a, b) model_tdpb(sums, a, b, true)
#define TDPBSUD(sums, a, b) model_tdpb(sums, a, b, false)

#include "backend/cpu/x86/amx_matmul.h"

void install_amx_source(struct kernels *kernels) {
    install_amx_kernels(kernels);
}
