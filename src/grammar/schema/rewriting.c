/* Says negations, conditions and constants in the keywords that have grammars. */
#include "grammar/schema/schema.h"

#include <stdio.h>

enum { MAX_PAIRED_BRANCHES = 16 };

/* Building. These take over their values, among which NULL is JSON's null, so a failure is known
 * only to the converter. */

static json_object *made(struct converter *converter, json_object *value) {
    if (!value && !converter->writer.failed)
        converter->writer.failed = !FAIL_FOR_MEMORY(converter->writer.error);
    converter->work += 4;
    return value;
}

/* A NULL key appends to an array. Returns the parent. */
static json_object *put(struct converter *converter, json_object *parent, const char *key,
                        json_object *value) {
    if (!parent ||
        (key ? json_object_object_add(parent, key, value) : json_object_array_add(parent, value))) {
        json_object_put(value);
        made(converter, NULL);
    }
    return parent;
}

static json_object *new_list(struct converter *converter) {
    return made(converter, json_object_new_array());
}

static json_object *new_object(struct converter *converter) {
    return made(converter, json_object_new_object());
}

static json_object *new_text(struct converter *converter, const char *text) {
    return made(converter, json_object_new_string(text));
}

static json_object *only(struct converter *converter, const char *key, json_object *value) {
    return put(converter, key ? new_object(converter) : new_list(converter), key, value);
}

static json_object *typed(struct converter *converter, const char *type, const char *key,
                          json_object *value) {
    return put(converter, only(converter, "type", new_text(converter, type)), key, value);
}

static json_object *both(struct converter *converter, json_object *a, json_object *b) {
    return only(converter, "allOf", put(converter, only(converter, NULL, a), NULL, b));
}

/* It borrows the schema, where NULL allows everything. */
static json_object *negated(struct converter *converter, json_object *schema) {
    return only(converter, "not", schema ? json_object_get(schema) : new_object(converter));
}

static json_object *having(struct converter *converter, const char *name) {
    return typed(converter, "object", "required", only(converter, NULL, new_text(converter, name)));
}

static json_object *lacking(struct converter *converter, const char *name) {
    return only(converter, "properties", only(converter, name, negated(converter, NULL)));
}

/* What a dependency asks for. Draft 3 may name a single property. */
static json_object *needed(struct converter *converter, json_object *need) {
    need = json_object_get(need);
    if (type_of(need) == TYPE_STRING)
        need = only(converter, NULL, need);
    return type_of(need) == TYPE_ARRAY ? only(converter, "required", need) : need;
}

/* Negation: a case for each way to fail each keyword. */

struct negation {
    struct converter *converter;
    json_object *schema, *cases;
};

static void add_case(const struct negation *negation, json_object *schema) {
    put(negation->converter, negation->cases, NULL, schema);
}

static void add_whole(const struct negation *negation, const char *keyword, json_object *value) {
    struct converter *converter = negation->converter;
    add_case(negation, only(converter, "not", only(converter, keyword, json_object_get(value))));
}

static bool negate_limit(const struct negation *negation, const char *keyword, json_object *value) {
    static const char *const limits[][3] = {{"number", "minimum", "exclusiveMaximum"},
                                            {"number", "maximum", "exclusiveMinimum"},
                                            {"string", "minLength", "maxLength"},
                                            {"array", "minItems", "maxItems"},
                                            {"object", "minProperties", "maxProperties"}};
    struct converter *converter = negation->converter;
    for (size_t i = 0; i < 2 * COUNT_OF(limits); i++) {
        const char *const *row = limits[i / 2], *opposite = row[2 - i % 2];
        if (strcmp(keyword, row[1 + i % 2]))
            continue;
        if (i >= 4) {
            long double count = number_value(value) + (i % 2 ? 1 : -1);
            if (count >= 0 && (count <= MAX_REPEATS || i % 2 == 0))
                add_case(negation, typed(converter, row[0], opposite,
                                         made(converter, json_object_new_double((double)count))));
        } else if (type_of(value) != TYPE_BOOLEAN) {
            /* Draft 4 makes a bound exclusive by a flag. */
            const char *const *other = limits[1 - i / 2];
            json_object *flag = json_member(negation->schema, other[2], json_type_boolean);
            opposite = i % 2 == 0 && json_object_get_boolean(flag) ? other[1] : opposite;
            add_case(negation, typed(converter, row[0], opposite, json_object_get(value)));
        }
        return true;
    }
    return false;
}

