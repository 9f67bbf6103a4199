#include "text/grammar/schema/numerals.h"

#include "base/c_locale.h"

#include <math.h>
#include <stdio.h>

/* Whether any mantissa times any power of ten is in a range is more than a grammar can tell. So
 * beside an exponent, the first digit of a bounded number is at one of these places. */
enum { MIN_MANTISSA_PLACE = -2, MAX_MANTISSA_PLACE = 3 };
enum {
    MAX_EXPONENT = 999,
    FAR = MAX_REPEATS /* the place of infinity, and negated that of zero */
};
/* Readers take a number with an exponent for a double, which is exact only so far. */
enum { MAX_WHOLE_EXPONENT = 99, MAX_EXACT_PLACES = 16, MAX_MODULUS = 1 << 20 };

struct decimal decimal_of(long double value) {
    value = fabsl(value);
    if (value == 0 || !isfinite(value))
        return (struct decimal){.digits = "", .place = value == 0 ? -FAR : FAR};
    char text[48];
    locale_t former = uselocale(c_locale());
    int places = value == floorl(value) && value <= 0x1p64L ? 20 : 0;
    do
        snprintf(text, sizeof text, "%#.*Le", places, value);
    while (places++ < 16 && strtod(text, NULL) != value);
    uselocale(former);
    struct decimal decimal = {.digits = {text[0]},
                              .place = (int)strtol(strchr(text, 'e') + 1, NULL, 10)};
    size_t size = strcspn(text, "e") - 2;
    while (size && text[size + 1] == '0')
        size--;
    memcpy(decimal.digits + 1, text + 2, size);
    return decimal;
}

/* Pieces */

struct speller {
    struct regexes *pool;
    bool digits_only;
};

static regex one(struct regexes *pool, char character) {
    return regex_range(pool, character, character);
}

static regex optional(struct regexes *pool, regex a) {
    return regex_or(pool, a, REGEX_EMPTY);
}

/* Digits from 0 to `top`. */
static regex run(struct regexes *pool, char top, size_t min, size_t max) {
    return regex_repeat(pool, regex_range(pool, '0', top), min, max >= FAR / 2 ? UNBOUNDED : max);
}

static regex fraction(const struct speller *speller, char top) {
    struct regexes *pool = speller->pool;
    return speller->digits_only
               ? REGEX_EMPTY
               : optional(pool, regex_then(pool, one(pool, '.'), run(pool, top, 1, UNBOUNDED)));
}

/* The digits from a place on, with the point if it comes before one of them. Each bound is the rest
 * of its digits, or NULL once the digits so far have parted from it. */
static regex digits_between(const struct speller *speller, int place, const char *low,
                            const char *high) {
    struct regexes *pool = speller->pool;
    low = low && *low ? low : NULL;
    if (speller->digits_only && place < 0)
        return low ? REGEX_NOTHING : REGEX_EMPTY;
    if (!low && (!high || !*high)) {
        char top = high ? '0' : '9';
        return place < -1
                   ? run(pool, top, 0, UNBOUNDED)
                   : regex_then(pool, run(pool, top, place + 1, place + 1), fraction(speller, top));
    }
    int first = low ? *low : '0', last = !high ? '9' : *high ? *high : '0';
    regex all = REGEX_NOTHING;
    for (int digit = first, end; digit <= last; digit = end + 1) {
        bool at_low = digit == first && low && low[1];
        end = at_low || digit == last ? digit : last - (high != NULL);
        regex rest = digits_between(speller, place - 1, at_low ? low + 1 : NULL,
                                    high && end == last ? high + (*high != '\0') : NULL);
        all = regex_or(pool, all, regex_then(pool, regex_range(pool, digit, end), rest));
    }
    all = place == -1 ? regex_then(pool, one(pool, '.'), all) : all;
    return place < 0 && !low ? optional(pool, all) : all;
}

/* Magnitudes with no exponent, whose first digit is at one of some places. Only a single place can
 * have bounds. */
static regex mantissas(const struct speller *speller, int from, int to, const char *low,
                       const char *high) {
    struct regexes *pool = speller->pool;
    regex zero = one(pool, '0'), point = regex_text(pool, slice_of("0."));
    if (low || high) {
        regex rest = digits_between(speller, from, low ? low : "1", high);
        if (from < -1)
            return regex_then(pool, point,
                              regex_then(pool, run(pool, '0', -from - 1, -from - 1), rest));
        return from == -1 ? regex_then(pool, zero, rest) : rest;
    }
    regex first = regex_range(pool, '1', '9'), all = REGEX_NOTHING;
    if (to >= 0)
        all = regex_then(
            pool, first,
            regex_then(pool, run(pool, '9', from > 0 ? from : 0, to), fraction(speller, '9')));
    if (from >= 0 || speller->digits_only)
        return all;
    regex zeros = run(pool, '0', to < 0 ? -to - 1 : 0, -from - 1);
    regex rest = regex_then(pool, first, run(pool, '9', 0, UNBOUNDED));
    return regex_or(pool, all, regex_then(pool, point, regex_then(pool, zeros, rest)));
}

static regex natural_numerals(struct regexes *pool, long double low, long double high);

static regex exponents(struct regexes *pool, int from, int to) {
    from = from < -MAX_EXPONENT ? -MAX_EXPONENT : from;
    to = to > MAX_EXPONENT ? MAX_EXPONENT : to;
    regex zeros = run(pool, '0', 0, 2);
    regex up = regex_then(pool, zeros, natural_numerals(pool, fmax(from, 0), to));
    regex down = regex_then(pool, zeros, natural_numerals(pool, fmax(-to, 0), -from));
    return regex_then(pool, regex_or(pool, one(pool, 'e'), one(pool, 'E')),
                      regex_or(pool, regex_then(pool, optional(pool, one(pool, '+')), up),
                               regex_then(pool, one(pool, '-'), down)));
}

