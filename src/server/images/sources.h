/* The files that a request names by URL, where the server was started to allow that. */
#ifndef QUERN_SERVER_IMAGES_SOURCES_H
#define QUERN_SERVER_IMAGES_SOURCES_H

#include "server/exchange.h"

/* For all the files that one request names. */
enum { MAX_NAMED_MIB = 64 };
#define NAMED_FILES_TOO_LARGE "the files that the request names are larger than the limit of %d MiB"

/* Both take up to `room` bytes, and count them in the memory budget. A failure either refuses the
 * exchange or sets the error, which says nothing of what lies outside the client's reach. */

/* `name` is what follows file://. */
bool read_media_file(struct exchange *exchange, const char *name, size_t room, struct buffer *file,
                     quern_error *error);
/* It gives up when clock_seconds reaches the deadline. */
bool fetch_media_url(struct exchange *exchange, const char *url, size_t room, double deadline,
                     struct buffer *file, quern_error *error);

#endif
