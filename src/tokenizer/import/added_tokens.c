/* Added tokens, gathered as transformers gathers them from a folder's files. */
#include "tokenizer/import/import.h"

#include <stdio.h>

const char *const token_roles[SPECIAL_COUNT] = {"bos_token", "eos_token", "unk_token", "sep_token",
                                                "pad_token", "cls_token", "mask_token"};

/* A token is named by a string, or by an object with "content" and its flags. */
static const char *content_of(json_object *token) {
    return json_object_is_type(token, json_type_string) ? json_object_get_string(token)
                                                        : json_member_string(token, "content");
}

const char *importer_token_name(const struct importer *importer, enum token_role role) {
    return content_of(json_object_object_get(importer->tokenizer_config, token_roles[role]));
}

bool importer_name_default(const struct importer *importer, enum token_role role,
                           struct slice name) {
    return json_object_object_get_ex(importer->tokenizer_config, token_roles[role], NULL) ||
           importer_find_slice(importer, name) == QUERN_NO_TOKEN ||
           importer_put(importer, importer->tokenizer_config, token_roles[role],
                        json_object_new_string_len(name.data, (int)name.size));
}

static json_object *decoder_of(const struct importer *importer) {
    return json_member(importer->tokenizer_config, "added_tokens_decoder", json_type_object);
}

bool import_special_tokens_map(const struct importer *importer) {
    json_object *map;
    if (decoder_of(importer)) /* which replaced the older files */
        return true;
    if (!importer_read_json(importer, "special_tokens_map.json", &map))
        return false;
    bool ok = true;
    json_object_object_foreach(map, key, value) {
        ok = ok && (!value || importer_put(importer, importer->tokenizer_config, key,
                                           json_object_get(value)));
    }
    json_object_put(map);
    return ok;
}

/* Entries are as tokenizer.json's added_tokens has them. Both maps keep their order. */
struct gathering {
    struct importer *importer;
    json_object *placed;   /* by content, the entries that have an id */
    json_object *unplaced; /* and those whose id is still to be found */
    json_object *kept;     /* a list of the entries that the model has a row for */
    size_t next_id, dropped_count;
    const char *first_dropped;
};

static bool put_flag(const struct importer *importer, json_object *entry, const char *key,
                     bool value) {
    return importer_put(importer, entry, key, json_object_new_boolean(value));
}

static bool copy_flags(const struct importer *importer, json_object *from, json_object *to) {
    static const char *const keys[] = {"special", "normalized", "lstrip", "rstrip", "single_word"};
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        json_object *flag = json_member(from, keys[i], json_type_boolean);
        if (flag && !importer_put(importer, to, keys[i], json_object_get(flag)))
            return false;
    }
    return true;
}

static json_object *new_entry(const struct importer *importer, json_object *map,
                              const char *content) {
    json_object *entry = json_object_new_object();
    return importer_put(importer, map, content, entry) &&
                   importer_put(importer, entry, "content", json_object_new_string(content))
               ? entry
               : NULL;
}

/* Enters a token in the table, where it may rename an ordinary one. */
static bool place(struct gathering *gathering, json_object *entry, int64_t id) {
    struct importer *importer = gathering->importer;
    struct slice name = slice_of_string(json_member(entry, "content", json_type_string));
    if (id >= 0 && id < MAX_TOKENS)
        gathering->next_id = max_size(gathering->next_id, (size_t)id + 1);
    if (importer->rows && id >= (int64_t)max_size(importer->rows, importer->token_count)) {
        if (!gathering->dropped_count++)
            gathering->first_dropped = name.data;
        return true;
    }
    if (!importer_make_room(importer, id, name))
        return false;
    importer->tokens[id].name = name;
    importer->tokens[id].is_added = true;
    return importer_put(importer, entry, "id", json_object_new_int64(id)) &&
           importer_put(importer, gathering->kept, NULL, json_object_get(entry));
}

static bool add_from_tokenizer_json(struct gathering *gathering) {
    const struct importer *importer = gathering->importer;
    json_object *list = json_member(importer->tokenizer, "added_tokens", json_type_array);
    for (size_t i = 0; list && i < json_object_array_length(list); i++) {
        json_object *entry = json_object_array_get_idx(list, i);
        const char *content = json_member_string(entry, "content");
        if (!content)
            return FAIL(importer->error, "added token %zu has no content", i);
        if (!place(gathering, entry, importer_id_of(json_object_object_get(entry, "id"))) ||
            !importer_put(importer, gathering->placed, content, json_object_get(entry)))
            return false;
    }
    return true;
}

