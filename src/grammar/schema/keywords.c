/* The keywords of JSON Schema, and reading the simple ones. */
#include "grammar/schema/schema.h"

#include <math.h>

#define A_SCHEMA (TYPE_OBJECT | TYPE_BOOLEAN)
#define AN_ATOM (NEGATED_WHOLE | NEGATION_ENFORCED)
#define KEYWORD(text, types, own, flags)                                                           \
    { .name = (text), .applies_to = (types), .own_types = (own), .traits = (flags) }

/* In the order of strcmp. */
static const struct keyword keywords[] = {
    KEYWORD("$dynamicRef", TYPE_ANY, TYPE_ANY, UNENFORCED | NEGATED_WHOLE),
    KEYWORD("$recursiveRef", TYPE_ANY, TYPE_ANY, UNENFORCED | NEGATED_WHOLE),
    KEYWORD("additionalItems", TYPE_ARRAY, A_SCHEMA, NEGATED_WHOLE),
    KEYWORD("additionalProperties", TYPE_OBJECT, A_SCHEMA, NEGATED_WHOLE | OPENS_OBJECT),
    KEYWORD("anyOf", TYPE_ANY, TYPE_ARRAY, MAY_SPLIT),
    KEYWORD("const", TYPE_ANY, TYPE_ANY, AN_ATOM | MAY_SPLIT),
    KEYWORD("contains", TYPE_ARRAY, A_SCHEMA, 0),
    KEYWORD("dependencies", TYPE_OBJECT, TYPE_OBJECT, MAY_SPLIT),
    KEYWORD("dependentRequired", TYPE_OBJECT, TYPE_OBJECT, MAY_SPLIT),
    KEYWORD("dependentSchemas", TYPE_OBJECT, TYPE_OBJECT, MAY_SPLIT),
    KEYWORD("enum", TYPE_ANY, TYPE_ARRAY, AN_ATOM | MAY_SPLIT),
    KEYWORD("exclusiveMaximum", TYPE_NUMBER, TYPE_NUMBER | TYPE_BOOLEAN, 0),
    KEYWORD("exclusiveMinimum", TYPE_NUMBER, TYPE_NUMBER | TYPE_BOOLEAN, 0),
    KEYWORD("format", TYPE_STRING, TYPE_STRING, AN_ATOM),
    KEYWORD("if", TYPE_ANY, A_SCHEMA, MAY_SPLIT),
    KEYWORD("items", TYPE_ARRAY, A_SCHEMA | TYPE_ARRAY, 0),
    KEYWORD("maxContains", TYPE_ARRAY, TYPE_INTEGER, NEGATED_WHOLE),
    KEYWORD("maxItems", TYPE_ARRAY, TYPE_INTEGER, 0),
    KEYWORD("maxLength", TYPE_STRING, TYPE_INTEGER, 0),
    KEYWORD("maxProperties", TYPE_OBJECT, TYPE_INTEGER, 0),
    KEYWORD("maximum", TYPE_NUMBER, TYPE_NUMBER, 0),
    KEYWORD("minContains", TYPE_ARRAY, TYPE_INTEGER, NEGATED_WHOLE),
    KEYWORD("minItems", TYPE_ARRAY, TYPE_INTEGER, 0),
    KEYWORD("minLength", TYPE_STRING, TYPE_INTEGER, 0),
    KEYWORD("minProperties", TYPE_OBJECT, TYPE_INTEGER, OPENS_OBJECT),
    KEYWORD("minimum", TYPE_NUMBER, TYPE_NUMBER, 0),
    KEYWORD("multipleOf", TYPE_NUMBER, TYPE_NUMBER, AN_ATOM),
    KEYWORD("not", TYPE_ANY, A_SCHEMA, MAY_SPLIT),
    KEYWORD("oneOf", TYPE_ANY, TYPE_ARRAY, MAY_SPLIT),
    KEYWORD("pattern", TYPE_STRING, TYPE_STRING, AN_ATOM),
    KEYWORD("patternProperties", TYPE_OBJECT, TYPE_OBJECT, NEGATED_WHOLE | OPENS_OBJECT),
    KEYWORD("prefixItems", TYPE_ARRAY, TYPE_ARRAY, NEGATED_WHOLE),
    KEYWORD("properties", TYPE_OBJECT, TYPE_OBJECT, 0),
    KEYWORD("propertyNames", TYPE_OBJECT, A_SCHEMA, NEGATED_WHOLE | OPENS_OBJECT),
    KEYWORD("required", TYPE_OBJECT, TYPE_ARRAY, 0),
    KEYWORD("type", TYPE_ANY, TYPE_STRING | TYPE_ARRAY, AN_ATOM),
    KEYWORD("unevaluatedItems", TYPE_ARRAY, TYPE_ANY, UNENFORCED | NEGATED_WHOLE),
    KEYWORD("unevaluatedProperties", TYPE_OBJECT, TYPE_ANY, UNENFORCED | NEGATED_WHOLE),
    KEYWORD("uniqueItems", TYPE_ARRAY, TYPE_BOOLEAN, NEGATED_WHOLE)};

static int compare_keyword(const void *name, const void *keyword) {
    return strcmp(name, ((const struct keyword *)keyword)->name);
}

const struct keyword *find_keyword(const char *name) {
    return bsearch(name, keywords, COUNT_OF(keywords), sizeof *keywords, compare_keyword);
}

const struct keyword *negated_keyword(json_object *schema) {
    struct lh_entry *entry = first_entry(member_of(schema, "not"));
    const struct keyword *keyword =
        entry && !lh_entry_next(entry) ? find_keyword(lh_entry_k(entry)) : NULL;
    return keyword && keyword->traits & NEGATED_WHOLE &&
                   type_of(lh_entry_v(entry)) & keyword->own_types
               ? keyword
               : NULL;
}

