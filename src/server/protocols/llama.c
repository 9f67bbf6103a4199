/* llama.cpp's own routes for text. */
#include "server/parts.h"
#include "server/protocols/text_routes.h"

#include <stdio.h>

enum { MAX_RESPONSE_FIELDS = 64 };

static void read_options(struct generation *generation) {
    struct exchange *exchange = generation->exchange;
    json_object *body = exchange->body;
    bool has_alias = !any_field(body, "n_probs") &&
                     json_object_is_type(any_field(body, "logprobs"), json_type_int);
    read_alternatives(generation, has_alias ? "logprobs" : "n_probs");
    generation->request.logprobs = generation->request.alternatives > 0;
    generation->request.post_sampling = flag_field(exchange, body, "post_sampling_probs", false);
    generation->min_indent = (int32_t)integer_field(exchange, body, "n_indent", 0, INT32_MAX, 0);
    generation->max_seconds = number_field(exchange, body, "t_max_predict_ms", 0) / 1000;
    generation->wants_tokens =
        flag_field(exchange, body, "return_tokens", false) || generation->is_streamed;
    json_object *fields = typed_field(exchange, body, "response_fields", json_type_array);
    if (length_of(fields) > MAX_RESPONSE_FIELDS)
        REFUSE(exchange, "'response_fields' has more than the limit of %d", MAX_RESPONSE_FIELDS);
    for (size_t i = 0; i < length_of(fields); i++)
        if (!is_string(item_at(fields, i)))
            REFUSE(exchange, "'response_fields' must be an array of strings");
}

static void read_completion(struct generation *generation) {
    read_options(generation);
    prompts_read(generation->exchange, &generation->prompts, "prompt", prompt_read_items);
}

static void read_infill_request(struct generation *generation) {
    struct exchange *exchange = generation->exchange;
    json_object *prefix = string_field(exchange, exchange->body, "input_prefix");
    read_options(generation);
    read_infill(generation, prefix, string_field(exchange, exchange->body, "input_suffix"));
}

/* A ban's bias is null, since JSON has no infinity. */
static void put_biases(struct generation *generation) {
    const struct served_model *model = generation->exchange->model;
    const quern_sampler_options *sampling = &generation->request.sampling;
    put(generation->out, ",'logit_bias':[");
    for (size_t i = 0; i < sampling->bias_count; i++)
        put(generation->out, ",{'token':%d,'bias':%g}", sampling->biases[i].token,
            sampling->biases[i].bias);
    for (quern_token token = 0; sampling->ignore_eos && token < model->info->vocabulary; token++)
        if (quern_token_ends_reply(model->tokenizer, token))
            put(generation->out, ",{'token':%d,'bias':null}", token);
    put(generation->out, "]");
}

static void put_settings(struct generation *generation, const struct reply_choice *choice) {
    struct json_writer *out = generation->out;
    const quern_request *request = &generation->request;
    quern_sampler_options sampling = request->sampling;
    sampling.seed += choice->index % generation->copies;
    put(out,
        ",'generation_settings':{'n_predict':%zu,'n_probs':%d,'n_keep':%d,'stream':%i,'stop':[",
        request->max_tokens, request->alternatives, generation->kept_tokens,
        generation->is_streamed);
    for (size_t i = 0; i < generation->reply.stop_count; i++)
        put(out, ",%s", generation->reply.stops[i]);
    put(out, "]");
    put_sampling(out, &sampling);
    put_biases(generation);
    put(out, "}");
}

static void put_ending(struct generation *generation, const struct reply_choice *choice) {
    static const char *const stop_types[] = {
        [ENDING_TURN] = "eos", [ENDING_STOP] = "word", [ENDING_LIMIT] = "limit"};
    put(generation->out,
        ",'model':%s,'stop_type':%s,'stopping_word':%s,'truncated':%i,'has_new_line':%i,"
        "'tokens_cached':%zu",
        generation->exchange->model->name, stop_types[choice->ending],
        choice->ending == ENDING_STOP ? quern_reply_stop(choice->reply) : "", choice->is_truncated,
        choice->has_new_line, choice->cached);
    put_seen_prompt(generation, choice);
    put_settings(generation, choice);
}

static void open_result(struct generation *generation, struct reply_choice *choice) {
    struct json_writer *out = generation->out;
    put(out, "{");
    put_joined(generation, "content", choice, QUERN_PART_CONTENT);
    put(out, ",'tokens':[");
    for (size_t i = choice->tokens_sent; generation->wants_tokens && i < choice->token_count; i++)
        put(out, ",%d", token_at(generation, choice, i)->token);
    put(out, "],'index':%zu,'id_slot':%d,'stop':%i,'tokens_predicted':%zu,'tokens_evaluated':%zu",
        choice->index, choice->slot, choice->ending != ENDING_NONE, choice->generated,
        choice->prompt->count);
    if (generation->request.logprobs)
        put_logprobs(generation, "completion_probabilities", choice);
    choice->tokens_sent = choice->token_count;
    if (choice->ending)
        put_ending(generation, choice);
    if (choice->ending || generation->wants_timings)
        put_timings(generation, choice);
}

