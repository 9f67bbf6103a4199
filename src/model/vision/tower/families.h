/* What each type of projector fixes about its tower, since its files have no key for it. */
#ifndef QUERN_MODEL_VISION_TOWER_FAMILIES_H
#define QUERN_MODEL_VISION_TOWER_FAMILIES_H

#include "backend/backend.h"
#include "model/vision/config.h"

/* The learned embedding that is added to a patch. */
enum patch_positions {
    POSITIONS_NONE,
    POSITIONS_GRID,      /* one for each patch of an image, which has one size */
    POSITIONS_STRETCHED, /* a square grid, interpolated bilinearly from corner to corner */
    POSITIONS_AXES,      /* one for its column, and one for its row */
};

/* Half of a head's pairs of channels turn by the patch's row, and the others by its column. */
enum patch_rope {
    PATCH_ROPE_NONE,
    PATCH_ROPE_QWEN,    /* the row's pairs come first, and partners are half a head apart */
    PATCH_ROPE_GEMMA,   /* the column's come first, and partners are a quarter of a head apart */
    PATCH_ROPE_PIXTRAL, /* partners are neighbours, and the column's frequencies lie in between */
};

/* How a token is made from its patches. */
enum patch_merging {
    MERGING_CONCATENATED, /* patch after patch */
    MERGING_INTERLEAVED,  /* channel after channel */
    MERGING_MEAN,
};

struct tower_family {
    const char *name, *other_name; /* in clip.projector_type */
    const char *merge_key;
    const char *last_matrix; /* which gives a token's embedding */

    /* Defaults. `gelu` is what clip.use_gelu means. */
    size_t merge;
    enum activation activation, gelu;
    float epsilon;

    enum norm_type norm;
    enum patch_positions positions;
    enum patch_rope rope;
    float rope_base;
    enum patch_merging merging;
    bool has_biases, has_patch_bias, has_gate, has_windows;
    bool has_two_frames; /* it takes a picture as a video that shows it twice */
    bool signs_pixels;   /* takes them from [0, 1] to [-1, 1] */
    bool has_no_layers;
    /* Gemma 4 normalises each head and each sublayer's result, does not scale its scores, and may
     * clip each matmul's input and output. */
    bool has_gemma_layers;
    bool transposes_last;
};

extern const struct tower_family tower_families[PROJECTOR_TYPES];

#endif
