/* Turns tokenizer.json into llama.cpp's keys, and keeps its rules beside them. */
#include "text/import.h"

#include "base/file.h"
#include "text/tokenizer.h"

#include <malloc.h>
#include <stdio.h>

/* The score of a token that no merge makes. */
#define UNMERGED_SCORE (-1e9f)

static struct meta_string string_of(json_object *text) {
    return (struct meta_string){json_object_get_string(text),
                                (size_t)json_object_get_string_len(text)};
}

static quern_token id_of(json_object *number) {
    int64_t id = json_object_is_type(number, json_type_int) ? json_object_get_int64(number) : -1;
    return id >= 0 && id < MAX_TOKENS ? (quern_token)id : QUERN_NO_TOKEN;
}

quern_token importer_find(const struct importer *importer, const char *name) {
    if (!name)
        return QUERN_NO_TOKEN;
    for (size_t i = 0; i < json_object_array_length(importer->added_tokens); i++) {
        json_object *entry = json_object_array_get_idx(importer->added_tokens, i);
        const char *content = json_member_string(entry, "content");
        if (content && strcmp(content, name) == 0)
            return id_of(json_member(entry, "id", json_type_int));
    }
    return id_of(json_member(importer->vocab, name, json_type_int));
}

/* Takes over `value`, which is NULL if it could not be made. */
static bool set_member(json_object *object, const char *key, json_object *value,
                       quern_error *error) {
    if (value && json_object_object_add(object, key, value) == 0)
        return true;
    json_object_put(value);
    return FAIL(error, "out of memory");
}

/* Tokens */

struct token_table {
    struct meta_string *names;
    int32_t *types; /* 0 where there is no token yet */
    size_t count, name_capacity, type_capacity;
};

static bool grow_table(struct token_table *table, size_t count, quern_error *error) {
    if (!mem_reserve(&table->names, &table->name_capacity, count, sizeof *table->names, error) ||
        !mem_reserve(&table->types, &table->type_capacity, count, sizeof *table->types, error))
        return false;
    for (; table->count < count; table->count++)
        table->types[table->count] = 0;
    return true;
}

static bool place_token(struct token_table *table, struct meta_string name, json_object *number,
                        enum token_type type, quern_error *error) {
    quern_token id = id_of(number);
    if (id == QUERN_NO_TOKEN)
        return FAIL(error, "the token \"%.100s\" has the id %s, which is not from 0 to %d",
                    name.data, json_object_to_json_string(number), MAX_TOKENS - 1);
    if (!grow_table(table, (size_t)id + 1, error))
        return false;
    bool is_added = type != TOKEN_NORMAL && type != TOKEN_BYTE; /* these may rename an entry */
    if (table->types[id] && !is_added)
        return FAIL(error, "the tokens \"%.100s\" and \"%.100s\" have the same id, %d",
                    table->names[id].data, name.data, id);
    table->names[id] = name;
    table->types[id] = (int32_t)type;
    return true;
}

static bool place_ordinary_tokens(const struct importer *importer, struct token_table *table) {
    struct json_object_iter item;
    json_object_object_foreachC(importer->vocab, item) {
        struct slice name = slice_of(item.key);
        bool is_byte = importer->rules.byte_fallback && byte_token_value(name) >= 0;
        if (!place_token(table, (struct meta_string){name.data, name.size}, item.val,
                         is_byte ? TOKEN_BYTE : TOKEN_NORMAL, importer->error))
            return false;
    }
    return true;
}

static bool place_added_tokens(const struct importer *importer, struct token_table *table) {
    for (size_t i = 0; i < json_object_array_length(importer->added_tokens); i++) {
        json_object *entry = json_object_array_get_idx(importer->added_tokens, i);
        json_object *content = json_member(entry, "content", json_type_string);
        if (!content)
            return FAIL(importer->error, "added token %zu has no content", i);
        enum token_type type =
            json_flag(entry, "special", false) ? TOKEN_CONTROL : TOKEN_USER_DEFINED;
        if (!place_token(table, string_of(content), json_object_object_get(entry, "id"), type,
                         importer->error))
            return false;
    }
    return true;
}

static bool store_tokens(const struct importer *importer, struct token_table *table) {
    char(*fillers)[32] = mem_alloc(table->count, sizeof *fillers, importer->error);
    if (!fillers)
        return false;
    for (size_t id = 0; id < table->count; id++)
        if (!table->types[id]) {
            int size = snprintf(fillers[id], sizeof fillers[id], "[PAD%zu]", id);
            table->names[id] = (struct meta_string){fillers[id], (size_t)size};
            table->types[id] = TOKEN_UNUSED;
        }
    bool ok = meta_set_array(importer->meta, "tokenizer.ggml.tokens", META_STRING, table->names,
                             table->count, importer->error) &&
              meta_set_array(importer->meta, "tokenizer.ggml.token_type", META_I32, table->types,
                             table->count, importer->error);
    free(fillers);
    return ok;
}

