/* A GGUF file's rules: those that Quern stored, or else what llama.cpp makes of the keys. */
#include "tokenizer/load/loader.h"
#include "tokenizer/tokenizer.h"

static bool is(const char *name, const char *wanted) {
    return strcmp(name, wanted) == 0;
}

static bool has_token(const struct loader *loader, size_t id, const char *spelling) {
    const struct meta_entry *tokens = meta_find(loader->meta, "tokenizer.ggml.tokens");
    return tokens && tokens->type == META_STRING && id < tokens->count &&
           is(((const struct meta_string *)tokens->values)[id].data, spelling);
}

static bool is_gemma(const struct loader *loader) {
    return starts_with(loader->architecture, "gemma");
}

/* Ollama writes "default" for any pre-tokenizer that it does not know, and mends that by family. */
static const char *implied_pretokenizer(const struct loader *loader) {
    if (is(loader->architecture, "gptoss") || is(loader->architecture, "gpt-oss"))
        return "gpt-4o";
    if (is(loader->architecture, "mistral3"))
        return "tekken";
    if (has_token(loader, 128009, "<|eot_id|>"))
        return "llama-bpe";
    return is_gemma(loader) ? "gemma4" : "default";
}

bool load_names(struct loader *loader) {
    const struct metadata *meta = loader->meta;
    loader->architecture = loader->model = loader->pretokenizer = "";
    if (!meta_get_string(meta, "general.architecture", &loader->architecture, loader->error) ||
        !meta_get_string(meta, "tokenizer.ggml.model", &loader->model, loader->error) ||
        !meta_get_string(meta, "tokenizer.ggml.pre", &loader->pretokenizer, loader->error))
        return false;
    /* Ollama calls Gemma 4's tokenizer "llama", though its scores are only the tokens' ids. */
    if (is(loader->model, "llama") && meta_find(meta, "tokenizer.ggml.merges") &&
        (is(loader->pretokenizer, "gemma4") || is(loader->architecture, "gemma4")))
        loader->model = "gemma4";
    if (is(loader->model, "gemma4"))
        loader->pretokenizer = "gemma4";
    else if (!*loader->pretokenizer || is(loader->pretokenizer, "default"))
        loader->pretokenizer = implied_pretokenizer(loader);
    return *loader->model ||
           FAIL(loader->error, "there is no tokenizer: tokenizer.ggml.model is missing");
}

static bool load_stored_rules(struct loader *loader) {
    quern_tokenizer *tokenizer = loader->tokenizer;
    const char *text = NULL;
    if (!meta_get_string(loader->meta, TOKENIZER_RULES_KEY, &text, loader->error))
        return false;
    if (text && !(tokenizer->stored_rules = json_parse(text, strlen(text), loader->error)))
        return FAIL_IN(loader->error, TOKENIZER_RULES_KEY);
    loader->stored_model = json_member(tokenizer->stored_rules, "model", json_type_object);
    return !loader->stored_model ||
           rules_from_json(tokenizer->stored_rules, &tokenizer->rules, loader->error) ||
           FAIL_IN(loader->error, TOKENIZER_RULES_KEY);
}

static bool load_prepend_scheme(const struct loader *loader, struct rules *rules) {
    const char *scheme = "never";
    if (!meta_get_string(loader->meta, PREPEND_SCHEME_KEY, &scheme, loader->error))
        return false;
    if (is(scheme, "never"))
        return true;
    struct rule rule = {
        .kind = RULE_PREPEND, .text = SPACE_MARK, .if_missing = true, .if_first = true};
    return is(scheme, "first")
               ? rules_add_normalizer(rules, rule, loader->error)
               : FAIL(loader->error,
                      PREPEND_SCHEME_KEY " is \"%s\", and BPE supports only first and never",
                      scheme);
}

static bool load_whitespace_rules(const struct loader *loader, struct rules *rules) {
    bool lower_case = !is(loader->pretokenizer, "whitespace");
    struct rule split = {.kind = RULE_SPLIT, .behavior = SPLIT_REMOVED, .pattern = SPACE_PATTERN};
    return meta_get_bool(loader->meta, LOWER_CASE_KEY, &lower_case, loader->error) &&
           (!lower_case ||
            rules_add_normalizer(rules, (struct rule){.kind = RULE_LOWER_CASE}, loader->error)) &&
           rules_add(rules, split, loader->error);
}

