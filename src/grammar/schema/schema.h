/* JSON Schema to GBNF. A rule stands for a conjunction: the schemas that one value must all pass.
 * That is what allOf and $ref make, and each branch of an anyOf with the keywords beside it.
 *
 * A grammar allows every valid value. What cannot be enforced is left out, which widens it. */
#ifndef QUERN_GRAMMAR_SCHEMA_SCHEMA_H
#define QUERN_GRAMMAR_SCHEMA_SCHEMA_H

#include "base/json_string.h"
#include "grammar/gbnf_writer.h"
#include "grammar/regex/regex.h"

enum { MAX_CONJUNCTS = 48 };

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

/* How a value is written. All but the first are for tools' arguments, and need these rules:
 * @raw for any raw string, @quote around one, and @key-open, @key-close and @value-close. */
enum notation {
    NOTATION_JSON,
    NOTATION_BARE,           /* JSON with bare keys, and raw strings between quotes */
    NOTATION_BARE_ARGUMENTS, /* such an object, after its opening brace */
    NOTATION_TAGS,           /* an object, with each key and value between tags */
    NOTATION_TAG_VALUE,      /* a raw string, one of Python's literals, or other JSON */
    NOTATION_KEYWORDS,       /* an object as Python's keyword arguments, which needs no rules */
    NOTATION_KEYWORD_VALUE   /* one of Python's literals, or JSON */
};

/* Start from {0}, which allows everything. */
struct conjunction {
    json_object *schemas[MAX_CONJUNCTS];
    uintptr_t decisions[MAX_CONJUNCTS]; /* a mark for each case split whose branch is taken */
    size_t count, decision_count;
    uint64_t conditions; /* a bit for each schema that tests properties, but does not list them */
    unsigned excluded_types;
    unsigned forks; /* into how many cases conditions have split the value, or 0 */
    enum notation notation;
    bool is_open;       /* a part was left out, which may have listed other properties */
    bool has_max_forks; /* its conditions and negations that remain are left out */
    bool is_decided;    /* the case splits that remain are left out */
};

struct schema_options {
    bool strict;
    enum notation notation;
    const char *key_end, *string_end; /* texts that raw keys and strings cannot hold, or NULL */
};

/* To look things up in a schema without writing rules, start from its root and `is_frugal`. */
struct converter {
    struct gbnf_writer writer;
    json_object *root;
    struct schema_options options;
    bool is_frugal; /* it leaves out whatever needs an automaton or a split into cases */
    bool has_reference, has_inner_id;
    struct conjunction *rules;
    size_t rule_count, rule_capacity;
    json_object *memo;
    size_t work, proof_end; /* the steps so far, and where the current proof gives up */
    struct regexes regexes;
    struct words unwritten; /* the regular expressions whose rules are named but not yet written */
    struct gbnf_writer automata; /* their rules, which are made in the middle of other rules */
    int automaton_count;
};

/* Counts of characters, items or properties. */
struct count_range {
    size_t min, max; /* which may be UNBOUNDED */
};

/* schema.c */

/* Adds the rule named as the writer is, and those that it needs. */
void write_schema_rules(struct gbnf_writer *writer, json_object *schema,
                        struct schema_options options);

/* The other files follow from the lowest up: each calls only those before it. */

/* converter.c */

void converter_free(struct converter *converter);
/* In a strict conversion, a failure; otherwise nothing. */
void cannot_enforce(struct converter *converter, const char *keyword, const char *reason);
/* Counts a step. False after any failure. */
bool may_go_on(struct converter *converter);
/* The memo holds what is found once, by a key whose first letter tells its kind. */
json_object *memo_find(struct converter *converter, const char *key);
/* Takes over the value, which is NULL if it could not be made. Returns it, or NULL. */
json_object *memo_add(struct converter *converter, const char *key, json_object *value);
/* Whether $schema names a draft from 3 up to this one. */
bool draft_is_at_most(const struct converter *converter, int draft);

/* keywords.c */

