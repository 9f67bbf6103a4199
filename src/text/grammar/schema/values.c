/* What can be told about values without a grammar: which of an enum pass, and whether the branches
 * of a oneOf can overlap. */
#include "text/grammar/schema/schema.h"

enum { MAX_PROOF_DEPTH = 4 };

static bool listed_by(json_object *schema, bool is_const, struct listed *listed) {
    *listed = (struct listed){.is_const = is_const};
    if (!json_object_object_get_ex(schema, is_const ? "const" : "enum", &listed->source))
        return false;
    listed->count = is_const ? 1 : array_size(listed->source);
    return is_const || type_of(listed->source) == TYPE_ARRAY;
}

bool find_listed(const struct conjunction *all, struct listed *listed) {
    for (size_t i = 0; i < 2 * all->count; i++)
        if (listed_by(all->schemas[i / 2], i % 2 == 0, listed))
            return true;
    return false;
}

json_object *listed_value(struct listed listed, size_t index) {
    return listed.is_const ? listed.source : json_object_array_get_idx(listed.source, index);
}

/* As json_object_equal, except that 1 is 1.0. */
static bool are_equal(struct converter *converter, json_object *a, json_object *b) {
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

static bool is_within_limits(struct converter *converter, const struct conjunction *all,
                             json_object *value) {
    if (type_of(value) & TYPE_NUMBER) {
        long double limits[2];
        number_limits(all, type_of(value) == TYPE_INTEGER, limits);
        return number_value(value) >= limits[0] && number_value(value) <= limits[1];
    }
    if (type_of(value) != TYPE_STRING)
        return true;
    struct extent limits = count_limits(converter, all, "minLength", "maxLength");
    const char *text = json_object_get_string(value);
    size_t size = (size_t)json_object_get_string_len(value), length = 0;
    converter->work += size / 64;
    for (size_t i = 0; i < size; i++)
        length += (text[i] & 0xc0) != 0x80;
    return length >= limits.least && length <= limits.most;
}

bool may_pass(struct converter *converter, const struct conjunction *all, json_object *value,
              const json_object *source) {
    if (!may_go_on(converter) || !(type_of(value) & valid_types(all)))
        return false;
    for (size_t i = 0; i < 2 * all->count; i++) {
        struct listed listed;
        if (!listed_by(all->schemas[i / 2], i % 2 == 0, &listed) ||
            (source && listed.source == source))
            continue;
        size_t at = 0;
        while (at < listed.count && may_go_on(converter) &&
               !are_equal(converter, value, listed_value(listed, at)))
            at++;
        if (at == listed.count)
            return false;
    }
    return is_within_limits(converter, all, value);
}

static bool proves_apart(struct converter *converter, const struct conjunction *written,
                         const struct conjunction *other, bool is_final, int depth);

/* Looks among the properties that `requirer` requires for one that tells the two apart. */
static bool property_tells(struct converter *converter, const struct conjunction *written,
                           const struct conjunction *other, const struct conjunction *requirer,
                           bool is_final, int depth) {
    for (size_t i = 0; i < requirer->count; i++) {
        json_object *names = member_of(requirer->schemas[i], "required");
        for (size_t j = 0; j < array_size(names) && may_go_on(converter); j++) {
            const char *name = json_object_get_string(json_object_array_get_idx(names, j));
            if (!name)
                continue;
            struct conjunction ours = property_schemas(converter, written, name);
            struct conjunction theirs = property_schemas(converter, other, name);
            if ((is_final && !may_write_property(converter, written, name)) ||
                proves_apart(converter, &ours, &theirs, is_final, depth + 1))
                return true;
        }
    }
    return false;
}

/* Until every choice is made, `written` may gain properties, and hints at other types. */
static bool proves_apart(struct converter *converter, const struct conjunction *written,
                         const struct conjunction *other, bool is_final, int depth) {
    struct listed listed;
    if (find_listed(written, &listed)) {
        for (size_t i = 0; i < listed.count && may_go_on(converter); i++)
            if (may_pass(converter, other, listed_value(listed, i), NULL))
                return false;
        return true;
    }
    json_object *choice;
    is_final = is_final && !find_choice(written, &choice);
    unsigned shared = (is_final ? meant_types(written) : valid_types(written)) & valid_types(other);
    if (shared != TYPE_OBJECT || depth == MAX_PROOF_DEPTH)
        return !shared;
    return property_tells(converter, written, other, written, is_final, depth) ||
           property_tells(converter, written, other, other, is_final, depth);
}

bool excludes(struct converter *converter, const struct conjunction *written,
              const struct conjunction *other) {
    return proves_apart(converter, written, other, true, 0);
}

const char *find_choice(const struct conjunction *all, json_object **branches) {
    for (size_t i = 0; i < 2 * all->count; i++) {
        const char *keyword = i % 2 ? "oneOf" : "anyOf";
        *branches = json_member(all->schemas[i / 2], keyword, json_type_array);
        if (*branches && !has_conjunct(all, *branches))
            return keyword;
    }
    return NULL;
}