static bool import_tokens(struct importer *importer, size_t least) {
    if (least > MAX_TOKENS)
        return FAIL(importer->error, "a vocabulary may have at most %d tokens", MAX_TOKENS);
    struct token_table table = {0};
    bool ok = grow_table(&table, least, importer->error) &&
              place_ordinary_tokens(importer, &table) && place_added_tokens(importer, &table) &&
              store_tokens(importer, &table);
    importer->token_count = table.count;
    free(table.names);
    free(table.types);
    return ok;
}

/* Merges */

struct merge_table {
    struct buffer text; /* "LEFT RIGHT" for each merge, end to end */
    struct meta_string *merges;
    size_t count;
    float *scores; /* by token, to make the same merges in the same order */
};

/* A merge is "LEFT RIGHT" or ["LEFT", "RIGHT"]. */
static bool read_pair(json_object *merge, struct slice halves[2]) {
    if (json_object_is_type(merge, json_type_string)) {
        const char *text = json_object_get_string(merge), *space = strchr(text, ' ');
        halves[0] = (struct slice){text, strcspn(text, " ")};
        halves[1] = slice_of(space ? space + 1 : "");
        return halves[0].size && halves[1].size;
    }
    if (!json_object_is_type(merge, json_type_array) || json_object_array_length(merge) != 2)
        return false;
    for (size_t i = 0; i < 2; i++) {
        struct meta_string half = string_of(json_object_array_get_idx(merge, i));
        halves[i] = (struct slice){half.data, half.size};
    }
    return halves[0].size && halves[1].size;
}

static bool add_merge(const struct importer *importer, const struct slice halves[2],
                      struct merge_table *table) {
    struct buffer *text = &table->text;
    size_t start = text->size;
    if (!buffer_append(text, halves[0].data, halves[0].size, importer->error) ||
        !buffer_append(text, halves[1].data, halves[1].size, importer->error))
        return false;
    quern_token result = id_of(json_member(importer->vocab, text->data + start, json_type_int));
    if (result == QUERN_NO_TOKEN)
        return FAIL(importer->error, "a merge makes \"%.100s\", which is not in the vocabulary",
                    text->data + start);
    /* No space reaches BPE, so a merge that holds one is never made. */
    bool has_space = strchr(text->data + start, ' ') != NULL;
    text->size = has_space ? start : start + halves[0].size;
    if (has_space)
        return true;
    if (table->scores[result] == UNMERGED_SCORE)
        table->scores[result] = -(float)table->count;
    table->merges[table->count++].size = halves[0].size + 1 + halves[1].size;
    return buffer_append(text, " ", 1, importer->error) &&
           buffer_append(text, halves[1].data, halves[1].size, importer->error);
}

static bool read_merges(const struct importer *importer, json_object *list,
                        struct merge_table *table) {
    for (size_t id = 0; id < importer->token_count; id++)
        table->scores[id] = UNMERGED_SCORE;
    for (size_t i = 0; i < json_object_array_length(list); i++) {
        struct slice halves[2];
        if (!read_pair(json_object_array_get_idx(list, i), halves))
            return FAIL(importer->error, "merge %zu is not a pair of tokens", i);
        if (!add_merge(importer, halves, table))
            return false;
    }
    for (size_t i = 0, offset = 0; i < table->count; offset += table->merges[i++].size)
        table->merges[i].data = table->text.data + offset;
    return true;
}

static bool import_merges(const struct importer *importer) {
    json_object *list = json_member(importer->model, "merges", json_type_array);
    quern_error *error = importer->error;
    struct merge_table table = {0};
    bool ok =
        (table.merges = mem_alloc(json_object_array_length(list), sizeof *table.merges, error)) &&
        (table.scores = mem_alloc(importer->token_count, sizeof *table.scores, error)) &&
        read_merges(importer, list, &table) &&
        meta_set_array(importer->meta, "tokenizer.ggml.merges", META_STRING, table.merges,
                       table.count, error) &&
        (rules_have(&importer->rules, RULE_SPELL_BYTES) ||
         meta_set_array(importer->meta, "tokenizer.ggml.scores", META_F32, table.scores,
                        importer->token_count, error));
    buffer_free(&table.text);
    free(table.merges);
    free(table.scores);
    return ok;
}

/* Rules */

static bool marks_spaces(const struct rules *rules) {
    for (const struct rule *rule = rules->items; rule < rules->items + rules->count; rule++)
        if (rule->kind == RULE_REPLACE && strcmp(rule->pattern, " ") == 0 &&
            strcmp(rule->text, SPACE_MARK) == 0)
            return true;
    return false;
}

