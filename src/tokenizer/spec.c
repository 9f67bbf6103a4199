#include "tokenizer/spec.h"

#include "tokenizer/split_patterns.h"

struct spec_reader {
    struct tokenizer_spec *spec;
    quern_error *error;
};

bool json_flag(json_object *object, const char *key, bool fallback) {
    json_object *value = json_member(object, key, json_type_boolean);
    return value ? json_object_get_boolean(value) : fallback;
}

bool spec_add(struct tokenizer_spec *spec, struct text_step step, quern_error *error) {
    if (spec->count == MAX_TEXT_STEPS)
        return FAIL(error, "there are more than %d rules", MAX_TEXT_STEPS);
    spec->steps[spec->count++] = step;
    return true;
}

bool spec_add_bert_normalizer(struct tokenizer_spec *spec, struct bert_normalizer settings,
                              quern_error *error) {
    static const char controls[] =
        "[\\x00-\\x08\\x0b\\x0c\\x0e-\\x1f\\x7f-\\x9f\\p{Cf}\\p{Co}\ufffd]";
    static const char ideographs[] =
        "[\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U0002a6df"
        "\U0002a700-\U0002b81f\U0002b920-\U0002ceaf\U0002f800-\U0002fa1f]";
    const struct {
        bool wanted;
        struct text_step step;
    } options[] = {
        {settings.clean, REPLACE(controls, "")},
        {settings.clean, REPLACE("[^ \\S]", " ")},
        {settings.space_ideographs,
         {.kind = STEP_REPLACE, .pattern = ideographs, .text = " ", .surround = true}},
        {settings.strip_accents, {.kind = STEP_NORMAL_FORM, .text = "NFD"}},
        {settings.strip_accents, REPLACE(ACCENT_PATTERN, "")},
        {settings.lower_case, {.kind = STEP_LOWER_CASE}},
    };
    for (size_t i = 0; i < COUNT_OF(options); i++)
        if (options[i].wanted && !spec_add(spec, options[i].step, error))
            return false;
    return true;
}

static bool add(struct spec_reader *reader, struct text_step step) {
    return spec_add(reader->spec, step, reader->error);
}

static bool read_string(struct spec_reader *reader, json_object *node, const char *key,
                        const char **value) {
    json_object *member = json_member(node, key, json_type_string);
    *value = json_object_get_string(member);
    return (member && strlen(*value) == (size_t)json_object_get_string_len(member)) ||
           FAIL(reader->error, "\"%s\" must be a string with no NUL", key);
}

static bool read_pattern(struct spec_reader *reader, json_object *node, struct text_step *step) {
    json_object *pattern = json_member(node, "pattern", json_type_object);
    step->literal = json_member_string(pattern, "String") != NULL;
    return read_string(reader, pattern, step->literal ? "String" : "Regex", &step->pattern);
}

static bool read_behavior(struct spec_reader *reader, json_object *node, struct text_step *step) {
    static const char *const names[] = {"Isolated", "Removed", "MergedWithPrevious",
                                        "MergedWithNext", "Contiguous"};
    const char *name = json_member_string(node, "behavior");
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (!name || strcmp(name, names[i]) == 0) {
            step->behavior = (enum split_behavior)i;
            return true;
        }
    return FAIL(reader->error, "the behavior \"%s\" is not supported", name);
}

static bool read_bert_normalizer(struct spec_reader *reader, json_object *node) {
    bool lower_case = json_flag(node, "lowercase", true);
    struct bert_normalizer settings = {json_flag(node, "clean_text", true),
                                       json_flag(node, "handle_chinese_chars", true),
                                       json_flag(node, "strip_accents", lower_case), lower_case};
    return spec_add_bert_normalizer(reader->spec, settings, reader->error);
}

static bool read_precompiled(struct spec_reader *reader, json_object *node) {
    if (reader->spec->charsmap_node)
        return FAIL(reader->error, "there may be only one");
    reader->spec->charsmap_node = node;
    return add(reader, (struct text_step){.kind = STEP_CHARSMAP, .by_cluster = true});
}

static bool read_strip(struct spec_reader *reader, json_object *node) {
    struct text_step left = REPLACE("\\A\\s+", ""), right = REPLACE("(?<!\\s)\\s+\\z", "");
    return (!json_flag(node, "strip_left", true) || add(reader, left)) &&
           (!json_flag(node, "strip_right", true) || add(reader, right));
}

