#include "tokenizer/vocabulary.h"

#include "tokenizer/spec.h"

/* As FNV-1a, but the empty text has the hash 0. */
static uint64_t hash_byte(uint64_t hash, char byte) {
    return (hash ^ ((uint8_t)byte + 1u)) * 0x100000001b3u;
}

static quern_token *find_hashed(const struct vocabulary *vocabulary, struct slice spelling,
                                uint64_t hash) {
    for (size_t i = hash_mix(hash);; i++) {
        quern_token *slot = &vocabulary->slots[i & vocabulary->slot_mask];
        if (*slot == QUERN_NO_TOKEN ||
            slice_equals(string_at(&vocabulary->spellings, *slot), spelling))
            return slot;
    }
}

static quern_token *find_slot(const struct vocabulary *vocabulary, struct slice spelling) {
    uint64_t hash = 0;
    for (size_t i = 0; i < spelling.size; i++)
        hash = hash_byte(hash, spelling.data[i]);
    return find_hashed(vocabulary, spelling, hash);
}

quern_token vocabulary_find(const struct vocabulary *vocabulary, struct slice spelling) {
    return *find_slot(vocabulary, spelling);
}

static bool index_spellings(struct vocabulary *vocabulary, quern_error *error) {
    vocabulary->slot_mask = hash_mask(2 * (size_t)vocabulary->count); /* collisions cost a memcmp */
    vocabulary->slots = mem_alloc(vocabulary->slot_mask + 1, sizeof(quern_token), error);
    if (!vocabulary->slots)
        return false;
    memset(vocabulary->slots, 0xff, (vocabulary->slot_mask + 1) * sizeof(quern_token));
    for (quern_token token = 0; token < vocabulary->count; token++) {
        quern_token *slot = find_slot(vocabulary, string_at(&vocabulary->spellings, token));
        if (*slot == QUERN_NO_TOKEN)
            *slot = token;
    }
    return true;
}

/* The bits are sparse, so a search ends soon after the text departs from every spelling. */
static bool index_prefixes(struct vocabulary *vocabulary, quern_error *error) {
    vocabulary->prefix_mask =
        hash_mask(2 * (size_t)vocabulary->spellings.offsets[vocabulary->count]);
    if (!(vocabulary->prefix_bits = mem_alloc(vocabulary->prefix_mask / 8 + 1, 1, error)))
        return false;
    for (quern_token token = 0; token < vocabulary->count; token++) {
        struct slice spelling = string_at(&vocabulary->spellings, token);
        uint64_t hash = 0;
        for (size_t i = 0; i < spelling.size; i++) {
            hash = hash_byte(hash, spelling.data[i]);
            size_t bit = hash_mix(hash) & vocabulary->prefix_mask;
            vocabulary->prefix_bits[bit / 8] |= 1u << bit % 8;
        }
    }
    return true;
}

quern_token vocabulary_next_prefix(const struct vocabulary *vocabulary,
                                   struct prefix_search *search) {
    while (search->size < search->text.size) {
        for (size_t left = character_at(search->text, search->size).size; left; left--)
            search->hash = hash_byte(search->hash, search->text.data[search->size++]);
        size_t bit = hash_mix(search->hash) & vocabulary->prefix_mask;
        if (!(vocabulary->prefix_bits[bit / 8] >> bit % 8 & 1))
            break;
        struct slice prefix = slice_range(search->text, 0, search->size);
        quern_token token = *find_hashed(vocabulary, prefix, search->hash);
        if (token != QUERN_NO_TOKEN && vocabulary_is_text(vocabulary, token))
            return token;
    }
    return QUERN_NO_TOKEN;
}

int byte_token_value(struct slice spelling) {
    bool matches = spelling.size == 6 && slice_starts_with(spelling, slice_of("<0x")) &&
                   spelling.data[5] == '>' && strspn(spelling.data + 3, "0123456789ABCDEF") == 2;
    return matches ? (int)strtol(spelling.data + 3, NULL, 16) : -1;
}

/* Writes what a token stands for, which is never longer than its spelling. */
static size_t decode(const struct vocabulary *vocabulary, quern_token token, uint8_t *text) {
    struct slice spelling = string_at(&vocabulary->spellings, token);
    enum token_type type = vocabulary->types[token];
    if (type == TOKEN_UNUSED)
        return 0;
    if (type == TOKEN_BYTE && byte_token_value(spelling) >= 0) {
        text[0] = (uint8_t)byte_token_value(spelling);
        return 1;
    }
    bool verbatim = vocabulary_is_control(vocabulary, token) ||
                    (vocabulary->byte_level && type == TOKEN_USER_DEFINED);
    size_t size = 0;
    for (size_t offset = 0; offset < spelling.size;) {
        struct character character = character_at(spelling, offset);
        int byte = character.code == 0x2581 ? ' ' : -1;
        if (vocabulary->byte_level)
            byte = byte_alphabet_decode(character.code);
        if (byte >= 0 && !verbatim) {
            text[size++] = (uint8_t)byte;
        } else {
            memcpy(text + size, spelling.data + offset, character.size);
            size += character.size;
        }
        offset += character.size;
    }
    return size;
}

static bool table_alloc(struct string_table *table, size_t count, size_t size, quern_error *error) {
    return (table->bytes = mem_alloc(size, 1, error)) &&
           (table->offsets = mem_alloc(count + 1, sizeof *table->offsets, error));
}

