/* The table of tokens, from the model's vocabulary to GGUF's arrays. */
#include "tokenizer/import/import.h"

#include <stdio.h>

int64_t importer_id_of(json_object *number) {
    return json_object_is_type(number, json_type_int) ? json_object_get_int64(number) : -1;
}

bool importer_grow_table(struct importer *importer, size_t count) {
    if (count > MAX_TOKENS)
        return FAIL(importer->error, "a vocabulary may have at most %d tokens", MAX_TOKENS);
    if (!mem_reserve(&importer->tokens, &importer->token_capacity, count, sizeof *importer->tokens,
                     importer->error))
        return false;
    for (; importer->token_count < count; importer->token_count++)
        importer->tokens[importer->token_count] = (struct imported_token){0};
    return true;
}

bool importer_make_room(struct importer *importer, int64_t id, struct slice name) {
    if (id < 0 || id >= MAX_TOKENS)
        return FAIL(importer->error,
                    "the token \"%.*s\" has the id %lld, which is not from 0 to %d",
                    (int)min_size(name.size, 100), name.data, (long long)id, MAX_TOKENS - 1);
    return importer_grow_table(importer, (size_t)id + 1);
}

bool importer_place(struct importer *importer, int64_t id, struct imported_token token) {
    if (!importer_make_room(importer, id, token.name))
        return false;
    if (importer->tokens[id].type)
        return FAIL(importer->error, "the tokens \"%.100s\" and \"%.100s\" have the same id, %lld",
                    importer->tokens[id].name.data, token.name.data, (long long)id);
    if (importer->spec.byte_fallback && byte_token_value(token.name) >= 0)
        token.type = TOKEN_BYTE;
    importer->tokens[id] = token;
    return true;
}

quern_token importer_find(const struct importer *importer, const char *name) {
    return importer_find_slice(importer, slice_of(name ? name : ""));
}

quern_token importer_find_slice(const struct importer *importer, struct slice wanted) {
    for (size_t id = importer->token_count; wanted.size && id--;)
        if (slice_equals(importer->tokens[id].name, wanted))
            return (quern_token)id;
    return QUERN_NO_TOKEN;
}

static bool place_scored_tokens(struct importer *importer, json_object *list) {
    for (size_t id = 0; id < json_object_array_length(list); id++) {
        json_object *pair = json_object_array_get_idx(list, id);
        if (!json_object_is_type(pair, json_type_array) || json_object_array_length(pair) != 2 ||
            !json_object_is_type(json_object_array_get_idx(pair, 0), json_type_string))
            return FAIL(importer->error, "token %zu is not a string and a score", id);
        float score = (float)json_object_get_double(json_object_array_get_idx(pair, 1));
        struct slice name = slice_of_string(json_object_array_get_idx(pair, 0));
        if (!importer_place(
                importer, (int64_t)id,
                (struct imported_token){.name = name, .score = score, .type = TOKEN_NORMAL}))
            return false;
    }
    return true;
}

bool import_ordinary_tokens(struct importer *importer) {
    bool is_scored = importer->spec.algorithm == ALGORITHM_UNIGRAM;
    json_object *vocab =
        json_member(importer->model, "vocab", is_scored ? json_type_array : json_type_object);
    if (!vocab)
        return FAIL(importer->error, "the model has no \"vocab\"");
    if (is_scored)
        return place_scored_tokens(importer, vocab);
    json_object_object_foreach(vocab, key, value) {
        struct imported_token token = {.name = slice_of(key), .type = TOKEN_NORMAL};
        if (!importer_place(importer, importer_id_of(value), token))
            return false;
    }
    return true;
}

/* GGUF's arrays */

static bool append_spelling(const struct importer *importer, size_t id, struct buffer *out) {
    struct imported_token token = importer->tokens[id];
    char filler[32];
    if (!token.type) {
        snprintf(filler, sizeof filler, "[PAD%zu]", id);
        token.name = slice_of(filler);
    } else if (importer->spec.algorithm == ALGORITHM_WORDPIECE && token.type != TOKEN_CONTROL) {
        struct slice prefix = slice_of(importer->spec.continuation);
        if (token.name.size > prefix.size && slice_starts_with(token.name, prefix))
            token.name = slice_range(token.name, prefix.size, token.name.size);
        else if (!buffer_append_string(out, SPACE_MARK, importer->error))
            return false;
    }
    return buffer_append(out, token.name.data, token.name.size, importer->error);
}

static bool store_spellings(const struct importer *importer) {
    size_t count = importer->token_count;
    struct buffer text = {0};
    struct meta_string *spellings = mem_alloc(count, sizeof *spellings, importer->error);
    bool ok = spellings != NULL;
    for (size_t id = 0, start = 0; ok && id < count; id++, start = text.size) {
        ok = append_spelling(importer, id, &text);
        spellings[id].size = text.size - start;
    }
    ok = ok && importer_set_strings(importer, "tokenizer.ggml.tokens", text.data, spellings, count);
    free(spellings);
    buffer_free(&text);
    return ok;
}

bool importer_set_strings(const struct importer *importer, const char *key, const char *bytes,
                          struct meta_string *strings, size_t count) {
    for (size_t i = 0; i < count; bytes += strings[i++].size)
        strings[i].data = bytes;
    return meta_set_array(importer->meta, key, META_STRING, strings, count, importer->error);
}

bool store_tokens(const struct importer *importer) {
    size_t count = importer->token_count;
    quern_error *error = importer->error;
    int32_t *types = mem_alloc(count, sizeof *types, error);
    float *scores = types ? mem_alloc(count, sizeof *scores, error) : NULL;
    for (size_t id = 0; scores && id < count; id++) {
        types[id] = importer->tokens[id].type ? (int32_t)importer->tokens[id].type : TOKEN_UNUSED;
        scores[id] = importer->tokens[id].score;
    }
    bool has_scores = importer->spec.algorithm != ALGORITHM_WORDPIECE &&
                      !spec_has(&importer->spec, STEP_BYTE_LEVEL);
    bool ok =
        scores && store_spellings(importer) &&
        meta_set_array(importer->meta, "tokenizer.ggml.token_type", META_I32, types, count,
                       error) &&
        (!has_scores || meta_set_array(importer->meta, SCORES_KEY, META_F32, scores, count, error));
    free(types);
    free(scores);
    return ok;
}
