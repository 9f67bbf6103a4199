/* What lets a model see: its projector and image processor. Each context loads its own tower. */
#ifndef QUERN_MODEL_VISION_VISION_H
#define QUERN_MODEL_VISION_VISION_H

#include "model/model.h"
#include "model/vision/tower/tower.h"

struct vision {
    struct checkpoint *projector; /* NULL if the model cannot see */
    quern_error blindness;        /* why it cannot */
    struct vision_config config;
    struct processor processor;
    uint64_t tower_bytes;
    bool uses_grid; /* M-RoPE places its tokens by their rows and columns */
};

/* Fails only for lack of memory, or if the options name a projector that is missing, damaged or for
 * another model. One of a type that is not supported gets a warning. */
bool vision_attach(quern_model *model, const struct checkpoint *text,
                   const quern_model_options *options, quern_error *error);
/* The projector is read long after it was opened, so ask this after reading it. */
bool vision_is_unchanged(const struct vision *vision, quern_error *error);
void vision_free(struct vision *vision);

/* What quern_image_new would make of the file. The working bytes include those for decoding. */
bool image_estimate(const quern_model *model, const void *file, size_t size,
                    struct image_cost *cost, quern_error *error);

#endif
