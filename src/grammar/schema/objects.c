/* GBNF for objects: a permutation of the declared properties, each at most once, and of any
 * others. */
#include "grammar/schema/schema.h"

enum { MAX_PATTERNS = 64, MAX_NAME_CLASSES = 128, MAX_NAME_SPLITS = 8 };

/* The keys that can be read back without quotes, though nothing declares them. One that has a colon
 * must not look like a key and a value. */
#define BARE_KEY                                                                                   \
    "^[^\\s:,}\"']([^\\x00-\\x1f:]*|([^\\x00-\\x1f:,}\\]]|:[^\\x00-\\x20:,{}[\\]\"'<])*)$"

/* What all keys start with is part of what comes before them, so that white space is matched once
 * and not for each property. */
static const struct punctuation {
    const char *open, *start, *separator, *end, *close;
} punctuations[] = {
    [NOTATION_JSON] = {.open = "\"{\" @ws",
                       .start = "[\"]",
                       .separator = "@comma [\"]",
                       .end = "@ws",
                       .close = "\"}\""},
    [NOTATION_BARE] = {.open = "\"{\" \" \"?",
                       .start = "",
                       .separator = "\",\" \" \"?",
                       .end = "\" \"?",
                       .close = "\"}\""},
    [NOTATION_BARE_ARGUMENTS] =
        {.open = "", .start = "", .separator = "\",\" \" \"?", .end = "\" \"?", .close = "\"}\""},
    [NOTATION_TAGS] = {.open = "",
                       .start = "@key-open",
                       .separator = "@value-close @key-open",
                       .end = "@value-close",
                       .close = ""},
    [NOTATION_KEYWORDS] = {
        .open = "@ws", .start = "", .separator = "@comma", .end = "@ws", .close = ""}};

struct object_writer {
    struct converter *converter;
    const struct conjunction *all;
    enum notation notation;
    json_object *names; /* for each declared property, whether it is required */
    size_t required;
    struct strings valid_names;
    regex patterns[MAX_PATTERNS]; /* of all the patternProperties, in order */
    size_t pattern_count, class_count;
};

/* Names */

static void declare(struct object_writer *object, const char *name, bool required) {
    struct gbnf_writer *writer = &object->converter->writer;
    if (json_object_get_boolean(member_of(object->names, name)))
        return;
    object->required += required;
    writer->failed |=
        !json_add(object->names, name, json_object_new_boolean(required), writer->error);
}

static bool is_name(json_object *name) {
    return type_of(name) == TYPE_STRING &&
           strlen(json_object_get_string(name)) == slice_of_string(name).size;
}

/* By all the keywords of propertyNames, its cases included. */
static struct strings valid_names(struct converter *converter, const struct conjunction *all,
                                  int depth) {
    struct regexes *pool = &converter->regexes;
    struct strings names = {.texts = REGEX_NOTHING, .length = {.min = 0, .max = UNBOUNDED}};
    struct case_split split;
    if (!(valid_types(all) & TYPE_STRING) || !may_go_on(converter))
        return names;
    bool has_split = find_split(converter, all, &split);
    if (has_split && depth < MAX_NAME_SPLITS) {
        size_t start = pool->stack.count;
        for (size_t i = 0; i < array_size(split.branches) && may_go_on(converter); i++) {
            struct conjunction branch = take_branch(converter, all, &split, i);
            struct strings own = valid_names(converter, &branch, depth + 1);
            regexes_push(
                pool, regex_and(pool, own.texts, regex_repeat(pool, REGEX_ANY, 0, own.length.max)));
        }
        names.texts = regex_union(pool, start);
        return names;
    }
    if (has_split)
        cannot_enforce(converter, "propertyNames", "its choices nest too deep");
    return exact_strings(converter, all);
}

