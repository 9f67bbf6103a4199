/* Builds a tokenizer from GGUF's keys. */
#include "text/tokenizer.h"

#include "text/loader.h"

#define NONE QUERN_NO_TOKEN

static const struct tokenizer_kind kinds[] = {
    {"gpt2", ALGORITHM_MERGES, NONE, NONE, NONE, .byte_level = true},
    {"llama", ALGORITHM_SCORES, 1, 2, 0, .add_bos = true, .add_space_prefix = true},
    {"gemma4", ALGORITHM_MERGES, NONE, NONE, NONE, .add_bos = true},
    {"bert", ALGORITHM_WORDPIECE, 101, 102, 100, .add_bos = true, .add_eos = true},
    {"t5", ALGORITHM_UNIGRAM, NONE, 1, 2, .add_eos = true},
};

static bool load_kind(struct loader *loader) {
    const char *name = NULL;
    if (!meta_get_string(loader->meta, "tokenizer.ggml.model", &name, loader->error))
        return false;
    if (!name)
        return FAIL(loader->error, "there is no tokenizer: tokenizer.ggml.model is missing");
    for (loader->kind = kinds; loader->kind < kinds + COUNT_OF(kinds); loader->kind++)
        if (strcmp(loader->kind->name, name) == 0)
            return true;
    return FAIL(loader->error,
                "the tokenizer \"%s\" (tokenizer.ggml.model) is not supported, only gpt2, llama, "
                "gemma4, bert and t5",
                name);
}

/* Rules */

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

static bool load_named_rules(struct loader *loader) {
    if (!loader->pretokenizer &&
        !meta_get_string(loader->meta, "tokenizer.ggml.pre", &loader->pretokenizer, loader->error))
        return false;
    if (!loader->pretokenizer || !*loader->pretokenizer) {
        loader->pretokenizer = "default";
        report_warning(loader->reporter,
                       "the file names no pre-tokenizer, so text may be split differently from "
                       "the model's training; choose one with --pretokenizer NAME");
    }
    return rules_from_name(loader->pretokenizer, &loader->tokenizer->rules, loader->error);
}

static bool load_bert_rules(const struct loader *loader, struct rules *rules) {
    struct bert_normalizer settings = {.clean = true, .space_ideographs = true, .lower_case = true};
    if (!meta_get_bool(loader->meta, LOWER_CASE_KEY, &settings.lower_case, loader->error))
        return false;
    settings.strip_accents = settings.lower_case;
    bool ok =
        meta_get_bool(loader->meta, STRIP_ACCENTS_KEY, &settings.strip_accents, loader->error) &&
        rules_add_bert_normalizer(rules, settings, loader->error);
    rules->normalizer_count = rules->count;
    rules->longest_word = USUAL_LONGEST_WORD;
    return ok && rules_add_bert_splits(rules, loader->error);
}

static bool load_sentencepiece_rules(const struct loader *loader, struct rules *rules) {
    bool add_prefix = loader->kind->add_space_prefix, trim = false;
    if (!meta_get_bool(loader->meta, SPACE_PREFIX_KEY, &add_prefix, loader->error) ||
        !meta_get_bool(loader->meta, TRIM_SPACES_KEY, &trim, loader->error))
        return false;
    struct rule *rule = rules->items;
    if (loader->tokenizer->charsmap.bytes)
        *rule++ = (struct rule){.kind = RULE_CHARSMAP};
    if (trim)
        *rule++ = (struct rule){.kind = RULE_TRIM_SPACES};
    if (add_prefix)
        *rule++ = (struct rule){RULE_PREPEND, .text = SPACE_MARK};
    *rule++ = (struct rule){RULE_REPLACE, .pattern = " ", .literal = true, .text = SPACE_MARK};
    rules->count = rules->normalizer_count = (size_t)(rule - rules->items);
    rules->byte_fallback = rules->fuse_unknown = true;
    rules->whole_line_ends = rules->algorithm == ALGORITHM_MERGES; /* Gemma 4 */
    return !rules->whole_line_ends ||
           rules_add(rules, (struct rule){RULE_SPLIT, .pattern = "\\n+"}, loader->error);
}

static bool load_rules(struct loader *loader) {
    if (!charsmap_load(&loader->tokenizer->charsmap, loader->meta, loader->error) ||
        !load_stored_rules(loader))
        return false;
    if (loader->kind->byte_level)
        return (loader->stored_model && !loader->pretokenizer) || load_named_rules(loader);
    if (loader->pretokenizer)
        report_warning(loader->reporter, "only byte-level BPE has a use for --pretokenizer");
    if (loader->stored_model)
        return true;
    struct rules *rules = &loader->tokenizer->rules;
    rules->algorithm = loader->kind->algorithm;
    return rules->algorithm == ALGORITHM_WORDPIECE ? load_bert_rules(loader, rules)
                                                   : load_sentencepiece_rules(loader, rules);
}

