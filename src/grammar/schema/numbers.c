/* The numbers that a conjunction allows. */
#include "grammar/schema/numerals.h"
#include "grammar/schema/schema.h"

#include <math.h>
#include <stdio.h>

/* The least value that a lower bound allows. A reader may round what it reads to a double. */
static long double min_allowed(long double bound, bool exclusive, bool integers) {
    if (integers && fabsl(bound) < 0x1p64L)
        return exclusive ? floorl(bound) + 1 : ceill(bound);
    double rounded = (double)bound;
    return !exclusive ? bound : rounded > bound ? rounded : nextafter(rounded, INFINITY);
}

/* Inclusive, for integers or for doubles. */
static void find_limits(const struct conjunction *all, bool integers, long double limits[2]) {
    static const char *const names[2][2] = {{"minimum", "exclusiveMinimum"},
                                            {"maximum", "exclusiveMaximum"}};
    for (int side = 0; side < 2; side++) {
        long double sign = side ? -1 : 1, limit = -INFINITY;
        for (size_t i = 0; i < all->count; i++) {
            json_object *plain = member_of(all->schemas[i], names[side][0]);
            json_object *exclusive = member_of(all->schemas[i], names[side][1]);
            bool is_flagged =
                type_of(exclusive) == TYPE_BOOLEAN && json_object_get_boolean(exclusive);
            if (type_of(plain) & TYPE_NUMBER)
                limit = fmaxl(limit, min_allowed(sign * number_value(plain), is_flagged, integers));
            if (type_of(exclusive) & TYPE_NUMBER)
                limit = fmaxl(limit, min_allowed(sign * number_value(exclusive), true, integers));
        }
        limits[side] = sign * limit;
    }
}

bool has_numbers(const struct conjunction *all) {
    long double limits[2];
    find_limits(all, !(valid_types(all) & TYPE_FRACTION), limits);
    return limits[0] <= limits[1];
}

/* Index 2i is the multipleOf of schema i, and 2i + 1 that of its `not`. */
static bool find_step(const struct conjunction *all, size_t index, struct decimal *step) {
    json_object *schema = all->schemas[index / 2];
    if (index % 2)
        schema = negated_keyword(schema) ? member_of(schema, "not") : NULL;
    json_object *value = member_of(schema, "multipleOf");
    if (!(type_of(value) & TYPE_NUMBER))
        return false;
    *step = decimal_of(number_value(value));
    return *step->digits;
}

/* In decimal, as they are written, since 0.3 is no multiple of 0.1 as doubles. */
static bool is_multiple(struct decimal value, struct decimal step) {
    if (!*value.digits)
        return true;
    int shift = (value.place - (int)strlen(value.digits)) - (step.place - (int)strlen(step.digits));
    long double modulus = strtold(step.digits, NULL);
    long double remainder = fmodl(strtold(value.digits, NULL), modulus);
    for (int i = 0; i < shift; i++)
        remainder = fmodl(remainder * 10, modulus);
    return shift >= 0 && remainder == 0;
}

bool number_may_pass(const struct conjunction *all, json_object *number) {
    long double limits[2], value = number_value(number);
    struct decimal step;
    for (size_t i = 0; i < 2 * all->count; i++)
        if (find_step(all, i, &step) && is_multiple(decimal_of(value), step) == i % 2)
            return false;
    find_limits(all, type_of(number) == TYPE_INTEGER, limits);
    return value >= limits[0] && value <= limits[1];
}

/* Before draft 6, 1.0 is no integer. */
static regex numerals_of(struct converter *converter, long double low, long double high,
                         bool integers) {
    struct regexes *pool = &converter->regexes;
    char key[128];
    snprintf(key, sizeof key, "r%La %La %d", low, high, integers);
    json_object *known = memo_find(converter, key);
    if (known)
        return (regex)json_object_get_int(known);
    enum numerals kind = !integers ? NUMERALS_ALL
                         : converter->is_frugal || draft_is_at_most(converter, 4)
                             ? NUMERALS_DIGITS
                             : NUMERALS_INTEGERS;
    regex all = numerals_between(pool, low, high, kind);
    memo_add(converter, key, json_object_new_int((int32_t)all));
    return all;
}

