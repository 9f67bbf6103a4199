/* JSON Schema to GBNF. A rule stands for a conjunction: the schemas that one value must all pass.
 * That is what allOf and $ref make, and each branch of an anyOf with the keywords beside it. */
#ifndef QUERN_TEXT_GRAMMAR_SCHEMA_SCHEMA_H
#define QUERN_TEXT_GRAMMAR_SCHEMA_SCHEMA_H

#include "text/grammar/schema/writer.h"

enum { MAX_CONJUNCTS = 32 };

enum value_types {
    TYPE_NULL = 1,
    TYPE_BOOLEAN = 2,
    TYPE_INTEGER = 4,
    TYPE_FRACTION = 8,
    TYPE_NUMBER = TYPE_INTEGER | TYPE_FRACTION,
    TYPE_STRING = 16,
    TYPE_ARRAY = 32,
    TYPE_OBJECT = 64,
    TYPE_ANY = 127
};

/* Start from {0}, which allows everything. */
struct conjunction {
    json_object *schemas[MAX_CONJUNCTS]; /* and each anyOf's array, once a branch is chosen */
    size_t count;
    unsigned excluded_types;
};

struct converter {
    struct writer writer;
    json_object *root;
    bool strict, has_reference, has_inner_id;
    struct conjunction *rules;
    size_t rule_count, rule_capacity;
    json_object *rule_numbers; /* by a key made from the conjunction */
    size_t work;
};

/* In a strict conversion, a failure; otherwise nothing. */
void cannot_enforce(struct converter *converter, const char *keyword, const char *reason);
/* Counts a step. False after any failure. */
bool may_go_on(struct converter *converter);

/* Adds a schema, which may be NULL, with those that it refers to. */
void conjoin(struct converter *converter, struct conjunction *all, json_object *schema);
void add_conjunct(struct converter *converter, struct conjunction *all, json_object *schema);
bool has_conjunct(const struct conjunction *all, const json_object *schema);
/* What a property's value must pass. A name of NULL stands for any that is not declared. */
struct conjunction property_schemas(struct converter *converter, const struct conjunction *all,
                                    const char *name);

unsigned type_of(json_object *value);
long double number_value(json_object *number);
/* The first value that a keyword has, or NULL. */
json_object *keyword_value(const struct conjunction *all, const char *keyword);
/* The types that are valid, and those of them that the keywords hint at. */
unsigned valid_types(const struct conjunction *all);
unsigned meant_types(const struct conjunction *all);
/* Calls cannot_enforce for the keywords that apply to those types and have no grammar. With
 * `listed`, the values come from an enum, which fewer keywords can filter. */
void check_keywords(struct converter *converter, const struct conjunction *all, unsigned types,
                    bool listed);
struct extent count_limits(struct converter *converter, const struct conjunction *all,
                           const char *least, const char *most);
/* Inclusive, for integers or for doubles. */
void number_limits(const struct conjunction *all, bool integers, long double limits[2]);

/* The values that a const or an enum lists. */
struct listed {
    json_object *source;
    size_t count;
    bool is_const;
};

bool find_listed(const struct conjunction *all, struct listed *listed);
json_object *listed_value(struct listed listed, size_t index);
/* False only if the value is invalid. It looks at types, bounds, lengths, and at the enums other
 * than `source`, which the value is known to come from. */
bool may_pass(struct converter *converter, const struct conjunction *all, json_object *value,
              const json_object *source);
/* The keyword of an anyOf or a oneOf whose branch is not yet chosen, or NULL. */
const char *find_choice(const struct conjunction *all, json_object **branches);
/* True only if no value written for `written` passes `other`. */
bool excludes(struct converter *converter, const struct conjunction *written,
              const struct conjunction *other);

/* Writes the name of the rule for a conjunction, which is itself written later. */
void write_reference(struct converter *converter, const struct conjunction *all);
/* Those rules, and the ones that all values share. */
void write_referenced_rules(struct converter *converter);
/* Adds each declared or required name to an object, with whether it is required. */
void find_property_names(struct converter *converter, const struct conjunction *all,
                         json_object *names);
/* The rules named @object and then `number`. */
void write_object_rules(struct converter *converter, const struct conjunction *all, size_t number);
/* False only if no object is written with a property of that name. */
bool may_write_property(struct converter *converter, const struct conjunction *all,
                        const char *name);

static inline size_t array_size(json_object *array) {
    return json_object_is_type(array, json_type_array) ? json_object_array_length(array) : 0;
}

static inline json_object *member_of(json_object *object, const char *key) {
    return json_object_object_get(object, key);
}

#endif
