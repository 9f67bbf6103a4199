#include "server/prompts.h"

#include "api/prompt_tokens.h"
#include "base/json_string.h"
#include "model/vision/processor/processor.h"

/* A prompt under construction. */
struct pieces {
    struct json_writer text, tokens;
};

bool prompt_tokenize(struct exchange *exchange, quern_prompt *prompt, json_object *string,
                     int flags) {
    struct slice text = slice_of_string(string);
    quern_error error;
    if (served_model_tokenize(exchange->model, text.data, text.size, flags, prompt, &error))
        return true;
    refuse_with(exchange, HTTP_BAD_REQUEST, &error);
    return false;
}

static void add_text(struct exchange *exchange, struct pieces *pieces, json_object *string,
                     int flags) {
    quern_prompt added = {0};
    if (!prompt_tokenize(exchange, &added, string, flags))
        return;
    put_bytes(&pieces->text, json_object_get_string(string), slice_of_string(string).size);
    put_bytes(&pieces->tokens, (const char *)added.tokens, added.count * sizeof *added.tokens);
    prompt_release(&added);
}

static void add_id(struct exchange *exchange, struct pieces *pieces, json_object *id) {
    const struct served_model *model = exchange->model;
    quern_token token = json_object_is_type(id, json_type_int) ? json_object_get_int(id) : -1;
    if (token < 0 || token >= model->info->vocabulary)
        REFUSE(exchange, "%.40s is neither a text nor a token id below %d", json_shown(id),
               model->info->vocabulary);
    size_t size;
    const char *text = quern_token_text(model->tokenizer, token, &size);
    put_bytes(&pieces->text, text, size);
    put_bytes(&pieces->tokens, (const char *)&token, sizeof token);
}

int special_token_flags(struct exchange *exchange) {
    bool adds = flag_field(exchange, exchange->body, "add_special_tokens", true);
    return QUERN_PARSE_SPECIAL | (adds ? QUERN_ADD_SPECIAL : 0);
}

void prompt_read_items(struct exchange *exchange, quern_prompt *prompt, json_object *items) {
    struct pieces pieces = {0};
    for (size_t i = 0; i < (is_array(items) ? length_of(items) : 1) && !is_refused(exchange); i++) {
        json_object *item = is_array(items) ? item_at(items, i) : items;
        if (is_string(item))
            add_text(exchange, &pieces, item,
                     i ? QUERN_PARSE_SPECIAL : special_token_flags(exchange));
        else
            add_id(exchange, &pieces, item);
    }
    const struct buffer *text = &pieces.text.text, *tokens = &pieces.tokens.text;
    *prompt = (quern_prompt){text->data, text->size, (quern_token *)tokens->data,
                             tokens->size / sizeof(quern_token)};
    check_memory(exchange, !pieces.text.failed && !pieces.tokens.failed);
}

/* A prompt in which each marker stands for the next of the `sources`. */
static void read_with_images(struct exchange *exchange, struct request_images *images,
                             quern_prompt *prompt, struct slice text, json_object *sources) {
    size_t first = images->count, count = length_of(sources);
    for (size_t i = 0; i < count && !is_refused(exchange); i++)
        images_add(exchange, images, item_at(sources, i));
    struct image_slot *slots = mem_alloc(count, sizeof *slots, NULL);
    size_t markers = find_markers(text, MEDIA_MARKER, slots, slots ? count : 0);
    if (markers != count)
        REFUSE(exchange, "the prompt must have one %s for each image, but has %zu for %zu",
               MEDIA_MARKER, markers, count);
    if (!(special_token_flags(exchange) & QUERN_ADD_SPECIAL))
        REFUSE(exchange, "'add_special_tokens' cannot be false for a prompt with images");
    if (check_memory(exchange, slots) && images_decode(exchange, images)) {
        struct prompt_source source = {
            .text = text, .images = images->decoded + first, .slots = slots, .image_count = count};
        quern_error error;
        if (!prompt_encode(exchange->model->tokenizer, &source, prompt, images->placed + first,
                           &error))
            refuse_with(exchange, HTTP_BAD_REQUEST, &error);
    }
    free(slots);
}

void put_raw_prompt(struct exchange *exchange, const struct prompts *prompts) {
    struct slice text = {prompts->items->text, prompts->items->size};
    size_t count = prompts->images.count, done = 0;
    const char *marker = count ? prompts->images.decoded[0]->marker : NULL;
    struct image_slot *slots = mem_alloc(count, sizeof *slots, NULL);
    if (check_memory(exchange, slots) && count && find_markers(text, marker, slots, count) != count)
        REFUSE(exchange, "a message spells %s, which a raw prompt cannot tell from an image",
               marker);
    put(&exchange->out, "'");
    for (size_t i = 0; slots && i < count && !is_refused(exchange); done = slots[i++].end) {
        put_escaped(&exchange->out, text.data + done, slots[i].start - done);
        put(&exchange->out, MEDIA_MARKER);
    }
    put_escaped(&exchange->out, text.data + done, text.size - done);
    put(&exchange->out, "'");
    free(slots);
}