static void negate_union(const struct negation *negation, json_object *branches, bool is_one_of) {
    struct converter *converter = negation->converter;
    size_t count = array_size(branches);
    json_object *none = new_list(converter);
    for (size_t i = 0; i < count && may_go_on(converter); i++)
        put(converter, none, NULL, negated(converter, json_object_array_get_idx(branches, i)));
    add_case(negation, only(converter, "allOf", none));
    if (is_one_of && count > MAX_PAIRED_BRANCHES) {
        cannot_enforce(converter, "oneOf", "it has too many branches to negate");
        add_case(negation, new_object(converter));
        return;
    }
    for (size_t i = 0; is_one_of && i < count; i++)
        for (size_t j = 0; j < i; j++)
            add_case(negation,
                     both(converter, json_object_get(json_object_array_get_idx(branches, i)),
                          json_object_get(json_object_array_get_idx(branches, j))));
}

static void negate_object_keyword(const struct negation *negation, const char *keyword,
                                  json_object *value) {
    struct converter *converter = negation->converter;
    for (size_t i = 0; i < array_size(value) && may_go_on(converter); i++)
        add_case(negation,
                 put(converter, lacking(converter, json_name(json_object_array_get_idx(value, i))),
                     "type", new_text(converter, "object")));
    for (struct lh_entry *entry = first_entry(value); entry && may_go_on(converter);
         entry = lh_entry_next(entry)) {
        const char *name = lh_entry_k(entry);
        json_object *failing = having(converter, name), *part = lh_entry_v(entry);
        if (strcmp(keyword, "properties") == 0)
            put(converter, failing, keyword, only(converter, name, negated(converter, part)));
        else if (part)
            put(converter, failing, "not", needed(converter, part));
        add_case(negation, failing);
    }
}

static void negate_items(const struct negation *negation, const char *keyword, json_object *value) {
    struct converter *converter = negation->converter;
    bool is_items = strcmp(keyword, "items") == 0;
    if (type_of(value) == TYPE_ARRAY)
        add_whole(negation, "prefixItems", value);
    else if (!is_items || !member_of(negation->schema, "prefixItems"))
        add_case(negation, typed(converter, "array", is_items ? "contains" : "items",
                                 negated(converter, value)));
}

static void negate_keyword(const struct negation *negation, const struct keyword *keyword,
                           json_object *value) {
    struct converter *converter = negation->converter;
    const char *name = keyword->name;
    if (!(type_of(value) & keyword->own_types)) {
        cannot_enforce(converter, name, "its value has the wrong type");
        add_case(negation, new_object(converter));
    } else if (keyword->traits & NEGATED_WHOLE) {
        bool never_fails =
            strcmp(name, "uniqueItems") ? strcmp(name, "const") && is_true(value) : !is_true(value);
        if (!never_fails)
            add_whole(negation, name, value);
    } else if (negate_limit(negation, name, value)) {
        return;
    } else if (keyword->applies_to == TYPE_OBJECT) {
        negate_object_keyword(negation, name, value);
    } else if (keyword->applies_to == TYPE_ARRAY) {
        negate_items(negation, name, value);
    } else if (strcmp(name, "not") == 0) {
        add_case(negation, json_object_get(value));
    } else if (strcmp(name, "if") == 0) {
        add_case(negation, both(converter, json_object_get(value),
                                negated(converter, member_of(negation->schema, "then"))));
        add_case(negation, both(converter, negated(converter, value),
                                negated(converter, member_of(negation->schema, "else"))));
    } else {
        negate_union(negation, value, strcmp(name, "oneOf") == 0);
    }
}

