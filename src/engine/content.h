/* What a sequence or a prompt holds. Two share a prefix only where all of it is the same. */
#ifndef QUERN_ENGINE_CONTENT_H
#define QUERN_ENGINE_CONTENT_H

#include "quern_adapter.h"

#define MEDIA_DIGEST_BYTES 16

/* Placeholder tokens whose embeddings come from a crop of an image. */
struct media_span {
    size_t first, count;
    size_t columns; /* of the grid in which M-RoPE places them; 0 if they follow each other */
    uint8_t digest[MEDIA_DIGEST_BYTES]; /* of the pixels */
    bool is_causal;                     /* its tokens are known not to see those after them */

    /* The rest is borrowed, and only until those tokens are evaluated. */
    struct quern_image *image;
    const struct crop *crop;
    const float *rows; /* [count][vision_row_width]; NULL until the crop is encoded */
};

static inline size_t span_end(const struct media_span *span) {
    return span->first + span->count;
}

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

/* The length of the common prefix. It ends within a span only if that is causal. */
size_t shared_prefix(struct sequence_content a, struct sequence_content b);
/* The span that has the token at that index of the KV cache, or else the next; NULL if none. */
const struct media_span *span_from(struct sequence_content content, size_t index);

/* M-RoPE's positions, which for text are all the same. Plain RoPE takes the first. */
struct rope_position {
    size_t time, height, width;
};

struct rope_position rope_position(struct sequence_content content, size_t index);

#endif
