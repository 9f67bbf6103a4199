#include "image/decoder.h"

#include "base/memory.h"

#include <errno.h>

bool decoding_begin(struct decoding *decoding) {
    if (!pixels_check_size(decoding->width, decoding->height, decoding->error))
        return false;
    return decoding->header_only ||
           (decoding->samples =
                mem_alloc(decoding->width * decoding->height, decoding->channels, decoding->error));
}

bool refuse_cut(const struct decoding *decoding) {
    return FAIL(decoding->error, "the %s image is cut short: it ends after %zu bytes",
                decoding->format, decoding->size);
}

bool refuse_damaged(const struct decoding *decoding, const char *cause) {
    /* The libraries report some of their failed allocations as bad data. */
    if (errno == ENOMEM)
        return FAIL_FOR_MEMORY(decoding->error);
    return FAIL(decoding->error, "the %s image is damaged: %s", decoding->format, cause);
}
