/* The schemas that apply to an array's item, or to an object's property. */
#include "grammar/schema/schema.h"

/* Before draft 2020-12, a tuple was `items` as an array, and its rest `additionalItems`. */
json_object *tuple_of(json_object *schema) {
    json_object *tuple = json_member(schema, "items", json_type_array);
    return tuple ? tuple : member_of(schema, "prefixItems");
}

struct conjunction item_schemas(struct converter *converter, const struct conjunction *all,
                                size_t index) {
    struct conjunction item = inner_conjunction(all);
    for (size_t i = 0; i < all->count; i++) {
        json_object *tuple = tuple_of(all->schemas[i]), *rest = member_of(all->schemas[i], "items");
        if (rest && rest == tuple)
            rest = member_of(all->schemas[i], "additionalItems");
        conjoin(converter, &item,
                index < array_size(tuple) ? json_object_array_get_idx(tuple, index) : rest,
                is_condition(all, i));
    }
    return item;
}

struct conjunction value_schemas(struct converter *converter, const struct conjunction *all,
                                 const char *name, uint64_t matches, size_t known) {
    struct conjunction value = inner_conjunction(all);
    for (size_t i = 0, index = 0; i < all->count; i++) {
        json_object *schema = all->schemas[i], *own = NULL;
        bool is_additional =
            !name || !json_object_object_get_ex(member_of(schema, "properties"), name, &own);
        conjoin(converter, &value, own, is_condition(all, i));
        for (struct lh_entry *entry = first_entry(member_of(schema, "patternProperties"));
             entry && may_go_on(converter); entry = lh_entry_next(entry), index++) {
            regex match = pattern_regex(converter, "patternProperties", lh_entry_k(entry));
            if (match && name)
                match = regex_match(&converter->regexes, match, slice_of(name));
            else if (match)
                match = index >= known         ? REGEX_UNKNOWN
                        : matches >> index & 1 ? REGEX_EMPTY
                                               : REGEX_NOTHING;
            if (!match)
                cannot_enforce(converter, "patternProperties", "it is too complex");
            if (match == REGEX_EMPTY)
                conjoin(converter, &value, lh_entry_v(entry), is_condition(all, i));
            value.is_open |= !match;
            is_additional &= match == REGEX_NOTHING;
        }
        if (is_additional)
            conjoin(converter, &value, member_of(schema, "additionalProperties"),
                    is_condition(all, i));
    }
    return value;
}

/* Others are valid by default, but a model that is given properties is meant to keep to them. */
bool allows_others(const struct conjunction *all) {
    bool lists_some = false, allows = all->is_open;
    for (size_t i = 0; i < all->count; i++) {
        json_object *rest = member_of(all->schemas[i], "unevaluatedProperties");
        allows |= rest && (type_of(rest) != TYPE_BOOLEAN || json_object_get_boolean(rest));
        lists_some |=
            !is_condition(all, i) && first_entry(member_of(all->schemas[i], "properties"));
    }
    return allows || !lists_some || has_trait(all, OPENS_OBJECT);
}

bool may_write_property(struct converter *converter, const struct conjunction *all,
                        const char *name) {
    for (size_t i = 0; i < all->count; i++) {
        json_object *required = member_of(all->schemas[i], "required");
        if (json_object_object_get_ex(member_of(all->schemas[i], "properties"), name, NULL))
            return true;
        for (size_t j = 0; j < array_size(required) && may_go_on(converter); j++)
            if (strcmp(name, json_name(json_object_array_get_idx(required, j))) == 0)
                return true;
    }
    return allows_others(all);
}