/* The configuration may change the flags of tokenizer.json's tokens, but not their ids. */
static bool add_with_id(struct gathering *gathering, const char *content, int64_t id,
                        json_object *flags) {
    const struct importer *importer = gathering->importer;
    json_object *entry = json_object_object_get(gathering->placed, content);
    if (entry)
        return copy_flags(importer, flags, entry);
    if ((uint64_t)id < importer->token_count && importer->tokens[id].is_added)
        return true;
    return (entry = new_entry(importer, gathering->placed, content)) &&
           put_flag(importer, entry, "normalized", !json_flag(flags, "special", false)) &&
           copy_flags(importer, flags, entry) && place(gathering, entry, id);
}

static bool add_from_configuration(struct gathering *gathering) {
    const struct importer *importer = gathering->importer;
    json_object *decoder = decoder_of(importer), *older = NULL;
    bool ok = decoder || importer_read_json(importer, "added_tokens.json", &older);
    if (!ok)
        return false;
    json_object_object_foreach(decoder ? decoder : older, key, value) {
        const char *content = decoder ? json_member_string(value, "content") : key;
        int64_t id = decoder ? strtoll(key, NULL, 10) : importer_id_of(value);
        ok = ok && (!content || add_with_id(gathering, content, id, value));
    }
    json_object_put(older);
    return ok;
}

/* A name or an id that the configuration has used stays as it says. */
static bool add_reserved_token(struct gathering *gathering, const char *name, size_t id) {
    const struct importer *importer = gathering->importer;
    if (json_object_object_get(gathering->placed, name) ||
        (id < importer->token_count && importer->tokens[id].is_added))
        return true;
    json_object *entry = new_entry(importer, gathering->placed, name);
    return entry && put_flag(importer, entry, "special", true) &&
           put_flag(importer, entry, "normalized", false) && place(gathering, entry, (int64_t)id);
}

static bool add_reserved(struct gathering *gathering, size_t id) {
    const struct importer *importer = gathering->importer;
    const char *word = importer_has(importer, "tokenizer.json") ? NULL : importer->class->reserved;
    bool ok = true;
    for (; ok && word && *word; word = strchr(word, ' ') + 1) {
        int stem = (int)strcspn(word, "# "), size = (int)strcspn(word, "* ");
        size_t count = *word == '+'        ? 0
                       : word[size] == '*' ? strtoul(word + size + 1, NULL, 10)
                                           : 1;
        for (size_t i = 0; ok && i < count; i++) {
            char name[64];
            int used = snprintf(name, sizeof name, "%.*s", stem, word);
            if (stem < size)
                snprintf(name + used, sizeof name - (size_t)used, "%zu%.*s", i, size - stem - 1,
                         word + stem + 1);
            ok = add_reserved_token(gathering, name, id++);
        }
        id += count ? 0 : strtoul(word, NULL, 10);
    }
    return ok;
}

/* Llama's class makes added tokens of a SentencePiece model's user-defined symbols. */
static bool add_user_symbols(struct gathering *gathering) {
    const struct importer *importer = gathering->importer;
    bool ok = true, is_wanted = !importer->model && importer->class->pipeline == PIPELINE_LLAMA;
    for (size_t id = 0; ok && is_wanted && id < importer->token_count; id++) {
        struct imported_token token = importer->tokens[id];
        if (token.type != TOKEN_USER_DEFINED || token.is_added)
            continue;
        char *content = mem_copy_string(token.name.data, token.name.size, importer->error);
        ok = content && add_with_id(gathering, content, (int64_t)id, NULL);
        free(content);
    }
    return ok;
}

/* Special tokens, which have a name but no id */

/* A fine-tune may pad with a token such as "!", which must still be shown and typed. */
static bool looks_like_markup(const char *content) {
    return strlen(content) > 2 && strpbrk(content, "<[");
}

static bool add_special(struct gathering *gathering, json_object *token, bool has_role) {
    const struct importer *importer = gathering->importer;
    const char *content = content_of(token);
    if (!content || !*content || json_object_object_get(gathering->unplaced, content))
        return true;
    json_object *entry = json_object_object_get(gathering->placed, content);
    if (entry) {
        bool has_flags = decoder_of(importer) || importer_has(importer, "tokenizer.json");
        return ((has_flags && !has_role) || !looks_like_markup(content) ||
                put_flag(importer, entry, "special", true)) &&
               (has_flags || put_flag(importer, entry, "normalized", false));
    }
    return (entry = new_entry(importer, gathering->unplaced, content)) &&
           put_flag(importer, entry, "normalized", false) && copy_flags(importer, token, entry) &&
           put_flag(importer, entry, "special", looks_like_markup(content));
}

