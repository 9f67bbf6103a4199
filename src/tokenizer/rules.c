#include "tokenizer/rules.h"

struct reader {
    struct rules *rules;
    quern_error *error;
};

bool json_flag(json_object *object, const char *key, bool fallback) {
    json_object *value = json_member(object, key, json_type_boolean);
    return value ? json_object_get_boolean(value) : fallback;
}

bool rules_add(struct rules *rules, struct rule rule, quern_error *error) {
    if (rules->count == MAX_RULES)
        return FAIL(error, "there are more than %d rules", MAX_RULES);
    rules->items[rules->count++] = rule;
    return true;
}

bool rules_add_normalizer(struct rules *rules, struct rule rule, quern_error *error) {
    if (!rules_add(rules, rule, error))
        return false;
    struct rule *place = &rules->items[rules->normalizer_count++];
    memmove(place + 1, place, (rules->count - rules->normalizer_count) * sizeof rule);
    *place = rule;
    return true;
}

static struct rule removal(const char *pattern) {
    return (struct rule){RULE_REPLACE, .pattern = pattern, .text = ""};
}

bool rules_add_bert_normalizer(struct rules *rules, struct bert_normalizer settings,
                               quern_error *error) {
    static const char controls[] =
        "[\\x00-\\x08\\x0b\\x0c\\x0e-\\x1f\\x7f-\\x9f\\p{Cf}\\p{Co}\ufffd]";
    static const char ideographs[] =
        "[\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U0002a6df"
        "\U0002a700-\U0002b81f\U0002b920-\U0002ceaf\U0002f800-\U0002fa1f]";
    const struct {
        bool wanted;
        struct rule rule;
    } steps[] = {
        {settings.clean, removal(controls)},
        {settings.clean, {RULE_REPLACE, .pattern = "[^ \\S]", .text = " "}},
        {settings.space_ideographs,
         {RULE_REPLACE, .pattern = ideographs, .text = " ", .surround = true}},
        {settings.strip_accents, {RULE_NORMAL_FORM, .text = "NFD"}},
        {settings.strip_accents, removal(ACCENT_PATTERN)},
        {settings.lower_case, {.kind = RULE_LOWER_CASE}},
    };
    for (size_t i = 0; i < COUNT_OF(steps); i++)
        if (steps[i].wanted && !rules_add(rules, steps[i].rule, error))
            return false;
    return true;
}

bool rules_add_bert_splits(struct rules *rules, quern_error *error) {
    return rules_add(rules, (struct rule){RULE_SPLIT, SPLIT_REMOVED, .pattern = SPACE_PATTERN},
                     error) &&
           rules_add(rules, (struct rule){RULE_SPLIT, .pattern = PUNCTUATION_PATTERN}, error);
}

static bool add(struct reader *reader, struct rule rule) {
    return rules_add(reader->rules, rule, reader->error);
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

static bool read_bert_normalizer(struct reader *reader, json_object *node) {
    bool lower_case = json_flag(node, "lowercase", true);
    struct bert_normalizer settings = {json_flag(node, "clean_text", true),
                                       json_flag(node, "handle_chinese_chars", true),
                                       json_flag(node, "strip_accents", lower_case), lower_case};
    return rules_add_bert_normalizer(reader->rules, settings, reader->error);
}

static bool read_precompiled(struct reader *reader, json_object *node) {
    if (reader->rules->charsmap_node)
        return FAIL(reader->error, "there may be only one");
    reader->rules->charsmap_node = node;
    return add(reader, (struct rule){RULE_CHARSMAP, .by_cluster = true});
}

static bool read_strip(struct reader *reader, json_object *node) {
    return (!json_flag(node, "strip_left", true) || add(reader, removal("\\A\\s+"))) &&
           (!json_flag(node, "strip_right", true) || add(reader, removal("(?<!\\s)\\s+\\z")));
}

static bool read_bert_splits(struct reader *reader, json_object *node) {
    (void)node;
    return rules_add_bert_splits(reader->rules, reader->error);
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
        struct rule rule; /* for a type with no settings, in place of `read` */
    } readers[12];
};