static bool load_named_rules(const struct loader *loader, struct rules *rules) {
    return rules_from_name(loader->pretokenizer, rules, loader->error) &&
           load_prepend_scheme(loader, rules) &&
           (!is(loader->model, "whitespace") || load_whitespace_rules(loader, rules));
}

static bool load_bert_rules(const struct loader *loader, struct rules *rules) {
    struct bert_normalizer settings = {.clean = true, .space_ideographs = true, .lower_case = true};
    if (!meta_get_bool(loader->meta, LOWER_CASE_KEY, &settings.lower_case, loader->error))
        return false;
    settings.strip_accents = settings.lower_case;
    /* Unlike BERT's own rules, llama.cpp's keep every kind of space and take a word of any length.
     * They also strip the vowels of Hindi and Korean as accents, and that we do not follow. */
    struct rule spaces = {.kind = RULE_REPLACE, .pattern = "[^ \\S]", .text = " "};
    bool ok =
        meta_get_bool(loader->meta, STRIP_ACCENTS_KEY, &settings.strip_accents, loader->error) &&
        rules_add(rules, spaces, loader->error) &&
        rules_add_bert_normalizer(rules, settings, loader->error);
    rules->normalizer_count = rules->count;
    rules->longest_word = SIZE_MAX;
    return ok && rules_add_bert_splits(rules, loader->error);
}

static bool load_sentencepiece_rules(const struct loader *loader, struct rules *rules) {
    json_object *stored = loader->tokenizer->stored_rules;
    bool is_unigram = rules->algorithm == ALGORITHM_UNIGRAM, trim = false, nfc = false;
    bool add_prefix = !is_unigram && !is_gemma(loader); /* Ollama's files lack the key */
    if (!meta_get_bool(loader->meta, SPACE_PREFIX_KEY, &add_prefix, loader->error) ||
        !meta_get_bool(loader->meta, TRIM_SPACES_KEY, &trim, loader->error) ||
        !meta_get_bool(loader->meta, NFC_KEY, &nfc, loader->error))
        return false;
    add_prefix |= is_unigram && trim && !stored; /* llama.cpp then marks the start of every word */
    const char *scheme = json_member_string(stored, "prepend_scheme"); /* as Metaspace has it */
    struct rule *rule = rules->items;
    if (nfc && is_unigram)
        *rule++ = (struct rule){.kind = RULE_NORMAL_FORM, .text = "NFC"};
    if (loader->tokenizer->charsmap.bytes)
        *rule++ = (struct rule){.kind = RULE_CHARSMAP};
    if (trim)
        *rule++ = (struct rule){.kind = RULE_TRIM_SPACES};
    *rule++ =
        (struct rule){.kind = RULE_REPLACE, .pattern = " ", .literal = true, .text = SPACE_MARK};
    if (add_prefix)
        *rule++ = (struct rule){.kind = RULE_PREPEND,
                                .text = SPACE_MARK,
                                .if_missing = scheme != NULL,
                                .if_first = scheme && is(scheme, "first")};
    rules->count = rules->normalizer_count = (size_t)(rule - rules->items);
    rules->byte_fallback = rules->fuse_unknown = true;
    return true;
}

bool load_rules(struct loader *loader, const char *chosen) {
    struct rules *rules = &loader->tokenizer->rules;
    if (!charsmap_load(&loader->tokenizer->charsmap, loader->meta, loader->error) ||
        !load_stored_rules(loader))
        return false;
    if (chosen && is(loader->model, "gpt2")) {
        loader->pretokenizer = chosen;
        return load_named_rules(loader, rules);
    }
    if (chosen)
        report_warning(loader->reporter, "only byte-level BPE has a use for --pretokenizer");
    if (loader->stored_model)
        return true;
    rules->algorithm = loader->kind->algorithm;
    if (rules->algorithm == ALGORITHM_WORDPIECE)
        return load_bert_rules(loader, rules);
    if (rules->algorithm != ALGORITHM_MERGES)
        return load_sentencepiece_rules(loader, rules);
    if (is(loader->pretokenizer, "default"))
        report_warning(loader->reporter,
                       "the file names no pre-tokenizer, so text may be split differently from "
                       "the model's training; choose one with --pretokenizer NAME");
    return load_named_rules(loader, rules);
}