/* A path such as generation_settings/n_predict. NULL if it leads nowhere. */
static json_object *member_at(json_object *object, const char *path) {
    char key[64];
    size_t size = strcspn(path, "/");
    snprintf(key, sizeof key, "%.*s", (int)size, path);
    object = any_field(object, key);
    return object && path[size] ? member_at(object, path + size + 1) : object;
}

/* Replaces the object that was written from `start` on with those of its fields. */
static void keep_fields(struct json_writer *out, size_t start, json_object *fields) {
    json_object *whole =
        out->failed ? NULL : json_parse(out->text.data + start, out->text.size - start, NULL);
    out->failed |= !whole;
    out->text.size = start;
    put(out, "{");
    for (size_t i = 0; i < length_of(fields); i++) {
        const char *path = json_object_get_string(item_at(fields, i));
        json_object *member = member_at(whole, path);
        bool is_repeated = false;
        for (size_t j = 0; j < i; j++)
            is_repeated |= member_at(whole, json_object_get_string(item_at(fields, j))) == member;
        if (member && !is_repeated)
            put(out, ",%s:%p", path, member);
    }
    put(out, "}");
    json_object_put(whole);
}

static void put_result(struct generation *generation, struct reply_choice *choice) {
    json_object *fields = any_field(generation->exchange->body, "response_fields");
    size_t start = generation->out->text.size;
    open_result(generation, choice);
    put(generation->out, "}");
    if (choice->ending && length_of(fields))
        keep_fields(generation->out, start, fields);
}

static void write_whole(struct generation *generation) {
    if (generation->choice_count > 1)
        put(generation->out, "[");
    for (size_t i = 0; i < generation->choice_count; i++) {
        put(generation->out, ",");
        put_result(generation, &generation->choices[i]);
    }
    if (generation->choice_count > 1)
        put(generation->out, "]");
}

static void write_event(struct generation *generation, enum stream_event event,
                        struct reply_choice *choice) {
    if (event != STREAM_BLOCK_TEXT && event != STREAM_CHOICE_END && event != STREAM_FAILURE)
        return;
    put(generation->out, "data: ");
    if (event == STREAM_FAILURE)
        put_refusal(generation->exchange);
    else
        put_result(generation, choice);
    put(generation->out, "\n\n");
}

static void write_progress(struct generation *generation, struct reply_choice *choice) {
    put(generation->out, "data: ");
    open_result(generation, choice);
    put_progress(generation, choice);
    put(generation->out, "}\n\n");
}

const struct protocol llama_protocol = {.read = read_completion,
                                        .write_whole = write_whole,
                                        .write_event = write_event,
                                        .write_progress = write_progress};
const struct protocol infill_protocol = {.read = read_infill_request,
                                         .write_whole = write_whole,
                                         .write_event = write_event,
                                         .write_progress = write_progress};

static void put_piece(struct exchange *exchange, quern_token token) {
    size_t size;
    const char *text = quern_token_text(exchange->model->tokenizer, token, &size);
    put(&exchange->out, ",{'id':%d,'piece':", token);
    if (is_utf8(text, size))
        put(&exchange->out, "%.*s", (int)size, text);
    else
        put_byte_values(&exchange->out, text, size);
    put(&exchange->out, "}");
}

void serve_tokenize(struct exchange *exchange) {
    json_object *body = exchange->body, *text = string_field(exchange, body, "content");
    int flags = (flag_field(exchange, body, "add_special", false) ? QUERN_ADD_SPECIAL : 0) |
                (flag_field(exchange, body, "parse_special", true) ? QUERN_PARSE_SPECIAL : 0);
    bool with_pieces = flag_field(exchange, body, "with_pieces", false);
    quern_prompt prompt = {0};
    if (text)
        prompt_tokenize(exchange, &prompt, text, flags);
    put(&exchange->out, "{'tokens':[");
    for (size_t i = 0; i < prompt.count; i++) {
        if (with_pieces)
            put_piece(exchange, prompt.tokens[i]);
        else
            put(&exchange->out, ",%d", prompt.tokens[i]);
    }
    put(&exchange->out, "]}");
    prompt_release(&prompt);
}

void serve_detokenize(struct exchange *exchange) {
    quern_prompt prompt = {0};
    required_field(exchange, exchange->body, "tokens");
    prompt_read_items(exchange, &prompt,
                      typed_field(exchange, exchange->body, "tokens", json_type_array));
    put(&exchange->out, "{'content':%.*s}", (int)prompt.size, prompt.text);
    prompt_release(&prompt);
}
