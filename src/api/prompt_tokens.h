/* From a prompt's text to its tokens, with each image's in its place. */
#ifndef QUERN_API_PROMPT_TOKENS_H
#define QUERN_API_PROMPT_TOKENS_H

#include "chat/template/images.h"
#include "quern_image.h"

/* What stands for an image in a raw prompt, as in llama.cpp. */
#define MEDIA_MARKER "<__media__>"

/* Returns how many times the text has the marker, and notes the first `count` of them. */
size_t find_markers(struct slice text, const char *marker, struct image_slot *slots, size_t count);

struct prompt_source {
    struct slice text;
    const char *is_markup; /* as in marked_text; NULL if any of it may spell a control token */
    const quern_image *const *images;
    const struct image_slot *slots; /* one for each image, in the text's order */
    size_t image_count;
};

/* BOS comes once, whether the vocabulary asks for it, the text has it, or both. The prompt's text
 * has a marker for each image. `placed` gets an entry for each, unless it is NULL. */
bool prompt_encode(const quern_tokenizer *tokenizer, const struct prompt_source *source,
                   quern_prompt *prompt, quern_placed_image *placed, quern_error *error);

#endif