static bool read_prepend(struct spec_reader *reader, json_object *node) {
    struct text_step step = {.kind = STEP_PREPEND};
    return read_string(reader, node, "prepend", &step.text) && add(reader, step);
}

static bool read_replace(struct spec_reader *reader, json_object *node) {
    struct text_step step = {.kind = STEP_REPLACE};
    return read_pattern(reader, node, &step) && read_string(reader, node, "content", &step.text) &&
           add(reader, step);
}

static bool read_split(struct spec_reader *reader, json_object *node) {
    struct text_step step = {.kind = STEP_SPLIT, .invert = json_flag(node, "invert", false)};
    static const struct text_step linear[] = {TEKKEN_THOUSANDS_STEPS};
    bool ok = read_pattern(reader, node, &step) && read_behavior(reader, node, &step);
    if (!ok || step.literal || step.behavior != SPLIT_ISOLATED ||
        strcmp(step.pattern, TEKKEN_THOUSANDS_PATTERN) != 0)
        return ok && add(reader, step);
    for (size_t i = 0; ok && i < COUNT_OF(linear); i++)
        ok = add(reader, linear[i]);
    return ok;
}

static bool read_digits(struct spec_reader *reader, json_object *node) {
    bool single = json_flag(node, "individual_digits", false);
    return add(reader, (struct text_step)SPLIT_AS(single ? SPLIT_ISOLATED : SPLIT_CONTIGUOUS,
                                                  DIGIT_PATTERN));
}

static bool read_punctuation(struct spec_reader *reader, json_object *node) {
    struct text_step step = SPLIT(PUNCTUATION_PATTERN);
    return read_behavior(reader, node, &step) && add(reader, step);
}

static bool read_byte_level(struct spec_reader *reader, json_object *node) {
    return (!json_flag(node, "add_prefix_space", true) ||
            add(reader,
                (struct text_step){.kind = STEP_PREPEND, .text = " ", .if_missing = true})) &&
           (!json_flag(node, "use_regex", true) ||
            add(reader, (struct text_step)SPLIT(GPT2_PATTERN))) &&
           add(reader, (struct text_step){.kind = STEP_BYTE_LEVEL});
}

static bool read_metaspace(struct spec_reader *reader, json_object *node) {
    const char *mark, *scheme = json_member_string(node, "prepend_scheme");
    if (!json_flag(node, "add_prefix_space", true)) /* the older spelling */
        scheme = "never";
    bool first = scheme && strcmp(scheme, "first") == 0;
    bool never = scheme && strcmp(scheme, "never") == 0;
    if (scheme && !first && !never && strcmp(scheme, "always") != 0)
        return FAIL(reader->error, "the prepend_scheme \"%s\" is not supported", scheme);
    if (!read_string(reader, node, "replacement", &mark))
        return false;
    struct text_step replace = MARK_SPACES(mark);
    struct text_step prepend = {
        .kind = STEP_PREPEND, .text = mark, .if_missing = true, .if_first = first};
    struct text_step split = {
        .kind = STEP_SPLIT, .behavior = SPLIT_MERGED_WITH_NEXT, .pattern = mark, .literal = true};
    return add(reader, replace) && (never || add(reader, prepend)) &&
           (!json_flag(node, "split", true) || add(reader, split));
}

struct stage_format {
    const char *name, *sequence_key;
    struct {
        const char *type;
        bool (*read)(struct spec_reader *reader, json_object *node);
        struct text_step steps[2]; /* for a type with no settings, in place of `read` */
    } readers[12];
};

static const struct stage_format normalizer = {
    "normalizer",
    "normalizers",
    {{.type = "BertNormalizer", .read = read_bert_normalizer},
     {.type = "Lowercase", .steps = {{.kind = STEP_LOWER_CASE}}},
     {.type = "NFC", .steps = {{.kind = STEP_NORMAL_FORM, .text = "NFC"}}},
     {.type = "NFD", .steps = {{.kind = STEP_NORMAL_FORM, .text = "NFD"}}},
     {.type = "NFKC", .steps = {{.kind = STEP_NORMAL_FORM, .text = "NFKC"}}},
     {.type = "NFKD", .steps = {{.kind = STEP_NORMAL_FORM, .text = "NFKD"}}},
     {.type = "Precompiled", .read = read_precompiled},
     {.type = "Prepend", .read = read_prepend},
     {.type = "Replace", .read = read_replace},
     {.type = "Strip", .read = read_strip},
     {.type = "StripAccents", .steps = {REPLACE(MARK_PATTERN, "")}}}};

