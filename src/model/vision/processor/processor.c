#include "model/vision/processor/processor.h"

#include "base/bytes.h"
#include "base/memory.h"

#include <openssl/evp.h>
#include <stdio.h>

/* Tokens */

/* A NULL name gives QUERN_NO_TOKEN. */
static bool find_token(const quern_tokenizer *tokenizer, const char *name, quern_token *token,
                       quern_error *error) {
    *token = QUERN_NO_TOKEN;
    if (!name)
        return true;
    quern_token *tokens;
    size_t count;
    if (!quern_tokenize(tokenizer, name, strlen(name), QUERN_PARSE_SPECIAL, &tokens, &count, error))
        return false;
    if (count == 1)
        *token = tokens[0];
    free(tokens);
    return count == 1 ||
           FAIL(error, "the model's vocabulary has no %s token, which this projector needs", name);
}

static bool find_filler(struct processor *processor, const struct processor_rules *rules,
                        quern_error *error) {
    quern_error cause = {0};
    processor->filler = rules->filler;
    if (find_token(processor->tokenizer, processor->filler, &processor->filler_token, &cause))
        return true;
    if (!rules->spare_filler || cause.out_of_memory)
        return FAIL_WITH(error, &cause);
    processor->filler = rules->spare_filler;
    return find_token(processor->tokenizer, processor->filler, &processor->filler_token, error);
}

bool processor_init(struct processor *processor, const struct metadata *meta,
                    const struct vision_config *tower, const quern_tokenizer *tokenizer,
                    size_t min_tokens, size_t max_tokens, quern_error *error) {
    const struct processor_rules *rules = processor_rules_of(tower->type);
    *processor = (struct processor){.type = tower->type,
                                    .marker = rules->marker,
                                    .margin = rules->margin,
                                    .tokenizer = tokenizer};
    quern_token unused;
    return sizing_read(&processor->sizing, meta, tower, min_tokens, max_tokens, error) &&
           find_token(tokenizer, rules->opening, &unused, error) &&
           find_token(tokenizer, rules->closing, &unused, error) &&
           find_token(tokenizer, rules->row_break, &processor->row_break, error) &&
           find_filler(processor, rules, error);
}

/* An image before it has pixels. Its crops all have one size. */
struct image_layout {
    struct resize_plan plan;
    struct pixels crop_size;
    size_t crop_count;
    size_t columns, crop_tokens;
    quern_token *outline; /* the image's tokens, with a single filler for each crop */
    size_t outline_count;
};

static bool append_crop(const struct processor *processor, const char *label, struct buffer *text,
                        quern_error *error) {
    const char *opening = processor_rules_of(processor->type)->opening;
    return buffer_append_string(text, opening ? opening : "", error) &&
           buffer_append_string(text, label, error) &&
           buffer_append_string(text, processor->filler, error);
}

/* It is text, since Idefics3's labels are tokens in only some vocabularies. */
static bool write_outline(const struct processor *processor, const struct resize_plan *plan,
                          struct buffer *text, quern_error *error) {
    for (size_t row = 1; row <= plan->tile_rows; row++) {
        for (size_t column = 1; column <= plan->tile_columns; column++) {
            char label[64];
            snprintf(label, sizeof label, "<row_%zu_col_%zu>", row, column);
            if (!append_crop(processor, label, text, error))
                return false;
        }
        if (!buffer_append_string(text, row < plan->tile_rows ? "\n" : "\n\n", error))
            return false;
    }
    enum projector_type type = processor->type;
    return append_crop(processor, type == PROJECTOR_IDEFICS3 ? "<global-img>" : "", text, error) &&
           buffer_append_string(text, processor_rules_of(type)->closing, error);
}

static bool check_fillers(const struct processor *processor, const struct image_layout *layout,
                          quern_error *error) {
    size_t fillers = 0;
    for (size_t i = 0; i < layout->outline_count; i++)
        fillers += layout->outline[i] == processor->filler_token;
    return fillers == layout->crop_count ||
           FAIL(error, "the model's vocabulary does not keep %s apart from other text",
                processor->filler);
}

