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
    return a->first == b->first && a->count == b->count && a->columns == b->columns &&
           memcmp(a->digest, b->digest, sizeof a->digest) == 0;
}

size_t shared_prefix(struct sequence_content a, struct sequence_content b) {
    size_t shared = 0, span = 0;
    while (a.salt == b.salt && shared < min_size(a.count, b.count) &&
           a.tokens[shared] == b.tokens[shared])
        shared++;
    while (
        span < min_size(a.span_count, b.span_count) && are_alike(&a.spans[span], &b.spans[span]) &&
        (span_end(&a.spans[span]) <= shared || a.spans[span].is_causal || b.spans[span].is_causal))
        span++;
    return min_size(shared, min_size(span_start(a, span), span_start(b, span)));
}

const struct media_span *span_from(struct sequence_content content, size_t index) {
    for (size_t i = 0; i < content.span_count; i++)
        if (span_end(&content.spans[i]) > index)
            return &content.spans[i];
    return NULL;
}

/* A grid's tokens share one time, and the text after it goes on from its longer side. */
struct rope_position rope_position(struct sequence_content content, size_t index) {
    size_t saved = 0;
    for (size_t i = 0; span_start(content, i) <= index; i++) {
        const struct media_span *span = &content.spans[i];
        if (!span->columns)
            continue;
        size_t start = span->first - saved, within = index - span->first;
        if (within < span->count)
            return (struct rope_position){.time = start,
                                          .height = start + within / span->columns,
                                          .width = start + within % span->columns};
        saved += span->count - max_size(span->columns, span->count / span->columns);
    }
    size_t position = index - saved;
    return (struct rope_position){.time = position, .height = position, .width = position};
}
