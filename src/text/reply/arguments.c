#include "text/reply/arguments.h"

#include <ctype.h>
#include <stdio.h>

static void put(struct json_stream *json, struct buffer *to, const char *bytes, size_t size) {
    json->failed |= size && !buffer_append(to, bytes, size, NULL);
}

static void put_in_string(struct json_stream *json, const char *bytes, size_t size) {
    put(json, json->in_key ? &json->held : &json->out, bytes, size);
}

static void put_escaped(struct json_stream *json, char byte) {
    static const char special[] = "\"\\\n\r\t", letters[] = "\"\\nrt";
    char text[8] = {byte};
    const char *found = byte ? strchr(special, byte) : NULL;
    if (found)
        snprintf(text, sizeof text, "\\%c", letters[found - special]);
    else if ((unsigned char)byte < ' ')
        snprintf(text, sizeof text, "\\u%04x", byte);
    put_in_string(json, text, strlen(text));
}

static void start_value(struct json_stream *json, const char *text, size_t size) {
    put(json, &json->out, json->held.data, json->held.size);
    if (json->depth == 1) {
        size_t comma = json->held.size && json->held.data[0] == ',';
        json->member.size = 0;
        if (json->held.size > comma)
            put(json, &json->member, json->held.data + comma, json->held.size - comma - 1);
        json->member_start = json->out.size;
    }
    json->held.size = 0;
    put(json, &json->out, text, size);
}

static void end_value(struct json_stream *json) {
    json->place = json->in_key ? AT_COLON : json->depth ? AT_COMMA : AT_END;
    json->in_key = json->is_raw = false;
    json->word.size = 0;
}

static void start_string(struct json_stream *json) {
    json->in_key = json->place == AT_KEY;
    json->place = IN_STRING;
    if (json->in_key)
        put_in_string(json, "\"", 1);
    else
        start_value(json, "\"", 1);
}

static void end_string(struct json_stream *json) {
    put_in_string(json, "\"", 1);
    end_value(json);
}

static bool skip_digits(const char **at) {
    size_t count = strspn(*at, "0123456789");
    *at += count;
    return count;
}

static bool is_number(const char *at) {
    at += *at == '-';
    if (*at == '0')
        at++;
    else if (!skip_digits(&at))
        return false;
    if (*at == '.' && (at++, !skip_digits(&at)))
        return false;
    if (*at != 'e' && *at != 'E')
        return !*at;
    at += 1 + (at[1] == '+' || at[1] == '-');
    return skip_digits(&at) && !*at;
}

static bool end_word(struct json_stream *json) {
    static const char *const literals[] = {"true", "True", "false", "False", "null", "None"};
    const char *word = json->word.size ? json->word.data : "";
    if (json->in_key) {
        put_in_string(json, "\"", 1);
        for (; *word; word++)
            put_escaped(json, *word);
        end_string(json);
        return true;
    }
    const char *value = is_number(word) ? word : NULL;
    for (size_t i = 0; i < COUNT_OF(literals); i++)
        if (strcmp(word, literals[i]) == 0)
            value = literals[i - i % 2];
    if (value) {
        start_value(json, value, strlen(value));
        end_value(json);
    }
    return value;
}

/* Half of a surrogate pair is held for its other half, and alone becomes U+FFFD. */
static void add_to_escape(struct json_stream *json, char byte) {
    static const char shape[] = "\\u....\\u....";
    size_t size = json->word.size;
    bool is_simple = size == 1 && byte && strchr("\"\\/bfnrt", byte);
    bool fits = is_simple || (shape[size] == '.' ? isxdigit((uint8_t)byte) : byte == shape[size]);
    char text[sizeof shape + 1] = "";
    if (size)
        memcpy(text, json->word.data, size);
    text[size++] = byte;
    long first = fits && size >= 6 ? strtol(text + 2, NULL, 16) & 0xfc00 : 0;
    bool is_pair = fits && size == 12 && (strtol(text + 8, NULL, 16) & 0xfc00) == 0xdc00;
    if (fits && !is_simple && (size < 6 || (first == 0xd800 && size < 12))) {
        put(json, &json->word, &byte, 1);
        return;
    }
    json->word.size = 0;
    size_t used = size;
    if (is_pair || (fits && size <= 6 && first != 0xdc00)) {
        put_in_string(json, text, size);
    } else if (fits || size > 6) {
        put_in_string(json, "\\ufffd", used = 6);
    } else {
        put_escaped(json, '\\');
        used = 1;
    }
    while (used < size)
        json_stream_add(json, text[used++]);
}

static void add_to_string(struct json_stream *json, char byte) {
    if (!json->is_raw && (json->word.size || byte == '\\'))
        add_to_escape(json, byte);
    else if (!json->is_raw && byte == '"')
        end_string(json);
    else
        put_escaped(json, byte);
}

static void end_container(struct json_stream *json) {
    json->held.size = 0;
    json->in_key = false;
    put(json, &json->out, &json->closers[--json->depth], 1);
    end_value(json);
}

static bool is_in_word(char byte) {
    return (uint8_t)byte > ' ' && (uint8_t)byte < 0xf5 && !strchr("{}[]<:,\"'", byte);
}

bool json_stream_add(struct json_stream *json, char byte) {
    if (json->place == IN_STRING) {
        add_to_string(json, byte);
        return true;
    }
    if (json->place == IN_WORD && !is_in_word(byte) && !end_word(json))
        return false;
    enum json_place place = json->place;
    bool in_object = json->depth && json->closers[json->depth - 1] == '}';
    bool starts = place == AT_VALUE || place == AT_KEY;
    if (starts && byte == '"') {
        start_string(json);
    } else if ((starts || place == IN_WORD) && is_in_word(byte)) {
        json->in_key |= place == AT_KEY;
        json->place = IN_WORD;
        put(json, &json->word, &byte, 1);
    } else if (place == AT_VALUE && (byte == '{' || byte == '[') &&
               json->depth < MAX_ARGUMENT_DEPTH) {
        start_value(json, &byte, 1);
        json->closers[json->depth++] = byte == '{' ? '}' : ']';
        json->place = byte == '{' ? AT_KEY : AT_VALUE;
    } else if ((place == AT_COLON && byte == ':') || (place == AT_COMMA && byte == ',')) {
        put(json, &json->held, &byte, 1);
        json->place = byte == ',' && in_object ? AT_KEY : AT_VALUE;
    } else if (json->depth && byte == json->closers[json->depth - 1] &&
               (place == AT_COMMA || place == (in_object ? AT_KEY : AT_VALUE))) {
        end_container(json);
    } else {
        return is_blank(byte);
    }
    return true;
}

bool json_stream_quote(struct json_stream *json) {
    if (json->is_raw) {
        end_string(json);
        return true;
    }
    if (json->place != AT_VALUE && json->place != AT_KEY)
        return false;
    start_string(json);
    return json->is_raw = true;
}

bool json_stream_close(struct json_stream *json) {
    if (json->place == IN_STRING)
        end_string(json);
    else if (json->place == IN_WORD && end_word(json))
        return true;
    else if (json->depth)
        end_container(json);
    else
        return false;
    return true;
}

void json_stream_reset(struct json_stream *json) {
    json->out.size = json->held.size = json->word.size = json->member.size = json->depth = 0;
    json->place = AT_VALUE;
    json->in_key = json->is_raw = false;
}

void json_stream_free(struct json_stream *json) {
    buffer_free(&json->out);
    buffer_free(&json->held);
    buffer_free(&json->word);
    buffer_free(&json->member);
}
