#include "text/rules.h"

struct reader {
    struct rules *rules;
    quern_error *error;
};

bool json_flag(json_object *object, const char *key, bool fallback) {
    json_object *value = json_member(object, key, json_type_boolean);
    return value ? json_object_get_boolean(value) : fallback;
}

static bool add(struct reader *reader, struct rule rule) {
    if (reader->rules->count == MAX_RULES)
        return FAIL(reader->error, "there are more than %d rules", MAX_RULES);
    reader->rules->items[reader->rules->count++] = rule;
    return true;
}

static bool read_string(struct reader *reader, json_object *node, const char *key,
                        const char **value) {
    json_object *member = json_member(node, key, json_type_string);
    *value = json_object_get_string(member);
    return (member && strlen(*value) == (size_t)json_object_get_string_len(member)) ||
           FAIL(reader->error, "\"%s\" must be a string with no NUL", key);
}

static bool read_pattern(struct reader *reader, json_object *node, struct rule *rule) {
    json_object *pattern = json_member(node, "pattern", json_type_object);
    rule->literal = json_member_string(pattern, "String") != NULL;
    return read_string(reader, pattern, rule->literal ? "String" : "Regex", &rule->pattern);
}

static bool read_behavior(struct reader *reader, json_object *node, struct rule *rule) {
    static const char *const names[] = {"Isolated", "Removed", "MergedWithPrevious",
                                        "MergedWithNext", "Contiguous"};
    const char *name = json_member_string(node, "behavior");
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (!name || strcmp(name, names[i]) == 0) {
            rule->behavior = (enum split_behavior)i;
            return true;
        }
    return FAIL(reader->error, "the behavior \"%s\" is not supported", name);
}

static bool read_normal_form(struct reader *reader, json_object *node) {
    return add(reader, (struct rule){RULE_NORMAL_FORM, .text = json_member_string(node, "type")});
}

static bool read_prepend(struct reader *reader, json_object *node) {
    struct rule rule = {.kind = RULE_PREPEND};
    return read_string(reader, node, "prepend", &rule.text) && add(reader, rule);
}

static bool read_replace(struct reader *reader, json_object *node) {
    struct rule rule = {.kind = RULE_REPLACE};
    return read_pattern(reader, node, &rule) && read_string(reader, node, "content", &rule.text) &&
           add(reader, rule);
}

static bool read_split(struct reader *reader, json_object *node) {
    struct rule rule = {RULE_SPLIT, .invert = json_flag(node, "invert", false)};
    return read_pattern(reader, node, &rule) && read_behavior(reader, node, &rule) &&
           add(reader, rule);
}

static bool read_digits(struct reader *reader, json_object *node) {
    bool single = json_flag(node, "individual_digits", false);
    return add(reader, (struct rule){RULE_SPLIT, single ? SPLIT_ISOLATED : SPLIT_CONTIGUOUS,
                                     .pattern = DIGIT_PATTERN});
}

static bool read_punctuation(struct reader *reader, json_object *node) {
    struct rule rule = {RULE_SPLIT, .pattern = PUNCTUATION_PATTERN};
    return read_behavior(reader, node, &rule) && add(reader, rule);
}

static bool read_byte_level(struct reader *reader, json_object *node) {
    return (!json_flag(node, "add_prefix_space", true) ||
            add(reader, (struct rule){RULE_PREPEND, .text = " ", .if_missing = true})) &&
           (!json_flag(node, "use_regex", true) ||
            add(reader, (struct rule){RULE_SPLIT, .pattern = GPT2_PATTERN})) &&
           add(reader, (struct rule){.kind = RULE_SPELL_BYTES});
}

