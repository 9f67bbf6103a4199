#include "grammar/schema/numerals.h"

#include "os/text.h"

#include <float.h>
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
enum { MAX_WHOLE_EXPONENT = 99, MAX_EXACT_PLACES = 16, MAX_MODULUS = 4096 };

struct decimal decimal_of(long double value) {
    value = fabsl(value);
    if (value == 0 || !isfinite(value))
        return (struct decimal){.digits = "", .place = value == 0 ? -FAR : FAR};
    char text[48];
    void *former = os_use_c_locale();
    int places = value == floorl(value) && value <= 0x1p64L ? 20 : 0;
    do
        snprintf(text, sizeof text, "%#.*Le", places, value);
    while (places++ < 16 && strtod(text, NULL) != value);
    os_restore_locale(former);
    struct decimal decimal = {.digits = {text[0]},
                              .place = (int)strtol(strchr(text, 'e') + 1, NULL, 10)};
    size_t size = strcspn(text, "e") - 2;
    while (size && text[size + 1] == '0')
        size--;
    memcpy(decimal.digits + 1, text + 2, size);
    return decimal;
}

/* Digits and exponents */

struct speller {
    struct regexes *pool;
    enum numerals kind;
    int places; /* after the point, past which all digits are zeros; or FAR */
};

static struct speller speller_of(struct regexes *pool, enum numerals kind) {
    return (struct speller){.pool = pool, .kind = kind, .places = kind == NUMERALS_ALL ? FAR : 0};
}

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

/* At least `min` digits, of which those past the first `free` are zeros. */
static regex decimals(struct regexes *pool, size_t min, int free) {
    if (free <= 0)
        return run(pool, '0', min, UNBOUNDED);
    return regex_then(pool, run(pool, '9', min, free),
                      free < FAR / 2 ? run(pool, '0', 0, UNBOUNDED) : REGEX_EMPTY);
}

static regex fraction(const struct speller *speller, int places) {
    struct regexes *pool = speller->pool;
    return speller->kind == NUMERALS_DIGITS
               ? REGEX_EMPTY
               : optional(pool, regex_then(pool, one(pool, '.'), decimals(pool, 1, places)));
}

/* The digits from a place on, with the point if it comes before one of them. Each bound is the rest
 * of its digits, or NULL once the digits so far have parted from it. */
static regex digits_between(const struct speller *speller, int place, const char *low,
                            const char *high) {
    struct regexes *pool = speller->pool;
    low = low && *low ? low : NULL;
    bool only_zeros = (high && !*high) || -place > speller->places;
    if (low && only_zeros)
        return REGEX_NOTHING;
    if (!low && (!high || only_zeros)) {
        int places = only_zeros ? 0 : speller->places;
        if (place < -1)
            return decimals(pool, 0, places + place + 1);
        return regex_then(pool, run(pool, only_zeros ? '0' : '9', place + 1, place + 1),
                          fraction(speller, places));
    }
    int first = low ? *low : '0', last = high ? *high : '9';
    regex all = REGEX_NOTHING;
    for (int digit = first, end; digit <= last; digit = end + 1) {
        bool at_low = digit == first && low && low[1];
        end = at_low || digit == last ? digit : last - (high != NULL);
        regex rest = digits_between(speller, place - 1, at_low ? low + 1 : NULL,
                                    high && end == last ? high + 1 : NULL);
        all = regex_or(pool, all, regex_then(pool, regex_range(pool, digit, end), rest));
    }
    all = place == -1 ? regex_then(pool, one(pool, '.'), all) : all;
    return place < 0 && !low ? optional(pool, all) : all;
}

/* Magnitudes whose first digit is at one of some places. Only a single place can have bounds. */
struct magnitude_band {
    int from, to;
    const char *low, *high; /* digits, or NULL */
};

