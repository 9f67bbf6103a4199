/* Gathering the schemas that a value must pass, and the branches that are taken in them. */
#include "grammar/schema/schema.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>

enum { MAX_REFERENCE_DEPTH = 64, MAX_RULES = 1 << 16 };

/* Follows a JSON pointer in a URI's fragment. */
static json_object *follow_pointer(struct converter *converter, const char *fragment) {
    char *pointer = mem_copy_string(fragment, strlen(fragment), converter->writer.error);
    converter->writer.failed |= !pointer;
    if (!pointer)
        return NULL;
    char *end = pointer;
    for (; *fragment; fragment++) {
        int32_t byte = *fragment == '%' ? hex_character(fragment + 1, 2) : -1;
        *end++ = (char)(byte > 0 ? byte : *fragment);
        fragment += byte > 0 ? 2 : 0;
    }
    *end = '\0';
    json_object *target = NULL;
    errno = 0;
    if (json_pointer_get(converter->root, pointer, &target) != 0)
        target = NULL;
    if (!target && errno == ENOMEM)
        converter->writer.failed = !FAIL_FOR_MEMORY(converter->writer.error);
    free(pointer);
    return target;
}

json_object *resolve_reference(struct converter *converter, json_object *schema) {
    const char *reference = json_name(member_of(schema, "$ref"));
    converter->work += strlen(reference) / 16;
    converter->has_reference = true;
    json_object *target = *reference == '#' ? follow_pointer(converter, reference + 1) : NULL;
    if (!target)
        cannot_enforce(converter, "$ref", "it points to no part of this schema");
    return target;
}

static bool constrains(struct converter *converter, json_object *schema) {
    bool found = false;
    for (struct lh_entry *entry = first_entry(schema); entry && may_go_on(converter);
         entry = lh_entry_next(entry)) {
        const struct keyword *keyword = find_keyword(lh_entry_k(entry));
        found |= keyword != NULL;
        if (keyword && !(type_of(lh_entry_v(entry)) & keyword->own_types))
            cannot_enforce(converter, keyword->name, "its value has the wrong type");
    }
    return found;
}

static void overflow(struct converter *converter, struct conjunction *all) {
    cannot_enforce(converter, "a subschema", "too many parts apply to one value");
    all->is_open = all->is_decided = true;
}

static void narrow_types(struct converter *converter, struct conjunction *all,
                         json_object *schema) {
    json_object *type = member_of(schema, "type"), *negated = member_of(schema, "not");
    /* OpenAPI's word means nothing to a validator, but its author takes null. */
    bool is_nullable = !converter->options.strict &&
                       json_object_get_boolean(json_member(schema, "nullable", json_type_boolean));
    if (type)
        all->excluded_types |=
            TYPE_ANY & ~(declared_types(converter, type) | (is_nullable ? TYPE_NULL : 0));
    if (is_true(negated))
        all->excluded_types = TYPE_ANY;
    const struct keyword *keyword = negated ? negated_keyword(schema) : NULL;
    if (!keyword)
        return;
    all->excluded_types |= TYPE_ANY & ~keyword->applies_to;
    unsigned types =
        member_of(negated, "type") ? declared_types(converter, member_of(negated, "type")) : 0;
    all->excluded_types |= types == TYPE_ANY && !converter->options.strict ? 0 : types;
}

static void gather(struct converter *converter, struct conjunction *all, json_object *schema,
                   bool is_condition, int depth) {
    if (!schema || !may_go_on(converter))
        return;
    for (size_t i = 0; i < all->count; i++)
        if (all->schemas[i] == schema)
            return;
    if (depth == MAX_REFERENCE_DEPTH) {
        cannot_enforce(converter, "$ref", "it leads back to itself");
        return;
    }
    if (type_of(schema) == TYPE_BOOLEAN && !json_object_get_boolean(schema))
        all->excluded_types = TYPE_ANY;
    if (!(type_of(schema) & (TYPE_OBJECT | TYPE_BOOLEAN)))
        cannot_enforce(converter, "a subschema", "it is neither an object nor a boolean");
    const char *id = json_member_string(schema, "$id");
    converter->has_inner_id |= id && *id != '#' && schema != converter->root;
    bool refers = member_of(schema, "$ref");
    json_object *target = refers ? resolve_reference(converter, schema) : NULL;
    if (converter->has_inner_id && converter->has_reference)
        cannot_enforce(converter, "$ref", "an $id inside the schema may change what it points to");
    all->is_open |= (refers && !target) || member_of(schema, "$dynamicRef") ||
                    member_of(schema, "$recursiveRef");
    /* Up to draft 7, the keywords beside a $ref mean nothing. */
    if (refers && draft_is_at_most(converter, 7)) {
        all->is_open |= member_of(schema, "properties") || member_of(schema, "allOf");
        gather(converter, all, target, is_condition, depth + 1);
        return;
    }
    narrow_types(converter, all, schema);
    if (constrains(converter, schema)) {
        if (all->count == MAX_CONJUNCTS) {
            overflow(converter, all);
            return;
        }
        all->conditions |= (uint64_t)is_condition << all->count;
        all->schemas[all->count++] = schema;
    }
    gather(converter, all, target, is_condition, depth + 1);
    json_object *parts = member_of(schema, "allOf");
    if (parts && type_of(parts) != TYPE_ARRAY)
        cannot_enforce(converter, "allOf", "its value has the wrong type");
    for (size_t i = 0; i < array_size(parts) && may_go_on(converter); i++)
        gather(converter, all, json_object_array_get_idx(parts, i), is_condition, depth + 1);
}

