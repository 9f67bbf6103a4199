/* What can be told about values without a grammar: which of an enum pass, and whether any value
 * can. */
#include "grammar/schema/schema.h"

enum { MAX_PROOF_DEPTH = 6, MAX_PROOF_STEPS = 1 << 14 };

bool listed_by(json_object *schema, bool is_const, struct listed *listed) {
    *listed = (struct listed){.is_const = is_const};
    if (!json_object_object_get_ex(schema, is_const ? "const" : "enum", &listed->source))
        return false;
    listed->count = is_const ? 1 : array_size(listed->source);
    return is_const || type_of(listed->source) == TYPE_ARRAY;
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

json_object *listed_value(struct listed listed, size_t index) {
    return listed.is_const ? listed.source : json_object_array_get_idx(listed.source, index);
}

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

/* Proofs that no value passes */

struct proof {
    struct converter *converter;
    size_t last_step;
};

static bool proves(const struct proof *proof, const struct conjunction *all,
                   const struct conjunction *written, int depth);

/* Looks for a required property that cannot be written. */
static bool proves_no_object(const struct proof *proof, const struct conjunction *all,
                             const struct conjunction *written, int depth) {
    struct converter *converter = proof->converter;
    for (size_t i = all->count; i--;) {
        json_object *names = member_of(all->schemas[i], "required");
        for (size_t j = 0; j < array_size(names) && converter->work < proof->last_step; j++) {
            json_object *name = json_object_array_get_idx(names, j);
            if (type_of(name) != TYPE_STRING)
                continue;
            const char *text = json_object_get_string(name);
            if (written && !may_write_property(converter, written, text))
                return true;
            struct conjunction value = property_schemas(converter, all, text), ours = {0};
            bool is_known = written && valid_types(&value) & (TYPE_OBJECT | TYPE_ARRAY);
            if (is_known)
                ours = property_schemas(converter, written, text);
            if (proves(proof, &value, is_known && !may_have_choice(&ours) ? &ours : NULL,
                       depth + 1))
                return true;
        }
    }
    struct extent count = count_limits(converter, all, "minProperties", "maxProperties");
    return count.min > count.max;
}

static bool proves_no_array(const struct proof *proof, const struct conjunction *all, int depth) {
    struct extent count = count_limits(proof->converter, all, "minItems", "maxItems");
    if (count.min > count.max || !count.min)
        return count.min > count.max;
    struct conjunction item = item_schemas(proof->converter, all, 0);
    return proves(proof, &item, NULL, depth + 1);
}

static bool proves_no_string(struct converter *converter, const struct conjunction *all) {
    struct strings strings = valid_strings(converter, all);
    if (converter->writer.failed || strings.texts == REGEX_ALL)
        return strings.length.min > strings.length.max;
    const struct regex_node *node = &converter->regexes.nodes[strings.texts];
    return max_size(node->shortest, strings.length.min) >
               min_size(node->longest, strings.length.max) ||
           regex_is_void(&converter->regexes, strings.texts);
}

/* If `written` is given, only the values that are written for it count. */
static bool proves(const struct proof *proof, const struct conjunction *all,
                   const struct conjunction *written, int depth) {
    struct converter *converter = proof->converter;
    unsigned types = valid_types(all);
    if (!types || depth == MAX_PROOF_DEPTH || !may_go_on(converter) ||
        converter->work >= proof->last_step)
        return !types;
    struct listed listed;
    if (find_listed(all, &listed)) {
        size_t i = 0;
        while (i < listed.count &&
               !may_pass(converter, all, listed_value(listed, i), listed.source))
            i++;
        if (i == listed.count)
            return true;
    } else if (!(types & (TYPE_NULL | TYPE_BOOLEAN)) &&
               !(types & TYPE_NUMBER && has_numbers(all)) &&
               (!(types & TYPE_STRING) || proves_no_string(converter, all)) &&
               (!(types & TYPE_ARRAY) || proves_no_array(proof, all, depth)) &&
               (!(types & TYPE_OBJECT) || proves_no_object(proof, all, written, depth))) {
        return true;
    }
    struct choice choice;
    if (!find_union(all, &choice))
        return false;
    for (size_t i = 0; i < array_size(choice.branches); i++) {
        struct conjunction branch = take_branch(converter, all, &choice, i);
        if (!proves(proof, &branch, written, depth + 1))
            return false;
    }
    return true;
}

static bool try_proof(struct converter *converter, const struct conjunction *all,
                      const struct conjunction *written) {
    struct proof proof = {.converter = converter, .last_step = converter->work + MAX_PROOF_STEPS};
    return proves(&proof, all, written, 0);
}

bool is_impossible(struct converter *converter, const struct conjunction *all) {
    return try_proof(converter, all, NULL);
}

bool excludes(struct converter *converter, const struct conjunction *written, json_object *other) {
    struct conjunction all = *written;
    struct listed listed;
    conjoin(converter, &all, other, true);
    return try_proof(converter, &all, find_listed(written, &listed) ? NULL : written);
}
