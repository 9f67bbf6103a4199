/* Images in prompts, for a model that has a vision tower. */
#ifndef QUERN_IMAGE_H
#define QUERN_IMAGE_H

#include "quern_chat.h"

#ifdef __cplusplus
extern "C" {
#endif

/* A larger image is refused from its header. A phone's photograph has up to 200 million. */
#define QUERN_MAX_IMAGE_PIXELS 256000000

/* A picture that is decoded and resized for one model. It never changes, so it may be used from
 * many threads at once. */
typedef struct quern_image quern_image;

/* Whether the model can be shown images. If not, `error` says why. */
bool quern_model_sees(const quern_model *model, quern_error *error);

/* From the bytes of a JPEG, PNG, WebP or GIF file. */
quern_image *quern_image_new(const quern_model *model, const void *file, size_t size,
                             quern_error *error);
/* From rows of red, green and blue bytes, the top row first. */
quern_image *quern_image_from_rgb(const quern_model *model, const uint8_t *rgb, int32_t width,
                                  int32_t height, quern_error *error);
void quern_image_free(quern_image *image);

/* The tokens that stand for it in a prompt, with the markers around it. They last as it does. */
const quern_token *quern_image_tokens(const quern_image *image, size_t *count);

/* An image, and the place in a prompt where its tokens start. */
typedef struct quern_placed_image {
    const quern_image *image;
    size_t first;
} quern_placed_image;

/* As quern_chat_render, for messages that have parts such as {"type": "image", "index": 0}, each of
 * which stands for one of `images`. With no index, a part takes the next. Each image must have one
 * part. `placed` gets `count` entries, in the prompt's order. Unless it is NULL, `border` gets what
 * quern_chat_border would give. */
bool quern_chat_render_images(const quern_chat *chat, const quern_conversation *conversation,
                              const quern_image *const *images, size_t count, quern_prompt *prompt,
                              quern_placed_image *placed, size_t *border, quern_error *error);

/* As quern_step for one sequence, with tokens among which images are placed, in ascending order.
 * It encodes them first, and loads the tower if these are the context's first. Tokens alone do not
 * identify an image, so quern_sequence_keep_prefix keeps nothing from the first image on. */
bool quern_step_images(quern_context *context, const quern_input *input,
                       const quern_placed_image *images, size_t count, quern_error *error);

#ifdef __cplusplus
}
#endif

#endif
