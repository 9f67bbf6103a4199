/* The ways to write numbers, as regular expressions. */
#ifndef QUERN_GRAMMAR_SCHEMA_NUMERALS_H
#define QUERN_GRAMMAR_SCHEMA_NUMERALS_H

#include "grammar/regex/regex.h"

/* A magnitude. Its digits have no zero at either end, so zero has none. */
struct decimal {
    char digits[24];
    int place; /* of the first digit: 0 for units, and -1 for tenths */
};

/* The shortest that reads back as the same double, or all of a whole number of up to 64 bits. */
struct decimal decimal_of(long double value);

enum numerals {
    NUMERALS_ALL,
    NUMERALS_INTEGERS, /* among which are 1.0 and 1.5e3 */
    NUMERALS_DIGITS    /* integers with no point and no exponent */
};

/* The numbers from `low` to `high`, which may be infinite. */
regex numerals_between(struct regexes *pool, long double low, long double high, enum numerals kind);
/* Meant for intersecting with those: the usual spellings of each multiple of `step`, or of each
 * other number. */
regex multiple_numerals(struct regexes *pool, struct decimal step, bool negated);

#endif
