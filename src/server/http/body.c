#include "server/http/body.h"

#include "base/json_numbers.h"
#include "server/admission.h"

enum { MAX_VALUES = 1000000, MAX_OBJECTS = 100000 };
/* What each takes once parsed. */
enum { VALUE_BYTES = 128, OBJECT_BYTES = 1024 };
/* A message is parsed again for its template. A string may be a single word to the tokenizer. */
enum { OBJECT_READING_BYTES = 2048, LONGEST_STRING_BYTES = 40, TEXT_BYTES_PER_BYTE = 8 };

struct json_census {
    size_t values, objects, longest; /* the longest string that is no image */
    size_t image_bytes;
    bool has_single_quote;
};

/* Both start at their opening quotes. These are the keys under which the protocols keep images, and
 * the ways in which a data: URL or the base64 of a JPEG, PNG, GIF or WebP file starts. */
static bool looks_like_image(const char *key, const char *string) {
    static const char *const keys[] = {"url\"",    "image_url\"", "data\"",
                                       "images\"", "result\"",    "multimodal_data\""};
    static const char *const starts[] = {"data:", "/9j", "\\/9j", "_9j", "iVBOR", "R0lGO", "UklGR"};
    bool has_key = false, has_start = false;
    for (size_t i = 0; key && i < COUNT_OF(keys); i++)
        has_key |= starts_with(key + 1, keys[i]);
    for (size_t i = 0; has_key && i < COUNT_OF(starts); i++)
        has_start |= starts_with(string + 1, starts[i]);
    return has_start;
}

static struct json_census take_census(const struct buffer *text) {
    struct json_census census = {0};
    const char *key = NULL, *string = NULL; /* a key lasts for its value, or its list's items */
    bool is_list = false;
    for (size_t i = 0; i < text->size; i++) {
        char c = text->data[i];
        census.values += c == ',' || c == '[';
        census.objects += c == '{';
        census.has_single_quote |= c == '\'';
        is_list = c == '[' || (is_list && c != ':');
        if (c == ':')
            key = string;
        else if (c == '{' || c == '}' || c == ']' || (c == ',' && !is_list))
            key = NULL;
        if (c != '"')
            continue;
        size_t start = i, length = 0;
        for (i++; i < text->size && text->data[i] != '"'; length++)
            i += text->data[i] == '\\' ? 2 : 1;
        string = text->data + start;
        if (looks_like_image(key, string))
            census.image_bytes += min_size(i, text->size) - start;
        else
            census.longest = max_size(census.longest, length);
    }
    return census;
}

static void admit_text(struct exchange *exchange, size_t size, size_t longest) {
    if (size > (size_t)MAX_TEXT_MIB << 20)
        refuse(exchange, HTTP_TOO_LARGE, "the body is larger than " BODY_LIMITS);
    admit_bytes(exchange, (uint64_t)size * TEXT_BYTES_PER_BYTE);
    admit_reading_bytes(exchange, (uint64_t)longest * LONGEST_STRING_BYTES);
}

static void admit_values(struct exchange *exchange, const struct buffer *text) {
    struct json_census census = take_census(text);
    if (census.has_single_quote) /* which json-c would take around a key */
        REFUSE(exchange, "the body: not valid JSON: strings take double quotes");
    if (census.values > MAX_VALUES || census.objects > MAX_OBJECTS)
        refuse(exchange, HTTP_TOO_LARGE, "the body is past the limit of %d values or %d objects",
               MAX_VALUES, MAX_OBJECTS);
    admit_text(exchange, text->size - census.image_bytes, census.longest);
    admit_bytes(exchange, census.values * VALUE_BYTES + census.objects * OBJECT_BYTES);
    admit_reading_bytes(exchange, census.objects * OBJECT_READING_BYTES);
}

void admit_false_images(struct exchange *exchange, const struct buffer *text) {
    size_t size = take_census(text).image_bytes;
    if (size)
        admit_text(exchange, size, size);
}

void parse_body(struct exchange *exchange, const struct buffer *text) {
    quern_error error;
    admit_values(exchange, text);
    if (is_refused(exchange))
        return;
    if (!(exchange->body = json_parse(text->data, text->size, &error))) {
        error_prefix(&error, "the body");
        refuse_with(exchange, HTTP_BAD_REQUEST, &error);
    } else {
        check_memory(exchange, json_keep_integers(exchange->body, text->data, text->size, NULL));
    }
}
