/* From the images that are placed in a prompt to its media spans. */
#ifndef QUERN_ENGINE_IMAGES_SPANS_H
#define QUERN_ENGINE_IMAGES_SPANS_H

#include "engine/content.h"
#include "quern_image.h"

/* A span for each crop. They keep their images. Start from {0}. */
struct image_spans {
    struct media_span *items;
    size_t count, capacity;
};

/* Checks that the images are the model's, and that the tokens have them where they are placed.
 * Free the spans even after a failure. */
bool image_spans_find(struct image_spans *spans, const quern_model *model,
                      struct sequence_content text, const quern_placed_image *images, size_t count,
                      quern_error *error);
void image_spans_free(struct image_spans *spans);

#endif
