/* The strings that a conjunction allows, as a regular expression and limits on their length. */
#include "grammar/schema/schema.h"

static regex listed_strings(struct converter *converter, struct listed listed) {
    struct regexes *pool = &converter->regexes;
    size_t start = pool->stack.count;
    for (size_t i = 0; i < listed.count && may_go_on(converter); i++)
        if (type_of(listed_value(listed, i)) == TYPE_STRING)
            regexes_push(pool, regex_text(pool, slice_of_string(listed_value(listed, i))));
    return regex_union(pool, start);
}

static void narrow(struct converter *converter, struct strings *strings, const char *keyword,
                   regex texts, bool negated) {
    texts = (negated ? regex_without : regex_and)(&converter->regexes, strings->texts, texts);
    if (texts)
        strings->texts = texts;
    else
        cannot_enforce(converter, keyword, "it is too complex");
}

static void narrow_by_keywords(struct converter *converter, struct strings *strings,
                               json_object *schema, bool negated) {
    json_object *pattern = json_member(schema, "pattern", json_type_string);
    if (pattern && strlen(json_object_get_string(pattern)) < slice_of_string(pattern).size)
        cannot_enforce(converter, "pattern", "it has a NUL");
    else if (pattern)
        narrow(converter, strings, "pattern",
               pattern_regex(converter, "pattern", json_object_get_string(pattern)), negated);
    const char *format = json_member_string(schema, "format");
    if (format) {
        struct strings own = format_strings(converter, format);
        narrow(converter, strings, "format", own.texts, negated);
        strings->length.max = min_size(strings->length.max, negated ? UNBOUNDED : own.length.max);
    }
}

struct strings valid_strings(struct converter *converter, const struct conjunction *all) {
    struct strings strings = {.texts = REGEX_ALL,
                              .length = count_limits(converter, all, "minLength", "maxLength")};
    for (size_t i = 0; i < all->count && may_go_on(converter); i++) {
        json_object *schema = all->schemas[i], *negated = member_of(schema, "not");
        narrow_by_keywords(converter, &strings, schema, false);
        if (!negated || !negated_keyword(schema))
            continue;
        narrow_by_keywords(converter, &strings, negated, true);
        struct listed listed;
        if (listed_by(negated, true, &listed) || listed_by(negated, false, &listed))
            narrow(converter, &strings, "not", listed_strings(converter, listed), true);
    }
    return strings;
}

bool has_string(struct converter *converter, struct strings strings, struct slice text) {
    size_t length = 0;
    converter->work += text.size / 64;
    for (size_t i = 0; i < text.size; i++)
        length += (text.data[i] & 0xc0) != 0x80;
    regex match = regex_match(&converter->regexes, strings.texts, text);
    if (!match)
        cannot_enforce(converter, "pattern", "it is too complex");
    return length >= strings.length.min && length <= strings.length.max && match != REGEX_NOTHING;
}

/* Moves the minimum into the expression, and the maximum too where that costs nothing. */
static struct strings apply_length(struct regexes *pool, struct strings strings) {
    struct regex_node node = pool->nodes[strings.texts];
    struct count_range length = strings.length;
    if (node.kind == KIND_REPEAT && pool->nodes[node.first].kind == KIND_SET)
        return (struct strings){.texts =
                                    regex_repeat(pool, node.first, max_size(node.low, length.min),
                                                 min_size(node.high, length.max)),
                                .length = {.min = 0, .max = UNBOUNDED}};
    if (length.min > min_size(length.max, node.longest))
        strings.texts = REGEX_NOTHING;
    else if (length.min > node.shortest)
        strings.texts =
            regex_and(pool, strings.texts, regex_repeat(pool, REGEX_ANY, length.min, UNBOUNDED));
    strings.length.min = 0;
    return strings;
}

struct strings exact_strings(struct converter *converter, const struct conjunction *all) {
    check_keywords(converter, all, TYPE_STRING);
    struct strings strings = valid_strings(converter, all);
    for (size_t i = 0; i < 2 * all->count; i++) {
        struct listed listed;
        if (listed_by(all->schemas[i / 2], i % 2, &listed))
            narrow(converter, &strings, "enum", listed_strings(converter, listed), false);
    }
    return apply_length(&converter->regexes, strings);
}

/* Most patterns lack one of the marker's bytes, and so need no automaton. */
static regex without_marker(struct regexes *pool, regex texts, const char *marker) {
    for (const char *at = marker; *at; at++)
        if ((uint8_t)*at < 0x80 && !regex_may_hold(pool, texts, *at))
            return texts;
    regex holding = regex_then(pool, regex_text(pool, slice_of(marker)), REGEX_ALL);
    return regex_without(pool, texts, regex_then(pool, REGEX_ALL, holding));
}

void write_inside(struct converter *converter, struct strings strings, bool is_json,
                  const char *end) {
    struct regexes *pool = &converter->regexes;
    struct strings exact = strings;
    if (!is_json && end)
        exact.texts = without_marker(pool, exact.texts, end);
    exact = apply_length(pool, exact);
    if (write_regex(converter, exact.texts, exact.length.max, is_json))
        return;
    cannot_enforce(converter, "pattern", "its automaton would be too large");
    if (!is_json)
        write_gbnf(&converter->writer, " @raw");
    else if (!write_regex(converter, strings.texts, UNBOUNDED, true))
        write_gbnf(&converter->writer, " @char*");
}

static const char *quote_of(enum notation notation) {
    return has_json_strings(notation) ? " [\"]" : notation == NOTATION_BARE ? " @quote" : "";
}

void write_strings(struct converter *converter, const struct conjunction *all) {
    struct strings strings = valid_strings(converter, all);
    bool is_json = has_json_strings(all->notation);
    write_gbnf(&converter->writer, " |%s", quote_of(all->notation));
    if (!is_json && strings.texts == REGEX_ALL && !strings.length.min &&
        strings.length.max == UNBOUNDED)
        write_gbnf(&converter->writer, " @raw");
    else
        write_inside(converter, strings, is_json, converter->options.string_end);
    write_gbnf(&converter->writer, "%s", quote_of(all->notation));
}

void write_listed_string(struct converter *converter, struct slice text, enum notation notation) {
    write_gbnf(&converter->writer, " |%s", quote_of(notation));
    if (has_json_strings(notation))
        write_spellings(converter, text);
    else
        write_raw_literal(&converter->writer, text);
    write_gbnf(&converter->writer, "%s", quote_of(notation));
}