static const struct stage normalizer = {
    "normalizer",
    "normalizers",
    {{"BertNormalizer", .read = read_bert_normalizer},
     {"Lowercase", .rule = {.kind = RULE_LOWER_CASE}},
     {"NFC", .rule = {RULE_NORMAL_FORM, .text = "NFC"}},
     {"NFD", .rule = {RULE_NORMAL_FORM, .text = "NFD"}},
     {"NFKC", .rule = {RULE_NORMAL_FORM, .text = "NFKC"}},
     {"NFKD", .rule = {RULE_NORMAL_FORM, .text = "NFKD"}},
     {"Precompiled", .read = read_precompiled},
     {"Prepend", .read = read_prepend},
     {"Replace", .read = read_replace},
     {"Strip", .read = read_strip},
     {"StripAccents", .rule = {RULE_REPLACE, .pattern = MARK_PATTERN, .text = ""}}}};

static const struct stage pre_tokenizer = {
    "pre_tokenizer",
    "pretokenizers",
    {{"BertPreTokenizer", .read = read_bert_splits},
     {"ByteLevel", .read = read_byte_level},
     {"Digits", .read = read_digits},
     {"Metaspace", .read = read_metaspace},
     {"Punctuation", .read = read_punctuation},
     {"Split", .read = read_split},
     {"Whitespace", .rule = {RULE_SPLIT, SPLIT_REMOVED, .invert = true,
                             .pattern = "[\\w\u200c\u200d]+|[^\\w\u200c\u200d\\s]+"}},
     {"WhitespaceSplit", .rule = {RULE_SPLIT, SPLIT_REMOVED, .pattern = SPACE_PATTERN}}}};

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
            return (stage->readers[i].read ? stage->readers[i].read(reader, node)
                                           : add(reader, stage->readers[i].rule)) ||
                   FAIL_IN(reader->error, "the %s %s", stage->name, type);
    return FAIL(reader->error, "the %s %s is not supported", stage->name, type);
}

static bool read_bpe(json_object *model, struct rules *rules, quern_error *error) {
    static const char *const affixes[] = {"continuing_subword_prefix", "end_of_word_suffix"};
    for (size_t i = 0; i < COUNT_OF(affixes); i++) {
        const char *affix = json_member_string(model, affixes[i]);
        if (affix && *affix)
            return FAIL(error, "BPE with a %s is not supported", affixes[i]);
    }
    if (json_object_get_double(json_member(model, "dropout", json_type_double)) > 0)
        return FAIL(error, "BPE with dropout is not supported");
    rules->ignore_merges = json_flag(model, "ignore_merges", false);
    rules->fuse_unknown = json_flag(model, "fuse_unk", false);
    return true;
}

static bool read_wordpiece(json_object *model, struct rules *rules, quern_error *error) {
    json_object *longest = json_member(model, "max_input_chars_per_word", json_type_int);
    const char *prefix = json_member_string(model, "continuing_subword_prefix");
    rules->algorithm = ALGORITHM_WORDPIECE;
    rules->longest_word = longest ? json_object_get_uint64(longest) : USUAL_LONGEST_WORD;
    rules->continuation = prefix ? prefix : "##";
    return *rules->continuation ||
           FAIL(error, "WordPiece with an empty continuing_subword_prefix is not supported");
}

/* Old files leave the type out, and then the other keys tell it. */
static const char *type_of(json_object *model) {
    const char *type = json_member_string(model, "type");
    if (type)
        return type;
    if (json_object_object_get_ex(model, "unk_id", NULL))
        return "Unigram";
    return json_object_object_get(model, "max_input_chars_per_word") ? "WordPiece" : "BPE";
}

static bool read_model(json_object *model, struct rules *rules, quern_error *error) {
    const char *type = type_of(model);
    rules->byte_fallback = json_flag(model, "byte_fallback", false);
    if (strcmp(type, "BPE") == 0)
        return read_bpe(model, rules, error);
    if (strcmp(type, "WordPiece") == 0)
        return read_wordpiece(model, rules, error);
    rules->algorithm = ALGORITHM_UNIGRAM;
    rules->fuse_unknown = true;
    return strcmp(type, "Unigram") == 0 ||
           FAIL(error, "the model %s is not supported, only BPE, Unigram and WordPiece", type);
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
