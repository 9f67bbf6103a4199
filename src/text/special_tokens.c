/* The tokens that have a role, or that are found in text by name. */
#include "text/loader.h"
#include "text/tokenizer.h"

static bool check_id(const struct loader *loader, const char *key, int64_t id) {
    int32_t count = loader->tokenizer->vocabulary.count;
    return (id >= 0 && id < count) ||
           FAIL(loader->error, "%s names token %lld, but the vocabulary has %d tokens", key,
                (long long)id, count);
}

bool load_id(const struct loader *loader, const char *key, quern_token usual, quern_token *token) {
    bool is_implied =
        !loader->tokenizer->stored_rules && usual < loader->tokenizer->vocabulary.count;
    int64_t id = is_implied ? usual : QUERN_NO_TOKEN;
    if (!meta_get_int(loader->meta, key, &id, loader->error))
        return false;
    bool is_none = id == QUERN_NO_TOKEN || id == UINT32_MAX;
    *token = is_none ? QUERN_NO_TOKEN : (quern_token)id;
    return is_none || check_id(loader, key, id);
}

/* Other programs' files always frame a text as BERT does, whatever they say of BOS and EOS. */
static bool load_bert_markers(const struct loader *loader) {
    quern_tokenizer *tokenizer = loader->tokenizer;
    tokenizer->add_bos = tokenizer->add_eos = true;
    return load_id(loader, "tokenizer.ggml.cls_token_id", tokenizer->bos, &tokenizer->bos) &&
           load_id(loader, SEPARATOR_KEY, tokenizer->eos, &tokenizer->eos);
}

static bool load_bos_and_eos(const struct loader *loader) {
    quern_tokenizer *tokenizer = loader->tokenizer;
    const struct tokenizer_kind *kind = loader->kind;
    /* Llama 3 and Tekken need BOS, and have files from before the key. */
    tokenizer->add_bos = kind->add_bos || tokenizer->rules.ignore_merges;
    tokenizer->add_eos = kind->add_eos;
    bool ok = load_id(loader, "tokenizer.ggml.bos_token_id", kind->bos, &tokenizer->bos) &&
              load_id(loader, "tokenizer.ggml.eos_token_id", kind->eos, &tokenizer->eos) &&
              meta_get_bool(loader->meta, "tokenizer.ggml.add_bos_token", &tokenizer->add_bos,
                            loader->error) &&
              meta_get_bool(loader->meta, "tokenizer.ggml.add_eos_token", &tokenizer->add_eos,
                            loader->error) &&
              (kind->algorithm != ALGORITHM_WORDPIECE || loader->stored_model ||
               load_bert_markers(loader));
    /* Gemma 4 needs BOS, though its first files say that it does not. */
    tokenizer->add_bos |= strcmp(kind->name, "gemma4") == 0;
    tokenizer->add_bos &= tokenizer->bos != QUERN_NO_TOKEN;
    tokenizer->add_eos &= tokenizer->eos != QUERN_NO_TOKEN;
    return ok;
}

static bool load_pair(const struct loader *loader) {
    quern_tokenizer *tokenizer = loader->tokenizer;
    struct frames stored;
    quern_token separator;
    bool is_bert = tokenizer->rules.algorithm == ALGORITHM_WORDPIECE;
    int64_t type_count = 2;
    bool add_separator = tokenizer->add_bos && tokenizer->add_eos; /* as RoBERTa does */
    if (!frames_from_json(tokenizer->stored_rules, (size_t)tokenizer->vocabulary.count, &stored,
                          loader->error) ||
        !meta_get_int(loader->meta, TYPE_COUNT_KEY, &type_count, loader->error) ||
        !load_id(loader, SEPARATOR_KEY, QUERN_NO_TOKEN, &separator) ||
        !meta_get_bool(loader->meta, "tokenizer.ggml.add_sep_token", &add_separator, loader->error))
        return false;
    tokenizer->pair =
        stored.pair.count
            ? stored.pair
            : frame_of_pair(tokenizer->add_bos ? tokenizer->bos : QUERN_NO_TOKEN,
                            tokenizer->add_eos ? tokenizer->eos : QUERN_NO_TOKEN,
                            add_separator && !is_bert ? separator : QUERN_NO_TOKEN, is_bert);
    if (type_count < 2)
        tokenizer->pair.second_type = tokenizer->pair.count;
    return true;
}