enum keyword_traits {
    UNENFORCED = 1,
    NEGATED_WHOLE = 2,     /* {"not": {KEYWORD: ...}} is not split into cases... */
    NEGATION_ENFORCED = 4, /* ...and the writers of its types know it */
    MAY_SPLIT = 8,         /* a value may be written as several cases */
    OPENS_OBJECT = 16      /* it shows that properties which are not declared are meant to come */
};

struct keyword {
    const char *name;
    unsigned applies_to, own_types, traits;
};

/* NULL unless it can make a value invalid. */
const struct keyword *find_keyword(const char *name);
/* The keyword that a schema's `not` holds, if it is alone there and is NEGATED_WHOLE. */
const struct keyword *negated_keyword(json_object *schema);
unsigned type_of(json_object *value);
unsigned declared_types(struct converter *converter, json_object *type);
/* The types that are valid, and those of them that the keywords hint at. */
unsigned valid_types(const struct conjunction *all);
unsigned meant_types(const struct conjunction *all);
/* Whether one of the schemas has a keyword with that trait. */
bool has_trait(const struct conjunction *all, enum keyword_traits trait);
/* Calls cannot_enforce for the keywords that apply to those types and have no grammar. */
void check_keywords(struct converter *converter, const struct conjunction *all, unsigned types);
long double number_value(json_object *number);
struct count_range count_limits(struct converter *converter, const struct conjunction *all,
                                const char *min, const char *max);

/* The values that a const or an enum lists. */
struct listed {
    json_object *source;
    size_t count;
    bool is_const;
};

bool listed_by(json_object *schema, bool is_const, struct listed *listed);
json_object *listed_value(struct listed listed, size_t index);

/* conjunction.c */

/* Adds a schema, which may be NULL, with those that it refers to. */
void conjoin(struct converter *converter, struct conjunction *all, json_object *schema,
             bool is_condition);
/* What the schema's $ref points to, or NULL. */
json_object *resolve_reference(struct converter *converter, json_object *schema);
/* For the items or the properties of a value: it has no schemas yet. */
struct conjunction inner_conjunction(const struct conjunction *all);
bool is_decided(const struct conjunction *all, uintptr_t mark);
void decide(struct converter *converter, struct conjunction *all, uintptr_t mark);
/* The number in the name of a conjunction's rule, which is itself written later. */
int rule_of(struct converter *converter, const struct conjunction *all);
bool find_listed(const struct conjunction *all, struct listed *listed);

/* A mark is the address of a part of the schema, plus what has been decided about it. */
enum decision { BRANCH_TAKEN, NEGATED, CHOSEN, TESTED };

struct case_split {
    const char *keyword;
    json_object *branches; /* a list of schemas, of which the value must pass one */
    uintptr_t mark;
    bool is_condition;
};

/* An anyOf or a oneOf whose branch is not yet taken. */
bool find_union(const struct conjunction *all, struct case_split *split);
struct conjunction take_branch(struct converter *converter, const struct conjunction *all,
                               const struct case_split *split, size_t index);

/* rewriting.c: schemas that say the same in simpler keywords. The converter owns them. */

/* These are lists of schemas, of which a value must pass one. */
json_object *negation_cases(struct converter *converter, json_object *schema);
json_object *object_cases(struct converter *converter); /* an object, or any other value */
json_object *if_cases(struct converter *converter, json_object *schema);
json_object *dependency_cases(struct converter *converter, const char *name, json_object *need);
/* The schema that only this array or object passes. */
json_object *schema_of_value(struct converter *converter, json_object *value);

/* regex_rules.c */

/* The matches of up to `max` characters, spelled as in a JSON string or raw. False, with nothing
 * written, if that would take too many rules. */
bool write_regex(struct converter *converter, regex texts, size_t max, bool is_json);
/* The inside of a JSON string with that text, with the escapes that writers of JSON choose. */
void write_spellings(struct converter *converter, struct slice text);
void write_regex_rules(struct converter *converter);

/* formats.c */

struct strings {
    regex texts;
    struct count_range length;
};

