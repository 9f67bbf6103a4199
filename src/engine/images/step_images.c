/* quern_step_images, for programs that take their own steps. */
#include "base/memory.h"
#include "engine/context.h"
#include "engine/images/spans.h"

static bool encode_whole(struct image_encoder *encoder, struct media_span *span,
                         struct crop_encoding **encoding, quern_error *error) {
    bool ok = (*encoding = encoding_take(encoder, span, QUERN_CACHE_SHARED, error)) != NULL;
    while (ok && !(span->rows = encoding_rows(*encoding)))
        ok = encoding_advance(encoder, *encoding, UINT64_MAX, true, error);
    return ok;
}

static bool step_with(quern_context *context, const quern_input *input, struct image_spans *spans,
                      quern_error *error) {
    quern_sequence *sequence = input->sequence;
    struct crop_encoding **encodings =
        mem_alloc(spans->count, sizeof(struct crop_encoding *), error);
    bool ok = encodings != NULL;
    sequence_forget_pending_media(sequence);
    for (size_t i = 0; ok && i < spans->count; i++) {
        spans->items[i].first += sequence->count;
        ok = encode_whole(&context->encoder, &spans->items[i], &encodings[i], error) &&
             sequence_add_media(sequence, spans->items[i], error);
    }
    ok = ok && quern_step(context, input, 1, error);
    sequence_forget_pending_media(sequence);
    for (size_t i = 0; encodings && i < spans->count; i++)
        encoding_release(&context->encoder, encodings[i]);
    free((void *)encodings);
    return ok;
}

bool quern_step_images(quern_context *context, const quern_input *input,
                       const quern_placed_image *images, size_t count, quern_error *error) {
    if (!input->sequence || input->sequence->context != context)
        return FAIL(error, "an input's sequence does not belong to this context");
    struct image_spans spans = {0};
    bool ok = sequence_admits(input->sequence, input->count, error) &&
              image_spans_find(&spans, context->model, text_content(input->tokens, input->count),
                               images, count, error) &&
              step_with(context, input, &spans, error);
    image_spans_free(&spans);
    return ok;
}