/* Free the outline even if it fails. */
static bool lay_out(const struct processor *processor, size_t width, size_t height,
                    struct image_layout *layout, quern_error *error) {
    *layout = (struct image_layout){0};
    struct resize_plan *plan = &layout->plan;
    if (!pixels_check_size(width, height, error) ||
        !processor_rules_of(processor->type)->plan(&processor->sizing, width, height, plan, error))
        return false;
    for (size_t i = 0; i < plan->count; i++)
        if (!pixels_check_size(plan->sizes[i].width, plan->sizes[i].height, error))
            return FAIL_IN(error, "once it is resized for this model");
    layout->crop_size = plan->sizes[plan->count - 1];
    layout->crop_count = plan->tile_rows * plan->tile_columns + 1;
    layout->columns = layout->crop_size.width / processor->sizing.unit;
    size_t rows = layout->crop_size.height / processor->sizing.unit;
    layout->crop_tokens =
        rows * layout->columns + (processor->row_break == QUERN_NO_TOKEN ? 0 : rows - 1);

    struct buffer text = {0};
    bool ok = write_outline(processor, plan, &text, error) &&
              quern_tokenize(processor->tokenizer, text.data, text.size, QUERN_PARSE_SPECIAL,
                             &layout->outline, &layout->outline_count, error);
    buffer_free(&text);
    return ok && check_fillers(processor, layout, error);
}

static size_t tokens_of(const struct image_layout *layout) {
    return layout->outline_count + layout->crop_count * (layout->crop_tokens - 1);
}

static void place_tokens(const struct processor *processor, const struct image_layout *layout,
                         quern_image *image) {
    struct crop *crop = image->crops;
    bool has_breaks = processor->row_break != QUERN_NO_TOKEN;
    for (size_t i = 0; i < layout->outline_count; i++) {
        if (layout->outline[i] != processor->filler_token) {
            image->tokens[image->count++] = layout->outline[i];
            continue;
        }
        *crop++ = (struct crop){
            .first = image->count, .count = layout->crop_tokens, .columns = layout->columns};
        for (size_t n = 1; n <= layout->crop_tokens; n++)
            image->tokens[image->count++] = has_breaks && n % (layout->columns + 1) == 0
                                                ? processor->row_break
                                                : processor->filler_token;
    }
}

/* Memory */

static uint64_t bytes_of_pixels(const struct pixels *size) {
    return 3 * (uint64_t)size->width * size->height;
}

static uint64_t bytes_of(const struct image_layout *layout) {
    return sizeof(quern_image) + tokens_of(layout) * sizeof(quern_token) +
           layout->crop_count * (sizeof(struct crop) + bytes_of_pixels(&layout->crop_size));
}

bool processor_estimate(const struct processor *processor, size_t width, size_t height,
                        struct image_cost *cost, quern_error *error) {
    struct image_layout layout;
    bool ok = lay_out(processor, width, height, &layout, error);
    free(layout.outline);
    if (!ok)
        return false;
    *cost = (struct image_cost){.tokens = tokens_of(&layout), .bytes = bytes_of(&layout)};
    struct pixels from = {.width = width, .height = height};
    for (size_t i = 0; i < layout.plan.count; i++) {
        const struct pixels *to = &layout.plan.sizes[i];
        uint64_t held = resize_working_bytes(&from, to, processor->sizing.method) +
                        (i > 0 ? bytes_of_pixels(&from) : 0) +
                        (i + 1 < layout.plan.count ? bytes_of_pixels(to) : 0);
        cost->working_bytes = held > cost->working_bytes ? held : cost->working_bytes;
        from = *to;
    }
    return true;
}

/* Pixels */