static regex leave_out_listed(struct converter *converter, regex numerals, json_object *schema) {
    struct regexes *pool = &converter->regexes;
    struct listed listed;
    json_object *negated = negated_keyword(schema) ? member_of(schema, "not") : NULL;
    if (!listed_by(negated, true, &listed) && !listed_by(negated, false, &listed))
        return numerals;
    for (size_t i = 0; i < listed.count && numerals && may_go_on(converter); i++) {
        if (!(type_of(listed_value(listed, i)) & TYPE_NUMBER))
            continue;
        long double value = number_value(listed_value(listed, i));
        regex below = numerals_of(converter, -INFINITY, -min_allowed(-value, true, false), false);
        regex above = numerals_of(converter, min_allowed(value, true, false), INFINITY, false);
        numerals = regex_and(pool, numerals, regex_or(pool, below, above));
    }
    return numerals;
}

void write_numbers(struct converter *converter, const struct conjunction *all) {
    struct regexes *pool = &converter->regexes;
    bool integers = !(valid_types(all) & TYPE_FRACTION);
    long double limits[2];
    find_limits(all, integers, limits);
    regex bounded = numerals_of(converter, limits[0], limits[1], integers), exact = bounded;
    const char *keyword = "minimum or maximum";
    if (!(valid_types(all) & TYPE_INTEGER))
        exact = regex_and(pool, exact, multiple_numerals(pool, decimal_of(1), true));
    for (size_t i = 0; i < 2 * all->count && may_go_on(converter); i++) {
        struct decimal step;
        regex before = exact;
        if (i % 2)
            exact = leave_out_listed(converter, exact, all->schemas[i / 2]);
        if (find_step(all, i, &step))
            exact = regex_and(pool, exact, multiple_numerals(pool, step, i % 2));
        keyword = exact == before ? keyword : i % 2 ? "not" : "multipleOf";
    }
    write_gbnf(&converter->writer, " |");
    if (write_regex(converter, exact, UNBOUNDED, false))
        return;
    cannot_enforce(converter, keyword, "its automaton would be too large");
    if (!write_regex(converter, bounded, UNBOUNDED, false))
        write_gbnf(&converter->writer, " \"-\"? (\"0\" | [1-9] [0-9]*) %s ([eE] %s [0-9]{1,3})?",
                   integers ? "(\".0\")?" : "(\".\" [0-9]+)?", integers ? "\"+\"?" : "[-+]?");
}

void write_listed_number(struct converter *converter, json_object *number) {
    struct gbnf_writer *writer = &converter->writer;
    struct decimal value = decimal_of(number_value(number));
    const char *sign = number_value(number) < 0 ? "-" : "";
    int size = (int)strlen(value.digits), whole = size ? value.place + 1 : 0;
    /* Before draft 6, 1.0 is no integer, and the schema may ask for one. */
    bool digits_only = type_of(number) == TYPE_INTEGER && draft_is_at_most(converter, 4);
    if (!isfinite(number_value(number)))
        return;
    write_gbnf(writer, " | \"%s%.*s\"", sign, whole > 0 ? whole : 1,
               whole > 0 ? value.digits : "0");
    if (whole > size)
        write_gbnf(writer, " \"0\"{%d}", whole - size);
    if (whole < size)
        write_gbnf(writer, " \".\" \"0\"{%d} \"%s\" \"0\"*", whole < 0 ? -whole : 0,
                   value.digits + (whole > 0 ? whole : 0));
    else if (!digits_only)
        write_gbnf(writer, " (\".\" \"0\"+)?");
    /* An exponent is written only to save zeros. */
    if ((whole >= 0 && whole <= size && value.place != -1) || digits_only || converter->is_frugal)
        return;
    write_gbnf(writer, size > 1 ? " | \"%s%c.%s\" \"0\"*" : " | \"%s%c%s\" (\".\" \"0\"+)?", sign,
               *value.digits, value.digits + 1);
    write_gbnf(writer, " [eE] %s \"0\"{0,2} \"%d\"", value.place < 0 ? "\"-\"" : "\"+\"?",
               abs(value.place));
}
