#include "server/images/data_url.h"

#include "base/c_locale.h"
#include "tokenizer/base64.h"

/* Writes the one spelling that OpenSSL takes. `plain` has room for three more than the text. */
static bool respell(struct slice text, char *plain, size_t *size, quern_error *error) {
    bool is_padded = false;
    for (size_t i = 0; i < text.size; i++) {
        char c = text.data[i];
        is_padded |= c == '=';
        if (c == '=' || c == ' ' || c == '\t' || c == '\r' || c == '\n')
            continue;
        if (c == '-' || c == '_')
            c = c == '-' ? '+' : '/';
        if (is_padded || !(is_ascii_alphanumeric(c) || c == '+' || c == '/'))
            return FAIL(error, "it is neither a URL nor base64: character %zu does not belong",
                        i + 1);
        plain[(*size)++] = c;
    }
    if (!*size || *size % 4 == 1)
        return FAIL(error, *size ? "its base64 is cut short" : "it is empty");
    while (*size % 4)
        plain[(*size)++] = '=';
    return true;
}

bool data_url_decode(struct slice text, struct buffer *file, quern_error *error) {
    static const char encoding[] = ";base64";
    if (starts_in_any_case(text.data, "data:")) {
        size_t comma = strcspn(text.data, ",");
        if (text.data[comma] != ',' || comma < strlen(encoding) ||
            !starts_in_any_case(text.data + comma - strlen(encoding), encoding))
            return FAIL(error, "a data: URL must have the form data:image/png;base64,...");
        text = slice_range(text, comma + 1, text.size);
    }
    char *plain = mem_alloc(text.size + 3, 1, error);
    size_t size = 0;
    bool ok = plain && respell(text, plain, &size, error) &&
              base64_decode((struct slice){plain, size}, "it", file, error);
    free(plain);
    return ok;
}
