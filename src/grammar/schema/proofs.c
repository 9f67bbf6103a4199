/* Proofs that no value passes a conjunction, which save the grammar its useless cases. */
#include "grammar/schema/schema.h"

enum { MAX_PROOF_DEPTH = 6, MAX_PROOF_STEPS = 1 << 14 };

static bool proves(struct converter *converter, const struct conjunction *all,
                   const struct conjunction *written, int depth);

/* Looks for a required property that cannot be written. */
static bool proves_no_object(struct converter *converter, const struct conjunction *all,
                             const struct conjunction *written, int depth) {
    for (size_t i = all->count; i--;) {
        json_object *names = member_of(all->schemas[i], "required");
        for (size_t j = 0; j < array_size(names) && converter->work < converter->proof_end; j++) {
            json_object *name = json_object_array_get_idx(names, j);
            if (type_of(name) != TYPE_STRING)
                continue;
            const char *text = json_object_get_string(name);
            if (written && !may_write_property(converter, written, text))
                return true;
            struct conjunction value = value_schemas(converter, all, text, 0, 0), ours = {0};
            bool is_known = written && valid_types(&value) & (TYPE_OBJECT | TYPE_ARRAY);
            if (is_known)
                ours = value_schemas(converter, written, text, 0, 0);
            if (proves(converter, &value, is_known && !has_trait(&ours, MAY_SPLIT) ? &ours : NULL,
                       depth + 1))
                return true;
        }
    }
    struct count_range count = count_limits(converter, all, "minProperties", "maxProperties");
    return count.min > count.max;
}

static bool proves_no_array(struct converter *converter, const struct conjunction *all, int depth) {
    struct count_range count = count_limits(converter, all, "minItems", "maxItems");
    if (count.min > count.max || !count.min)
        return count.min > count.max;
    struct conjunction item = item_schemas(converter, all, 0);
    return proves(converter, &item, NULL, depth + 1);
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
static bool proves(struct converter *converter, const struct conjunction *all,
                   const struct conjunction *written, int depth) {
    unsigned types = valid_types(all);
    if (!types || depth == MAX_PROOF_DEPTH || !may_go_on(converter) ||
        converter->work >= converter->proof_end)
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
               (!(types & TYPE_ARRAY) || proves_no_array(converter, all, depth)) &&
               (!(types & TYPE_OBJECT) || proves_no_object(converter, all, written, depth))) {
        return true;
    }
    struct case_split split;
    if (!find_union(all, &split))
        return false;
    for (size_t i = 0; i < array_size(split.branches); i++) {
        struct conjunction branch = take_branch(converter, all, &split, i);
        if (!proves(converter, &branch, written, depth + 1))
            return false;
    }
    return true;
}

static bool try_proof(struct converter *converter, const struct conjunction *all,
                      const struct conjunction *written) {
    converter->proof_end = converter->work + MAX_PROOF_STEPS;
    return proves(converter, all, written, 0);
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
