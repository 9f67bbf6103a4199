#include "engine/content.h"

#include "base/memory.h"
#include "model/adapter/adapter.h"

struct sequence_content adapted_content(const quern_token *tokens, size_t count,
                                        const quern_adapter *adapter) {
    return (struct sequence_content){
        .tokens = tokens, .count = count, .adapter = adapter, .salt = adapter_salt(adapter)};
}

static size_t span_start(struct sequence_content content, size_t span) {
    return span < content.span_count ? content.spans[span].first : SIZE_MAX;
}

static bool are_alike(const struct media_span *a, const struct media_span *b) {
    return a->first == b->first && a->count == b->count && a->positions == b->positions &&
           a->hash == b->hash;
}

size_t shared_prefix(struct sequence_content a, struct sequence_content b) {
    size_t shared = 0, span = 0;
    while (a.salt == b.salt && shared < min_size(a.count, b.count) &&
           a.tokens[shared] == b.tokens[shared])
        shared++;
    while (span < min_size(a.span_count, b.span_count) &&
           are_alike(&a.spans[span], &b.spans[span]) &&
           a.spans[span].first + a.spans[span].count <= shared)
        span++;
    return min_size(shared, min_size(span_start(a, span), span_start(b, span)));
}

size_t rope_position(struct sequence_content content, size_t index) {
    size_t position = index;
    for (size_t i = 0; span_start(content, i) < index; i++) {
        const struct media_span *span = &content.spans[i];
        size_t passed = min_size(index - span->first, span->count);
        position = position - passed + passed * span->positions / span->count;
    }
    return position;
}

const float *media_row(struct sequence_content content, size_t index, size_t width) {
    for (size_t i = 0; span_start(content, i) <= index; i++)
        if (index - content.spans[i].first < content.spans[i].count)
            return content.spans[i].rows + (index - content.spans[i].first) * width;
    return NULL;
}
