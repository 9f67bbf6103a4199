/* DeepSeek's n-grams give one id to all the tokens that differ only in case, accents and spaces. */
#include "model/hf/steps.h"

#include "base/memory.h"
#include "tokenizer/tokenizer.h"

#include <stdio.h>

struct token_key {
    struct buffer text;
    size_t token;
};

/* Drops marks and the spaces at the ends, and joins each run of blanks. One space alone stays. */
static bool tidy(struct slice text, struct buffer *out, quern_error *error) {
    bool ok = true;
    for (size_t at = 0; ok && at < text.size; at += character_at(text, at).size) {
        struct character next = character_at(text, at);
        if (next.code > 0 && next.code < 128 && strchr(" \t\r\n", next.code))
            ok =
                (out->size && out->data[out->size - 1] == ' ') || buffer_append(out, " ", 1, error);
        else if (!character_is_mark(next))
            ok = buffer_append(out, text.data + at, next.size, error);
    }
    struct slice rest = slice_of_buffer(out);
    if (!ok || slice_equals(rest, slice_of(" ")))
        return ok;
    while (rest.size && character_is_space(character_at(rest, 0)))
        rest = slice_range(rest, character_at(rest, 0).size, rest.size);
    while (rest.size && character_is_space(character_before(rest, rest.size)))
        rest.size -= character_before(rest, rest.size).size;
    if ((out->size = rest.size))
        memmove(out->data, rest.data, rest.size);
    return true;
}

/* A token that is no whole text goes by its spelling in the vocabulary. */
static bool make_key(struct slice text, struct buffer *key, quern_error *error) {
    bool is_whole = true;
    for (size_t at = 0; at < text.size; at += character_at(text, at).size)
        is_whole &= character_at(text, at).code >= 0 && character_at(text, at).code != 0xfffd;
    if (!is_whole)
        return byte_alphabet_encode(text, key, error);
    struct buffer apart = {0}, lower = {0};
    bool ok = unicode_normalize(text, "NFKD", &apart, error) &&
              unicode_lower_case(slice_of_buffer(&apart), &lower, error) &&
              tidy(slice_of_buffer(&lower), key, error) &&
              (key->size || buffer_append(key, text.data, text.size, error));
    free(apart.data);
    free(lower.data);
    return ok;
}

static int compare_texts(const struct token_key *a, const struct token_key *b) {
    if (a->text.size != b->text.size)
        return a->text.size < b->text.size ? -1 : 1;
    return a->text.size ? memcmp(a->text.data, b->text.data, a->text.size) : 0;
}

static int compare_keys(const void *left, const void *right) {
    const struct token_key *a = left, *b = right;
    int order = compare_texts(a, b);
    return order ? order : (a->token > b->token) - (a->token < b->token);
}

/* Ids go to the keys in the order of their first tokens. Returns how many there are. */
static size_t number_keys(struct token_key *keys, size_t count, int32_t *map) {
    qsort(keys, count, sizeof *keys, compare_keys);
    for (size_t i = 0, first = 0; i < count; i++) {
        first = compare_texts(&keys[first], &keys[i]) ? i : first;
        map[keys[i].token] = (int32_t)keys[first].token;
    }
    int32_t ids = 0;
    for (size_t token = 0; token < count; token++)
        map[token] = (size_t)map[token] == token ? ids++ : map[map[token]];
    return (size_t)ids;
}

bool hf_map_engram_tokens(struct metadata *meta, const struct hf_config *hf, quern_error *error) {
    char name[TENSOR_NAME_SIZE];
    snprintf(name, sizeof name, "%s.engram.token_map", hf->family->name);
    size_t count = meta_find(meta, name)->count;
    quern_tokenizer *tokenizer = tokenizer_new(meta, NULL, &(quern_reporter){0}, error);
    struct token_key *keys = tokenizer ? mem_alloc(count, sizeof *keys, error) : NULL;
    int32_t *map = keys ? mem_alloc(count, sizeof *map, error) : NULL;
    bool ok = map != NULL;
    for (size_t token = 0; ok && token < count; token++) {
        struct slice text;
        text.data = quern_token_text(tokenizer, (quern_token)token, &text.size);
        keys[token].token = token;
        ok = make_key(text, &keys[token].text, error);
    }
    size_t ids = ok ? number_keys(keys, count, map) : 0;
    ok = ok &&
         (ids == hf->engram_tokens ||
          FAIL(error, "engram_compressed_vocab_size is %zu, but the tokenizer makes it %zu",
               hf->engram_tokens, ids)) &&
         meta_set_array(meta, name, META_I32, map, count, error);
    for (size_t i = 0; keys && i < count; i++)
        free(keys[i].text.data);
    free(keys);
    free(map);
    quern_tokenizer_free(tokenizer);
    return ok;
}