static bool cut_tiles(const struct pixels *whole, const struct image_layout *layout,
                      struct crop *crops, quern_error *error) {
    size_t side = layout->crop_size.width, columns = layout->plan.tile_columns;
    for (size_t i = 0; i + 1 < layout->crop_count; i++) {
        const uint8_t *corner = whole->rgb + 3 * side * (i / columns * whole->width + i % columns);
        if (!pixels_alloc(&crops[i].pixels, side, side, error))
            return false;
        for (size_t y = 0; y < side; y++)
            memcpy(crops[i].pixels.rgb + 3 * side * y, corner + 3 * whole->width * y, 3 * side);
    }
    return true;
}

static bool fill_crops(const struct processor *processor, const struct image_layout *layout,
                       const struct pixels *pixels, struct crop *crops, quern_error *error) {
    const struct resize_plan *plan = &layout->plan;
    struct pixels *made = &crops[layout->crop_count - 1].pixels; /* each size in turn */
    for (size_t i = 0; i < plan->count; i++) {
        const struct pixels *from = i ? made : pixels;
        struct pixels next = plan->sizes[i];
        if (i + 1 == plan->count && !cut_tiles(from, layout, crops, error))
            return false;
        if (i && next.width == made->width && next.height == made->height)
            continue;
        bool ok = pixels_alloc(&next, next.width, next.height, error) &&
                  pixels_resize(from, &next, processor->sizing.method, error);
        free(made->rgb);
        *made = next;
        if (!ok)
            return false;
    }
    return true;
}

/* Clients choose the pixels, and equal digests share a cache, so the hash is a cryptographic one.
 */
static bool digest_crop(struct crop *crop, quern_error *error) {
    uint8_t size[8], digest[EVP_MAX_MD_SIZE];
    store_le32(size, (uint32_t)crop->pixels.width);
    store_le32(size + 4, (uint32_t)crop->pixels.height);
    EVP_MD_CTX *state = EVP_MD_CTX_new();
    bool ok = state && EVP_DigestInit(state, EVP_sha256()) &&
              EVP_DigestUpdate(state, size, sizeof size) &&
              EVP_DigestUpdate(state, crop->pixels.rgb, bytes_of_pixels(&crop->pixels)) &&
              EVP_DigestFinal(state, digest, NULL);
    EVP_MD_CTX_free(state);
    if (ok)
        memcpy(crop->digest, digest, sizeof crop->digest);
    return ok || FAIL_FOR_MEMORY(error);
}

static bool fill_image(const struct processor *processor, const struct image_layout *layout,
                       const struct pixels *pixels, quern_image *image, quern_error *error) {
    image->maker = processor;
    image->marker = processor->marker;
    image->margin = processor->margin;
    if (!(image->tokens = mem_alloc(tokens_of(layout), sizeof *image->tokens, error)) ||
        !(image->crops = mem_alloc(layout->crop_count, sizeof *image->crops, error)))
        return false;
    image->crop_count = layout->crop_count;
    place_tokens(processor, layout, image);
    bool ok = fill_crops(processor, layout, pixels, image->crops, error);
    for (size_t i = 0; ok && i < image->crop_count; i++)
        ok = digest_crop(&image->crops[i], error);
    return ok;
}

quern_image *processor_run(const struct processor *processor, const struct pixels *pixels,
                           quern_error *error) {
    struct image_layout layout;
    quern_image *image = NULL;
    bool ok = lay_out(processor, pixels->width, pixels->height, &layout, error) &&
              (image = mem_alloc(1, sizeof *image, error)) &&
              fill_image(processor, &layout, pixels, image, error);
    free(layout.outline);
    if (ok)
        return image;
    quern_image_free(image);
    return NULL;
}

quern_image *image_keep(const quern_image *image) {
    quern_image *kept = (quern_image *)image;
    atomic_fetch_add(&kept->keepers, 1);
    return kept;
}

void quern_image_free(quern_image *image) {
    if (!image || atomic_fetch_sub(&image->keepers, 1) > 0)
        return;
    for (size_t i = 0; i < image->crop_count; i++)
        free(image->crops[i].pixels.rgb);
    free(image->crops);
    free(image->tokens);
    free(image);
}

const quern_token *quern_image_tokens(const quern_image *image, size_t *count) {
    *count = image->count;
    return image->tokens;
}
