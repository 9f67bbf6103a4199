/* End-of-generation tokens and suppressed ones, by the file's ids and by llama.cpp's names. */
#include "tokenizer/load/loader.h"
#include "tokenizer/tokenizer.h"

#define HTML_TAG "</s>" /* in the vocabularies of Gemma and Qwen, and elsewhere EOS */

static const char *const end_names[] = {"<|im_end|>",
                                        "<|eot_id|>",
                                        "<|eom_id|>",
                                        "<|end_of_text|>",
                                        "<|endoftext|>",
                                        "<|return|>",
                                        "<|call|>",
                                        "<|calls|>",
                                        "<|flush|>",
                                        "<|end|>",
                                        "<|eot|>",
                                        "<|ifm|im_end|>",
                                        "<eos>",
                                        "<end_of_turn>",
                                        "<end_of_utterance>",
                                        "<turn|>",
                                        "<|tool_response>",
                                        "<EOT>",
                                        "_<EOT>",
                                        "[EOT]",
                                        "[EOS]",
                                        "[e~[",
                                        "<｜end▁of▁sentence｜>"};

static const char *const header_names[] = {"<|im_start|>", "<|start|>", "<|channel|>",
                                           "<|message|>", "<|constrain|>"};

/* In the order of their roles. A name counts only in a file that lacks the key. */
static const struct infill_marker {
    const char *key, *older_key;
    bool ends_reply;
    const char *names[10];
} infill_markers[INFILL_ROLES] = {
    {.key = "tokenizer.ggml.fim_pre_token_id",
     .older_key = "tokenizer.ggml.prefix_token_id",
     .names = {"<|fim_prefix|>", "<fim-prefix>", "<fim_prefix>", "<｜fim▁begin｜>", "▁<PRE>",
               "<PRE>", "<|code_prefix|>", "<|prefix|>"}},
    {.key = "tokenizer.ggml.fim_suf_token_id",
     .older_key = "tokenizer.ggml.suffix_token_id",
     .names = {"<|fim_suffix|>", "<fim-suffix>", "<fim_suffix>", "<｜fim▁hole｜>", "▁<SUF>",
               "<SUF>", "<|code_suffix|>", "<|suffix|>"}},
    {.key = "tokenizer.ggml.fim_mid_token_id",
     .older_key = "tokenizer.ggml.middle_token_id",
     .names = {"<|fim_middle|>", "<fim-middle>", "<fim_middle>", "<｜fim▁end｜>", "▁<MID>", "<MID>",
               "<|code_middle|>", "<|middle|>"}},
    {.key = "tokenizer.ggml.fim_pad_token_id",
     .ends_reply = true,
     .names = {"<|fim_pad|>", "<fim-pad>", "<fim_pad>", "<PAD>", "[PAD]"}},
    {.key = "tokenizer.ggml.fim_rep_token_id",
     .ends_reply = true,
     .names = {"<|fim_repo|>", "<|repo_name|>", "<fim-repo>", "<REPO>", "<reponame>"}},
    {.key = "tokenizer.ggml.fim_sep_token_id", .ends_reply = true, .names = {"<|file_sep|>"}},
};

bool is_named_end(struct slice name) {
    for (size_t i = 0; i < COUNT_OF(end_names); i++)
        if (slice_equals(name, slice_of(end_names[i])))
            return true;
    return false;
}

static quern_token find(const struct loader *loader, const char *name) {
    return vocabulary_find(&loader->tokenizer->vocabulary, slice_of(name));
}

static bool has(const struct loader *loader, const char *name) {
    return find(loader, name) != QUERN_NO_TOKEN;
}

/* Makes a marker a control token, which some converters failed to do. A folder's types are sure,
 * though, so there a name such as <eos> may be ordinary text. */
static quern_token claim(const struct loader *loader, const char *name) {
    uint8_t *types = loader->tokenizer->vocabulary.types;
    quern_token token = find(loader, name);
    if (token == QUERN_NO_TOKEN ||
        (loader->tokenizer->stored_json && types[token] == TOKEN_NORMAL && name[1] != '|'))
        return QUERN_NO_TOKEN;
    types[token] = TOKEN_CONTROL;
    return token;
}

/* An id outside the vocabulary is passed over, since it cannot be generated anyway. */
static bool add_id(const struct loader *loader, int64_t id, struct token_list *list) {
    return id < 0 || id >= loader->tokenizer->vocabulary.count ||
           token_list_add(list, (quern_token)id, loader->error);
}

static bool add_listed_ids(const struct loader *loader, const char *key, struct token_list *list) {
    const struct meta_entry *ids = meta_find(loader->meta, key);
    enum meta_type type = ids && ids->type == META_U32 ? META_U32 : META_I32;
    bool ok = meta_get_array(loader->meta, key, type, &ids, loader->error);
    for (size_t i = 0; ok && ids && i < ids->count; i++)
        ok = add_id(loader, meta_entry_int(ids, i), list);
    return ok;
}

