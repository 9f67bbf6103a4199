/* The input is an image's base64 or data: URL, as a request holds it. */
#include "server/images/data_url.h"

#include "fuzz.h"

#include <openssl/evp.h>

void fuzz_data_url(struct slice input) {
    char *text = mem_copy_string(input.data, input.size, &fault);
    uint8_t *encoded = mem_alloc(input.size + 8, 1, &fault);
    struct buffer file = {0}, again = {0};
    CHECK(text && encoded);
    if (succeeded(data_url_decode((struct slice){text, input.size}, &file, &fault))) {
        CHECK(file.size && file.size <= input.size * 3 / 4);
        EVP_EncodeBlock(encoded, (const uint8_t *)file.data, (int)file.size);
        CHECK(data_url_decode(slice_of((const char *)encoded), &again, &fault) &&
              slice_equals(slice_of_buffer(&file), slice_of_buffer(&again)));
    }
    buffer_free(&file);
    buffer_free(&again);
    free(encoded);
    free(text);
}
