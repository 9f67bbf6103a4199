/* The keywords that split a value into cases, each of which is a conjunction of its own. */
#include "grammar/schema/schema.h"

static const char *const dependency_keywords[] = {"dependencies", "dependentRequired",
                                                  "dependentSchemas"};

static bool is_pending(const struct conjunction *all, const char *keyword, uintptr_t mark,
                       struct case_split *split) {
    *split = (struct case_split){.keyword = keyword, .mark = mark, .is_condition = true};
    return !is_decided(all, mark);
}

static bool find_condition(struct converter *converter, const struct conjunction *all,
                           json_object *schema, struct case_split *split) {
    json_object *test = member_of(schema, "if");
    if (test && (member_of(schema, "then") || member_of(schema, "else")) &&
        is_pending(all, "if", mark_of(test, TESTED), split))
        return (split->branches = if_cases(converter, schema));
    for (size_t i = 0; valid_types(all) & TYPE_OBJECT && i < COUNT_OF(dependency_keywords); i++)
        for (struct lh_entry *entry = first_entry(member_of(schema, dependency_keywords[i]));
             entry && may_go_on(converter); entry = lh_entry_next(entry))
            if (is_pending(all, dependency_keywords[i], mark_of(entry, TESTED), split))
                return (split->branches =
                            dependency_cases(converter, lh_entry_k(entry), lh_entry_v(entry)));
    return false;
}

/* A schema that no written value can pass needs no cases. Another's cases may yet change that, so
 * it gets no mark, and is looked at again. Objects are best told apart on their own. */
static bool must_negate(struct converter *converter, const struct conjunction *all,
                        const char *keyword, json_object *other, struct case_split *split) {
    if (!is_pending(all, keyword, mark_of(other, NEGATED), split) ||
        excludes(converter, all, other))
        return false;
    if (valid_types(all) & TYPE_OBJECT && valid_types(all) != TYPE_OBJECT) {
        split->branches = object_cases(converter);
        split->mark = mark_of(split->branches, BRANCH_TAKEN);
    } else {
        split->branches = negation_cases(converter, other);
    }
    return split->branches;
}

/* Many authors write oneOf for anyOf, so only a strict conversion tells them apart. */
static bool find_negation(struct converter *converter, const struct conjunction *all,
                          json_object *schema, struct case_split *split) {
    json_object *negated = member_of(schema, "not"), *rivals = member_of(schema, "oneOf");
    if (negated && !negated_keyword(schema) && must_negate(converter, all, "not", negated, split))
        return true;
    for (size_t i = 0; converter->options.strict && i < array_size(rivals); i++) {
        json_object *rival = json_object_array_get_idx(rivals, i);
        if (may_go_on(converter) && !is_decided(all, mark_of(rival, CHOSEN)) &&
            must_negate(converter, all, "oneOf", rival, split))
            return true;
    }
    return false;
}

bool find_split(struct converter *converter, const struct conjunction *all,
                struct case_split *split) {
    if (find_union(all, split))
        return true;
    if (all->has_max_forks)
        return false;
    for (size_t i = 0; i < all->count; i++)
        if (find_condition(converter, all, all->schemas[i], split))
            return true;
    for (size_t i = 0; i < all->count && !converter->is_frugal; i++)
        if (find_negation(converter, all, all->schemas[i], split))
            return true;
    return false;
}
