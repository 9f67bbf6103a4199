/* Special tokens, which Hugging Face spreads over several files. */
#include "tokenizer/import/import.h"

#include "tokenizer/post_processor.h"
#include "tokenizer/tokenizer.h"

static quern_token named_token(const struct importer *importer, enum token_role role) {
    return importer_find(importer, importer_token_name(importer, role));
}

static quern_token unknown_token(const struct importer *importer) {
    json_object *id = json_member(importer->model, "unk_id", json_type_int);
    if (id && (uint64_t)json_object_get_int64(id) < importer->token_count)
        return json_object_get_int(id);
    quern_token token = importer_find(importer, json_member_string(importer->model, "unk_token"));
    return token == QUERN_NO_TOKEN ? named_token(importer, SPECIAL_UNK) : token;
}

/* A config's ids are often a class's defaults, so one outside the vocabulary is passed over. */
static bool add_id(const struct importer *importer, json_object *number, struct token_list *list) {
    uint64_t id = (uint64_t)importer_id_of(number);
    return id >= importer->token_count || token_list_add(list, (quern_token)id, importer->error);
}

/* A config gives an id or a list of them. */
static bool add_ids(const struct importer *importer, json_object *config, const char *key,
                    struct token_list *list) {
    json_object *ids = json_member(config, key, json_type_array);
    bool ok = add_id(importer, json_member(config, key, json_type_int), list);
    for (size_t i = 0; ok && ids && i < json_object_array_length(ids); i++)
        ok = add_id(importer, json_object_array_get_idx(ids, i), list);
    return ok;
}

/* Lists the tokens for a role, the most trusted first. */
static bool list_tokens(const struct importer *importer, quern_token in_template,
                        enum token_role role, const char *id_key, struct token_list *list) {
    quern_token known[] = {in_template, named_token(importer, role)};
    json_object *configs[] = {importer->generation_config, importer->config,
                              json_member(importer->config, "text_config", json_type_object)};
    bool ok = true;
    for (size_t i = 0; ok && i < COUNT_OF(known); i++)
        ok = known[i] == QUERN_NO_TOKEN || token_list_add(list, known[i], importer->error);
    for (size_t i = 0; ok && i < COUNT_OF(configs); i++)
        ok = add_ids(importer, configs[i], id_key, list);
    return ok;
}

static bool set_id(const struct importer *importer, const char *key, quern_token token) {
    return token == QUERN_NO_TOKEN ||
           meta_set_u32(importer->meta, key, (uint32_t)token, importer->error);
}

/* llama.cpp has no list, but two more keys. They go to the last ends that it knows by no name. */
static bool set_keyed_ends(const struct importer *importer, const struct token_list *ends) {
    static const char *const keys[] = {"tokenizer.ggml.eom_token_id",
                                       "tokenizer.ggml.eot_token_id"};
    bool ok = true;
    for (size_t i = ends->count, used = 0; ok && i-- > 1 && used < COUNT_OF(keys);) {
        const struct imported_token *token = &importer->tokens[ends->items[i]];
        if (token->is_added && !is_named_end(token->name))
            ok = set_id(importer, keys[used++], ends->items[i]);
    }
    return ok;
}

/* Keeps the tokens that differ from the first, once each. */
static bool set_other_ends(const struct importer *importer, struct token_list *ends) {
    struct token_list kept = {.items = ends->items};
    for (size_t i = 0; i < ends->count; i++)
        if (!token_list_has(&kept, ends->items[i]))
            kept.items[kept.count++] = ends->items[i];
    return kept.count < 2 || (meta_set_array(importer->meta, TOKENIZER_REPLY_ENDS_KEY, META_I32,
                                             kept.items + 1, kept.count - 1, importer->error) &&
                              set_keyed_ends(importer, &kept));
}

static bool set_suppressed(const struct importer *importer) {
    struct token_list list = {0};
    bool ok = add_ids(importer, importer->generation_config, "suppress_tokens", &list) &&
              (!list.count || meta_set_array(importer->meta, SUPPRESS_TOKENS_KEY, META_I32,
                                             list.items, list.count, importer->error));
    free(list.items);
    return ok;
}

/* As in transformers, the configuration has a say only where there is no tokenizer.json. */
static bool set_adds(const struct importer *importer, const char *key, quern_token in_template,
                     bool usual, const struct token_list *candidates) {
    if (!importer_has(importer, "tokenizer.json"))
        usual = json_flag(importer->tokenizer_config, strrchr(key, '.') + 1, usual);
    bool adds = in_template != QUERN_NO_TOKEN || (candidates->count && usual);
    return meta_set_bool(importer->meta, key, adds, importer->error);
}

static quern_token item_token(const struct token_template *own, size_t index) {
    return index < own->count && own->items[index] >= 0 ? own->items[index] : QUERN_NO_TOKEN;
}

/* llama.cpp separates a pair by EOS, if that is added, and then by SEP, if that is. */
static bool set_separator(const struct importer *importer, const struct token_template *pair,
                          quern_token eos) {
    size_t second = 0;
    while (second < pair->count && pair->items[second] != SECOND_TEXT)
        second++;
    quern_token last = item_token(pair, second - 1);
    bool adds = last != eos || item_token(pair, second - 2) != QUERN_NO_TOKEN;
    return last == QUERN_NO_TOKEN ||
           (set_id(importer, SEPARATOR_KEY, last) &&
            meta_set_bool(importer->meta, "tokenizer.ggml.add_sep_token", adds, importer->error));
}

bool import_special_tokens(const struct importer *importer) {
    struct post_processor processor;
    if (!post_processor_from_json(importer->tokenizer, importer->token_count, &processor,
                                  importer->error))
        return false;
    quern_token before = item_token(&processor.single, 0);
    quern_token after = item_token(&processor.single, processor.single.count - 1);
    struct token_list starts = {0}, ends = {0};
    json_object *types = json_member(importer->config, "type_vocab_size", json_type_int);
    bool ok =
        list_tokens(importer, before, SPECIAL_BOS, "bos_token_id", &starts) &&
        list_tokens(importer, after, SPECIAL_EOS, "eos_token_id", &ends) &&
        (!starts.count || set_id(importer, "tokenizer.ggml.bos_token_id", starts.items[0])) &&
        (!ends.count || set_id(importer, "tokenizer.ggml.eos_token_id", ends.items[0])) &&
        set_id(importer, "tokenizer.ggml.unknown_token_id", unknown_token(importer)) &&
        set_id(importer, "tokenizer.ggml.padding_token_id", named_token(importer, SPECIAL_PAD)) &&
        set_adds(importer, "tokenizer.ggml.add_bos_token", before, importer->class->add_bos,
                 &starts) &&
        set_adds(importer, "tokenizer.ggml.add_eos_token", after, importer->class->add_eos,
                 &ends) &&
        set_separator(importer, &processor.pair, after) && set_other_ends(importer, &ends) &&
        set_suppressed(importer) &&
        (!types || meta_set_u32(importer->meta, TYPE_COUNT_KEY,
                                (uint32_t)json_object_get_int(types), importer->error));
    free(starts.items);
    free(ends.items);
    return ok;
}
