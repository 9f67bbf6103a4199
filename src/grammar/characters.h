/* Sets of characters, as classes in GBNF and in patterns make them. */
#ifndef QUERN_GRAMMAR_CHARACTERS_H
#define QUERN_GRAMMAR_CHARACTERS_H

#include "base/unicode.h"

#define LAST_CHARACTER 0x10ffff

struct character_range {
    int32_t low, high;
};

/* Start from {0}, and free `ranges`. */
struct character_set {
    struct character_range *ranges;
    size_t count, capacity;
};

bool characters_add(struct character_set *set, int32_t low, int32_t high, quern_error *error);
/* Replaces the set by the characters that it lacks, in order, and never a surrogate. */
bool characters_invert(struct character_set *set, quern_error *error);

/* The value of the `count` hexadecimal digits at `text`, or -1 if they are no character. */
int32_t hex_character(const char *text, size_t count);

#endif