/* Ranges */

/* The magnitudes whose first digit is at one of some places, in each spelling. */
static regex spellings(const struct speller *speller, int from, int to, const char *low,
                       const char *high) {
    struct regexes *pool = speller->pool;
    if (from > to)
        return REGEX_NOTHING;
    regex all = mantissas(speller, from, to, low, high);
    for (int at = MIN_MANTISSA_PLACE; !speller->digits_only && at <= MAX_MANTISSA_PLACE; at++)
        all = regex_or(pool, all,
                       regex_then(pool, mantissas(speller, at, at, low, high),
                                  exponents(pool, from - at, to - at)));
    return all;
}

static regex magnitudes(const struct speller *speller, long double low, long double high) {
    struct regexes *pool = speller->pool;
    if (low > high || low == INFINITY)
        return REGEX_NOTHING;
    regex power = speller->digits_only ? REGEX_EMPTY : optional(pool, exponents(pool, -FAR, FAR));
    regex zero = regex_then(pool, one(pool, '0'), regex_then(pool, fraction(speller, '0'), power));
    if (high == 0)
        return zero;
    if (low == 0 && high == INFINITY) {
        regex whole = regex_then(pool, regex_range(pool, '1', '9'), run(pool, '9', 0, UNBOUNDED));
        return regex_then(pool, regex_or(pool, one(pool, '0'), whole),
                          regex_then(pool, fraction(speller, '9'), power));
    }
    struct decimal from = decimal_of(low), to = decimal_of(high);
    regex all = low == 0 ? zero : REGEX_NOTHING;
    if (from.place == to.place)
        return spellings(speller, to.place, to.place, from.digits, to.digits);
    bool starts_place = low == 0 || strcmp(from.digits, "1") == 0;
    if (!starts_place)
        all = spellings(speller, from.place, from.place, from.digits, NULL);
    all = regex_or(pool, all,
                   spellings(speller, from.place + !starts_place, to.place - 1, NULL, NULL));
    if (high < INFINITY)
        all = regex_or(pool, all, spellings(speller, to.place, to.place, NULL, to.digits));
    return all;
}

static regex natural_numerals(struct regexes *pool, long double low, long double high) {
    return magnitudes(&(struct speller){.pool = pool, .digits_only = true}, low, high);
}

regex numerals_between(struct regexes *pool, long double low, long double high, bool digits_only) {
    struct speller speller = {.pool = pool, .digits_only = digits_only};
    regex positive = magnitudes(&speller, fmaxl(low, 0), high);
    regex negative = magnitudes(&speller, fmaxl(-high, 0), -low);
    if (positive == negative)
        return regex_then(pool, optional(pool, one(pool, '-')), positive);
    return regex_or(pool, positive, regex_then(pool, one(pool, '-'), negative));
}

/* Multiples */

regex integer_numerals(struct regexes *pool) {
    struct speller speller = {.pool = pool, .digits_only = false};
    regex rest = REGEX_NOTHING; /* of a mantissa, whose exponent must move the point past it */
    for (int places = MAX_EXACT_PLACES; places > 0; places--)
        rest = regex_then(pool, regex_range(pool, '0', '9'),
                          regex_or(pool, rest,
                                   regex_then(pool, run(pool, '0', 0, UNBOUNDED),
                                              exponents(pool, places, MAX_WHOLE_EXPONENT))));
    rest = regex_then(pool, regex_range(pool, '1', '9'), regex_then(pool, one(pool, '.'), rest));
    regex whole = regex_then(pool, natural_numerals(pool, 0, INFINITY),
                             regex_then(pool, fraction(&speller, '0'),
                                        optional(pool, exponents(pool, 0, MAX_WHOLE_EXPONENT))));
    return regex_then(pool, optional(pool, one(pool, '-')), regex_or(pool, whole, rest));
}

regex multiple_numerals(struct regexes *pool, struct decimal step, bool negated) {
    int places = (int)strlen(step.digits) - 1 - step.place;
    double modulus = strtod(step.digits, NULL);
    for (; places < 0 && modulus <= MAX_MODULUS; places++)
        modulus *= 10;
    if (modulus < 1 || modulus > MAX_MODULUS)
        return REGEX_UNKNOWN;
    regex sign = optional(pool, one(pool, '-')), digit = regex_range(pool, '0', '9');
    regex decimals = regex_repeat(pool, regex_or(pool, digit, one(pool, '.')), 1, UNBOUNDED);
    regex all = regex_multiple(pool, (uint32_t)modulus, (uint32_t)places);
    if (negated) {
        /* Whatever is less than the step's last place is no multiple of it. */
        regex tiny =
            mantissas(&(struct speller){.pool = pool, .digits_only = false}, 0, 0, NULL, NULL);
        tiny = regex_then(pool, tiny, exponents(pool, -300, -places - 1));
        return regex_then(pool, sign, regex_or(pool, tiny, regex_without(pool, decimals, all)));
    }
    regex scaled = REGEX_NOTHING;
    for (int power = -places; power < MAX_EXACT_PLACES - places; power++)
        scaled = regex_or(pool, scaled,
                          regex_then(pool, regex_multiple(pool, (uint32_t)modulus, places + power),
                                     exponents(pool, power, power)));
    regex brief = optional(pool, regex_then(pool, one(pool, '.'), run(pool, '9', 1, 2)));
    brief = regex_then(pool, digit, regex_then(pool, brief, exponents(pool, -FAR, FAR)));
    return regex_then(pool, sign, regex_or(pool, all, regex_and(pool, scaled, brief)));
}
