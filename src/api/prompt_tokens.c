#include "api/prompt_tokens.h"

#include "model/vision/processor/processor.h"
#include "os/text.h"
#include "tokenizer/encoder.h"

size_t find_markers(struct slice text, const char *marker, struct image_slot *slots, size_t count) {
    size_t found = 0, size = strlen(marker);
    const char *end = text.data + text.size;
    for (const char *at = text.data; (at = os_find_bytes(at, (size_t)(end - at), marker, size));
         at += size, found++) {
        size_t start = (size_t)(at - text.data);
        if (found < count)
            slots[found] = (struct image_slot){.start = start, .end = start + size, .image = found};
    }
    return found;
}

struct prompt_encoder {
    const quern_tokenizer *tokenizer;
    const struct prompt_source *source;
    struct token_list tokens, image_tags;
    struct buffer text;
    quern_error *error;
};

/* Some vocabularies do not mark these as special, so a message could otherwise spell them. */
static bool gather_image_tags(struct prompt_encoder *encoder) {
    for (size_t i = 0; i < encoder->source->image_count; i++) {
        const quern_image *image = encoder->source->images[i];
        for (size_t j = 0; j < image->count; j++) {
            quern_token token = image->tokens[j];
            char first = *quern_token_text(encoder->tokenizer, token, NULL);
            if ((first == '<' || first == '[') && !token_list_has(&encoder->image_tags, token) &&
                !token_list_add(&encoder->image_tags, token, encoder->error))
                return false;
        }
    }
    return true;
}

/* The text between two images is encoded together with their margins, either of which is NULL if
 * there is no image on that side. */
static bool add_text(struct prompt_encoder *encoder, const char *before, size_t start, size_t end,
                     const char *after) {
    const struct prompt_source *source = encoder->source;
    quern_error *error = encoder->error;
    struct slice own = slice_range(source->text, start, end);
    struct buffer text = {0};
    char *is_markup = NULL;
    bool ok = buffer_append(&encoder->text, own.data, own.size, error) &&
              buffer_append_string(&text, before ? before : "", error) &&
              buffer_append(&text, own.data, own.size, error) &&
              buffer_append_string(&text, after ? after : "", error) &&
              (!source->is_markup || (is_markup = mem_alloc(text.size, 1, error)));
    if (is_markup)
        memcpy(is_markup + (before ? strlen(before) : 0), source->is_markup + start, own.size);
    struct marked_text marked = {.text = slice_of_buffer(&text),
                                 .parse_control = true,
                                 .is_markup = is_markup,
                                 .more_control = encoder->image_tags,
                                 .follows_token = before != NULL};
    ok = ok && encode_text(encoder->tokenizer, marked, &encoder->tokens, error);
    buffer_free(&text);
    free(is_markup);
    return ok;
}

static bool add_image(struct prompt_encoder *encoder, const quern_image *image) {
    for (size_t i = 0; i < image->count; i++)
        if (!token_list_add(&encoder->tokens, image->tokens[i], encoder->error))
            return false;
    return buffer_append_string(&encoder->text, image->marker, encoder->error);
}

static void drop_extra_bos(struct token_list *tokens, quern_token bos) {
    size_t extra = 0;
    while (extra + 1 < tokens->count && tokens->items[extra] == bos &&
           tokens->items[extra + 1] == bos)
        extra++;
    tokens->count -= extra;
    if (extra)
        memmove(tokens->items, tokens->items + extra, tokens->count * sizeof *tokens->items);
}

static bool add_all(struct prompt_encoder *encoder, quern_placed_image *placed) {
    const struct prompt_source *source = encoder->source;
    const char *margin = NULL;
    size_t done = 0;
    for (size_t i = 0; i < source->image_count; i++) {
        const quern_image *image = source->images[source->slots[i].image];
        if (!add_text(encoder, margin, done, source->slots[i].start, image->margin))
            return false;
        drop_extra_bos(&encoder->tokens, encoder->tokenizer->bos);
        if (placed)
            placed[i] = (quern_placed_image){.image = image, .first = encoder->tokens.count};
        if (!add_image(encoder, image))
            return false;
        margin = image->margin;
        done = source->slots[i].end;
    }
    bool ok = add_text(encoder, margin, done, source->text.size, NULL);
    drop_extra_bos(&encoder->tokens, encoder->tokenizer->bos);
    return ok;
}

bool prompt_encode(const quern_tokenizer *tokenizer, const struct prompt_source *source,
                   quern_prompt *prompt, quern_placed_image *placed, quern_error *error) {
    struct prompt_encoder encoder = {.tokenizer = tokenizer, .source = source, .error = error};
    bool ok = gather_image_tags(&encoder) &&
              (!tokenizer->add_bos || token_list_add(&encoder.tokens, tokenizer->bos, error)) &&
              add_all(&encoder, placed) &&
              (encoder.tokens.count || FAIL(error, "the chat template writes nothing"));
    free(encoder.image_tags.items);
    if (ok) {
        *prompt = (quern_prompt){.text = encoder.text.data,
                                 .size = encoder.text.size,
                                 .tokens = encoder.tokens.items,
                                 .count = encoder.tokens.count};
        return true;
    }
    buffer_free(&encoder.text);
    free(encoder.tokens.items);
    return false;
}
