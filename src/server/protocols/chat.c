/* OpenAI's chat completions, and llama.cpp's view of their prompt. */
#include "server/parts.h"
#include "server/protocols/text_routes.h"
#include "server/transcript.h"

#include <string.h>

#define ID_PREFIX "chatcmpl"
#define CHUNK "chat.completion.chunk"

static bool refers_to_tool(json_object *content) {
    for (size_t i = 0; i < length_of(content); i++)
        if (has_type(item_at(content, i), "tool_reference"))
            return true;
    return false;
}

/* Any field may matter to the template. The chat layer refuses what is no object. */
static void copy_message(struct transcript *transcript, json_object *message) {
    struct json_writer *out = &transcript->messages;
    if (!json_object_is_type(message, json_type_object)) {
        put(out, ",%p", message);
        return;
    }
    if (length_of(any_field(message, "images")))
        REFUSE(transcript->generation->exchange,
               "a message's 'images' is not supported here: send each as an image_url part");
    put(out, ",{");
    json_object_iter field;
    json_object_object_foreachC(message, field) {
        put(out, ",%s:", field.key);
        if (strcmp(field.key, "content") == 0)
            transcript_put(transcript, out, field.val);
        else
            put(out, "%p", field.val);
    }
    put(out, "}");
}

static void read_request(struct generation *generation) {
    struct exchange *exchange = generation->exchange;
    json_object *body = exchange->body;
    if (any_field(body, "functions"))
        REFUSE(exchange, "'functions' is not supported: give them as 'tools'");
    if (json_object_is_type(any_field(body, "function_call"), json_type_object))
        REFUSE(exchange, "'function_call' is not supported: give it as 'tool_choice'");
    read_alternatives(generation, "top_logprobs");
    generation->request.logprobs =
        flag_field(exchange, body, "logprobs", generation->request.alternatives > 0);

    struct transcript transcript = {.generation = generation};
    required_field(exchange, body, "messages");
    json_object *messages = typed_field(exchange, body, "messages", json_type_array);
    for (size_t i = 0; i < length_of(messages); i++) {
        json_object *message = item_at(messages, i);
        const char *role = text_field(exchange, message, "role", "");
        /* Both may have come from Claude Code, through a proxy. */
        if (strcmp(role, "system") == 0 ||
            (strcmp(role, "tool") == 0 && refers_to_tool(any_field(message, "content")))) {
            transcript_turn(&transcript, role, text_field(exchange, message, "tool_call_id", NULL));
            transcript.name = text_field(exchange, message, "name", NULL);
            transcript_content(&transcript, any_field(message, "content"));
            transcript_turn(&transcript, NULL, NULL);
        } else {
            copy_message(&transcript, message);
        }
    }
    transcript_render(&transcript);
}

static void close_choice(struct generation *generation, struct reply_choice *choice) {
    put_finish_reason(generation, choice);
    if (generation->request.logprobs) {
        put(generation->out, ",'logprobs':{");
        put_logprobs(generation, "content", choice);
        put(generation->out, "}");
    } else {
        put(generation->out, ",'logprobs':null");
    }
    put(generation->out, "}");
}

/* Writes a call's fields. Those that stay the same come only at its start. */
static void put_call(struct generation *generation, const struct reply_block *call, bool is_start) {
    bool is_custom = is_custom_call(generation, call);
    const char *type = is_custom ? "custom" : "function";
    if (is_start)
        put(generation->out, ",'id':%s,'type':%s,%s:{'name':%s", call->id, type, type, call->name);
    else
        put(generation->out, ",%s:{", type);
    put_call_input(generation, is_custom ? "input" : "arguments", call);
    put(generation->out, "}");
}

static bool has_block(const struct reply_choice *choice, enum quern_part_kind kind) {
    for (size_t i = 0; i < choice->block_count; i++)
        if (choice->blocks[i].kind == kind)
            return true;
    return false;
}

