#include "tokenizer/base64.h"

#include <limits.h>
#include <openssl/evp.h>

bool base64_decode(struct slice base64, const char *subject, struct buffer *bytes,
                   quern_error *error) {
    if (!mem_reserve(&bytes->data, &bytes->capacity, base64.size + 1, 1, error))
        return false;
    int size = base64.size > INT_MAX
                   ? -1
                   : EVP_DecodeBlock((uint8_t *)bytes->data, (const uint8_t *)base64.data,
                                     (int)base64.size);
    if (size > 2) /* it counts the padding */
        size -= (base64.data[base64.size - 1] == '=') + (base64.data[base64.size - 2] == '=');
    bytes->size = size > 0 ? (size_t)size : 0;
    return size > 0 || FAIL(error, "%s is not base64", subject);
}