static const struct stage_format pre_tokenizer = {
    "pre_tokenizer",
    "pretokenizers",
    {{.type = "BertPreTokenizer", .steps = {BERT_SPLITS}},
     {.type = "ByteLevel", .read = read_byte_level},
     {.type = "Digits", .read = read_digits},
     {.type = "Metaspace", .read = read_metaspace},
     {.type = "Punctuation", .read = read_punctuation},
     {.type = "Split", .read = read_split},
     {.type = "Whitespace",
      .steps = {{.kind = STEP_SPLIT,
                 .behavior = SPLIT_REMOVED,
                 .invert = true,
                 .pattern = "[\\w\u200c\u200d]+|[^\\w\u200c\u200d\\s]+"}}},
     {.type = "WhitespaceSplit", .steps = {SPLIT_AS(SPLIT_REMOVED, SPACE_PATTERN)}}}};

static bool add_both(struct spec_reader *reader, const struct text_step steps[2]) {
    return add(reader, steps[0]) && (steps[1].kind == STEP_END || add(reader, steps[1]));
}

static bool read_node(struct spec_reader *reader, const struct stage_format *stage,
                      json_object *node) {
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
                                           : add_both(reader, stage->readers[i].steps)) ||
                   FAIL_IN(reader->error, "the %s %s", stage->name, type);
    return FAIL(reader->error, "the %s %s is not supported", stage->name, type);
}

static bool read_bpe(json_object *model, struct tokenizer_spec *spec, quern_error *error) {
    static const char *const affixes[] = {"continuing_subword_prefix", "end_of_word_suffix"};
    for (size_t i = 0; i < COUNT_OF(affixes); i++) {
        const char *affix = json_member_string(model, affixes[i]);
        if (affix && *affix)
            return FAIL(error, "BPE with a %s is not supported", affixes[i]);
    }
    if (json_object_get_double(json_member(model, "dropout", json_type_double)) > 0)
        return FAIL(error, "BPE with dropout is not supported");
    spec->ignore_merges = json_flag(model, "ignore_merges", false);
    spec->fuse_unknown = json_flag(model, "fuse_unk", false);
    return true;
}

static bool read_wordpiece(json_object *model, struct tokenizer_spec *spec, quern_error *error) {
    json_object *longest = json_member(model, "max_input_chars_per_word", json_type_int);
    const char *prefix = json_member_string(model, "continuing_subword_prefix");
    spec->algorithm = ALGORITHM_WORDPIECE;
    spec->longest_word = longest ? json_object_get_uint64(longest) : USUAL_LONGEST_WORD;
    spec->continuation = prefix ? prefix : "##";
    return *spec->continuation ||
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

static bool read_model(json_object *model, struct tokenizer_spec *spec, quern_error *error) {
    const char *type = type_of(model);
    spec->byte_fallback = json_flag(model, "byte_fallback", false);
    if (strcmp(type, "BPE") == 0)
        return read_bpe(model, spec, error);
    if (strcmp(type, "WordPiece") == 0)
        return read_wordpiece(model, spec, error);
    spec->algorithm = ALGORITHM_UNIGRAM;
    spec->fuse_unknown = true;
    return strcmp(type, "Unigram") == 0 ||
           FAIL(error, "the model %s is not supported, only BPE, Unigram and WordPiece", type);
}

bool spec_from_json(json_object *root, struct tokenizer_spec *spec, quern_error *error) {
    *spec = (struct tokenizer_spec){0};
    struct spec_reader reader = {spec, error};
    json_object *model = json_member(root, "model", json_type_object);
    if (!model)
        return FAIL(error, "there is no \"model\"");
    if (!read_model(model, spec, error) ||
        !read_node(&reader, &normalizer, json_object_object_get(root, normalizer.name)))
        return false;
    spec->normalizer_count = spec->count;
    return read_node(&reader, &pre_tokenizer, json_object_object_get(root, pre_tokenizer.name));
}

bool spec_has(const struct tokenizer_spec *spec, enum step_kind kind) {
    for (size_t i = 0; i < spec->count; i++)
        if (spec->steps[i].kind == kind)
            return true;
    return false;
}