/* Finds a marker of turns, and makes it a control token, which some converters failed to do. A
 * name such as <eos> may be ordinary text, though, if the vocabulary says that it is, and Gemma
 * adds </s> as a tag of HTML. */
static quern_token claim_marker(struct vocabulary *vocabulary, const char *name) {
    quern_token token = vocabulary_find(vocabulary, slice_of(name));
    if (token == QUERN_NO_TOKEN || (vocabulary->types[token] == TOKEN_NORMAL && name[1] != '|'))
        return QUERN_NO_TOKEN;
    if (name[1] == '/' && !vocabulary_is_control(vocabulary, token))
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
        "<|im_end|>",    "<|eot_id|>",    "<|eom_id|>",       "<|end_of_text|>",
        "<|endoftext|>", "<|return|>",    "<|call|>",         "</s>",
        "<eos>",         "<end_of_turn>", "<turn|>",          "<|end_of_turn|>",
        "<|EOT|>",       "<EOT>",         "<|tool_response>", "<｜end▁of▁sentence｜>"};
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

/* An id outside the vocabulary is passed over, since it cannot be generated anyway. */
static bool load_suppressed(const struct loader *loader) {
    quern_tokenizer *tokenizer = loader->tokenizer;
    const struct meta_entry *listed = NULL;
    bool ok = meta_get_array(loader->meta, SUPPRESS_TOKENS_KEY, META_I32, &listed, loader->error);
    for (size_t i = 0; ok && listed && i < listed->count; i++) {
        quern_token token = ((const int32_t *)listed->values)[i];
        ok = token < 0 || token >= tokenizer->vocabulary.count ||
             token_list_add(&tokenizer->suppressed, token, loader->error);
    }
    return ok;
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
    const char *content = json_member_string(flags, "content"); /* WordPiece respells it */
    struct slice name =
        content ? slice_of(content) : string_at(&tokenizer->vocabulary.spellings, id);
    return added_tokens_add(&tokenizer->raw_tokens, token, name, error) &&
           (!token.normalized || add_normalized_token(tokenizer, token, name, error));
}

static bool add_listed_tokens(const struct loader *loader, bool *is_listed) {
    json_object *list =
        json_member(loader->tokenizer->stored_rules, "added_tokens", json_type_array);
    for (size_t i = 0; list && i < json_object_array_length(list); i++) {
        json_object *entry = json_object_array_get_idx(list, i);
        json_object *number = json_member(entry, "id", json_type_int);
        int64_t id = number ? json_object_get_int64(number) : QUERN_NO_TOKEN;
        if (!check_id(loader, TOKENIZER_RULES_KEY, id) ||
            !add_token(loader->tokenizer, (quern_token)id, entry, loader->error))
            return false;
        is_listed[id] = true;
    }
    return true;
}

static bool add_typed_token(const struct loader *loader, quern_token id) {
    quern_tokenizer *tokenizer = loader->tokenizer;
    const struct vocabulary *vocabulary = &tokenizer->vocabulary;
    bool is_user_defined = vocabulary->types[id] == TOKEN_USER_DEFINED;
    /* Those of a tokenizer.model are spelled as normalized text is, and do not part the text. */
    if (is_user_defined && tokenizer->stored_rules)
        return added_tokens_add(&tokenizer->normalized_tokens, (struct added_token){.token = id},
                                string_at(&vocabulary->spellings, id), loader->error);
    return !(is_user_defined || vocabulary_is_control(vocabulary, id)) ||
           add_token(tokenizer, id, NULL, loader->error);
}

static bool load_added_tokens(const struct loader *loader) {
    quern_tokenizer *tokenizer = loader->tokenizer;
    bool *is_listed = mem_alloc((size_t)tokenizer->vocabulary.count, sizeof(bool), loader->error);
    bool ok = is_listed && add_listed_tokens(loader, is_listed);
    for (quern_token id = 0; ok && !loader->stored_model && id < tokenizer->vocabulary.count; id++)
        ok = is_listed[id] || add_typed_token(loader, id);
    free(is_listed);
    added_tokens_sort(&tokenizer->raw_tokens);
    added_tokens_sort(&tokenizer->normalized_tokens);
    return ok;
}

bool load_special_tokens(const struct loader *loader) {
    return load_bos_and_eos(loader) && load_pair(loader) && load_reply_ends(loader) &&
           load_suppressed(loader) && load_added_tokens(loader);
}
