/* Ollama's /api/chat and /api/generate. */
#include "base/c_locale.h"
#include "catalog/ollama/go_template.h"
#include "chat/reply/formats.h"
#include "server/foreign.h"
#include "server/parts.h"
#include "server/protocols/ollama/ollama.h"
#include "server/transcript.h"

static const struct protocol chat_protocol_of_ollama;

/* Requests */

static void translate_format(struct exchange *exchange, json_object *format) {
    const char *word = is_string(format) ? json_object_get_string(format) : NULL;
    if (json_object_is_type(format, json_type_object)) {
        ollama_set(exchange, "json_schema", json_object_get(format));
    } else if (word && strcmp(word, "json") == 0) {
        ollama_set(exchange, "json_schema", json_tokener_parse("{\"type\": \"object\"}"));
    } else if (format && !(word && !*word)) {
        REFUSE(exchange, "'format' must be \"json\" or a JSON Schema");
    }
}

static void translate_think(struct exchange *exchange, json_object *think) {
    static const char *const levels[] = {"low", "medium", "high", "max", NULL};
    if (json_object_is_type(think, json_type_boolean) && json_object_get_boolean(think))
        ollama_set(exchange, "enable_thinking", json_object_get(think));
    else if (json_object_is_type(think, json_type_boolean))
        ollama_set(exchange, "reasoning_effort", json_object_new_string("none"));
    else if (is_string(think) && is_in_list(json_object_get_string(think), levels))
        ollama_set(exchange, "reasoning_effort", json_object_get(think));
    else if (think)
        REFUSE(exchange, "'think' must be true, false, low, medium, high or max");
}

/* The fields that both routes have, and that the common form does not read. */
static void read_shared_fields(struct generation *generation) {
    struct exchange *exchange = generation->exchange;
    json_object *request = ollama_request(exchange);
    generation->is_streamed = flag_field(exchange, request, "stream", true);
    generation->request.logprobs = flag_field(exchange, request, "logprobs", false);
    generation->request.alternatives =
        (int32_t)integer_field(exchange, request, "top_logprobs", 0, QUERN_MAX_ALTERNATIVES, 0);
    if (!generation->request.logprobs)
        generation->request.alternatives = 0;
    if (flag_field(exchange, request, "truncate", false))
        warn_of_field(exchange, "truncate");
    bool shifts = flag_field(exchange, request, "shift", generation->may_shift);
    if (shifts && !generation->may_shift)
        warn_of_field(exchange, "shift");
    generation->may_shift &= shifts;
    if (json_object_get_boolean(any_field(request, "think")) &&
        !chat_reply_format(exchange->model->chat)->reasons)
        warn_of_field(exchange, "think");
}

/* Ollama takes a role in any case. */
static const char *role_of(struct exchange *exchange, json_object *message) {
    static const char *const roles[] = {"system", "user", "assistant", "tool"};
    const char *role = text_field(exchange, message, "role", "");
    for (size_t i = 0; i < COUNT_OF(roles); i++)
        role = equal_in_any_case(role, roles[i]) ? roles[i] : role;
    return role;
}

/* Opens a message, and writes its images and then its text, which is Ollama's order. */
static void open_message(struct transcript *transcript, const char *role, json_object *owner,
                         const char *key) {
    struct exchange *exchange = transcript->generation->exchange;
    json_object *text = typed_field(exchange, owner, key, json_type_string);
    json_object *images = typed_field(exchange, owner, "images", json_type_array);
    put(&transcript->messages, ",{'role':%s,'content':[", role);
    for (size_t i = 0; i < length_of(images); i++)
        transcript_put_image(transcript, &transcript->messages, item_at(images, i));
    if (text)
        put(&transcript->messages, ",%p", text);
    put(&transcript->messages, "]");
}

