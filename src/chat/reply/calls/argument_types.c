/* The JSON type of an argument that a model wrote as raw text, by its tool's schema. */
#include "chat/reply/state.h"

enum { MAX_SPLIT_DEPTH = 8 };

static bool lists_string(struct listed listed, json_object *text) {
    for (size_t i = 0; i < listed.count; i++)
        if (json_object_equal(listed_value(listed, i), text))
            return true;
    return false;
}

static unsigned value_types(struct converter *converter, const struct conjunction *all,
                            json_object *text, int depth) {
    struct case_split split;
    struct listed listed;
    unsigned types = 0;
    if (depth < MAX_SPLIT_DEPTH && find_union(all, &split)) {
        for (size_t i = 0; i < array_size(split.branches) && may_go_on(converter); i++) {
            struct conjunction branch = take_branch(converter, all, &split, i);
            types |= value_types(converter, &branch, text, depth + 1);
        }
        return types;
    }
    if (!find_listed(all, &listed))
        return meant_types(all);
    if (lists_string(listed, text))
        return TYPE_STRING;
    for (size_t i = 0; i < listed.count; i++)
        types |= type_of(listed_value(listed, i));
    return types & valid_types(all) ? types & valid_types(all) : types;
}

/* False if the schema lists other values. Python's True is taken for true. */
static bool may_spell(struct converter *converter, json_object *schema, const char *text) {
    struct conjunction all = {0};
    struct listed listed;
    conjoin(converter, &all, schema, false);
    if (!find_listed(&all, &listed))
        return true;
    for (size_t i = 0; i < listed.count && may_go_on(converter); i++) {
        json_object *value = listed_value(listed, i);
        unsigned type = type_of(value);
        if (type == TYPE_STRING ? strcmp(text, json_object_get_string(value)) == 0
            : type == TYPE_BOOLEAN
                ? *text && strchr(json_object_get_boolean(value) ? "tT" : "fF", *text)
            : type == TYPE_INTEGER ? strtold(text, NULL) == number_value(value)
                                   : true)
            return true;
    }
    return false;
}

/* Whether a branch has its required arguments, and the constants that tell it from the others. */
static bool is_meant(struct converter *converter, const struct conjunction *all,
                     json_object *texts) {
    for (size_t i = 0; i < all->count; i++) {
        json_object *required = member_of(all->schemas[i], "required");
        for (size_t j = 0; j < array_size(required) && may_go_on(converter); j++)
            if (!member_of(texts, json_name(json_object_array_get_idx(required, j))))
                return false;
        for (struct lh_entry *entry = first_entry(member_of(all->schemas[i], "properties"));
             entry && may_go_on(converter); entry = lh_entry_next(entry)) {
            const char *text = json_member_string(texts, lh_entry_k(entry));
            if (text && !may_spell(converter, lh_entry_v(entry), text))
                return false;
        }
    }
    return true;
}

struct type_lookup {
    struct converter converter;
    json_object *texts;
    const char *key;
    unsigned types, meant_types; /* in all the branches, and in those that the call fits */
};

static void look_up(struct type_lookup *lookup, const struct conjunction *all, int depth) {
    struct converter *converter = &lookup->converter;
    struct case_split split;
    if (depth < MAX_SPLIT_DEPTH && find_split(converter, all, &split)) {
        for (size_t i = 0; i < array_size(split.branches) && may_go_on(converter); i++) {
            struct conjunction branch = take_branch(converter, all, &split, i);
            look_up(lookup, &branch, depth + 1);
        }
        return;
    }
    struct conjunction value = value_schemas(converter, all, lookup->key, 0, 0);
    unsigned types =
        value.count ? value_types(converter, &value, member_of(lookup->texts, lookup->key), 0) : 0;
    lookup->types |= types;
    if (types && depth && is_meant(converter, all, lookup->texts))
        lookup->meant_types |= types;
}

unsigned tool_types(quern_reply *reply, const struct tool *tool, json_object *texts,
                    const char *key) {
    quern_error error = {0};
    struct type_lookup lookup = {.converter = {.writer = {.error = &error},
                                               .root = tool ? tool->parameters : NULL,
                                               .is_frugal = true},
                                 .texts = texts,
                                 .key = key};
    struct conjunction all = {0};
    conjoin(&lookup.converter, &all, lookup.converter.root, false);
    look_up(&lookup, &all, 0);
    converter_free(&lookup.converter);
    reply->failed |= error.out_of_memory;
    unsigned types = lookup.meant_types ? lookup.meant_types : lookup.types;
    return types ? types : TYPE_ANY;
}

static unsigned types_at(struct converter *converter, const struct conjunction *all,
                         const struct argument_path *path, size_t steps, json_object *text,
                         int depth) {
    struct case_split split;
    unsigned types = 0;
    if (!all->count || !steps)
        return all->count ? value_types(converter, all, text, 0) : 0;
    if (depth < MAX_SPLIT_DEPTH && find_union(all, &split)) {
        for (size_t i = 0; i < array_size(split.branches) && may_go_on(converter); i++) {
            struct conjunction branch = take_branch(converter, all, &split, i);
            types |= types_at(converter, &branch, path, steps, text, depth + 1);
        }
        return types;
    }
    struct conjunction inner = path->key ? value_schemas(converter, all, path->key, 0, 0)
                                         : item_schemas(converter, all, path->index);
    return types_at(converter, &inner, path + 1, steps - 1, text, depth);
}

unsigned tool_types_at(quern_reply *reply, const struct tool *tool,
                       const struct argument_path *path, size_t depth, json_object *text) {
    quern_error error = {0};
    struct converter converter = {
        .writer = {.error = &error}, .root = tool ? tool->parameters : NULL, .is_frugal = true};
    struct conjunction all = {0};
    conjoin(&converter, &all, converter.root, false);
    unsigned types = types_at(&converter, &all, path, depth, text, 0);
    converter_free(&converter);
    reply->failed |= error.out_of_memory;
    return types ? types : TYPE_ANY;
}
