/* A file that a request holds as base64, alone or in a data: URL. */
#ifndef QUERN_SERVER_IMAGES_DATA_URL_H
#define QUERN_SERVER_IMAGES_DATA_URL_H

#include "base/unicode.h"

/* Takes either alphabet, white space, and missing padding. The media type counts for nothing, since
 * clients often get it wrong. `text` must be followed by a NUL. */
bool data_url_decode(struct slice text, struct buffer *file, quern_error *error);

#endif
