/* The tokens that have a role, or that are found in text by name. */
#include "base/c_locale.h"
#include "tokenizer/load/loader.h"
#include "tokenizer/tokenizer.h"

/* What tokenizer.ggml.model implies where other keys are absent. */
static const struct implied_tokens {
    quern_token bos, eos, unk;
    bool add_bos, add_eos;
} implied[] = {
    [ALGORITHM_MERGES] = {.bos = QUERN_NO_TOKEN, .eos = QUERN_NO_TOKEN, .unk = QUERN_NO_TOKEN},
    [ALGORITHM_SCORES] = {.bos = 1, .eos = 2, .unk = 0, .add_bos = true},
    [ALGORITHM_WORDPIECE] = {.bos = 101, .eos = 102, .unk = 100, .add_bos = true, .add_eos = true},
    [ALGORITHM_UNIGRAM] = {.bos = QUERN_NO_TOKEN, .eos = 1, .unk = 2, .add_eos = true}};

static bool check_id(const struct loader *loader, const char *key, int64_t id) {
    int32_t count = loader->tokenizer->vocabulary.count;
    return (id >= 0 && id < count) ||
           FAIL(loader->error, "%s names token %lld, but the vocabulary has %d tokens", key,
                (long long)id, count);
}

/* `usual` is the id if the key is absent from a file that another program wrote. */
static bool load_id(const struct loader *loader, const char *key, quern_token usual,
                    quern_token *token) {
    bool is_implied =
        !loader->tokenizer->stored_json && usual < loader->tokenizer->vocabulary.count;
    int64_t id = is_implied ? usual : QUERN_NO_TOKEN;
    if (!meta_get_int(loader->meta, key, &id, loader->error))
        return false;
    bool is_none = id == QUERN_NO_TOKEN || id == UINT32_MAX;
    *token = is_none ? QUERN_NO_TOKEN : (quern_token)id;
    return is_none || check_id(loader, key, id);
}

/* Other programs' files always wrap a text as BERT does, whatever they say of BOS and EOS. */
static bool load_bert_markers(const struct loader *loader) {
    quern_tokenizer *tokenizer = loader->tokenizer;
    tokenizer->add_bos = tokenizer->add_eos = true;
    return load_id(loader, "tokenizer.ggml.cls_token_id", tokenizer->bos, &tokenizer->bos) &&
           load_id(loader, SEPARATOR_KEY, tokenizer->eos, &tokenizer->eos);
}

static bool load_bos_and_eos(const struct loader *loader) {
    quern_tokenizer *tokenizer = loader->tokenizer;
    const struct implied_tokens *usual = &implied[loader->algorithm];
    tokenizer->add_bos = usual->add_bos || tokenizer->spec.bos == BOS_BY_DEFAULT;
    tokenizer->add_eos = usual->add_eos;
    bool ok = load_id(loader, "tokenizer.ggml.bos_token_id", usual->bos, &tokenizer->bos) &&
              load_id(loader, "tokenizer.ggml.eos_token_id", usual->eos, &tokenizer->eos) &&
              meta_get_bool(loader->meta, "tokenizer.ggml.add_bos_token", &tokenizer->add_bos,
                            loader->error) &&
              meta_get_bool(loader->meta, "tokenizer.ggml.add_eos_token", &tokenizer->add_eos,
                            loader->error) &&
              (loader->algorithm != ALGORITHM_WORDPIECE || loader->stored_model ||
               load_bert_markers(loader));
    tokenizer->add_bos |= tokenizer->spec.bos == BOS_ALWAYS;
    tokenizer->add_bos &= tokenizer->bos != QUERN_NO_TOKEN;
    tokenizer->add_eos &= tokenizer->eos != QUERN_NO_TOKEN;
    return ok;
}

static bool load_unknown(const struct loader *loader, quern_token *unknown) {
    if (!load_id(loader, "tokenizer.ggml.unknown_token_id", implied[loader->algorithm].unk,
                 unknown))
        return false;
    /* Files often name an unknown token that their BPE never uses. */
    const struct tokenizer_spec *spec = &loader->tokenizer->spec;
    if (spec->drop_unknown || (spec->algorithm == ALGORITHM_MERGES && loader->stored_model &&
                               !json_member_string(loader->stored_model, "unk_token")))
        *unknown = QUERN_NO_TOKEN;
    return true;
}