static regex mantissas(const struct speller *speller, struct magnitude_band band) {
    struct regexes *pool = speller->pool;
    regex point = regex_text(pool, slice_of("0."));
    regex zeros =
        run(pool, '0', band.to < 0 ? -band.to - 1 : 0, band.from < 0 ? -band.from - 1 : 0);
    if (band.low || band.high) {
        regex rest = digits_between(speller, band.from, band.low ? band.low : "1", band.high);
        if (band.from < -1)
            return regex_then(pool, point, regex_then(pool, zeros, rest));
        return band.from == -1 ? regex_then(pool, one(pool, '0'), rest) : rest;
    }
    regex first = regex_range(pool, '1', '9'), all = REGEX_NOTHING;
    if (band.to >= 0) {
        regex whole = run(pool, '9', band.from > 0 ? band.from : 0, band.to);
        all = regex_then(pool, first, regex_then(pool, whole, fraction(speller, speller->places)));
    }
    if (band.from >= 0 || speller->kind != NUMERALS_ALL)
        return all;
    regex rest = regex_then(pool, first, run(pool, '9', 0, UNBOUNDED));
    return regex_or(pool, all, regex_then(pool, point, regex_then(pool, zeros, rest)));
}

static regex magnitudes(const struct speller *speller, long double low, long double high);

/* An integer's exponent is not negative. */
static regex exponents(const struct speller *speller, int from, int to) {
    struct regexes *pool = speller->pool;
    struct speller digits = speller_of(pool, NUMERALS_DIGITS);
    bool is_whole = speller->kind != NUMERALS_ALL;
    long double low = fmax(from, is_whole ? 0 : -MAX_EXPONENT);
    long double high = fmin(to, is_whole ? MAX_WHOLE_EXPONENT : MAX_EXPONENT);
    regex zeros = run(pool, '0', 0, 2);
    regex up = regex_then(pool, zeros, magnitudes(&digits, fmaxl(low, 0), high));
    regex down = low < 0 ? regex_then(pool, zeros, magnitudes(&digits, fmaxl(-high, 0), -low))
                         : REGEX_NOTHING;
    return regex_then(pool, regex_or(pool, one(pool, 'e'), one(pool, 'E')),
                      regex_or(pool, regex_then(pool, optional(pool, one(pool, '+')), up),
                               regex_then(pool, one(pool, '-'), down)));
}

/* Ranges */

/* Integers with one digit before the point, whose exponent moves it past all the others. */
static regex scientific_integers(const struct speller *speller, struct magnitude_band band) {
    struct regexes *pool = speller->pool;
    if (band.low || band.high) {
        struct speller own = {.pool = pool, .kind = speller->kind, .places = band.from};
        struct magnitude_band units = {.from = 0, .to = 0, .low = band.low, .high = band.high};
        return regex_then(pool, mantissas(&own, units), exponents(speller, band.from, band.to));
    }
    regex rest = REGEX_NOTHING;
    for (int places = band.to < MAX_EXACT_PLACES ? band.to : MAX_EXACT_PLACES; places > 0;
         places--) {
        regex power = exponents(speller, places > band.from ? places : band.from, band.to);
        rest = regex_or(pool, rest, regex_then(pool, run(pool, '0', 0, UNBOUNDED), power));
        rest = regex_then(pool, regex_range(pool, '0', '9'), rest);
    }
    return regex_then(pool, regex_range(pool, '1', '9'), regex_then(pool, one(pool, '.'), rest));
}

static regex spellings(const struct speller *speller, struct magnitude_band band) {
    struct regexes *pool = speller->pool;
    if (band.from > band.to)
        return REGEX_NOTHING;
    regex all = mantissas(speller, band);
    if (speller->kind == NUMERALS_DIGITS)
        return all;
    if (speller->kind == NUMERALS_INTEGERS)
        all = regex_or(pool, all, scientific_integers(speller, band));
    for (int at = MIN_MANTISSA_PLACE; at <= MAX_MANTISSA_PLACE; at++) {
        struct magnitude_band moved = {.from = at, .to = at, .low = band.low, .high = band.high};
        regex mantissa = mantissas(speller, moved);
        if (mantissa != REGEX_NOTHING)
            all = regex_or(
                pool, all,
                regex_then(pool, mantissa, exponents(speller, band.from - at, band.to - at)));
    }
    return all;
}