static void find_names(struct object_writer *object) {
    struct converter *converter = object->converter;
    const struct conjunction *all = object->all;
    struct conjunction names = {.excluded_types = TYPE_ANY & ~TYPE_STRING};
    for (size_t i = 0; i < all->count; i++) {
        json_object *required = member_of(all->schemas[i], "required");
        for (struct lh_entry *entry = first_entry(member_of(all->schemas[i], "properties"));
             entry && may_go_on(converter); entry = lh_entry_next(entry)) {
            declare(object, lh_entry_k(entry), false);
            if (!lh_entry_v(entry))
                cannot_enforce(converter, "properties", "a schema is null");
        }
        for (size_t j = 0; j < array_size(required) && may_go_on(converter); j++) {
            json_object *name = json_object_array_get_idx(required, j);
            if (is_name(name))
                declare(object, json_object_get_string(name), true);
            else
                cannot_enforce(converter, "required", "it lists something that is no name");
        }
        conjoin(converter, &names, member_of(all->schemas[i], "propertyNames"), false);
    }
    object->valid_names = valid_names(converter, &names, 0);
    /* Names from an enum are declared too, so that each comes only once. */
    struct listed listed;
    if (find_listed(&names, &listed))
        for (size_t i = 0; i < listed.count && may_go_on(converter); i++)
            if (is_name(listed_value(listed, i)))
                declare(object, json_object_get_string(listed_value(listed, i)), false);
}

/* Members */

static void write_value(struct object_writer *object, const struct conjunction *value,
                        const char *count) {
    const char *colon = object->notation == NOTATION_JSON       ? "[\"] @colon"
                        : object->notation == NOTATION_TAGS     ? "@key-close"
                        : object->notation == NOTATION_KEYWORDS ? "\"=\""
                                                                : "@key-close \" \"?";
    write_gbnf(&object->converter->writer, " %s @%d)%s", colon, rule_of(object->converter, value),
               count);
}

static void write_key(struct object_writer *object, struct slice name) {
    struct converter *converter = object->converter;
    if (object->notation == NOTATION_JSON) {
        write_spellings(converter, name);
    } else if (object->notation == NOTATION_TAGS || object->notation == NOTATION_KEYWORDS) {
        write_raw_literal(&converter->writer, name);
    } else {
        write_gbnf(&converter->writer, " ([]");
        write_listed_string(converter, name, NOTATION_BARE);
        write_gbnf(&converter->writer, " |");
        write_raw_literal(&converter->writer, name);
        write_gbnf(&converter->writer, ")");
    }
}

static void write_declared(struct object_writer *object) {
    struct converter *converter = object->converter;
    for (struct lh_entry *entry = first_entry(object->names); entry && may_go_on(converter);
         entry = lh_entry_next(entry)) {
        const char *name = lh_entry_k(entry);
        struct conjunction value = value_schemas(converter, object->all, name, 0, 0);
        bool is_valid = has_string(converter, object->valid_names, slice_of(name));
        write_gbnf(&converter->writer, is_valid ? "\n  (" : "\n  ([]");
        write_key(object, slice_of(name));
        write_value(object, &value, json_object_get_boolean(lh_entry_v(entry)) ? "" : "?");
    }
}

static void write_other_keys(struct object_writer *object, struct strings keys) {
    struct converter *converter = object->converter;
    if (object->notation == NOTATION_JSON || object->notation == NOTATION_TAGS) {
        write_inside(converter, keys, object->notation == NOTATION_JSON,
                     converter->options.key_end);
        return;
    }
    if (object->notation == NOTATION_KEYWORDS) {
        regex word = pattern_regex(converter, "a key", "^[\\w.-]+$");
        keys.texts = regex_and(&converter->regexes, keys.texts, word);
        write_inside(converter, keys, false, NULL);
        return;
    }
    write_gbnf(&converter->writer, " (@quote");
    write_inside(converter, keys, false, converter->options.string_end);
    write_gbnf(&converter->writer, " @quote |");
    regex bare = pattern_regex(converter, "a key", BARE_KEY);
    keys.texts = regex_and(&converter->regexes, keys.texts, bare);
    write_inside(converter, keys, false, converter->options.string_end);
    write_gbnf(&converter->writer, ")");
}

