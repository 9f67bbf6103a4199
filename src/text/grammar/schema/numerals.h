/* The ways to write numbers, as regular expressions. */
#ifndef QUERN_TEXT_GRAMMAR_SCHEMA_NUMERALS_H
#define QUERN_TEXT_GRAMMAR_SCHEMA_NUMERALS_H

#include "text/grammar/regex/regex.h"

/* A magnitude. Its digits have no zero at either end, so zero has none. */
struct decimal {
    char digits[24];
    int place; /* of the first digit: 0 for units, and -1 for tenths */
};

/* The shortest that reads back as the same double, or all of a whole number of up to 64 bits. */
struct decimal decimal_of(long double value);

/* The numbers from `low` to `high`, which may be infinite. With `digits_only`, the whole ones,
 * without a point or an exponent. */
regex numerals_between(struct regexes *pool, long double low, long double high, bool digits_only);
/* Of all numerals, some that are whole numbers, multiples of `step`, or neither. Each has at least
 * the usual spellings of all its values. */
regex integer_numerals(struct regexes *pool);
regex multiple_numerals(struct regexes *pool, struct decimal step, bool negated);

#endif