static regex magnitudes(const struct speller *speller, long double low, long double high) {
    struct regexes *pool = speller->pool;
    if (low > high || low == INFINITY)
        return REGEX_NOTHING;
    regex power = speller->kind == NUMERALS_DIGITS ? REGEX_EMPTY
                                                   : optional(pool, exponents(speller, -FAR, FAR));
    regex zero = regex_then(pool, one(pool, '0'), regex_then(pool, fraction(speller, 0), power));
    if (high == 0)
        return zero;
    if (low == 0 && high == INFINITY) {
        regex whole = regex_then(pool, regex_range(pool, '1', '9'), run(pool, '9', 0, UNBOUNDED));
        regex all = regex_then(pool, regex_or(pool, one(pool, '0'), whole),
                               regex_then(pool, fraction(speller, speller->places), power));
        if (speller->kind != NUMERALS_INTEGERS)
            return all;
        return regex_or(
            pool, all, scientific_integers(speller, (struct magnitude_band){.from = 0, .to = FAR}));
    }
    struct decimal from = decimal_of(low), to = decimal_of(high);
    struct magnitude_band first = {.from = from.place, .to = from.place, .low = from.digits};
    struct magnitude_band last = {.from = to.place, .to = to.place, .high = to.digits};
    if (from.place == to.place) {
        first.high = last.high;
        return spellings(speller, first);
    }
    bool starts_place = low == 0 || strcmp(from.digits, "1") == 0;
    struct magnitude_band middle = {.from = from.place + !starts_place, .to = to.place - 1};
    regex all = low == 0 ? zero : starts_place ? REGEX_NOTHING : spellings(speller, first);
    all = regex_or(pool, all, spellings(speller, middle));
    return high < INFINITY ? regex_or(pool, all, spellings(speller, last)) : all;
}

regex numerals_between(struct regexes *pool, long double low, long double high,
                       enum numerals kind) {
    struct speller speller = speller_of(pool, kind);
    regex positive = magnitudes(&speller, fmaxl(low, 0), high);
    regex negative = low == -high ? positive : magnitudes(&speller, fmaxl(-high, 0), -low);
    if (positive == negative)
        return regex_then(pool, optional(pool, one(pool, '-')), positive);
    return regex_or(pool, positive, regex_then(pool, one(pool, '-'), negative));
}

/* Multiples */

/* The zeros at the end of a step are written out, since remainders would take many more states. */
static regex plain_multiples(const struct speller *speller, uint32_t modulus, int places) {
    struct regexes *pool = speller->pool;
    if (places >= 0)
        return regex_multiple(pool, modulus, (uint32_t)places, true);
    regex whole =
        regex_then(pool, regex_multiple(pool, modulus, 0, false), run(pool, '0', -places, -places));
    return regex_then(pool, regex_or(pool, whole, one(pool, '0')), fraction(speller, 0));
}

regex multiple_numerals(struct regexes *pool, struct decimal step, bool negated) {
    struct speller speller = speller_of(pool, NUMERALS_ALL);
    int places = (int)strlen(step.digits) - 1 - step.place;
    unsigned long long modulus = strtoull(step.digits, NULL, 10);
    if (modulus < 1 || modulus > MAX_MODULUS)
        return REGEX_UNKNOWN;
    regex sign = optional(pool, one(pool, '-')), digit = regex_range(pool, '0', '9');
    regex all = plain_multiples(&speller, (uint32_t)modulus, places);
    if (negated) {
        /* Whatever is below the step's last place is no multiple of it. */
        regex tiny =
            regex_then(pool, mantissas(&speller, (struct magnitude_band){.from = 0, .to = 0}),
                       exponents(&speller, DBL_MIN_10_EXP, -places - 1));
        regex plain = regex_repeat(pool, regex_or(pool, digit, one(pool, '.')), 1, UNBOUNDED);
        return regex_then(pool, sign, regex_or(pool, tiny, regex_without(pool, plain, all)));
    }
    regex scaled = magnitudes(&speller, 0, 0);
    for (int shift = 0; shift < MAX_EXACT_PLACES; shift++)
        scaled = regex_or(pool, scaled,
                          regex_then(pool, regex_multiple(pool, (uint32_t)modulus, shift, true),
                                     exponents(&speller, shift - places, shift - places)));
    regex brief = optional(pool, regex_then(pool, one(pool, '.'), run(pool, '9', 1, 3)));
    brief = regex_then(pool, digit, regex_then(pool, brief, exponents(&speller, -FAR, FAR)));
    return regex_then(pool, sign, regex_or(pool, all, regex_and(pool, scaled, brief)));
}