static void read_chat(struct generation *generation) {
    struct exchange *exchange = generation->exchange;
    json_object *messages = any_field(ollama_request(exchange), "messages");
    struct transcript transcript = {.generation = generation};
    read_shared_fields(generation);
    for (size_t i = 0; i < length_of(messages); i++) {
        json_object *message = item_at(messages, i);
        open_message(&transcript, role_of(exchange, message), message, "content");
        put(&transcript.messages,
            ",'reasoning_content':%p,'tool_calls':%p,'name':%s,'tool_call_id':%s}",
            typed_field(exchange, message, "thinking", json_type_string),
            any_field(message, "tool_calls"), text_field(exchange, message, "tool_name", NULL),
            text_field(exchange, message, "tool_call_id", NULL));
    }
    transcript_render(&transcript);
}

static void read_one_turn(struct generation *generation, json_object *request) {
    struct transcript transcript = {.generation = generation};
    const char *system = text_field(generation->exchange, request, "system", "");
    if (*system)
        put(&transcript.messages, "{'role':'system','content':%s}", system);
    open_message(&transcript, "user", request, "prompt");
    put(&transcript.messages, "}");
    transcript_render(&transcript);
}

/* An Ollama model's own template says how to mark the gap. For another, the vocabulary does. */
static void read_gap(struct generation *generation, json_object *request) {
    struct exchange *exchange = generation->exchange;
    const quern_chat *chat = exchange->model->chat;
    if (!strstr(quern_chat_source(chat), GO_SUFFIX_VARIABLE)) {
        read_infill(generation, any_field(request, "prompt"), any_field(request, "suffix"));
        return;
    }
    struct json_writer messages = {0}, variables = {0};
    put(&messages, "[{'role':'user','content':%p}]", any_field(request, "prompt"));
    put(&variables, "{%s:%p}", GO_SUFFIX_VARIABLE, any_field(request, "suffix"));
    quern_conversation conversation = {.messages = messages.text.data,
                                       .variables = variables.text.data};
    quern_error error;
    if (check_memory(exchange, !messages.failed && !variables.failed) &&
        prompts_reserve(exchange, &generation->prompts, 1) &&
        !quern_chat_render(chat, &conversation, generation->prompts.items, &error))
        refuse_with(exchange, HTTP_BAD_REQUEST, &error);
    buffer_free(&messages.text);
    buffer_free(&variables.text);
}

/* Puts an earlier answer's tokens before the prompt's, in place of its BOS. */
static void add_context(struct generation *generation, json_object *context) {
    struct exchange *exchange = generation->exchange;
    quern_prompt *prompt = generation->prompts.items, earlier = {0};
    prompt_read_items(exchange, &earlier, context);
    size_t skipped = quern_tokenizer_adds_bos(exchange->model->tokenizer) && prompt->count &&
                     *prompt->tokens == quern_token_bos(exchange->model->tokenizer);
    size_t count = earlier.count + prompt->count - skipped;
    quern_token *tokens = mem_alloc(count, sizeof *tokens, NULL);
    if (check_memory(exchange, tokens) && tokens && earlier.count && prompt->count) {
        memcpy(tokens, earlier.tokens, earlier.count * sizeof *tokens);
        memcpy(tokens + earlier.count, prompt->tokens + skipped,
               (prompt->count - skipped) * sizeof *tokens);
        free(prompt->tokens);
        prompt->tokens = tokens;
        prompt->count = count;
        generation->request.checkpoint = 0;
        for (size_t i = 0; i < generation->prompts.images.count; i++)
            generation->prompts.images.placed[i].first += earlier.count - skipped;
    } else {
        free(tokens);
    }
    prompt_release(&earlier);
}

/* In the form of llama.cpp's prompts, where markers say where the images go. */
static void read_raw(struct generation *generation, json_object *request) {
    struct exchange *exchange = generation->exchange;
    json_object *prompt = json_object_new_object();
    json_object *images = typed_field(exchange, request, "images", json_type_array);
    json_object *text = string_field(exchange, request, "prompt");
    check_memory(exchange, json_add(prompt, "prompt_string", json_object_get(text), NULL) &&
                               (!images || json_add(prompt, "multimodal_data",
                                                    json_object_get(images), NULL)));
    ollama_set(exchange, "prompt", prompt);
    prompts_read(exchange, &generation->prompts, "prompt", prompt_read_items);
}

