#include "server/http/body.h"

#include "base/json_numbers.h"
#include "server/admission.h"

enum { MAX_VALUES = 1000000, MAX_OBJECTS = 100000 };
/* What each takes once parsed. */
enum { VALUE_BYTES = 128, OBJECT_BYTES = 1024 };
/* A message is parsed again for its template. A string may be a single word to the tokenizer. */
enum { OBJECT_READING_BYTES = 2048, LONGEST_STRING_BYTES = 40 };

static void count_values(struct exchange *exchange, const struct buffer *text) {
    size_t values = 0, objects = 0, length = 0, longest = 0;
    bool in_string = false;
    for (size_t i = 0; i < text->size && !is_refused(exchange); i++) {
        char c = text->data[i];
        i += c == '\\';
        in_string ^= c == '"';
        length = in_string ? length + 1 : 0;
        longest = max_size(longest, length);
        if (in_string)
            continue;
        if (c == '\'') /* which json-c would take around a key */
            REFUSE(exchange, "the body: not valid JSON: strings take double quotes");
        values += c == ',' || c == '[';
        objects += c == '{';
        if (values > MAX_VALUES || objects > MAX_OBJECTS)
            refuse(exchange, HTTP_TOO_LARGE,
                   "the body is past the limit of %d values or %d objects", MAX_VALUES,
                   MAX_OBJECTS);
    }
    admit_bytes(exchange, values * VALUE_BYTES + objects * OBJECT_BYTES);
    admit_reading_bytes(exchange,
                        objects * OBJECT_READING_BYTES + (uint64_t)longest * LONGEST_STRING_BYTES);
}

void parse_body(struct exchange *exchange, const struct buffer *text) {
    quern_error error;
    count_values(exchange, text);
    if (is_refused(exchange))
        return;
    if (!(exchange->body = json_parse(text->data, text->size, &error))) {
        error_prefix(&error, "the body");
        refuse_with(exchange, HTTP_BAD_REQUEST, &error);
    } else {
        check_memory(exchange, json_keep_integers(exchange->body, text->data, text->size, NULL));
    }
}
