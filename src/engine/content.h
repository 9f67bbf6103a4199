/* What a sequence or a prompt holds. Two share a prefix only where all of it is the same. */
#ifndef QUERN_ENGINE_CONTENT_H
#define QUERN_ENGINE_CONTENT_H

#include "quern_adapter.h"

/* Placeholder tokens whose embeddings come from an image or a sound. */
struct media_span {
    size_t first, count;
    size_t positions;  /* how far RoPE advances over them, which may be less than their count */
    uint64_t hash;     /* of all that decides the rows */
    const float *rows; /* [count][width]; borrowed until those tokens are evaluated */
};

struct sequence_content {
    const quern_token *tokens;
    size_t count;
    const struct media_span *spans; /* in order, with no overlap */
    size_t span_count;
    const quern_adapter *adapter; /* borrowed; NULL for none, or if only the salt is known */
    uint64_t salt;                /* of that adapter's weights and scales; 0 for none */
};

static inline struct sequence_content text_content(const quern_token *tokens, size_t count) {
    return (struct sequence_content){.tokens = tokens, .count = count};
}

/* The adapter may be NULL. */
struct sequence_content adapted_content(const quern_token *tokens, size_t count,
                                        const quern_adapter *adapter);

/* The length of the common prefix. It never ends within a span, whose tokens may see each other. */
size_t shared_prefix(struct sequence_content a, struct sequence_content b);
/* The position for RoPE of the token at that index of the KV cache. */
size_t rope_position(struct sequence_content content, size_t index);
/* What replaces the embedding of the token at that index; NULL for text. */
const float *media_row(struct sequence_content content, size_t index, size_t width);

#endif