static void read_generate(struct generation *generation) {
    struct exchange *exchange = generation->exchange;
    json_object *request = ollama_request(exchange);
    json_object *context = typed_field(exchange, request, "context", json_type_array);
    bool has_system = *text_field(exchange, request, "system", "");
    bool has_suffix = *text_field(exchange, request, "suffix", "");
    bool is_raw = flag_field(exchange, request, "raw", false);
    read_shared_fields(generation);
    if (*text_field(exchange, request, "template", ""))
        REFUSE(exchange, "'template' is not supported: write the whole prompt, and set 'raw'");
    if (is_raw && (has_system || has_suffix || length_of(context)))
        REFUSE(exchange, "'raw' cannot go with 'system', 'suffix' or 'context'");
    if (has_suffix && length_of(any_field(request, "images")))
        REFUSE(exchange, "'images' cannot go with 'suffix'");
    if (has_suffix && has_system)
        warn_of_field(exchange, "system");
    (is_raw ? read_raw : has_suffix ? read_gap : read_one_turn)(generation, request);
    if (length_of(context) && !is_refused(exchange))
        add_context(generation, context);
}

/* Answers */

static void put_call(struct json_writer *out, const struct reply_block *call, size_t index) {
    put(out, ",{'id':%s,'function':{'index':%zu,'name':%s,'arguments':%-s}}", call->id, index,
        call->name, call->text.size ? call->text.data : "{}");
}

static bool has_new_reasoning(const struct reply_choice *choice) {
    for (size_t i = 0; i < choice->block_count; i++)
        if (choice->blocks[i].kind == QUERN_PART_REASONING &&
            choice->blocks[i].sent < choice->blocks[i].text.size)
            return true;
    return false;
}

/* The text that is not sent yet, and the choice's last `calls` calls. */
static void put_reply(struct generation *generation, const struct reply_choice *choice,
                      size_t calls) {
    struct json_writer *out = generation->out;
    bool is_chat = generation->protocol == &chat_protocol_of_ollama;
    if (is_chat)
        put(out, ",'message':{'role':'assistant'");
    put_joined(generation, is_chat ? "content" : "response", choice, QUERN_PART_CONTENT);
    if (has_new_reasoning(choice))
        put_joined(generation, "thinking", choice, QUERN_PART_REASONING);
    if (calls) {
        put(out, ",'tool_calls':[");
        for (size_t i = 0, index = 0; i < choice->block_count; i++)
            if (choice->blocks[i].name && index++ >= choice->calls - calls)
                put_call(out, &choice->blocks[i], index - 1);
        put(out, "]");
    }
    if (is_chat)
        put(out, "}");
}

static void put_context(struct generation *generation, const struct reply_choice *choice) {
    put(generation->out, ",'context':[");
    for (size_t i = 0; i < choice->prompt->count; i++)
        put(generation->out, ",%d", choice->prompt->tokens[i]);
    for (size_t i = 0; i < choice->token_count; i++)
        put(generation->out, ",%d", token_at(generation, choice, i)->token);
    put(generation->out, "]");
}

static void put_ending(struct generation *generation, const struct reply_choice *choice) {
    struct exchange *exchange = generation->exchange;
    struct json_writer *out = generation->out;
    put(out, ",'done_reason':%s", choice->ending == ENDING_LIMIT ? "length" : "stop");
    /* Tokens alone would bring an image's place back without the image. */
    if (generation->protocol != &chat_protocol_of_ollama && !generation->prompts.images.count &&
        !flag_field(exchange, ollama_request(exchange), "raw", false))
        put_context(generation, choice);
    put_ollama_durations(exchange);
    put(out, ",'prompt_eval_count':%zu,'eval_count':%zu", choice->prompt->count, choice->generated);
    put_ollama_duration(out, "prompt_eval_duration", choice->first_token - choice->start);
    put_ollama_duration(out, "eval_duration", choice->latest - choice->first_token);
}