static bool read_metaspace(struct reader *reader, json_object *node) {
    const char *mark, *scheme = json_member_string(node, "prepend_scheme");
    if (!json_flag(node, "add_prefix_space", true)) /* the older spelling */
        scheme = "never";
    bool first = scheme && strcmp(scheme, "first") == 0;
    bool never = scheme && strcmp(scheme, "never") == 0;
    if (scheme && !first && !never && strcmp(scheme, "always") != 0)
        return FAIL(reader->error, "the prepend_scheme \"%s\" is not supported", scheme);
    if (!read_string(reader, node, "replacement", &mark))
        return false;
    struct rule replace = {RULE_REPLACE, .pattern = " ", .literal = true, .text = mark};
    struct rule prepend = {RULE_PREPEND, .text = mark, .if_missing = true, .if_first = first};
    struct rule split = {RULE_SPLIT, SPLIT_MERGED_WITH_NEXT, .pattern = mark, .literal = true};
    return add(reader, replace) && (never || add(reader, prepend)) &&
           (!json_flag(node, "split", true) || add(reader, split));
}

struct stage {
    const char *name, *sequence_key;
    struct {
        const char *type;
        bool (*read)(struct reader *reader, json_object *node);
    } readers[8];
};

static const struct stage normalizer = {"normalizer",
                                        "normalizers",
                                        {{"NFC", read_normal_form},
                                         {"NFD", read_normal_form},
                                         {"NFKC", read_normal_form},
                                         {"NFKD", read_normal_form},
                                         {"Prepend", read_prepend},
                                         {"Replace", read_replace}}};

static const struct stage pre_tokenizer = {"pre_tokenizer",
                                           "pretokenizers",
                                           {{"ByteLevel", read_byte_level},
                                            {"Digits", read_digits},
                                            {"Metaspace", read_metaspace},
                                            {"Punctuation", read_punctuation},
                                            {"Split", read_split}}};

static bool read_node(struct reader *reader, const struct stage *stage, json_object *node) {
    const char *type;
    if (!node)
        return true;
    if (!read_string(reader, node, "type", &type))
        return FAIL_IN(reader->error, "a %s", stage->name);
    json_object *sequence = json_member(node, stage->sequence_key, json_type_array);
    if (sequence && strcmp(type, "Sequence") == 0) {
        for (size_t i = 0; i < json_object_array_length(sequence); i++)
            if (!read_node(reader, stage, json_object_array_get_idx(sequence, i)))
                return false;
        return true;
    }
    for (size_t i = 0; stage->readers[i].type; i++)
        if (strcmp(type, stage->readers[i].type) == 0)
            return stage->readers[i].read(reader, node) ||
                   FAIL_IN(reader->error, "the %s %s", stage->name, type);
    return FAIL(reader->error, "the %s %s is not supported", stage->name, type);
}

static bool read_model(json_object *model, struct rules *rules, quern_error *error) {
    const char *type = json_member_string(model, "type");
    if (type && strcmp(type, "BPE") != 0)
        return FAIL(error, "the tokenizer model %s is not supported, only BPE", type);
    static const char *const affixes[] = {"continuing_subword_prefix", "end_of_word_suffix"};
    for (size_t i = 0; i < COUNT_OF(affixes); i++) {
        const char *affix = json_member_string(model, affixes[i]);
        if (affix && *affix)
            return FAIL(error, "BPE with a %s is not supported", affixes[i]);
    }
    if (json_object_get_double(json_member(model, "dropout", json_type_double)) > 0)
        return FAIL(error, "BPE with dropout is not supported");
    rules->ignore_merges = json_flag(model, "ignore_merges", false);
    rules->byte_fallback = json_flag(model, "byte_fallback", false);
    rules->fuse_unknown = json_flag(model, "fuse_unk", false);
    return true;
}

static bool read_stage(struct reader *reader, const struct stage *stage, json_object *root) {
    return read_node(reader, stage, json_object_object_get(root, stage->name));
}

bool rules_from_json(json_object *root, struct rules *rules, quern_error *error) {
    *rules = (struct rules){0};
    struct reader reader = {rules, error};
    json_object *model = json_member(root, "model", json_type_object);
    if (!model)
        return FAIL(error, "there is no \"model\"");
    if (!read_model(model, rules, error) || !read_stage(&reader, &normalizer, root))
        return false;
    rules->normalizer_count = rules->count;
    return read_stage(&reader, &pre_tokenizer, root);
}

bool rules_have(const struct rules *rules, enum rule_kind kind) {
    for (size_t i = 0; i < rules->count; i++)
        if (rules->items[i].kind == kind)
            return true;
    return false;
}
