/* Single values, such as those of an enum: whether one passes, and its GBNF. */
#include "grammar/schema/schema.h"

/* As json_object_equal, except that 1 is 1.0. */
bool are_equal(struct converter *converter, json_object *a, json_object *b) {
    unsigned type = type_of(a);
    if (type != type_of(b) || !may_go_on(converter))
        return false;
    if (type & TYPE_NUMBER)
        return number_value(a) == number_value(b);
    if (type == TYPE_OBJECT) {
        json_object_object_foreach(a, key, value) {
            json_object *other;
            if (!json_object_object_get_ex(b, key, &other) || !are_equal(converter, value, other))
                return false;
        }
        return json_object_object_length(a) == json_object_object_length(b);
    }
    if (type != TYPE_ARRAY || array_size(a) != array_size(b))
        return json_object_equal(a, b);
    for (size_t i = 0; i < array_size(a); i++)
        if (!are_equal(converter, json_object_array_get_idx(a, i), json_object_array_get_idx(b, i)))
            return false;
    return true;
}

static bool lists(struct converter *converter, struct listed listed, json_object *value) {
    for (size_t i = 0; i < listed.count && may_go_on(converter); i++)
        if (are_equal(converter, value, listed_value(listed, i)))
            return true;
    return false;
}

bool may_pass(struct converter *converter, const struct conjunction *all, json_object *value,
              const json_object *source) {
    if (!may_go_on(converter) || !(type_of(value) & valid_types(all)))
        return false;
    for (size_t i = 0; i < 2 * all->count; i++) {
        json_object *schema = all->schemas[i / 2];
        struct listed listed;
        if (listed_by(schema, i % 2, &listed) && !(source && listed.source == source) &&
            !lists(converter, listed, value))
            return false;
        if (negated_keyword(schema) && listed_by(member_of(schema, "not"), i % 2, &listed) &&
            lists(converter, listed, value))
            return false;
    }
    if (type_of(value) == TYPE_STRING)
        return has_string(converter, valid_strings(converter, all), slice_of_string(value));
    return !(type_of(value) & TYPE_NUMBER) || number_may_pass(all, value);
}

void write_scalar(struct converter *converter, json_object *value, enum notation notation) {
    static const char *const words[][2] = {{"null", "None"}, {"false", "False"}, {"true", "True"}};
    if (type_of(value) == TYPE_STRING) {
        write_listed_string(converter, slice_of_string(value), notation);
    } else if (type_of(value) & TYPE_NUMBER) {
        write_listed_number(converter, value);
    } else {
        const char *const *word = words[value ? 1 + json_object_get_boolean(value) : 0];
        write_gbnf(&converter->writer, " | \"%s\"", word[0]);
        if (notation != NOTATION_JSON)
            write_gbnf(&converter->writer, " | \"%s\"", word[1]);
    }
}