static void write_line(struct generation *generation, size_t calls, bool is_done) {
    struct json_writer *out = generation->out;
    struct reply_choice *choice = generation->choices;
    size_t start = out->text.size;
    open_ollama_answer(generation->exchange);
    put_reply(generation, choice, calls);
    if (generation->request.logprobs)
        put_logprobs(generation, "logprobs", choice);
    put(out, ",'done':%i", is_done);
    if (is_done)
        put_ending(generation, choice);
    put(out, "}");
    end_ollama_line(out, start);
}

static void write_whole(struct generation *generation) {
    write_line(generation, generation->choices->calls, true);
}

static void write_event(struct generation *generation, enum stream_event event,
                        struct reply_choice *choice) {
    bool is_call = choice->block_count && last_block(choice)->name;
    if (event == STREAM_FAILURE) {
        size_t start = generation->out->text.size;
        put_ollama_refusal(generation->exchange);
        end_ollama_line(generation->out, start);
    } else if (event == STREAM_END) {
        write_line(generation, 0, true);
    } else if (event == (is_call ? STREAM_BLOCK_END : STREAM_BLOCK_TEXT)) {
        write_line(generation, is_call, false);
    }
}

static void write_ping(struct generation *generation) {
    write_line(generation, 0, false);
}

static const struct protocol chat_protocol_of_ollama = {.read = read_chat,
                                                        .write_whole = write_whole,
                                                        .write_event = write_event,
                                                        .write_ping = write_ping,
                                                        .stream_type = OLLAMA_STREAM_TYPE};
static const struct protocol generate_protocol_of_ollama = {.read = read_generate,
                                                            .write_whole = write_whole,
                                                            .write_event = write_event,
                                                            .write_ping = write_ping,
                                                            .stream_type = OLLAMA_STREAM_TYPE};

/* Routes */

/* A request with nothing to reply to loads the model, or unloads it. */
static void load_or_unload(struct exchange *exchange, bool is_chat) {
    const char *name = ollama_model_name(exchange);
    bool unloads = exchange->keep_seconds == 0;
    if (!unloads)
        ollama_admit(exchange);
    else if (!registry_unload(exchange->registry, name ? name : ""))
        refuse_ollama_model(exchange, name);
    open_ollama_answer(exchange);
    put(&exchange->out,
        is_chat ? ",'message':{'role':'assistant','content':''}" : ",'response':''");
    put(&exchange->out, ",'done':true,'done_reason':%s}\n", unloads ? "unload" : "load");
}

static void serve_reply(struct exchange *exchange, bool is_chat) {
    json_object *request = ollama_translate(exchange);
    json_object *input = is_chat ? typed_field(exchange, request, "messages", json_type_array)
                                 : typed_field(exchange, request, "prompt", json_type_string);
    translate_format(exchange, any_field(request, "format"));
    translate_think(exchange, any_field(request, "think"));
    if (is_chat && length_of(any_field(request, "images")))
        REFUSE(exchange, "'images' belongs in a message");
    if (is_chat)
        ollama_copy(exchange, "tools", request, "tools");
    if (is_refused(exchange))
        return;
    if (!length_of(input) && !json_object_get_string_len(input) &&
        !length_of(any_field(request, "images")))
        load_or_unload(exchange, is_chat);
    else if (ollama_admit(exchange) && exchange->model->info->is_encoder)
        REFUSE(exchange, "this model embeds or ranks, and does not support %s",
               is_chat ? "chat" : "generate");
    else if (!is_refused(exchange))
        generate(exchange, is_chat ? &chat_protocol_of_ollama : &generate_protocol_of_ollama);
}

void serve_ollama_chat(struct exchange *exchange) {
    serve_reply(exchange, true);
}

void serve_ollama_generate(struct exchange *exchange) {
    serve_reply(exchange, false);
}
