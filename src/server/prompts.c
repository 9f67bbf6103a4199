#include "server/prompts.h"

#include "base/json_string.h"
#include "model/vision/processor/processor.h"
#include "os/text.h"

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

static void add_tokens(struct exchange *exchange, struct pieces *pieces, struct slice text,
                       int flags) {
    quern_prompt added = {0};
    quern_error error;
    if (served_model_tokenize(exchange->model, text.data, text.size, flags, &added, &error))
        put_bytes(&pieces->tokens, (const char *)added.tokens, added.count * sizeof *added.tokens);
    else
        refuse_with(exchange, HTTP_BAD_REQUEST, &error);
    prompt_release(&added);
}

static void add_text(struct exchange *exchange, struct pieces *pieces, json_object *string,
                     int flags) {
    struct slice text = slice_of_string(string);
    put_bytes(&pieces->text, text.data, text.size);
    add_tokens(exchange, pieces, text, flags);
}

static void join_pieces(struct exchange *exchange, const struct pieces *pieces,
                        quern_prompt *prompt) {
    const struct buffer *text = &pieces->text.text, *tokens = &pieces->tokens.text;
    *prompt = (quern_prompt){text->data, text->size, (quern_token *)tokens->data,
                             tokens->size / sizeof(quern_token)};
    check_memory(exchange, !pieces->text.failed && !pieces->tokens.failed);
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
    join_pieces(exchange, &pieces, prompt);
}

/* What comes before the next marker, which *rest then moves past. Its data is NULL after the last.
 */
static struct slice take_until_marker(struct slice *rest) {
    struct slice text = *rest;
    const char *marker = os_find_bytes(text.data, text.size, MEDIA_MARKER, strlen(MEDIA_MARKER));
    size_t size = marker ? (size_t)(marker - text.data) : text.size;
    *rest = marker ? slice_range(text, size + strlen(MEDIA_MARKER), text.size) : (struct slice){0};
    return slice_range(text, 0, size);
}

/* The margins are tokenized with the text beside them, as they are in a chat. */
static void add_between(struct exchange *exchange, struct pieces *pieces, const quern_image *before,
                        struct slice text, const quern_image *after) {
    struct json_writer joined = {0};
    put(&joined, "%-s", before ? before->margin : "");
    put_bytes(&joined, text.data, text.size);
    put(&joined, "%-s", after ? after->margin : "");
    if (check_memory(exchange, !joined.failed))
        add_tokens(exchange, pieces, slice_of_buffer(&joined.text),
                   before ? QUERN_PARSE_SPECIAL : special_token_flags(exchange));
    buffer_free(&joined.text);
}

/* A prompt in which each marker stands for the next of the `sources`. */
static void read_with_images(struct exchange *exchange, struct request_images *images,
                             quern_prompt *prompt, struct slice text, json_object *sources) {
    size_t first = images->count, markers = 0;
    for (size_t i = 0; i < length_of(sources); i++)
        images_add(exchange, images, item_at(sources, i));
    for (struct slice rest = text; take_until_marker(&rest), rest.data;)
        markers++;
    if (markers != length_of(sources))
        REFUSE(exchange,
               "the prompt must have one " MEDIA_MARKER " for each image, but has %zu "
               "for %zu",
               markers, length_of(sources));
    if (!images_decode(exchange, images))
        return;
    struct pieces pieces = {0};
    put_bytes(&pieces.text, text.data, text.size);
    const quern_image *before = NULL;
    for (size_t i = first; i < images->count; before = images->decoded[i++]) {
        const quern_image *image = images->decoded[i];
        add_between(exchange, &pieces, before, take_until_marker(&text), image);
        images->placed[i] = (quern_placed_image){
            .image = image, .first = pieces.tokens.text.size / sizeof(quern_token)};
        put_bytes(&pieces.tokens, (const char *)image->tokens, image->count * sizeof(quern_token));
    }
    add_between(exchange, &pieces, before, text, NULL);
    join_pieces(exchange, &pieces, prompt);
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
