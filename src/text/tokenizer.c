/* Builds a tokenizer from GGUF's keys. */
#include "text/tokenizer.h"

#include "text/encoder.h"

struct loader {
    quern_tokenizer *tokenizer;
    const struct metadata *meta;
    const char *pretokenizer; /* the name that the rules came from, if they did */
    bool byte_level;
    const quern_reporter *reporter;
    quern_error *error;
};

/* Rules */

static bool load_model_kind(struct loader *loader) {
    const char *kind = NULL;
    if (!meta_get_string(loader->meta, "tokenizer.ggml.model", &kind, loader->error))
        return false;
    if (!kind)
        return FAIL(loader->error, "there is no tokenizer: tokenizer.ggml.model is missing");
    loader->byte_level = strcmp(kind, "gpt2") == 0;
    return loader->byte_level || strcmp(kind, "llama") == 0 ||
           FAIL(loader->error,
                "the tokenizer \"%s\" (tokenizer.ggml.model) is not supported, only gpt2 and llama",
                kind);
}

static bool load_stored_rules(struct loader *loader) {
    quern_tokenizer *tokenizer = loader->tokenizer;
    const char *text = NULL;
    if (!meta_get_string(loader->meta, TOKENIZER_RULES_KEY, &text, loader->error))
        return false;
    return !text ||
           ((tokenizer->stored_rules = json_parse(text, strlen(text), loader->error)) &&
            rules_from_json(tokenizer->stored_rules, &tokenizer->rules, loader->error)) ||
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

static bool load_rules(struct loader *loader) {
    if (!load_stored_rules(loader))
        return false;
    bool stored = loader->tokenizer->stored_rules != NULL, add_space_prefix = true;
    if (loader->byte_level)
        return (stored && !loader->pretokenizer) || load_named_rules(loader);
    if (loader->pretokenizer)
        report_warning(loader->reporter,
                       "a SentencePiece vocabulary has no use for --pretokenizer");
    loader->pretokenizer = NULL;
    if (!meta_get_bool(loader->meta, "tokenizer.ggml.add_space_prefix", &add_space_prefix,
                       loader->error))
        return false;
    if (!stored)
        rules_for_sentencepiece(add_space_prefix, &loader->tokenizer->rules);
    return true;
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

/* Special tokens */

static bool check_id(const struct loader *loader, const char *key, int64_t id) {
    int32_t count = loader->tokenizer->vocabulary.count;
    return (id >= 0 && id < count) ||
           FAIL(loader->error, "%s names token %lld, but the vocabulary has %d tokens", key,
                (long long)id, count);
}

/* `usual` is the id that a SentencePiece vocabulary has if the key is absent. */
static bool load_id(const struct loader *loader, const char *key, quern_token usual,
                    quern_token *token) {
    bool is_implied = !loader->byte_level && !loader->tokenizer->stored_rules &&
                      usual < loader->tokenizer->vocabulary.count;
    int64_t id = is_implied ? usual : QUERN_NO_TOKEN;
    if (!meta_get_int(loader->meta, key, &id, loader->error))
        return false;
    bool is_none = id == QUERN_NO_TOKEN || id == UINT32_MAX;
    *token = is_none ? QUERN_NO_TOKEN : (quern_token)id;
    return is_none || check_id(loader, key, id);
}

static bool load_bos_and_eos(const struct loader *loader) {
    quern_tokenizer *tokenizer = loader->tokenizer;
    /* Files from before the key are SentencePiece, Llama 3 or Tekken if they need BOS. */
    tokenizer->add_bos = !loader->byte_level || tokenizer->rules.ignore_merges;
    bool ok = load_id(loader, "tokenizer.ggml.bos_token_id", 1, &tokenizer->bos) &&
              load_id(loader, "tokenizer.ggml.eos_token_id", 2, &tokenizer->eos) &&
              meta_get_bool(loader->meta, "tokenizer.ggml.add_bos_token", &tokenizer->add_bos,
                            loader->error) &&
              meta_get_bool(loader->meta, "tokenizer.ggml.add_eos_token", &tokenizer->add_eos,
                            loader->error);
    tokenizer->add_bos &= tokenizer->bos != QUERN_NO_TOKEN;
    tokenizer->add_eos &= tokenizer->eos != QUERN_NO_TOKEN;
    return ok;
}

static bool load_pair(const struct loader *loader) {
    quern_tokenizer *tokenizer = loader->tokenizer;
    struct frames stored;
    quern_token separator;
    bool add_separator = tokenizer->add_bos && tokenizer->add_eos; /* as RoBERTa does */
    if (!frames_from_json(tokenizer->stored_rules, (size_t)tokenizer->vocabulary.count, &stored,
                          loader->error) ||
        !load_id(loader, SEPARATOR_KEY, QUERN_NO_TOKEN, &separator) ||
        !meta_get_bool(loader->meta, "tokenizer.ggml.add_sep_token", &add_separator, loader->error))
        return false;
    tokenizer->pair = stored.pair.count
                          ? stored.pair
                          : frame_of_pair(tokenizer->add_bos ? tokenizer->bos : QUERN_NO_TOKEN,
                                          tokenizer->add_eos ? tokenizer->eos : QUERN_NO_TOKEN,
                                          add_separator ? separator : QUERN_NO_TOKEN, false);
    return true;
}

/* Finds a marker of turns, and makes it a control token, which some converters failed to do. A
 * name such as </s> may be ordinary text, though, if the vocabulary says that it is. */
static quern_token claim_marker(struct vocabulary *vocabulary, const char *name) {
    quern_token token = vocabulary_find(vocabulary, slice_of(name));
    if (token == QUERN_NO_TOKEN || (vocabulary->types[token] == TOKEN_NORMAL && name[1] != '|'))
        return QUERN_NO_TOKEN;
    vocabulary->types[token] = TOKEN_CONTROL;
    return token;
}

static bool add_reply_end(const struct loader *loader, quern_token token) {
    return token == QUERN_NO_TOKEN ||
           token_list_add(&loader->tokenizer->reply_ends, token, loader->error);
}

static bool load_reply_ends(const struct loader *loader) {
    static const char *const names[] = {
        "<|im_end|>", "<|eot_id|>",      "<|eom_id|>", "<|end_of_text|>", "<|endoftext|>",
        "<|return|>", "<|call|>",        "</s>",       "<eos>",           "<end_of_turn>",
        "<turn|>",    "<|end_of_turn|>", "<|EOT|>",    "<EOT>",           "<｜end▁of▁sentence｜>"};
    struct vocabulary *vocabulary = &loader->tokenizer->vocabulary;
    const struct meta_entry *listed = NULL;
    quern_token eot, eom;
    bool ok =
        load_id(loader, "tokenizer.ggml.eot_token_id", QUERN_NO_TOKEN, &eot) &&
        load_id(loader, "tokenizer.ggml.eom_token_id", QUERN_NO_TOKEN, &eom) &&
        add_reply_end(loader, loader->tokenizer->eos) && add_reply_end(loader, eot) &&
        add_reply_end(loader, eom) &&
        meta_get_array(loader->meta, TOKENIZER_REPLY_ENDS_KEY, META_I32, &listed, loader->error);
    for (size_t i = 0; ok && listed && i < listed->count; i++) {
        quern_token token = ((const int32_t *)listed->values)[i];
        ok = check_id(loader, TOKENIZER_REPLY_ENDS_KEY, token) && add_reply_end(loader, token);
    }
    for (size_t i = 0; ok && i < COUNT_OF(names); i++)
        ok = add_reply_end(loader, claim_marker(vocabulary, names[i]));
    claim_marker(vocabulary, "<|im_start|>");
    /* Where there is a <|return|>, <|end|> only parts the messages of one reply. */
    return ok && (claim_marker(vocabulary, "<|return|>") != QUERN_NO_TOKEN ||
                  add_reply_end(loader, claim_marker(vocabulary, "<|end|>")));
}

/* Added tokens */

static bool add_token(quern_tokenizer *tokenizer, quern_token id, json_object *flags,
                      quern_error *error) {
    struct added_token token = {.token = id,
                                .control = vocabulary_is_control(&tokenizer->vocabulary, id),
                                .normalized = json_flag(flags, "normalized", false),
                                .single_word = json_flag(flags, "single_word", false),
                                .lstrip = json_flag(flags, "lstrip", false),
                                .rstrip = json_flag(flags, "rstrip", false)};
    struct slice name = string_at(&tokenizer->vocabulary.spellings, id);
    return added_tokens_add(&tokenizer->raw_tokens, token, name, error) &&
           (!token.normalized || add_normalized_token(tokenizer, token, name, error));
}

static bool add_listed_tokens(const struct loader *loader, json_object *list) {
    for (size_t i = 0; i < json_object_array_length(list); i++) {
        json_object *entry = json_object_array_get_idx(list, i);
        json_object *number = json_member(entry, "id", json_type_int);
        int64_t id = number ? json_object_get_int64(number) : QUERN_NO_TOKEN;
        if (!check_id(loader, TOKENIZER_RULES_KEY, id) ||
            !add_token(loader->tokenizer, (quern_token)id, entry, loader->error))
            return false;
    }
    return true;
}

static bool add_typed_tokens(quern_tokenizer *tokenizer, quern_error *error) {
    const struct vocabulary *vocabulary = &tokenizer->vocabulary;
    for (quern_token id = 0; id < vocabulary->count; id++)
        if ((vocabulary_is_control(vocabulary, id) ||
             vocabulary->types[id] == TOKEN_USER_DEFINED) &&
            !add_token(tokenizer, id, NULL, error))
            return false;
    return true;
}

static bool load_added_tokens(const struct loader *loader) {
    quern_tokenizer *tokenizer = loader->tokenizer;
    json_object *list = json_member(tokenizer->stored_rules, "added_tokens", json_type_array);
    bool ok = list ? add_listed_tokens(loader, list) : add_typed_tokens(tokenizer, loader->error);
    added_tokens_sort(&tokenizer->raw_tokens);
    added_tokens_sort(&tokenizer->normalized_tokens);
    return ok;
}

/* The whole */

static bool load_bpe(const struct loader *loader) {
    quern_tokenizer *tokenizer = loader->tokenizer;
    quern_token unknown;
    if (!load_id(loader, "tokenizer.ggml.unknown_token_id", 0, &unknown))
        return false;
    /* Byte-level files often name an unknown token that their BPE never uses. */
    json_object *model = json_member(tokenizer->stored_rules, "model", json_type_object);
    if (model ? !json_member_string(model, "unk_token") : loader->byte_level)
        unknown = QUERN_NO_TOKEN;
    bpe_init(&tokenizer->bpe, &tokenizer->vocabulary, &tokenizer->rules, unknown);
    return loader->byte_level || tokenizer->stored_rules
               ? bpe_load_merges(&tokenizer->bpe, loader->meta, loader->reporter, loader->error)
               : bpe_load_scores(&tokenizer->bpe, loader->meta, loader->error);
}

static bool load_template(const struct loader *loader, const char *key, char **copy) {
    const char *text = NULL;
    return meta_get_string(loader->meta, key, &text, loader->error) &&
           (!text || !*text || (*copy = mem_copy_string(text, strlen(text), loader->error)));
}

quern_tokenizer *tokenizer_new(const struct metadata *meta, const char *pretokenizer,
                               const quern_reporter *reporter, quern_error *error) {
    quern_tokenizer *tokenizer = mem_alloc(1, sizeof *tokenizer, error);
    struct loader loader = {tokenizer, meta, pretokenizer, .reporter = reporter, .error = error};
    if (tokenizer && load_model_kind(&loader) && load_rules(&loader) &&
        compile_patterns(tokenizer, error) &&
        vocabulary_load(&tokenizer->vocabulary, meta, loader.byte_level, error) &&
        load_bos_and_eos(&loader) && load_reply_ends(&loader) && load_added_tokens(&loader) &&
        load_bpe(&loader) && load_pair(&loader) &&
        load_template(&loader, "tokenizer.chat_template", &tokenizer->chat_template) &&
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
    json_object_put(tokenizer->stored_rules);
    for (size_t i = 0; i < MAX_RULES; i++)
        pcre2_code_free(tokenizer->patterns[i]);
    added_tokens_free(&tokenizer->raw_tokens);
    added_tokens_free(&tokenizer->normalized_tokens);
    free(tokenizer->reply_ends.items);
    free(tokenizer->chat_template);
    free(tokenizer->rerank_template);
    free(tokenizer);
}
