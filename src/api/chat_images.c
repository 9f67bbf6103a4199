#include "quern_image.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"
#include "base/error.h"
bool quern_chat_render_images(const quern_chat *chat, const quern_conversation *conversation,
                              const quern_image *const *images, size_t count, quern_prompt *prompt,
                              quern_placed_image *placed, size_t *border, quern_error *error) {
    error_set(error, "images are not supported yet");
    return false;
}
