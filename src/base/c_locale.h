/* A program that uses the library may have set a locale in which a half is "0,5", the capital of
 * "i" is not "I", or bytes past ASCII are letters. Only digits are the same in all. */
#ifndef QUERN_BASE_C_LOCALE_H
#define QUERN_BASE_C_LOCALE_H

#include <stdbool.h>
#include <string.h>

static inline int ascii_lower(int byte) {
    return byte >= 'A' && byte <= 'Z' ? byte - 'A' + 'a' : byte;
}

static inline bool starts_in_any_case(const char *text, const char *start) {
    while (*start && ascii_lower(*text++) == ascii_lower(*start))
        start++;
    return !*start;
}

static inline bool equal_in_any_case(const char *a, const char *b) {
    return starts_in_any_case(a, b) && !a[strlen(b)];
}

static inline bool contains_in_any_case(const char *text, const char *part) {
    while (*text && !starts_in_any_case(text, part))
        text++;
    return *text;
}

static inline bool is_ascii_letter(char byte) {
    return ascii_lower(byte) >= 'a' && ascii_lower(byte) <= 'z';
}

static inline bool is_ascii_alphanumeric(char byte) {
    return is_ascii_letter(byte) || (byte >= '0' && byte <= '9');
}

static inline bool is_ascii_punctuation(char byte) {
    return byte > ' ' && byte <= '~' && !is_ascii_alphanumeric(byte);
}

#endif
