/* A vision tower's description, from the keys of a projector (mmproj) file. */
#ifndef QUERN_MODEL_VISION_CONFIG_H
#define QUERN_MODEL_VISION_CONFIG_H

#include "backend/constants.h"
#include "model/checkpoint.h"

/* Pixtral's embedding of [IMG_BREAK]. A projector that lacks it can be sized, but cannot run. */
#define ROW_BREAK_TENSOR "v.token_embd.img_break"

/* llama.cpp's clip.projector_type. */
enum projector_type {
    PROJECTOR_IDEFICS3,
    PROJECTOR_QWEN2VL,
    PROJECTOR_QWEN25VL,
    PROJECTOR_QWEN3VL,
    PROJECTOR_GEMMA3,
    PROJECTOR_GEMMA4,
    PROJECTOR_GEMMA4_UNIFIED,
    PROJECTOR_PIXTRAL,
    PROJECTOR_TYPES
};

struct vision_config {
    enum projector_type type;
    size_t patch_size; /* in pixels */
    size_t merge;      /* a token is made from merge x merge patches */
    size_t image_size; /* clip.vision.image_size */
    float mean[3], deviation[3];
    size_t text_width;
    size_t deepstack_layers; /* how many of the text model's first layers an image adds to */

    /* The rest is the tower's own. */
    size_t layers, width, ffn_width, heads, kv_heads, head_size;
    /* In pixels, and in patches. Gemma 4's unified model takes all of a token as one patch. */
    size_t patch_side, token_side;
    size_t positions; /* learned ones, along each side of an image */
    /* If not 0, attention stays within squares of so many tokens each way, but for the last of each
     * `full_period` layers. */
    size_t window, full_period;
    enum activation activation;
    float epsilon;
    uint64_t weight_bytes; /* once they are loaded */
};

/* A token's embedding, and then what it adds after each of the deepstack layers. */
static inline size_t vision_row_width(const struct vision_config *config) {
    return config->text_width * (1 + config->deepstack_layers);
}

/* Checks the keys and every tensor's name and shape, but reads no weights. */
bool vision_config_read(const struct checkpoint *projector, struct vision_config *config,
                        quern_error *error);
/* False for a type of projector that Quern lacks, such as one for audio. */
bool vision_type_is_supported(const struct checkpoint *projector);
/* Empty if the projector names none. */
const char *vision_type_name(const struct checkpoint *projector);

#endif
