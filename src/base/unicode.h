/* UTF-8 that may be broken, normal forms, and the alphabet of byte-level vocabularies. */
#ifndef QUERN_BASE_UNICODE_H
#define QUERN_BASE_UNICODE_H

#include "base/memory.h"

#include <string.h>

/* Bytes that belong to someone else. */
struct slice {
    const char *data;
    size_t size;
};

static inline struct slice slice_of(const char *text) {
    return (struct slice){text, strlen(text)};
}

static inline struct slice slice_of_buffer(const struct buffer *buffer) {
    return (struct slice){buffer->data ? buffer->data : "", buffer->size};
}

static inline struct slice slice_range(struct slice text, size_t start, size_t end) {
    return (struct slice){text.data + start, end - start};
}

static inline bool slice_starts_with(struct slice text, struct slice prefix) {
    return text.size >= prefix.size && memcmp(text.data, prefix.data, prefix.size) == 0;
}

static inline bool slice_ends_with(struct slice text, struct slice ending) {
    return text.size >= ending.size &&
           slice_starts_with(slice_range(text, text.size - ending.size, text.size), ending);
}

static inline bool slice_equals(struct slice a, struct slice b) {
    return a.size == b.size && slice_starts_with(a, b);
}

/* NULL if there is none. */
static inline const char *slice_find_last(struct slice text, char byte) {
    while (text.size && text.data[text.size - 1] != byte)
        text.size--;
    return text.size ? text.data + text.size - 1 : NULL;
}

/* A byte that is no part of a valid character has a code of -1 and a size of 1. */
struct character {
    int32_t code;
    size_t size;
};

/* The characters that start, and that end, at `offset`. There must be one. */
struct character character_at(struct slice text, size_t offset);
struct character character_before(struct slice text, size_t offset);
bool character_is_space(struct character character);
bool character_is_mark(struct character character); /* an accent, or the like */
bool character_is_word(struct character character);

/* Where the run of valid characters, or of invalid bytes, that begins at `start` ends. */
size_t utf8_run_end(struct slice text, size_t start, bool *valid);

/* Appends `text` in the form named NFC, NFD, NFKC or NFKD. Invalid bytes are copied. */
bool unicode_normalize(struct slice text, const char *form, struct buffer *out, quern_error *error);

/* Appends `text` with each character in lower case. Invalid bytes are copied. */
bool unicode_lower_case(struct slice text, struct buffer *out, quern_error *error);

/* A byte-level vocabulary spells each byte as a printable character. */
bool byte_alphabet_encode(struct slice bytes, struct buffer *out, quern_error *error);
/* The byte that a character spells, or -1. */
int byte_alphabet_decode(int32_t code);

/* SentencePiece's stand-in for a space, U+2581. */
#define SPACE_MARK "\xe2\x96\x81"

#endif
