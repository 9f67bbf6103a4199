/* Clipping to a range, which only a vision tower does. */
#ifndef QUERN_BACKEND_CPU_CLIP_H
#define QUERN_BACKEND_CPU_CLIP_H

#include "backend/backend.h"

/* Combines activation(norm(in) within min and max) with `out`, as a matmul does. It also does so
 * for the padding, up to a multiple of 16 columns. */
struct clip {
    const struct rows *in;
    struct norm norm; /* only with COMBINE_STORE */
    float min, max;
    enum activation activation;
    enum combine combine;
    struct rows *out;
};

/* For the first `count` rows, on a back end from cpu_backend_new. */
void cpu_clip(struct backend *backend, const struct clip *clip, size_t count);

#endif
