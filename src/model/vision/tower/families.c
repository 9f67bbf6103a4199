#include "model/vision/tower/families.h"

/* With no limit, that is the quick GELU. */
#define QUICK_GELU ACTIVATION_CLAMPED_GATE

#define SIGLIP                                                                                     \
    .merge_key = "vision.projector.scale_factor", .activation = ACTIVATION_GELU_TANH,              \
    .gelu = ACTIVATION_GELU_TANH, .epsilon = 1e-6f, .norm = NORM_LAYER,                            \
    .positions = POSITIONS_GRID, .has_biases = true, .has_patch_bias = true

#define QWEN                                                                                       \
    .merge_key = "vision.spatial_merge_size", .last_matrix = "mm.2", .merge = 2,                   \
    .gelu = ACTIVATION_GELU_TANH, .epsilon = 1e-6f, .rope_base = 1e4f, .rope = PATCH_ROPE_QWEN,    \
    .has_biases = true, .has_two_frames = true

#define GEMMA4                                                                                     \
    .merge_key = "vision.projector.scale_factor", .last_matrix = "mm.input_projection",            \
    .merge = 3, .activation = ACTIVATION_GELU_TANH, .gelu = ACTIVATION_GELU_TANH,                  \
    .epsilon = 1e-6f, .positions = POSITIONS_AXES, .merging = MERGING_MEAN

const struct tower_family tower_families[PROJECTOR_TYPES] = {
    [PROJECTOR_IDEFICS3] = {SIGLIP, .name = "idefics3", .last_matrix = "mm.model.fc", .merge = 2},
    [PROJECTOR_QWEN2VL] = {QWEN, .name = "qwen2vl_merger", .activation = QUICK_GELU,
                           .norm = NORM_LAYER},
    [PROJECTOR_QWEN25VL] = {QWEN, .name = "qwen2.5vl_merger", .other_name = "qwen2.5o",
                            .activation = ACTIVATION_SILU, .norm = NORM_RMS, .has_gate = true,
                            .has_windows = true},
    [PROJECTOR_QWEN3VL] = {QWEN, .name = "qwen3vl_merger", .activation = ACTIVATION_GELU_TANH,
                           .norm = NORM_LAYER, .positions = POSITIONS_STRETCHED,
                           .has_patch_bias = true},
    [PROJECTOR_GEMMA3] = {SIGLIP, .name = "gemma3", .last_matrix = "mm.input_projection",
                          .merge = 4, .merging = MERGING_MEAN, .transposes_last = true},
    [PROJECTOR_GEMMA4] = {GEMMA4, .name = "gemma4v", .rope_base = 100, .norm = NORM_RMS,
                          .rope = PATCH_ROPE_GEMMA, .has_gate = true, .signs_pixels = true,
                          .has_gemma_layers = true},
    [PROJECTOR_GEMMA4_UNIFIED] = {GEMMA4, .name = "gemma4uv", .norm = NORM_LAYER,
                                  .has_patch_bias = true, .has_no_layers = true},
    [PROJECTOR_PIXTRAL] = {.name = "pixtral",
                           .merge_key = "vision.spatial_merge_size",
                           .last_matrix = "mm.2",
                           .merge = 1,
                           .activation = ACTIVATION_SILU,
                           .gelu = ACTIVATION_GELU,
                           .epsilon = 1e-5f,
                           .rope_base = 1e4f,
                           .norm = NORM_RMS,
                           .rope = PATCH_ROPE_PIXTRAL,
                           .merging = MERGING_INTERLEAVED,
                           .has_gate = true},
};