void conjoin(struct converter *converter, struct conjunction *all, json_object *schema,
             bool is_condition) {
    gather(converter, all, schema, is_condition, 0);
}

struct conjunction inner_conjunction(const struct conjunction *all) {
    static const enum notation inner[] = {[NOTATION_JSON] = NOTATION_JSON,
                                          [NOTATION_BARE] = NOTATION_BARE,
                                          [NOTATION_BARE_ARGUMENTS] = NOTATION_BARE,
                                          [NOTATION_TAGS] = NOTATION_TAG_VALUE,
                                          [NOTATION_TAG_VALUE] = NOTATION_JSON,
                                          [NOTATION_KEYWORDS] = NOTATION_KEYWORD_VALUE,
                                          [NOTATION_KEYWORD_VALUE] = NOTATION_KEYWORD_VALUE};
    return (struct conjunction){.notation = inner[all->notation], .is_open = all->is_open};
}

bool is_decided(const struct conjunction *all, uintptr_t mark) {
    for (size_t i = 0; i < all->decision_count; i++)
        if (all->decisions[i] == mark)
            return true;
    return all->is_decided;
}

void decide(struct converter *converter, struct conjunction *all, uintptr_t mark) {
    if (all->decision_count == MAX_CONJUNCTS)
        overflow(converter, all);
    else
        all->decisions[all->decision_count++] = mark;
}

/* The shortest, among those from which no array or object has been taken. */
bool find_listed(const struct conjunction *all, struct listed *listed) {
    bool found = false;
    for (size_t i = 0; i < 2 * all->count; i++) {
        struct listed own;
        if (listed_by(all->schemas[i / 2], i % 2 == 0, &own) &&
            !is_decided(all, (uintptr_t)own.source) && (!found || own.count < listed->count)) {
            *listed = own;
            found = true;
        }
    }
    return found;
}

bool find_union(const struct conjunction *all, struct case_split *split) {
    for (size_t i = 0; i < 2 * all->count; i++) {
        const char *keyword = i % 2 ? "oneOf" : "anyOf";
        json_object *branches = json_member(all->schemas[i / 2], keyword, json_type_array);
        *split = (struct case_split){.keyword = keyword,
                                     .branches = branches,
                                     .mark = mark_of(branches, BRANCH_TAKEN),
                                     .is_condition = is_condition(all, i / 2)};
        if (branches && !is_decided(all, split->mark))
            return true;
    }
    return false;
}

struct conjunction take_branch(struct converter *converter, const struct conjunction *all,
                               const struct case_split *split, size_t index) {
    struct conjunction branch = *all;
    json_object *schema = json_object_array_get_idx(split->branches, index);
    decide(converter, &branch, split->mark);
    if (converter->options.strict && split->mark == mark_of(split->branches, BRANCH_TAKEN) &&
        strcmp(split->keyword, "oneOf") == 0)
        decide(converter, &branch, mark_of(schema, CHOSEN));
    conjoin(converter, &branch, schema, split->is_condition);
    return branch;
}

int rule_of(struct converter *converter, const struct conjunction *all) {
    struct gbnf_writer *writer = &converter->writer;
    char key[(2 * MAX_CONJUNCTS + 3) * 20];
    int size = sprintf(key, "c%x %d%d%d%d %" PRIx64, all->excluded_types, (int)all->notation,
                       all->is_open, all->has_max_forks, all->is_decided, all->conditions);
    for (size_t i = 0; i < all->count; i++)
        size += sprintf(key + size, " %p", (void *)all->schemas[i]);
    for (size_t i = 0; i < all->decision_count; i++)
        size += sprintf(key + size, ",%" PRIxPTR, all->decisions[i]);
    json_object *number = memo_find(converter, key);
    if (!number && may_go_on(converter) &&
        (number = memo_add(converter, key, json_object_new_int((int32_t)converter->rule_count)))) {
        writer->failed = !((converter->rule_count < MAX_RULES ||
                            FAIL(writer->error, "it has more than %d parts", MAX_RULES)) &&
                           mem_reserve(&converter->rules, &converter->rule_capacity,
                                       converter->rule_count + 1, sizeof *all, writer->error));
        if (!writer->failed)
            converter->rules[converter->rule_count++] = *all;
    }
    return json_object_get_int(number);
}