static void put_message(struct generation *generation, const struct reply_choice *choice) {
    struct json_writer *out = generation->out;
    put(out, ",'message':{'role':'assistant'");
    if (choice->calls && !has_block(choice, QUERN_PART_CONTENT))
        put(out, ",'content':null");
    else
        put_joined(generation, "content", choice, QUERN_PART_CONTENT);
    if (has_block(choice, QUERN_PART_REASONING))
        put_joined(generation, "reasoning_content", choice, QUERN_PART_REASONING);
    if (choice->calls)
        put(out, ",'tool_calls':[");
    for (size_t i = 0; i < choice->block_count; i++) {
        if (!choice->blocks[i].name)
            continue;
        put(out, ",{");
        put_call(generation, &choice->blocks[i], true);
        put(out, "}");
    }
    put(out, choice->calls ? "]}" : "}");
}

static void write_whole(struct generation *generation) {
    open_completion(generation, ID_PREFIX, "chat.completion");
    for (size_t i = 0; i < generation->choice_count; i++) {
        put(generation->out, ",{'index':%zu", i);
        put_message(generation, &generation->choices[i]);
        close_choice(generation, &generation->choices[i]);
    }
    close_completion(generation);
}

static void write_chunk(struct generation *generation, enum stream_event event,
                        struct reply_choice *choice) {
    struct json_writer *out = generation->out;
    const struct reply_block *block = last_block(choice);
    open_completion(generation, ID_PREFIX, CHUNK);
    put(out, "{'index':%zu,'delta':{", choice->index);
    if (event == STREAM_START) {
        put(out, "'role':'assistant','content':''");
    } else if (event != STREAM_CHOICE_END && block->name) {
        put(out, "'tool_calls':[{'index':%zu", choice->calls - 1);
        put_call(generation, block, event == STREAM_BLOCK_START);
        put(out, "}]");
    } else if (event != STREAM_CHOICE_END) {
        put(out, "%s:%.*s", block->kind == QUERN_PART_CONTENT ? "content" : "reasoning_content",
            NEW_TEXT(block));
    }
    put(out, "}");
    close_choice(generation, choice);
    close_chunk(generation, choice);
}

static void write_event(struct generation *generation, enum stream_event event,
                        struct reply_choice *choice) {
    if (event == STREAM_START)
        for (size_t i = 0; i < generation->choice_count; i++)
            write_chunk(generation, event, &generation->choices[i]);
    else if (event == STREAM_END || event == STREAM_FAILURE)
        end_completion_stream(generation, ID_PREFIX, CHUNK);
    else if (event == STREAM_BLOCK_START ? last_block(choice)->name != NULL
                                         : event != STREAM_BLOCK_END)
        write_chunk(generation, event, choice);
}

static void write_ping(struct generation *generation) {
    const struct reply_choice *choice = generation->choices;
    while (choice->ending)
        choice++;
    open_completion(generation, ID_PREFIX, CHUNK);
    put(generation->out, "{'index':%zu,'delta':{},'finish_reason':null,'logprobs':null}]}\n\n",
        choice->index);
}

static void write_progress(struct generation *generation, struct reply_choice *choice) {
    open_completion(generation, ID_PREFIX, CHUNK);
    put(generation->out, "{'index':%zu,'delta':{},'finish_reason':null,'logprobs':null}]",
        choice->index);
    put_progress(generation, choice);
    put(generation->out, "}\n\n");
}

const struct protocol chat_protocol = {.read = read_request,
                                       .write_whole = write_whole,
                                       .write_event = write_event,
                                       .write_ping = write_ping,
                                       .write_progress = write_progress};

void serve_input_tokens(struct exchange *exchange) {
    count_input_tokens(exchange, &chat_protocol);
}

void serve_template(struct exchange *exchange) {
    struct generation *generation = generation_read(exchange, &chat_protocol);
    put(&exchange->out, "{'prompt':");
    if (generation)
        put_raw_prompt(exchange, &generation->prompts);
    put(&exchange->out, "}");
    generation_free(generation);
}
