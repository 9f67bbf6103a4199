/* The keywords that split a value into cases, each of which is a conjunction of its own. */
#include "grammar/schema/schema.h"

/* A mark is the address of a part of the schema, plus what has been decided about it. */
enum decision { BRANCH_TAKEN, NEGATED, CHOSEN, TESTED };

static const char *const dependency_keywords[] = {"dependencies", "dependentRequired",
                                                  "dependentSchemas"};

static uintptr_t mark_of(const void *part, enum decision decision) {
    return (uintptr_t)part + decision;
}

bool find_union(const struct conjunction *all, struct choice *choice) {
    for (size_t i = 0; i < 2 * all->count; i++) {
        const char *keyword = i % 2 ? "oneOf" : "anyOf";
        json_object *branches = json_member(all->schemas[i / 2], keyword, json_type_array);
        *choice = (struct choice){.keyword = keyword,
                                  .branches = branches,
                                  .mark = mark_of(branches, BRANCH_TAKEN),
                                  .is_condition = is_condition(all, i / 2)};
        if (branches && !is_decided(all, choice->mark))
            return true;
    }
    return false;
}

static bool is_pending(const struct conjunction *all, const char *keyword, uintptr_t mark,
                       struct choice *choice) {
    *choice = (struct choice){.keyword = keyword, .mark = mark, .is_condition = true};
    return !is_decided(all, mark);
}

static bool find_condition(struct converter *converter, const struct conjunction *all,
                           json_object *schema, struct choice *choice) {
    json_object *test = member_of(schema, "if");
    if (test && (member_of(schema, "then") || member_of(schema, "else")) &&
        is_pending(all, "if", mark_of(test, TESTED), choice))
        return (choice->branches = if_cases(converter, schema));
    for (size_t i = 0; valid_types(all) & TYPE_OBJECT && i < COUNT_OF(dependency_keywords); i++)
        for (struct lh_entry *entry = first_entry(member_of(schema, dependency_keywords[i]));
             entry && may_go_on(converter); entry = lh_entry_next(entry))
            if (is_pending(all, dependency_keywords[i], mark_of(entry, TESTED), choice))
                return (choice->branches =
                            dependency_cases(converter, lh_entry_k(entry), lh_entry_v(entry)));
    return false;
}

/* A schema that no written value can pass needs no cases. Another's cases may yet change that, so
 * it gets no mark, and is looked at again. Objects are best told apart on their own. */
static bool must_negate(struct converter *converter, const struct conjunction *all,
                        const char *keyword, json_object *other, struct choice *choice) {
    if (!is_pending(all, keyword, mark_of(other, NEGATED), choice) ||
        excludes(converter, all, other))
        return false;
    if (valid_types(all) & TYPE_OBJECT && valid_types(all) != TYPE_OBJECT) {
        choice->branches = object_cases(converter);
        choice->mark = mark_of(choice->branches, BRANCH_TAKEN);
    } else {
        choice->branches = negation_cases(converter, other);
    }
    return choice->branches;
}

/* Many authors write oneOf for anyOf, so only a strict conversion tells them apart. */
static bool find_negation(struct converter *converter, const struct conjunction *all,
                          json_object *schema, struct choice *choice) {
    json_object *negated = member_of(schema, "not"), *rivals = member_of(schema, "oneOf");
    if (negated && !negated_keyword(schema) && must_negate(converter, all, "not", negated, choice))
        return true;
    for (size_t i = 0; converter->options.strict && i < array_size(rivals); i++) {
        json_object *rival = json_object_array_get_idx(rivals, i);
        if (may_go_on(converter) && !is_decided(all, mark_of(rival, CHOSEN)) &&
            must_negate(converter, all, "oneOf", rival, choice))
            return true;
    }
    return false;
}

bool find_choice(struct converter *converter, const struct conjunction *all,
                 struct choice *choice) {
    if (find_union(all, choice))
        return true;
    if (all->has_max_forks)
        return false;
    for (size_t i = 0; i < all->count; i++)
        if (find_condition(converter, all, all->schemas[i], choice))
            return true;
    for (size_t i = 0; i < all->count && !converter->is_frugal; i++)
        if (find_negation(converter, all, all->schemas[i], choice))
            return true;
    return false;
}

bool may_have_choice(const struct conjunction *all) {
    static const char *const others[] = {"anyOf", "oneOf", "if", "not", "enum", "const"};
    bool found = false;
    for (size_t i = 0; i < COUNT_OF(others); i++)
        found |= keyword_value(all, others[i]) != NULL;
    for (size_t i = 0; i < COUNT_OF(dependency_keywords); i++)
        found |= keyword_value(all, dependency_keywords[i]) != NULL;
    return found;
}

struct conjunction take_branch(struct converter *converter, const struct conjunction *all,
                               const struct choice *choice, size_t index) {
    struct conjunction branch = *all;
    json_object *schema = json_object_array_get_idx(choice->branches, index);
    decide(converter, &branch, choice->mark);
    if (converter->options.strict && choice->mark == mark_of(choice->branches, BRANCH_TAKEN) &&
        strcmp(choice->keyword, "oneOf") == 0)
        decide(converter, &branch, mark_of(schema, CHOSEN));
    conjoin(converter, &branch, schema, choice->is_condition);
    return branch;
}