static bool load_templates(const struct loader *loader) {
    quern_tokenizer *tokenizer = loader->tokenizer;
    struct post_processor stored;
    quern_token separator;
    bool is_bert = tokenizer->spec.algorithm == ALGORITHM_WORDPIECE;
    int64_t type_count = 2;
    bool add_separator = tokenizer->add_bos && tokenizer->add_eos; /* as RoBERTa does */
    if (!post_processor_from_json(tokenizer->stored_json, (size_t)tokenizer->vocabulary.count,
                                  &stored, loader->error) ||
        !meta_get_int(loader->meta, TYPE_COUNT_KEY, &type_count, loader->error) ||
        !load_id(loader, SEPARATOR_KEY, QUERN_NO_TOKEN, &separator) ||
        !meta_get_bool(loader->meta, "tokenizer.ggml.add_sep_token", &add_separator, loader->error))
        return false;
    bool starts_with_two = stored.single.count > 2 && stored.single.items[2] == FIRST_TEXT;
    tokenizer->after_bos = starts_with_two ? stored.single.items[1] : QUERN_NO_TOKEN;
    tokenizer->pair =
        stored.pair.count
            ? stored.pair
            : pair_template(tokenizer->add_bos ? tokenizer->bos : QUERN_NO_TOKEN,
                            tokenizer->add_eos ? tokenizer->eos : QUERN_NO_TOKEN,
                            add_separator && !is_bert ? separator : QUERN_NO_TOKEN, is_bert);
    if (type_count < 2)
        tokenizer->pair.second_type = tokenizer->pair.count;
    return true;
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
        json_member(loader->tokenizer->stored_json, "added_tokens", json_type_array);
    for (size_t i = 0; list && i < json_object_array_length(list); i++) {
        json_object *entry = json_object_array_get_idx(list, i);
        json_object *number = json_member(entry, "id", json_type_int);
        int64_t id = number ? json_object_get_int64(number) : QUERN_NO_TOKEN;
        if (!check_id(loader, TOKENIZER_JSON_KEY, id) ||
            !add_token(loader->tokenizer, (quern_token)id, entry, loader->error))
            return false;
        is_listed[id] = true;
    }
    return true;
}

/* GGUF has no keys for the white space that a token swallows, so llama.cpp goes by names. */
struct stripping {
    const char *mask; /* the token that swallows what is before it, or NULL */
    bool after_markers;
};

static bool load_stripping(const struct loader *loader, struct stripping *stripping) {
    static const char *const masked[] = {"jina-v2-de", "jina-v2-es",     "jina-v2-code",
                                         "mmbert",     "nomic-bert-moe", "jina-bert-v3"};
    const char *name = "";
    *stripping = (struct stripping){0};
    if (loader->tokenizer->stored_json)
        return true;
    for (size_t i = 0; i < COUNT_OF(masked); i++)
        if (contains_in_any_case(loader->pretokenizer, masked[i]) ||
            contains_in_any_case(loader->architecture, masked[i]))
            stripping->mask = "<mask>";
    if (!meta_get_string(loader->meta, "general.name", &name, loader->error))
        return false;
    stripping->after_markers = !stripping->mask && (contains_in_any_case(name, "phi-3") ||
                                                    contains_in_any_case(name, "phi3"));
    if (!stripping->mask && contains_in_any_case(name, "modern-bert"))
        stripping->mask = "[MASK]";
    return true;
}

static bool add_typed_token(const struct loader *loader, quern_token id,
                            struct stripping stripping) {
    quern_tokenizer *tokenizer = loader->tokenizer;
    const struct vocabulary *vocabulary = &tokenizer->vocabulary;
    struct slice name = string_at(&vocabulary->spellings, id);
    struct added_token token = {.token = id,
                                .control = vocabulary_is_control(vocabulary, id) ||
                                           is_marker_in_text(loader, id),
                                .strips_ascii = true};
    if (!token.control && vocabulary->types[id] != TOKEN_USER_DEFINED)
        return true;
    /* Those of a tokenizer.model are spelled as normalized text is, and do not split the text. */
    if (!token.control && tokenizer->stored_json)
        return added_tokens_add(&tokenizer->normalized_tokens, token, name, loader->error);
    token.lstrip = stripping.mask && strcmp(name.data, stripping.mask) == 0;
    token.rstrip = stripping.after_markers && strcmp(name.data, "<unk>") != 0 &&
                   strcmp(name.data, "<s>") != 0 && strcmp(name.data, "<|endoftext|>") != 0;
    return added_tokens_add(&tokenizer->raw_tokens, token, name, loader->error);
}

static bool load_added_tokens(const struct loader *loader) {
    quern_tokenizer *tokenizer = loader->tokenizer;
    struct stripping stripping;
    bool *is_listed = mem_alloc((size_t)tokenizer->vocabulary.count, sizeof(bool), loader->error);
    bool ok =
        is_listed && add_listed_tokens(loader, is_listed) && load_stripping(loader, &stripping);
    for (quern_token id = 0; ok && !loader->stored_model && id < tokenizer->vocabulary.count; id++)
        ok = is_listed[id] || add_typed_token(loader, id, stripping);
    free(is_listed);
    added_tokens_sort(&tokenizer->raw_tokens);
    added_tokens_sort(&tokenizer->normalized_tokens);
    return ok;
}

bool load_special_tokens(const struct loader *loader) {
    return load_bos_and_eos(loader) && load_templates(loader) && load_markers(loader) &&
           load_added_tokens(loader) && load_unknown(loader, &loader->tokenizer->model.unknown);
}
