/* A model's tokens: how the vocabulary spells each, what it stands for, and its type. */
#ifndef QUERN_TOKENIZER_VOCABULARY_H
#define QUERN_TOKENIZER_VOCABULARY_H

#include "base/unicode.h"
#include "formats/metadata.h"
#include "quern.h"

#define MAX_TOKENS (1 << 22)
#define SCORES_KEY "tokenizer.ggml.scores"

/* GGUF's values. */
enum token_type {
    TOKEN_NORMAL = 1,
    TOKEN_UNKNOWN,
    TOKEN_CONTROL,
    TOKEN_USER_DEFINED,
    TOKEN_UNUSED,
    TOKEN_BYTE
};

/* Strings end to end, each with a NUL after it. */
struct string_table {
    char *bytes;
    uint32_t *offsets;
};

struct vocabulary {
    int32_t count;
    int32_t own_count; /* tokens past these were added, and only their names yield them */
    bool byte_level; /* spelled in the byte-level alphabet; otherwise with SentencePiece's marks */
    uint8_t *types;
    float *scores; /* NULL unless the algorithm uses them */
    struct string_table spellings, texts;
    quern_token *slots; /* a hash table of spellings */
    size_t slot_mask;
    uint8_t *prefix_bits; /* except for BPE, a bit for the hash of each start of a spelling */
    size_t prefix_mask;
};

struct token_list {
    quern_token *items;
    size_t count, capacity;
};

struct tokenizer_spec;

/* Start from {0}, and free it even if this fails. */
bool vocabulary_load(struct vocabulary *vocabulary, const struct metadata *meta,
                     const struct tokenizer_spec *spec, quern_error *error);
void vocabulary_free(struct vocabulary *vocabulary);

/* The first token spelled so, or QUERN_NO_TOKEN. */
quern_token vocabulary_find(const struct vocabulary *vocabulary, struct slice spelling);

/* Start with only the text set. */
struct prefix_search {
    struct slice text;
    size_t size; /* of the token that was found last */
    uint64_t hash;
};

/* The next longer token of plain text that the text starts with, or QUERN_NO_TOKEN. */
quern_token vocabulary_next_prefix(const struct vocabulary *vocabulary,
                                   struct prefix_search *search);

/* The byte that a spelling such as <0x0A> stands for, or -1. */
int byte_token_value(struct slice spelling);

bool token_list_add(struct token_list *list, quern_token token, quern_error *error);
bool token_list_has(const struct token_list *list, quern_token token);

static inline struct slice string_at(const struct string_table *table, quern_token token) {
    uint32_t start = table->offsets[token];
    return (struct slice){table->bytes + start, table->offsets[token + 1] - start - 1};
}

/* Plain text never yields these. */
static inline bool vocabulary_is_control(const struct vocabulary *vocabulary, quern_token token) {
    return vocabulary->types[token] == TOKEN_CONTROL || vocabulary->types[token] == TOKEN_UNKNOWN;
}

static inline bool vocabulary_is_text(const struct vocabulary *vocabulary, quern_token token) {
    return vocabulary->types[token] == TOKEN_NORMAL ||
           (vocabulary->types[token] == TOKEN_USER_DEFINED && token < vocabulary->own_count);
}

/* A power of two, less one, for a hash table of `count` items that is at most 3/4 full. */
static inline size_t hash_mask(size_t count) {
    size_t size = 2;
    while (size * 3 <= count * 4)
        size *= 2;
    return size - 1;
}

static inline size_t hash_mix(uint64_t key) {
    return (size_t)((key ^ key >> 29) * 0x9e3779b97f4a7c15u >> 32);
}

#endif
