/* Images in a conversation. Each travels through the history as a stand-in within its message's
 * text, so whatever joins, moves or quotes that text takes the image along. A stand-in is the
 * image's index in brackets, with bytes that are flagged FLAG_IMAGE, so no message can spell one.
 */
#ifndef QUERN_CHAT_TEMPLATE_IMAGES_H
#define QUERN_CHAT_TEMPLATE_IMAGES_H

#include "chat/template/message.h"

#define ANY_IMAGE SIZE_MAX

/* The bytes of a text that stand for an image. */
struct image_slot {
    size_t start, end;
    size_t image; /* its index, or ANY_IMAGE for a template's marker */
};

/* Replaces each part {"type": "image"} in the messages, however deep, with its stand-in. */
void images_stand_in(struct jinja *jinja, struct value messages, size_t count);
bool has_stand_in(struct value text);
/* The first stand-in at or after `from`, or `marker` if that is not NULL and the template wrote it
 * sooner. Both offsets are at the end if there is neither. */
struct image_slot find_image(struct jinja *jinja, struct text text, size_t from,
                             const char *marker);

/* Joins the texts of two parts of a message that has images, so that they can be parted again. */
struct value joined_as_parts(struct jinja *jinja, struct value a, struct value b);
/* Adds such a text to a list, as parts of the types text and image. */
void add_image_parts(struct jinja *jinja, struct value parts, struct text content);
/* Such a text for a template that takes a string: a line break parts two texts. */
struct value with_images_inline(struct jinja *jinja, struct text content);

enum { ROLE_BIT_SYSTEM = 1, ROLE_BIT_USER = 2, ROLE_BIT_ASSISTANT = 4, ROLE_BIT_TOOL = 8 };

/* A bit for the message's role, for chat_input's image_roles. 0 unless the role is standard. */
unsigned role_bit(struct jinja *jinja, struct value message);

#endif
