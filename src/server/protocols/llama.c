/* llama.cpp's own routes for text. */
#include "server/parts.h"
#include "server/protocols/text_routes.h"

static void read_request(struct generation *generation) {
    json_object *body = generation->exchange->body;
    bool has_alias = !any_field(body, "n_probs") &&
                     json_object_is_type(any_field(body, "logprobs"), json_type_int);
    read_alternatives(generation, has_alias ? "logprobs" : "n_probs");
    generation->request.logprobs = generation->request.alternatives > 0;
    if (flag_field(generation->exchange, body, "post_sampling_probs", false))
        REFUSE(generation->exchange, "'post_sampling_probs' is not supported");
    prompts_read(generation->exchange, &generation->prompts, "prompt", prompt_read_items);
}

static void put_result(struct generation *generation, struct reply_choice *choice) {
    static const char *const stop_types[] = {
        [ENDING_TURN] = "eos", [ENDING_STOP] = "word", [ENDING_LIMIT] = "limit"};
    struct json_writer *out = generation->out;
    put(out, "{");
    put_joined(generation, "content", choice, QUERN_PART_CONTENT);
    put(out, ",'tokens':[");
    for (size_t i = choice->tokens_sent; i < choice->token_count; i++)
        put(out, ",%d", token_at(generation, choice, i)->token);
    put(out, "],'index':%zu,'stop':%i,'tokens_predicted':%zu,'tokens_evaluated':%zu", choice->index,
        choice->ending != ENDING_NONE, choice->generated, choice->prompt->count);
    if (generation->request.logprobs)
        put_logprobs(generation, "completion_probabilities", choice);
    choice->tokens_sent = choice->token_count;
    if (choice->ending) {
        const char *word = quern_reply_stop(choice->reply);
        put(out,
            ",'model':%s,'prompt':%.*s,'stop_type':%s,'stopping_word':%s,'truncated':%i,"
            "'tokens_cached':%zu",
            generation->exchange->model->name, (int)choice->prompt->size, choice->prompt->text,
            stop_types[choice->ending], word ? word : "",
            choice->ending == ENDING_LIMIT && choice->generated < generation->request.max_tokens,
            choice->cached);
        put_timings(generation, choice);
    }
    put(out, "}");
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

const struct protocol llama_protocol = {
    .read = read_request, .write_whole = write_whole, .write_event = write_event};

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