static bool store_strings(struct vocabulary *vocabulary, const struct meta_string *tokens,
                          quern_error *error) {
    size_t count = (size_t)vocabulary->count, total = 0;
    for (size_t i = 0; i < count; i++)
        total += tokens[i].size + 1;
    if (total > UINT32_MAX)
        return FAIL(error, "tokenizer.ggml.tokens holds more than 4 GB");
    struct string_table *spellings = &vocabulary->spellings, *texts = &vocabulary->texts;
    if (!table_alloc(spellings, count, total, error) || !table_alloc(texts, count, total, error))
        return false;
    for (quern_token i = 0; i < vocabulary->count; i++) {
        memcpy(spellings->bytes + spellings->offsets[i], tokens[i].data, tokens[i].size);
        spellings->offsets[i + 1] = spellings->offsets[i] + (uint32_t)tokens[i].size + 1;
        size_t size = decode(vocabulary, i, (uint8_t *)texts->bytes + texts->offsets[i]);
        texts->offsets[i + 1] = texts->offsets[i] + (uint32_t)size + 1;
    }
    return true;
}

/* Leaves *entry alone if the key is absent. As in llama.cpp, there may be values to spare. */
static bool get_values(const struct vocabulary *vocabulary, const struct metadata *meta,
                       const char *key, enum meta_type type, const struct meta_entry **entry,
                       quern_error *error) {
    return meta_get_array(meta, key, type, entry, error) &&
           (!*entry || (*entry)->count >= (size_t)vocabulary->count ||
            FAIL(error, "%s has %zu values for %d tokens", key, (*entry)->count,
                 vocabulary->count));
}

/* All are 0 if the file has none. */
static bool load_scores(struct vocabulary *vocabulary, const struct metadata *meta,
                        quern_error *error) {
    const struct meta_entry *entry = meta_find(meta, SCORES_KEY);
    enum meta_type type = entry && entry->type == META_I32 ? META_I32 : META_F32;
    if (!get_values(vocabulary, meta, SCORES_KEY, type, &entry, error) ||
        !(vocabulary->scores = mem_alloc((size_t)vocabulary->count, sizeof(float), error)))
        return false;
    for (quern_token token = 0; entry && token < vocabulary->count; token++)
        vocabulary->scores[token] = (float)meta_entry_number(entry, (size_t)token);
    return true;
}

static bool load_types(struct vocabulary *vocabulary, const struct metadata *meta,
                       const struct meta_string *tokens, bool byte_fallback, quern_error *error) {
    const struct meta_entry *entry = NULL;
    if (!get_values(vocabulary, meta, "tokenizer.ggml.token_type", META_I32, &entry, error) ||
        !(vocabulary->types = mem_alloc((size_t)vocabulary->count, 1, error)))
        return false;
    const int32_t *types = entry ? entry->values : NULL;
    for (quern_token token = 0; token < vocabulary->count; token++) {
        int32_t type = types && types[token] ? types[token] : TOKEN_NORMAL; /* 0 is "undefined" */
        if (type < TOKEN_NORMAL || type > TOKEN_BYTE)
            return FAIL(error, "tokenizer.ggml.token_type gives token %d the unknown type %d",
                        token, type);
        /* Ollama's converter leaves a tokenizer.json's byte tokens as normal ones. */
        struct slice spelling = {.data = tokens[token].data, .size = tokens[token].size};
        if (byte_fallback && type == TOKEN_NORMAL && byte_token_value(spelling) >= 0)
            type = TOKEN_BYTE;
        vocabulary->types[token] = (uint8_t)type;
    }
    return true;
}

bool vocabulary_load(struct vocabulary *vocabulary, const struct metadata *meta,
                     const struct tokenizer_spec *spec, quern_error *error) {
    const struct meta_entry *tokens = NULL;
    if (!meta_get_array(meta, "tokenizer.ggml.tokens", META_STRING, &tokens, error))
        return false;
    if (!tokens || !tokens->count || tokens->count > MAX_TOKENS)
        return FAIL(error, "tokenizer.ggml.tokens must hold from 1 to %d tokens", MAX_TOKENS);
    vocabulary->count = vocabulary->own_count = (int32_t)tokens->count;
    vocabulary->byte_level = spec_has(spec, STEP_BYTE_LEVEL);
    bool has_scores = spec->algorithm == ALGORITHM_SCORES || spec->algorithm == ALGORITHM_UNIGRAM;
    bool is_bpe = spec->algorithm == ALGORITHM_SCORES || spec->algorithm == ALGORITHM_MERGES;
    return load_types(vocabulary, meta, tokens->values, spec->byte_fallback, error) &&
           store_strings(vocabulary, tokens->values, error) && index_spellings(vocabulary, error) &&
           (!has_scores || load_scores(vocabulary, meta, error)) &&
           (is_bpe || index_prefixes(vocabulary, error));
}

void vocabulary_free(struct vocabulary *vocabulary) {
    free(vocabulary->types);
    free(vocabulary->scores);
    free(vocabulary->spellings.bytes);
    free(vocabulary->spellings.offsets);
    free(vocabulary->texts.bytes);
    free(vocabulary->texts.offsets);
    free(vocabulary->slots);
    free(vocabulary->prefix_bits);
}

bool token_list_add(struct token_list *list, quern_token token, quern_error *error) {
    if (!mem_reserve(&list->items, &list->capacity, list->count + 1, sizeof token, error))
        return false;
    list->items[list->count++] = token;
    return true;
}

bool token_list_has(const struct token_list *list, quern_token token) {
    for (size_t i = 0; i < list->count; i++)
        if (list->items[i] == token)
            return true;
    return false;
}
