/* Base64, in which tokenizers' files keep their bytes. */
#ifndef QUERN_TOKENIZER_BASE64_H
#define QUERN_TOKENIZER_BASE64_H

#include "base/unicode.h"

/* Replaces the contents of `bytes`, by at least one byte. `subject` is for the message. */
bool base64_decode(struct slice base64, const char *subject, struct buffer *bytes,
                   quern_error *error);

#endif
