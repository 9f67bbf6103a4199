/* The images of a chat, or of a text to continue. */
#ifndef QUERN_CLI_COMMANDS_RUN_IMAGES_H
#define QUERN_CLI_COMMANDS_RUN_IMAGES_H

#include "base/json.h"
#include "cli/args/option.h"
#include "quern_image.h"

/* Start from its model. */
struct image_list {
    const quern_model *model;
    quern_image **items;
    quern_placed_image *placed; /* their places in the latest prompt */
    size_t count, capacity, placed_capacity;
};

/* Frees all but the first `count`. */
void image_list_keep(struct image_list *list, size_t count);
void image_list_free(struct image_list *list);

/* Errors start with `name`. */
bool image_list_add(struct image_list *list, const struct buffer *file, const char *name,
                    quern_error *error);
/* From the values of --image. With a NULL list, it only checks that the files can be read. */
bool image_list_add_flags(struct image_list *list, const struct text_list *flags,
                          quern_error *error);
/* From paths as they are typed, or dropped on a terminal. A failure adds none. */
bool image_list_add_typed(struct image_list *list, const char *typed, quern_error *error);

/* In both of these, the images go where the text has <__media__>, or else before it. */

/* Adds the parts for a text and the images from `first` on to a JSON list. */
bool image_list_add_parts(const struct image_list *list, size_t first, const char *text,
                          json_object *parts, quern_error *error);
/* A text to continue, which may also place them by the model's own marker. */
bool image_list_tokenize(struct image_list *list, const struct buffer *text, quern_prompt *prompt,
                         quern_error *error);

#endif
