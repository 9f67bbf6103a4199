/* The back end's operations, in a tower's terms. */
#include "model/vision/tower/piece.h"

#include "backend/cpu/clip.h"

#include <math.h>

void piece_normalize(const struct piece *piece, const struct rows *in, struct norm norm, bool adds,
                     struct rows *out) {
    struct backend *backend = piece->tower->backend;
    if (in != out || norm.weights || norm.type == NORM_BARE)
        backend->norm_add(
            backend,
            &(struct norm_add){.in = in, .norm = norm, .add = adds, .scale = 1, .out = out},
            in->count);
}

/* The bounds come between the steps that `linear` would fuse. */
static void multiply_clipped(const struct piece *piece, const struct rows *in, struct norm norm,
                             const struct tower_matmul *own) {
    struct backend *backend = piece->tower->backend;
    const float *const *bounds = own->linear->bounds;
    struct rows input = workspace(piece, CLIPPED_INPUT, in->count, in->width);
    struct rows output = workspace(piece, CLIPPED_OUTPUT, in->count, own->out->width);
    struct clip clip = {.in = in,
                        .norm = norm,
                        .min = bounds[0] ? *bounds[INPUT_MIN] : -INFINITY,
                        .max = bounds[0] ? *bounds[INPUT_MAX] : INFINITY,
                        .out = &input};
    cpu_clip(backend, &clip, in->count);
    struct matmul matmul = {
        .matrix = own->linear->matrix, .bias = own->linear->bias, .out = &output};
    backend->linear(backend, &input, in->count, (struct norm){0}, &matmul, 1);
    clip = (struct clip){.in = &output,
                         .min = bounds[0] ? *bounds[OUTPUT_MIN] : -INFINITY,
                         .max = bounds[0] ? *bounds[OUTPUT_MAX] : INFINITY,
                         .activation = own->activation,
                         .combine = own->combine,
                         .out = own->out};
    cpu_clip(backend, &clip, in->count);
}

void piece_multiply(const struct piece *piece, const struct rows *in, struct norm norm,
                    const struct tower_matmul *matmuls, size_t count) {
    struct matmul fused[MAX_MATMULS];
    bool is_clipped = false;
    for (size_t i = 0; i < count; i++) {
        is_clipped |= matmuls[i].linear->bounds[0] != NULL;
        fused[i] = (struct matmul){.matrix = matmuls[i].linear->matrix,
                                   .bias = matmuls[i].linear->bias,
                                   .out = matmuls[i].out,
                                   .combine = matmuls[i].combine,
                                   .activation = matmuls[i].activation,
                                   .limit = INFINITY};
    }
    for (size_t i = 0; is_clipped && i < count; i++)
        multiply_clipped(piece, in, norm, &matmuls[i]);
    if (!is_clipped)
        piece->tower->backend->linear(piece->tower->backend, in, in->count, norm, fused, count);
}