static bool has_keyword(const struct conjunction *all, const char *name) {
    for (size_t i = 0; i < all->count; i++)
        if (member_of(all->schemas[i], name))
            return true;
    return false;
}

bool has_trait(const struct conjunction *all, enum keyword_traits trait) {
    for (size_t i = 0; i < COUNT_OF(keywords); i++)
        if (keywords[i].traits & trait && has_keyword(all, keywords[i].name))
            return true;
    return false;
}

/* Types */

unsigned type_of(json_object *value) {
    static const unsigned types[] = {
        [json_type_null] = TYPE_NULL,     [json_type_boolean] = TYPE_BOOLEAN,
        [json_type_int] = TYPE_INTEGER,   [json_type_double] = TYPE_FRACTION,
        [json_type_string] = TYPE_STRING, [json_type_array] = TYPE_ARRAY,
        [json_type_object] = TYPE_OBJECT};
    unsigned type = types[json_object_get_type(value)];
    return type == TYPE_FRACTION && fmod(json_object_get_double(value), 1) == 0 ? TYPE_INTEGER
                                                                                : type;
}

static unsigned types_named(struct converter *converter, json_object *name) {
    static const char *const names[] = {"null",   "boolean", "integer", "number",
                                        "string", "array",   "object"};
    for (unsigned i = 0; type_of(name) == TYPE_STRING && i < COUNT_OF(names); i++)
        if (strcmp(json_object_get_string(name), names[i]) == 0)
            return 1u << i == TYPE_FRACTION ? TYPE_NUMBER : 1u << i;
    cannot_enforce(converter, "type", "it names no type of JSON");
    return TYPE_ANY;
}

unsigned declared_types(struct converter *converter, json_object *type) {
    unsigned types = type_of(type) == TYPE_ARRAY ? 0 : types_named(converter, type);
    for (size_t i = 0; i < array_size(type) && may_go_on(converter); i++)
        types |= types_named(converter, json_object_array_get_idx(type, i));
    return types;
}

unsigned valid_types(const struct conjunction *all) {
    return TYPE_ANY & ~all->excluded_types;
}

unsigned meant_types(const struct conjunction *all) {
    unsigned hinted = 0;
    for (size_t i = 0; i < COUNT_OF(keywords); i++)
        if (keywords[i].applies_to != TYPE_ANY && has_keyword(all, keywords[i].name))
            hinted |= keywords[i].applies_to;
    return all->excluded_types || !hinted ? valid_types(all) : hinted;
}

/* Values */

bool listed_by(json_object *schema, bool is_const, struct listed *listed) {
    *listed = (struct listed){.is_const = is_const};
    if (!json_object_object_get_ex(schema, is_const ? "const" : "enum", &listed->source))
        return false;
    listed->count = is_const ? 1 : array_size(listed->source);
    return is_const || type_of(listed->source) == TYPE_ARRAY;
}

json_object *listed_value(struct listed listed, size_t index) {
    return listed.is_const ? listed.source : json_object_array_get_idx(listed.source, index);
}

static void check_negation(struct converter *converter, json_object *schema, unsigned types) {
    const struct keyword *negated = negated_keyword(schema);
    if (!negated)
        return;
    if (negated->applies_to & types && !(negated->traits & NEGATION_ENFORCED))
        cannot_enforce(converter, negated->name, "a not, an if or a oneOf needs its opposite");
    struct listed listed;
    if (listed_by(member_of(schema, "not"), !strcmp(negated->name, "const"), &listed))
        for (size_t i = 0; i < listed.count && may_go_on(converter); i++)
            if (type_of(listed_value(listed, i)) & types & (TYPE_ARRAY | TYPE_OBJECT))
                cannot_enforce(converter, "not", "it rules out one array or object");
}

void check_keywords(struct converter *converter, const struct conjunction *all, unsigned types) {
    for (size_t i = 0; converter->options.strict && i < all->count; i++) {
        check_negation(converter, all->schemas[i], types);
        for (size_t j = 0; j < COUNT_OF(keywords); j++)
            if (keywords[j].traits & UNENFORCED && keywords[j].applies_to & types &&
                member_of(all->schemas[i], keywords[j].name))
                cannot_enforce(converter, keywords[j].name, "it has no grammar");
    }
}

long double number_value(json_object *number) {
    if (!json_object_is_type(number, json_type_int))
        return json_object_get_double(number);
    return json_object_get_int64(number) < 0 ? (long double)json_object_get_int64(number)
                                             : (long double)json_object_get_uint64(number);
}

struct count_range count_limits(struct converter *converter, const struct conjunction *all,
                                const char *min, const char *max) {
    struct count_range limits = {.min = 0, .max = UNBOUNDED};
    for (size_t i = 0; i < all->count; i++) {
        json_object *low = member_of(all->schemas[i], min), *high = member_of(all->schemas[i], max);
        if (type_of(low) == TYPE_INTEGER && number_value(low) > MAX_REPEATS)
            cannot_enforce(converter, min, "it is too large");
        else if (type_of(low) == TYPE_INTEGER && number_value(low) > 0)
            limits.min = max_size(limits.min, (size_t)number_value(low));
        if (type_of(high) == TYPE_INTEGER && number_value(high) < 0)
            cannot_enforce(converter, max, "it is negative");
        else if (type_of(high) == TYPE_INTEGER && number_value(high) <= MAX_REPEATS)
            limits.max = min_size(limits.max, (size_t)number_value(high));
    }
    return limits;
}
