/* How a family resizes and tiles a picture, and which tokens stand for it. */
#ifndef QUERN_MODEL_VISION_PROCESSOR_PROCESSOR_H
#define QUERN_MODEL_VISION_PROCESSOR_PROCESSOR_H

#include "image/image.h"
#include "model/vision/processor/rules.h"
#include "quern_image.h"

#include <json-c/json.h>

struct processor {
    enum projector_type type;
    /* What the family's chat template writes for an image, such as "<image>", and the text that
     * goes before and after the image's tokens. */
    const char *marker, *margin;
    struct sizing sizing;
    const quern_tokenizer *tokenizer;
    const char *filler; /* the name of the token that holds the place of a row of the tower's */
    quern_token filler_token, row_break; /* QUERN_NO_TOKEN if rows have no break */
};

/* What one pass of the tower sees: the whole picture, or a tile of it. */
struct crop {
    struct pixels pixels; /* each side is a multiple of patch_size x merge */
    size_t first, count;  /* the image's tokens that get its rows; Pixtral's include row breaks */
    size_t columns;       /* of its grid of tokens, without a row break */
    uint8_t digest[16];   /* of the pixels and their size */
};

struct quern_image {
    atomic_size_t keepers; /* beside the one that made it */
    const void *maker;     /* the processor, which is only compared */
    const char *marker, *margin;
    quern_token *tokens;
    size_t count;
    struct crop *crops;
    size_t crop_count;
};

/* With 0, the bounds on an image's tokens are the model's own. It owns no memory, and the
 * tokenizer must outlast it. */
bool processor_init(struct processor *processor, const struct metadata *meta,
                    const struct vision_config *tower, const quern_tokenizer *tokenizer,
                    size_t min_tokens, size_t max_tokens, quern_error *error);

/* What an image will cost, from its size alone. */
struct image_cost {
    size_t tokens;
    uint64_t bytes;         /* of the quern_image */
    uint64_t working_bytes; /* more than that, while processor_run runs */
};

bool processor_estimate(const struct processor *processor, size_t width, size_t height,
                        struct image_cost *cost, quern_error *error);
quern_image *processor_run(const struct processor *processor, const struct pixels *pixels,
                           quern_error *error);
/* Keeps it until one more call of quern_image_free. */
quern_image *image_keep(const quern_image *image);

/* Gives a projector the keys for a folder's image processor, the mean and deviation among them.
 * `config` is its config.json, and the projector's type must be among the keys already. */
bool processor_import(const char *folder, json_object *config, struct metadata *meta,
                      quern_error *error);

#endif