static void negate(const struct negation *negation) {
    struct converter *converter = negation->converter;
    json_object *schema = negation->schema, *parts = member_of(schema, "allOf");
    if (type_of(schema) != TYPE_OBJECT && !is_true(schema)) {
        if (type_of(schema) != TYPE_BOOLEAN)
            cannot_enforce(converter, "a subschema", "it is neither an object nor a boolean");
        add_case(negation, new_object(converter));
    }
    if (member_of(schema, "$ref")) {
        json_object *target = resolve_reference(converter, schema);
        add_case(negation, target ? negated(converter, target) : new_object(converter));
        if (draft_is_at_most(converter, 7))
            return;
    }
    for (size_t i = 0; i < array_size(parts) && may_go_on(converter); i++)
        add_case(negation, negated(converter, json_object_array_get_idx(parts, i)));
    for (struct lh_entry *entry = first_entry(schema); entry && may_go_on(converter);
         entry = lh_entry_next(entry)) {
        const struct keyword *keyword = find_keyword(lh_entry_k(entry));
        if (keyword)
            negate_keyword(negation, keyword, lh_entry_v(entry));
    }
}

/* Each is made once, so that its address tells rules apart, and recursive schemas end. */

json_object *negation_cases(struct converter *converter, json_object *schema) {
    char key[32];
    snprintf(key, sizeof key, "n%p", (void *)schema);
    if (memo_find(converter, key))
        return memo_find(converter, key);
    struct negation negation = {
        .converter = converter, .schema = schema, .cases = new_list(converter)};
    negate(&negation);
    return memo_add(converter, key, negation.cases);
}

json_object *object_cases(struct converter *converter) {
    if (memo_find(converter, "objects"))
        return memo_find(converter, "objects");
    json_object *object = only(converter, "type", new_text(converter, "object"));
    json_object *other = negated(converter, object);
    return memo_add(converter, "objects",
                    put(converter, only(converter, NULL, object), NULL, other));
}

json_object *if_cases(struct converter *converter, json_object *schema) {
    char key[32];
    snprintf(key, sizeof key, "i%p", (void *)schema);
    if (memo_find(converter, key))
        return memo_find(converter, key);
    json_object *test = member_of(schema, "if"), *cases = new_list(converter);
    put(converter, cases, NULL,
        both(converter, json_object_get(test), json_object_get(member_of(schema, "then"))));
    put(converter, cases, NULL,
        both(converter, negated(converter, test), json_object_get(member_of(schema, "else"))));
    return memo_add(converter, key, cases);
}

json_object *dependency_cases(struct converter *converter, const char *name, json_object *need) {
    char key[32];
    snprintf(key, sizeof key, "d%p", (const void *)name);
    if (memo_find(converter, key))
        return memo_find(converter, key);
    json_object *cases = only(converter, NULL, lacking(converter, name));
    put(converter, cases, NULL, both(converter, having(converter, name), needed(converter, need)));
    return memo_add(converter, key, cases);
}

json_object *schema_of_value(struct converter *converter, json_object *value) {
    char key[32];
    snprintf(key, sizeof key, "v%p", (void *)value);
    if (memo_find(converter, key))
        return memo_find(converter, key);
    bool is_array = type_of(value) == TYPE_ARRAY;
    json_object *parts = is_array ? new_list(converter) : new_object(converter);
    json_object *due =
        is_array ? made(converter, json_object_new_uint64(array_size(value))) : new_list(converter);
    for (size_t i = 0; i < array_size(value) && may_go_on(converter); i++)
        put(converter, parts, NULL,
            only(converter, "const", json_object_get(json_object_array_get_idx(value, i))));
    for (struct lh_entry *entry = first_entry(value); entry && may_go_on(converter);
         entry = lh_entry_next(entry)) {
        put(converter, parts, lh_entry_k(entry),
            only(converter, "const", json_object_get(lh_entry_v(entry))));
        put(converter, due, NULL, new_text(converter, lh_entry_k(entry)));
    }
    json_object *schema = is_array ? typed(converter, "array", "prefixItems", parts)
                                   : typed(converter, "object", "properties", parts);
    put(converter, schema, is_array ? "minItems" : "required", due);
    put(converter, schema, is_array ? "items" : "additionalProperties", negated(converter, NULL));
    return memo_add(converter, key, schema);
}
