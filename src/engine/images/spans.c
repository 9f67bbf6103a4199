#include "engine/images/spans.h"

#include "base/memory.h"
#include "model/vision/vision.h"

_Static_assert(sizeof((struct crop *)0)->digest == MEDIA_DIGEST_BYTES, "spans hold crops' digests");

static bool check_place(const quern_model *model, struct sequence_content text,
                        quern_placed_image placed, size_t earliest, quern_error *error) {
    const quern_image *image = placed.image;
    if (!image || image->maker != &model->vision->processor)
        return FAIL(error, "an image was not made for this model");
    if (placed.first < earliest)
        return FAIL(error, "the images overlap, or are not in the prompt's order");
    bool is_there =
        placed.first <= text.count && image->count <= text.count - placed.first &&
        memcmp(text.tokens + placed.first, image->tokens, image->count * sizeof *text.tokens) == 0;
    return is_there ||
           FAIL(error, "the prompt does not have an image's tokens at %zu", placed.first);
}

bool image_spans_find(struct image_spans *spans, const quern_model *model,
                      struct sequence_content text, const quern_placed_image *images, size_t count,
                      quern_error *error) {
    if (count && !quern_model_sees(model, error))
        return false;
    for (size_t i = 0, earliest = 0; i < count; i++) {
        const quern_image *image = images[i].image;
        if (!check_place(model, text, images[i], earliest, error) ||
            !mem_reserve(&spans->items, &spans->capacity, spans->count + image->crop_count,
                         sizeof *spans->items, error))
            return false;
        earliest = images[i].first + image->count;
        for (const struct crop *crop = image->crops; crop < image->crops + image->crop_count;
             crop++) {
            struct media_span *span = &spans->items[spans->count++];
            *span = (struct media_span){.first = images[i].first + crop->first,
                                        .count = crop->count,
                                        .columns = model->vision->uses_grid ? crop->columns : 0,
                                        .is_causal = !model->config.unmasks_images,
                                        .image = image_keep(image),
                                        .crop = crop};
            memcpy(span->digest, crop->digest, sizeof span->digest);
        }
    }
    return true;
}

void image_spans_free(struct image_spans *spans) {
    for (size_t i = 0; i < spans->count; i++)
        quern_image_free(spans->items[i].image);
    free(spans->items);
}