static bool import_rule_names(const struct importer *importer) {
    const struct rules *rules = &importer->rules;
    bool byte_level = rules_have(rules, RULE_SPELL_BYTES);
    if (!byte_level && !marks_spaces(rules))
        return FAIL(importer->error, "BPE is supported only with a ByteLevel pre_tokenizer, or "
                                     "with a rule that turns spaces into " SPACE_MARK);
    struct slice name = byte_level ? rules_name(rules) : slice_of("default");
    if (!name.size) /* other engines will refuse the file, which is better than wrong tokens */
        name = slice_of("quern-rules");
    return meta_set_string(importer->meta, "tokenizer.ggml.model", byte_level ? "gpt2" : "llama",
                           importer->error) &&
           meta_set(importer->meta, "tokenizer.ggml.pre", META_STRING,
                    &(struct meta_string){name.data, name.size}, importer->error) &&
           meta_set_bool(importer->meta, "tokenizer.ggml.add_space_prefix",
                         rules_have(rules, RULE_PREPEND), importer->error);
}

/* Takes out of tokenizer.json what other keys hold, so this comes last. */
static bool store_rules(const struct importer *importer) {
    json_object_object_del(importer->model, "vocab");
    json_object_object_del(importer->model, "merges");
    json_object_object_del(importer->tokenizer, "decoder");
    const char *text = json_object_to_json_string_ext(
        importer->tokenizer, JSON_C_TO_STRING_PLAIN | JSON_C_TO_STRING_NOSLASHESCAPE);
    return text ? meta_set_string(importer->meta, TOKENIZER_RULES_KEY, text, importer->error)
                : FAIL(importer->error, "out of memory");
}

/* The files */

/* tokenizer_config.json may add tokens that tokenizer.json lacks, or make ordinary ones special. */
static bool gather_added_tokens(struct importer *importer) {
    json_object *root = importer->tokenizer;
    if (!json_member(root, "added_tokens", json_type_array) &&
        !set_member(root, "added_tokens", json_object_new_array(), importer->error))
        return false;
    importer->added_tokens = json_member(root, "added_tokens", json_type_array);
    json_object *extra =
        json_member(importer->tokenizer_config, "added_tokens_decoder", json_type_object);
    if (!extra)
        return true;
    for (size_t i = 0; i < json_object_array_length(importer->added_tokens); i++) {
        json_object *entry = json_object_array_get_idx(importer->added_tokens, i);
        json_object *id = json_member(entry, "id", json_type_int);
        json_object_object_del(extra, json_object_to_json_string(id));
    }
    struct json_object_iter item;
    json_object_object_foreachC(extra, item) {
        if (!json_member_string(item.val, "content"))
            continue;
        json_object *id = json_object_new_int64(strtoll(item.key, NULL, 10));
        if (!set_member(item.val, "id", id, importer->error))
            return false;
        if (json_object_array_add(importer->added_tokens, item.val) != 0)
            return FAIL(importer->error, "out of memory");
        json_object_get(item.val);
    }
    return true;
}

static bool import_vocabulary(struct importer *importer, size_t least) {
    if (!rules_from_json(importer->tokenizer, &importer->rules, importer->error))
        return false;
    importer->model = json_member(importer->tokenizer, "model", json_type_object);
    importer->vocab = json_member(importer->model, "vocab", json_type_object);
    if (!importer->vocab || !json_member(importer->model, "merges", json_type_array))
        return FAIL(importer->error, "the model is not BPE with a \"vocab\" and \"merges\"");
    return import_rule_names(importer) && gather_added_tokens(importer) &&
           import_tokens(importer, least) && import_merges(importer);
}

static bool read_if_present(const struct importer *importer, const char *name, json_object **root) {
    char *path = mem_format(importer->error, "%s/%s", importer->folder, name);
    bool ok = path && (!path_exists(path) || (*root = json_read_file(path, importer->error)));
    free(path);
    return ok;
}

static bool read_files(struct importer *importer) {
    return read_if_present(importer, "tokenizer.json", &importer->tokenizer) &&
           (importer->tokenizer ||
            FAIL(importer->error, "%s has no tokenizer.json", importer->folder)) &&
           read_if_present(importer, "tokenizer_config.json", &importer->tokenizer_config) &&
           read_if_present(importer, "special_tokens_map.json", &importer->special_tokens_map) &&
           read_if_present(importer, "generation_config.json", &importer->generation_config) &&
           read_if_present(importer, "config.json", &importer->config);
}

bool tokenizer_import(const char *folder, size_t min_size, struct metadata *meta,
                      quern_error *error) {
    struct importer importer = {.folder = folder, .meta = meta, .error = error};
    bool ok = read_files(&importer) &&
              ((import_vocabulary(&importer, min_size) && import_special_tokens(&importer)) ||
               FAIL_IN(error, "%s/tokenizer.json", folder)) &&
              import_chat_template(&importer) && store_rules(&importer);
    json_object_put(importer.tokenizer);
    json_object_put(importer.tokenizer_config);
    json_object_put(importer.special_tokens_map);
    json_object_put(importer.generation_config);
    json_object_put(importer.config);
#ifdef __GLIBC__
    malloc_trim(0); /* or the parsed file's many small blocks stay resident beside the weights */
#endif
    return ok;
}