/* REGEX_UNKNOWN if the pattern cannot be enforced. */
regex pattern_regex(struct converter *converter, const char *keyword, const char *pattern);
/* An unknown format allows any string. REGEX_UNKNOWN if a known one cannot be enforced. */
struct strings format_strings(struct converter *converter, const char *format);

/* subschemas.c */

json_object *tuple_of(json_object *schema);
struct conjunction item_schemas(struct converter *converter, const struct conjunction *all,
                                size_t index);
/* With no name, `matches` has a bit for each of the first `known` patterns that it matches. */
struct conjunction value_schemas(struct converter *converter, const struct conjunction *all,
                                 const char *name, uint64_t matches, size_t known);
bool allows_others(const struct conjunction *all);
/* False only if no object is written with a property of that name. */
bool may_write_property(struct converter *converter, const struct conjunction *all,
                        const char *name);

/* strings.c. The writers of types write alternatives, with a bar before each. */

/* By the keywords of strings alone, and by those with const and enum. */
struct strings valid_strings(struct converter *converter, const struct conjunction *all);
struct strings exact_strings(struct converter *converter, const struct conjunction *all);
bool has_string(struct converter *converter, struct strings strings, struct slice text);
/* The inside of a JSON string, or else raw text that does not hold `end`, which may be NULL. */
void write_inside(struct converter *converter, struct strings strings, bool is_json,
                  const char *end);
void write_strings(struct converter *converter, const struct conjunction *all);
void write_listed_string(struct converter *converter, struct slice text, enum notation notation);

/* numbers.c */

bool has_numbers(const struct conjunction *all);
bool number_may_pass(const struct conjunction *all, json_object *number);
void write_numbers(struct converter *converter, const struct conjunction *all);
void write_listed_number(struct converter *converter, json_object *number);

/* values.c */

bool are_equal(struct converter *converter, json_object *a, json_object *b);
/* False only if the value is invalid. It leaves out splits, what is inside an array or an object,
 * and the enum `source`, which the value is known to come from. */
bool may_pass(struct converter *converter, const struct conjunction *all, json_object *value,
              const json_object *source);
void write_scalar(struct converter *converter, json_object *value, enum notation notation);

/* proofs.c */

/* True only if no value passes. */
bool is_impossible(struct converter *converter, const struct conjunction *all);
/* True only if no value that is written for `written`, with no further split, passes `other`. */
bool excludes(struct converter *converter, const struct conjunction *written, json_object *other);

/* case_splits.c: a union, or the cases of an if, a dependency, a not or a oneOf's rivals. */
bool find_split(struct converter *converter, const struct conjunction *all,
                struct case_split *split);

/* arrays.c and objects.c */
void write_arrays(struct converter *converter, const struct conjunction *all);
void write_objects(struct converter *converter, const struct conjunction *all);

static inline bool has_json_strings(enum notation notation) {
    return notation == NOTATION_JSON || notation == NOTATION_KEYWORD_VALUE;
}

static inline size_t array_size(json_object *array) {
    return json_object_is_type(array, json_type_array) ? json_object_array_length(array) : 0;
}

static inline json_object *member_of(json_object *object, const char *key) {
    return json_object_object_get(object, key);
}

/* For lh_entry_next, lh_entry_k and lh_entry_v. NULL if the value is empty or is no object. */
static inline struct lh_entry *first_entry(json_object *object) {
    struct lh_table *table = json_object_get_object(object);
    return table ? lh_table_head(table) : NULL;
}

static inline bool is_condition(const struct conjunction *all, size_t index) {
    return all->conditions >> index & 1;
}

static inline uintptr_t mark_of(const void *part, enum decision decision) {
    return (uintptr_t)part + decision;
}

/* Whether it is `true` or {}, the schemas that every value passes. */
static inline bool is_true(json_object *schema) {
    return type_of(schema) == TYPE_OBJECT
               ? !first_entry(schema)
               : type_of(schema) == TYPE_BOOLEAN && json_object_get_boolean(schema);
}

#endif
