/* tokenizer.json's rules, as nearly as llama.cpp's keys can state them. */
#include "tokenizer/import/import.h"

#include "tokenizer/charsmap.h"

bool importer_set_kind(const struct importer *importer, const char *kind,
                       struct slice pretokenizer) {
    return meta_set_string(importer->meta, "tokenizer.ggml.model", kind, importer->error) &&
           meta_set(importer->meta, "tokenizer.ggml.pre", META_STRING,
                    &(struct meta_string){pretokenizer.data, pretokenizer.size}, importer->error);
}

bool importer_set_spacing(const struct importer *importer, bool add_prefix, bool trim) {
    return meta_set_bool(importer->meta, SPACE_PREFIX_KEY, add_prefix, importer->error) &&
           (!trim || meta_set_bool(importer->meta, TRIM_SPACES_KEY, true, importer->error));
}

static bool has_rule(const struct rules *rules, enum rule_kind kind, const char *pattern,
                     const char *text) {
    for (const struct rule *rule = rules->items; rule < rules->items + rules->count; rule++)
        if (rule->kind == kind && strcmp(rule->pattern, pattern) == 0 &&
            (!text || strcmp(rule->text, text) == 0))
            return true;
    return false;
}

/* Moves the table from its normalizer to its own key. */
static bool import_charsmap(const struct importer *importer, json_object *normalizer) {
    const char *base64 = json_member_string(normalizer, "precompiled_charsmap");
    if (!base64 || !*base64)
        return true;
    struct buffer bytes = {0};
    bool ok = charsmap_decode(slice_of(base64), &bytes, importer->error) &&
              meta_set_array(importer->meta, CHARSMAP_KEY, META_U8, bytes.data, bytes.size,
                             importer->error);
    buffer_free(&bytes);
    json_object_object_del(normalizer, "precompiled_charsmap");
    return ok;
}

static bool import_byte_level(const struct importer *importer) {
    if (importer->rules.algorithm != ALGORITHM_MERGES)
        return FAIL(importer->error, "a ByteLevel pre_tokenizer is supported only with BPE");
    struct slice name;
    if (!rules_name(&importer->rules, &name, importer->error))
        return false;
    /* Other engines will refuse an unknown name, which is better than wrong tokens. */
    return importer_set_kind(importer, "gpt2", name.size ? name : slice_of("quern-rules")) &&
           importer_set_spacing(importer, rules_have(&importer->rules, RULE_PREPEND), false);
}

static bool import_wordpiece(const struct importer *importer) {
    const struct rules *rules = &importer->rules;
    bool strips = has_rule(rules, RULE_REPLACE, ACCENT_PATTERN, "") ||
                  has_rule(rules, RULE_REPLACE, MARK_PATTERN, "");
    return importer_set_kind(importer, "bert", slice_of("default")) &&
           meta_set_bool(importer->meta, LOWER_CASE_KEY, rules_have(rules, RULE_LOWER_CASE),
                         importer->error) &&
           meta_set_bool(importer->meta, STRIP_ACCENTS_KEY, strips, importer->error);
}

static bool import_space_marked(const struct importer *importer) {
    const struct rules *rules = &importer->rules;
    if (!has_rule(rules, RULE_REPLACE, " ", SPACE_MARK))
        return FAIL(importer->error, "this model is supported only with a rule that turns spaces "
                                     "into " SPACE_MARK ", or as BPE with a ByteLevel one");
    const char *type = json_member_string(importer->config, "model_type");
    const char *kind =
        type && slice_starts_with(slice_of(type), slice_of("gemma4")) ? "gemma4" : "llama";
    bool trims = has_rule(rules, RULE_SPLIT, SPACE_PATTERN, NULL) ||
                 has_rule(rules, RULE_REPLACE, " {2,}", NULL);
    return importer_set_kind(importer, rules->algorithm == ALGORITHM_UNIGRAM ? "t5" : kind,
                             slice_of("default")) &&
           importer_set_spacing(importer, rules_have(rules, RULE_PREPEND), trims);
}

bool import_rules(const struct importer *importer) {
    const struct rules *rules = &importer->rules;
    if (rules->charsmap_node && !import_charsmap(importer, rules->charsmap_node))
        return false;
    if (rules_have(rules, RULE_SPELL_BYTES))
        return import_byte_level(importer);
    return rules->algorithm == ALGORITHM_WORDPIECE ? import_wordpiece(importer)
                                                   : import_space_marked(importer);
}
