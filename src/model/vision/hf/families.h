/* How each family's folder describes its vision tower, and names the tower's tensors. */
#ifndef QUERN_MODEL_VISION_HF_FAMILIES_H
#define QUERN_MODEL_VISION_HF_FAMILIES_H

#include "model/hf/reader.h"

/* What is done to a tensor, beside renaming it. */
enum hf_rearrangement {
    AS_STORED,
    LEFT_OUT,
    SPLIT_QKV,      /* into three, whose names differ where the new one has a ? */
    SPLIT_FRAMES,   /* a convolution over two frames, into one for each */
    ADJACENT_PAIRS, /* in each head, the rows that RoPE turns together become neighbours */
    PLUS_ONE,
    PLANAR_INPUTS, /* a patch's inputs go from RGBRGB... to RR...GG...BB... */
    PLANAR_KERNEL, /* the same, and the matrix takes the shape of a convolution */
    TABLE_BY_AXIS, /* from [position][axis] to [axis][position] */
    DEEPSTACK      /* it is numbered by its layer, and not by its place among its kind */
};

/* Replaces the start of a name. # stands for a number. A table ends with {0}. */
struct hf_rename {
    const char *from, *to;
    enum hf_rearrangement rearrangement;
};

struct hf_tower {
    const char *const *model_types;
    const char *const *roots; /* where its tensors lie, with or without "model." before that */
    const struct hf_rename *tables[2];
    /* Starts at the root of config.json, and puts the keys under "clip". */
    void (*read_config)(struct hf_reader *reader);
    size_t usual_text_width; /* if config.json may leave it out */
};

/* By the root of config.json. NULL if it describes no tower, or one that is not supported. */
const struct hf_tower *hf_tower_of(json_object *config, quern_error *error);
/* What follows the root in the name of one of the tower's tensors; NULL for any other. */
const char *hf_tower_part(const struct hf_tower *tower, const char *name);

#endif