static bool add_keyed_id(const struct loader *loader, const char *key, struct token_list *list) {
    int64_t id = QUERN_NO_TOKEN;
    return meta_get_int(loader->meta, key, &id, loader->error) && add_id(loader, id, list);
}

static bool load_infill_marker(const struct loader *loader, enum infill_role role,
                               struct token_list *ends) {
    const struct infill_marker *marker = &infill_markers[role];
    const char *key = marker->older_key && !meta_find(loader->meta, marker->key) ? marker->older_key
                                                                                 : marker->key;
    int64_t id = QUERN_NO_TOKEN;
    if (!meta_get_int(loader->meta, key, &id, loader->error))
        return false;
    for (size_t i = 0; !meta_find(loader->meta, key) && marker->names[i] && id < 0; i++)
        id = claim(loader, marker->names[i]);
    bool is_token = id >= 0 && id < loader->tokenizer->vocabulary.count;
    loader->tokenizer->infill_markers[role] = is_token ? (quern_token)id : QUERN_NO_TOKEN;
    return !marker->ends_reply || add_id(loader, id, ends);
}

static bool add_named_ends(const struct loader *loader, struct token_list *ends) {
    bool ok = true;
    for (size_t i = 0; ok && i < COUNT_OF(end_names); i++)
        ok = add_id(loader, claim(loader, end_names[i]), ends);
    for (enum infill_role role = 0; ok && role < INFILL_ROLES; role++)
        ok = load_infill_marker(loader, role, ends);
    if (strcmp(loader->pretokenizer, "flint") == 0)
        ok = ok && add_id(loader, claim(loader, "<|user|>"), ends) &&
             add_id(loader, claim(loader, "<|observation|>"), ends);
    return ok;
}

static bool has_html_tag(const struct loader *loader) {
    return has(loader, "<|tool_response>") || has(loader, "<rfl:parameter name=\"");
}

/* llama.cpp also ends Gemma 3's and Qwen's replies at the tag, which cuts HTML short. */
static bool load_html_tag(const struct loader *loader, struct token_list *ends) {
    struct vocabulary *vocabulary = &loader->tokenizer->vocabulary;
    bool is_foreign = !loader->tokenizer->stored_json;
    quern_token token = find(loader, HTML_TAG);
    if (token == QUERN_NO_TOKEN || token == loader->tokenizer->eos)
        return true;
    if (has_html_tag(loader)) {
        if (is_foreign)
            vocabulary->types[token] = TOKEN_NORMAL;
        return true;
    }
    if (is_foreign && vocabulary->types[token] == TOKEN_USER_DEFINED &&
        !has(loader, "<end_of_turn>"))
        vocabulary->types[token] = TOKEN_CONTROL; /* as Phi-3's is meant */
    return !vocabulary_is_control(vocabulary, token) || add_id(loader, token, ends);
}

bool is_marker_in_text(const struct loader *loader, quern_token token) {
    const quern_tokenizer *tokenizer = loader->tokenizer;
    return !tokenizer->stored_json && tokenizer->vocabulary.types[token] == TOKEN_NORMAL &&
           slice_equals(string_at(&tokenizer->vocabulary.spellings, token), slice_of(HTML_TAG)) &&
           !has_html_tag(loader);
}

/* In the Harmony format and in Solar's, <|end|> only separates the messages of one reply. */
static void remove_message_end(const struct loader *loader, struct token_list *ends) {
    if (!(has(loader, "<|call|>") || has(loader, "<|calls|>")) ||
        !(has(loader, "<|return|>") || has(loader, "<|flush|>")))
        return;
    quern_token message_end = find(loader, "<|end|>");
    size_t kept = 0;
    for (size_t i = 0; i < ends->count; i++)
        if (ends->items[i] != message_end)
            ends->items[kept++] = ends->items[i];
    ends->count = kept;
}

bool load_markers(const struct loader *loader) {
    quern_tokenizer *tokenizer = loader->tokenizer;
    struct token_list *ends = &tokenizer->reply_ends;
    for (size_t i = 0; i < COUNT_OF(header_names); i++)
        claim(loader, header_names[i]);
    bool ok = add_id(loader, tokenizer->eos, ends) &&
              add_keyed_id(loader, "tokenizer.ggml.eot_token_id", ends) &&
              add_keyed_id(loader, "tokenizer.ggml.eom_token_id", ends) &&
              add_listed_ids(loader, "tokenizer.ggml.eos_token_ids", ends) && /* Ollama's */
              add_listed_ids(loader, TOKENIZER_REPLY_ENDS_KEY, ends) &&
              add_named_ends(loader, ends) && load_html_tag(loader, ends) &&
              add_listed_ids(loader, SUPPRESS_TOKENS_KEY, &tokenizer->suppressed);
    remove_message_end(loader, ends);
    return ok;
}