/* `tokens` is a list, an object, or neither. With `ending`, only keys that end so count. */
static bool add_specials(struct gathering *gathering, json_object *tokens, const char *ending) {
    bool ok = true;
    for (size_t i = 0;
         ok && json_object_is_type(tokens, json_type_array) && i < json_object_array_length(tokens);
         i++)
        ok = add_special(gathering, json_object_array_get_idx(tokens, i), false);
    if (!json_object_is_type(tokens, json_type_object))
        return ok;
    json_object_object_foreach(tokens, key, value) {
        const char *last = strrchr(key, '_');
        if (!ending || (last && strcmp(last, ending) == 0))
            ok = ok && add_special(gathering, value, false);
    }
    return ok;
}

static bool add_named_tokens(struct gathering *gathering) {
    const struct importer *importer = gathering->importer;
    json_object *config = importer->tokenizer_config;
    bool ok = true;
    for (enum token_role role = 0; ok && role < SPECIAL_COUNT; role++) {
        const char *usual = importer->class->tokens[role];
        ok = (!usual || importer_name_default(importer, role, slice_of(usual))) &&
             add_special(gathering, json_object_object_get(config, token_roles[role]), true);
    }
    return ok && add_specials(gathering, config, "_token") &&
           add_specials(gathering, json_object_object_get(config, "extra_special_tokens"), NULL) &&
           add_specials(gathering, json_object_object_get(config, "additional_special_tokens"),
                        NULL);
}

/* Each takes the id of the ordinary token of its name, or else the next free one. */
static bool place_named_tokens(struct gathering *gathering) {
    struct importer *importer = gathering->importer;
    struct buffer name = {0}; /* a name in the table need not end in a NUL */
    bool ok = true, is_wanted = json_object_object_length(gathering->unplaced) > 0;
    for (size_t id = 0; ok && is_wanted && id < importer->token_count; id++) {
        const struct imported_token *token = &importer->tokens[id];
        name.size = 0;
        ok = buffer_append(&name, token->name.size ? token->name.data : "", token->name.size,
                           importer->error);
        json_object *entry = ok ? json_object_object_get(gathering->unplaced, name.data) : NULL;
        if (entry && !json_object_object_get(entry, "id"))
            ok = (token->type != TOKEN_CONTROL || put_flag(importer, entry, "special", true)) &&
                 place(gathering, entry, (int64_t)id);
    }
    buffer_free(&name);
    struct json_object_iter item;
    json_object_object_foreachC(gathering->unplaced, item) {
        ok = ok && (json_object_object_get(item.val, "id") ||
                    place(gathering, item.val, (int64_t)gathering->next_id));
    }
    return ok;
}

/* Comes last, since a later file may change a token's flags. */
static bool set_types(const struct gathering *gathering) {
    const struct importer *importer = gathering->importer;
    for (size_t i = 0; i < json_object_array_length(gathering->kept); i++) {
        json_object *entry = json_object_array_get_idx(gathering->kept, i);
        int64_t id = importer_id_of(json_object_object_get(entry, "id"));
        importer->tokens[id].type =
            json_flag(entry, "special", false) ? TOKEN_CONTROL : TOKEN_USER_DEFINED;
        /* SentencePiece's normalizer would put a space before the name. */
        if (!importer->model && !put_flag(importer, entry, "normalized", false))
            return false;
    }
    return true;
}

bool import_added_tokens(struct importer *importer) {
    struct gathering gathering = {.importer = importer,
                                  .placed = json_object_new_object(),
                                  .unplaced = json_object_new_object(),
                                  .kept = json_object_new_array(),
                                  .next_id = importer->token_count};
    size_t first_added = importer->token_count;
    bool ok = ((gathering.placed && gathering.unplaced && gathering.kept) ||
               FAIL_FOR_MEMORY(importer->error)) &&
              add_from_tokenizer_json(&gathering) && add_from_configuration(&gathering) &&
              add_reserved(&gathering, first_added) && add_user_symbols(&gathering) &&
              add_named_tokens(&gathering) && place_named_tokens(&gathering) &&
              set_types(&gathering);
    if (ok && gathering.dropped_count)
        report_warning(importer->reporter,
                       "the embedding has only %zu rows, so added tokens without one are read as "
                       "plain text: \"%.100s\" (%zu in all)",
                       importer->rows, gathering.first_dropped, gathering.dropped_count);
    /* The table's names point into the entries that were kept. */
    ok = ok && importer_put(importer, importer->tokenizer, "added_tokens",
                            json_object_get(gathering.kept));
    json_object_put(gathering.placed);
    json_object_put(gathering.unplaced);
    json_object_put(gathering.kept);
    return ok;
}