/* Splits the names by each pattern in turn, and writes a member for each class that has any. */
static void write_classes(struct object_writer *object, regex names, uint64_t matches,
                          size_t known) {
    struct converter *converter = object->converter;
    struct regexes *pool = &converter->regexes;
    if (!may_go_on(converter) || regex_is_void(pool, names))
        return;
    if (known < object->pattern_count && object->class_count < MAX_NAME_CLASSES) {
        regex pattern = object->patterns[known];
        if (pattern)
            write_classes(object, regex_and(pool, names, pattern), matches | (uint64_t)1 << known,
                          known + 1);
        write_classes(object, pattern ? regex_without(pool, names, pattern) : names, matches,
                      known + 1);
        return;
    }
    struct conjunction value = value_schemas(converter, object->all, NULL, matches, known);
    object->class_count++;
    if (!valid_types(&value))
        return;
    size_t start = pool->stack.count;
    for (struct lh_entry *entry = first_entry(object->names); entry; entry = lh_entry_next(entry))
        regexes_push(pool, regex_text(pool, slice_of(lh_entry_k(entry))));
    names = regex_without(pool, names, regex_union(pool, start));
    if (regex_is_void(pool, names))
        return;
    /* A grammar cannot keep two of these from having one name, so only one counts. */
    if (count_limits(converter, object->all, "minProperties", "maxProperties").min >
        object->required + 1)
        cannot_enforce(converter, "minProperties", "a name that is not declared might repeat");
    write_gbnf(&converter->writer, "\n  (");
    write_other_keys(object,
                     (struct strings){.texts = names, .length = object->valid_names.length});
    write_value(object, &value, "*");
}

static void write_others(struct object_writer *object) {
    const struct conjunction *all = object->all;
    for (size_t i = 0; i < all->count && !object->converter->is_frugal; i++)
        for (struct lh_entry *entry = first_entry(member_of(all->schemas[i], "patternProperties"));
             entry && object->pattern_count < MAX_PATTERNS; entry = lh_entry_next(entry))
            object->patterns[object->pattern_count++] =
                pattern_regex(object->converter, "patternProperties", lh_entry_k(entry));
    write_classes(object, object->valid_names.texts, 0, 0);
}

static void write_members(struct object_writer *object, struct count_range count) {
    struct gbnf_writer *writer = &object->converter->writer;
    const struct punctuation *marks = &punctuations[object->notation];
    write_gbnf(writer, " | %s", marks->open);
    if (count.max) {
        write_gbnf(writer, " (%s &", marks->start);
        write_repeats(writer, max_size(count.min, 1), count.max);
        write_gbnf(writer, "([]?");
        write_declared(object);
        if (allows_others(object->all))
            write_others(object);
        write_gbnf(writer, "; %s) %s)%s", marks->separator, marks->end, count.min ? "" : "?");
    }
    write_gbnf(writer, " %s", marks->close);
}

void write_objects(struct converter *converter, const struct conjunction *all) {
    struct object_writer object = {.converter = converter,
                                   .all = all,
                                   .notation = all->notation == NOTATION_TAG_VALUE ||
                                                       all->notation == NOTATION_KEYWORD_VALUE
                                                   ? NOTATION_JSON
                                                   : all->notation,
                                   .names = json_object_new_object()};
    if (!object.names) {
        converter->writer.failed = !FAIL_FOR_MEMORY(converter->writer.error);
        return;
    }
    find_names(&object);
    struct count_range count = count_limits(converter, all, "minProperties", "maxProperties");
    count.min = max_size(count.min, object.required);
    if (count.min <= count.max && may_go_on(converter))
        write_members(&object, count);
    json_object_put(object.names);
}