static bool compile_patterns(quern_tokenizer *tokenizer, quern_error *error) {
    for (size_t i = 0; i < tokenizer->rules.count; i++) {
        const struct rule *rule = &tokenizer->rules.items[i];
        if (rule->pattern &&
            !(tokenizer->patterns[i] = pattern_compile(rule->pattern, rule->literal, error)))
            return false;
    }
    return true;
}

/* The whole */

static bool load_unknown(const struct loader *loader, quern_token *unknown) {
    if (!load_id(loader, "tokenizer.ggml.unknown_token_id", loader->kind->unknown, unknown))
        return false;
    /* Files often name an unknown token that their BPE never uses. */
    if (loader->tokenizer->rules.algorithm == ALGORITHM_MERGES &&
        (loader->stored_model ? !json_member_string(loader->stored_model, "unk_token")
                              : loader->kind->byte_level))
        *unknown = QUERN_NO_TOKEN;
    return true;
}

/* Only a tokenizer.model leaves stored rules that have no model. */
static bool is_from_sentencepiece(const struct loader *loader) {
    return loader->tokenizer->stored_rules && !loader->stored_model;
}

static bool load_algorithm(const struct loader *loader) {
    quern_tokenizer *tokenizer = loader->tokenizer;
    struct vocabulary *vocabulary = &tokenizer->vocabulary;
    const struct rules *rules = &tokenizer->rules;
    quern_token unknown;
    if (!load_unknown(loader, &unknown))
        return false;
    json_object *own_count = json_member(loader->stored_model, "vocab_size", json_type_int);
    if (own_count)
        vocabulary->own_count = json_object_get_int(own_count);
    fallback_init(&tokenizer->fallback, vocabulary, rules, unknown);
    switch (rules->algorithm) {
    case ALGORITHM_WORDPIECE:
        tokenizer->wordpiece = (struct wordpiece){vocabulary, unknown, rules->longest_word};
        return unknown == QUERN_NO_TOKEN ? FAIL(loader->error, "WordPiece needs an unknown token")
                                         : vocabulary_index_prefixes(vocabulary, loader->error);
    case ALGORITHM_UNIGRAM:
        tokenizer->unigram = (struct unigram){vocabulary, &tokenizer->fallback,
                                              .float_totals = is_from_sentencepiece(loader)};
        return vocabulary_index_prefixes(vocabulary, loader->error) &&
               unigram_load(&tokenizer->unigram, loader->meta, loader->error);
    default:
        tokenizer->bpe = (struct bpe){vocabulary, &tokenizer->fallback, .rules = rules};
        return bpe_load(&tokenizer->bpe, loader->meta, loader->reporter, loader->error);
    }
}

static bool load_template(const struct loader *loader, const char *key, char **copy) {
    const char *text = NULL;
    return meta_get_string(loader->meta, key, &text, loader->error) &&
           (!text || !*text || (*copy = mem_copy_string(text, strlen(text), loader->error)));
}

quern_tokenizer *tokenizer_new(const struct metadata *meta, const char *pretokenizer,
                               const quern_reporter *reporter, quern_error *error) {
    quern_tokenizer *tokenizer = mem_alloc(1, sizeof *tokenizer, error);
    struct loader loader = {tokenizer, meta, .pretokenizer = pretokenizer, .reporter = reporter,
                            .error = error};
    if (tokenizer && load_kind(&loader) && load_rules(&loader) &&
        compile_patterns(tokenizer, error) &&
        vocabulary_load(&tokenizer->vocabulary, meta, loader.kind->byte_level, error) &&
        load_special_tokens(&loader) && load_algorithm(&loader) &&
        load_template(&loader, "tokenizer.chat_template", &tokenizer->chat_template) &&
        load_template(&loader, "tokenizer.chat_template.tool_use", &tokenizer->tool_template) &&
        load_template(&loader, "tokenizer.chat_template.rerank", &tokenizer->rerank_template))
        return tokenizer;
    tokenizer_free(tokenizer);
    return NULL;
}

void tokenizer_free(quern_tokenizer *tokenizer) {
    if (!tokenizer)
        return;
    vocabulary_free(&tokenizer->vocabulary);
    bpe_free(&tokenizer->bpe);
    free(tokenizer->unigram.scores);
    free(tokenizer->charsmap.bytes);
    json_object_put(tokenizer->stored_rules);
    for (size_t i = 0; i < MAX_RULES; i++)
        pcre2_code_free(tokenizer->patterns[i]);
    added_tokens_free(&tokenizer->raw_tokens);
    added_tokens_free(&tokenizer->normalized_tokens);
    free(tokenizer->reply_ends.items);
    free(tokenizer->suppressed.items);
    free(tokenizer->trie);
    free(tokenizer->chat_template);
    free(tokenizer->tool_template);
    free(tokenizer->rerank_template);
    free(tokenizer);
}
