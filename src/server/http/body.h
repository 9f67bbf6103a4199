/* A request's body, parsed within limits and counted in the memory budget. */
#ifndef QUERN_SERVER_HTTP_BODY_H
#define QUERN_SERVER_HTTP_BODY_H

#include "server/exchange.h"

/* A body is held several times over as it is parsed and passed on. Its text, which is all but its
 * images, takes more for the prompt, and parse_body admits that. */
enum { BODY_BYTES_PER_BYTE = 8 };
enum { MAX_TEXT_MIB = 16, MAX_BODY_MIB = 64 };
#define BODY_LIMITS "the limit of %d MiB, or %d MiB with images", MAX_TEXT_MIB, MAX_BODY_MIB

/* Sets exchange->body, or refuses. */
void parse_body(struct exchange *exchange, const struct buffer *text);
/* For JSON on its way to a template. A string in it that parse_body took for an image has turned
 * out to be text, so it is admitted as that. */
void admit_false_images(struct exchange *exchange, const struct buffer *text);

#endif