bool prompts_reserve(struct exchange *exchange, struct prompts *prompts, size_t count) {
    if (count > MAX_PROMPTS)
        REFUSE(exchange, "%zu texts are more than the limit of %d", count, MAX_PROMPTS);
    if (is_refused(exchange))
        return false;
    prompts->items = mem_alloc(count, sizeof *prompts->items, NULL);
    prompts->image_ends = mem_alloc(count, sizeof *prompts->image_ends, NULL);
    prompts->count = prompts->items && prompts->image_ends ? count : 0;
    return check_memory(exchange, prompts->items && prompts->image_ends);
}

static bool is_batch(json_object *value) {
    for (size_t i = 0; i < length_of(value); i++)
        if (json_object_is_type(item_at(value, i), json_type_int))
            return false;
    return length_of(value) > 0;
}

/* A text that comes as llama.cpp's object, or as a message's parts, as a new string. */
static json_object *unwrap_text(struct exchange *exchange, json_object *object) {
    if (!any_field(object, "content"))
        return json_object_get(string_field(exchange, object, "prompt_string"));
    json_object *parts = typed_field(exchange, object, "content", json_type_array);
    struct json_writer text = {0};
    put_bytes(&text, "", 0);
    for (size_t i = 0; i < length_of(parts); i++) {
        if (!has_type(item_at(parts, i), "text"))
            REFUSE(exchange, "each part of 'content' must have the type 'text', and not '%.40s'",
                   text_field(exchange, item_at(parts, i), "type", ""));
        json_object *part = string_field(exchange, item_at(parts, i), "text");
        if (part)
            put_bytes(&text, json_object_get_string(part), slice_of_string(part).size);
    }
    json_object *string =
        text.failed ? NULL : json_object_new_string_len(text.text.data, (int)text.text.size);
    check_memory(exchange, string);
    buffer_free(&text.text);
    return string;
}

void prompts_read(struct exchange *exchange, struct prompts *prompts, const char *key,
                  prompt_reader *read) {
    json_object *value = required_field(exchange, exchange->body, key);
    if (!is_string(value) && !is_array(value) && !json_object_is_type(value, json_type_object))
        REFUSE(exchange, "'%s' must be a string or an array", key);
    bool has_many = is_batch(value);
    prompts_reserve(exchange, prompts, has_many ? length_of(value) : 1);
    for (size_t i = 0; i < prompts->count && !is_refused(exchange); i++) {
        json_object *item = has_many ? item_at(value, i) : value;
        json_object *sources = typed_field(exchange, item, "multimodal_data", json_type_array);
        if (length_of(sources) && !prompts->takes_images)
            REFUSE(exchange, "'multimodal_data' is not supported here: only text is embedded");
        item = json_object_is_type(item, json_type_object) ? unwrap_text(exchange, item)
                                                           : json_object_get(item);
        if (!is_refused(exchange) && length_of(sources))
            read_with_images(exchange, &prompts->images, &prompts->items[i], slice_of_string(item),
                             sources);
        else if (!is_refused(exchange))
            read(exchange, &prompts->items[i], item);
        prompts->image_ends[i] = prompts->images.count;
        json_object_put(item);
    }
}

void prompts_check(struct exchange *exchange, struct prompts *prompts, size_t room,
                   const char *advice) {
    for (size_t i = 0; i < prompts->count && !is_refused(exchange); i++) {
        size_t count = prompts->items[i].count, limit = exchange->model->context_size - room;
        prompts->tokens += count;
        if (!count)
            REFUSE(exchange, "a text is empty, and this model adds no token to it");
        if (count > limit)
            refuse_long_prompt(exchange, count, limit, advice);
    }
}

void prompts_place_images(const struct prompts *prompts, size_t index, quern_request *request) {
    size_t first = index ? prompts->image_ends[index - 1] : 0;
    request->image_count = prompts->image_ends[index] - first;
    request->images = request->image_count ? prompts->images.placed + first : NULL;
}

void prompts_free(struct prompts *prompts) {
    for (size_t i = 0; i < prompts->count; i++)
        prompt_release(&prompts->items[i]);
    free(prompts->items);
    free(prompts->image_ends);
    images_free(&prompts->images);
}
