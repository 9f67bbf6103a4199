/* Anthropic's messages. */
#include "server/foreign.h"
#include "server/protocols/text_routes.h"
#include "server/transcript.h"

#include <string.h>

/* Hosted tools have types of their own, such as server_tool_use and web_search_tool_result. */
static void read_block(struct transcript *transcript, const char *role, json_object *block) {
    struct exchange *exchange = transcript->generation->exchange;
    if (type_ends_with(block, "tool_result")) {
        transcript_turn(transcript, "tool", text_field(exchange, block, "tool_use_id", ""));
        /* No chat template has a place for this but the text. */
        if (flag_field(exchange, block, "is_error", false))
            put(&transcript->parts, "'Error:'");
        transcript_content(transcript, any_field(block, "content"));
        transcript_turn(transcript, NULL, NULL);
        return;
    }
    if (!transcript->role)
        transcript_turn(transcript, role, NULL);
    if (type_ends_with(block, "tool_use")) {
        transcript_open_call(transcript, text_field(exchange, block, "id", ""),
                             text_field(exchange, block, "server_name", NULL),
                             text_field(exchange, block, "name", ""));
        put(&transcript->calls, "%p}}", required_field(exchange, block, "input"));
    } else if (has_type(block, "tool_addition") || has_type(block, "tool_removal")) {
        bool adds = has_type(block, "tool_addition");
        warn_of_field(exchange, adds ? "tool_addition" : "tool_removal");
        put(&transcript->parts, ",{%s:[%p]}", adds ? "added tool" : "removed tool",
            any_field(block, "tool"));
    } else if (!has_type(block, "fallback")) { /* which only says that another model took over */
        transcript_content(transcript, block);
    }
    if (json_object_get_boolean(any_field(any_field(block, "citations"), "enabled")))
        warn_of_field(exchange, "citations");
}

static void read_content(struct transcript *transcript, const char *role, json_object *content) {
    transcript_turn(transcript, NULL, NULL);
    if (!length_of(content))
        read_block(transcript, role, content);
    for (size_t i = 0; i < length_of(content); i++)
        read_block(transcript, role, item_at(content, i));
}

/* A system message may set the effort, and may be meant only until the user's next. */
static void read_message(struct transcript *transcript, json_object *message, bool user_follows) {
    struct exchange *exchange = transcript->generation->exchange;
    json_object *config = any_field(message, "output_config");
    json_object *content =
        config ? any_field(message, "content") : required_field(exchange, message, "content");
    transcript->effort = text_field(exchange, config, "effort", transcript->effort);
    if (content && !(user_follows && strcmp(text_field(exchange, message, "clear_at", ""),
                                            "next_user_message") == 0))
        read_content(transcript, text_field(exchange, message, "role", ""), content);
}

static void read_request(struct generation *generation) {
    struct exchange *exchange = generation->exchange;
    json_object *body = exchange->body;
    if (has_type(any_field(body, "thread"), "continue") && !is_refused(exchange)) {
        REFUSE(exchange, "'thread' is not supported: nothing is stored, so send all the messages");
        exchange->error_code = "thread_not_found"; /* on which Anthropic's SDK does just that */
    }
    generation->copies = 1;
    read_format(generation, any_field(body, "output_format"));
    read_format(generation, any_field(any_field(body, "output_config"), "format"));
    /* A client that asks for no thinking takes the first block for the text. */
    struct transcript transcript = {.generation = generation, .thinks_only_if_asked = true};
    if (any_field(body, "system"))
        read_content(&transcript, "system", any_field(body, "system"));
    required_field(exchange, body, "messages");
    json_object *messages = typed_field(exchange, body, "messages", json_type_array);
    size_t last_user = length_of(messages);
    while (last_user &&
           strcmp(text_field(exchange, item_at(messages, --last_user), "role", ""), "user") != 0)
        continue;
    for (size_t i = 0; i < length_of(messages); i++)
        read_message(&transcript, item_at(messages, i), i < last_user);
    transcript_render(&transcript);
}

static void put_block(struct json_writer *out, const struct reply_block *block) {
    if (block->kind == QUERN_PART_CONTENT) {
        put(out, "{'type':'text','text':%.*s}", BLOCK_TEXT(block));
    } else if (block->kind == QUERN_PART_REASONING) {
        put(out, "{'type':'thinking','thinking':%.*s,'signature':''}", BLOCK_TEXT(block));
    } else {
        put(out, "{'type':'tool_use','id':%s,'name':%s,'input':%-s}", block->id, block->name,
            block->text.size ? block->text.data : "{}");
    }
}

static void put_stop(struct json_writer *out, const struct reply_choice *choice) {
    static const char *const reasons[] = {[ENDING_TURN] = "end_turn",
                                          [ENDING_CALLS] = "tool_use",
                                          [ENDING_STOP] = "stop_sequence",
                                          [ENDING_LIMIT] = "max_tokens"};
    put(out, ",'stop_reason':%s,'stop_sequence':%s", reasons[choice->ending],
        choice->ending == ENDING_STOP ? quern_reply_stop(choice->reply) : NULL);
}

static void put_token_counts(struct json_writer *out, const struct reply_choice *choice) {
    put(out,
        ",'usage':{'input_tokens':%zu,'cache_read_input_tokens':%zu,"
        "'cache_creation_input_tokens':0,'output_tokens':%zu}",
        choice->prompt->count - choice->cached, choice->cached, choice->generated);
}

static void put_message(struct generation *generation) {
    struct json_writer *out = generation->out;
    const struct reply_choice *choice = generation->choices;
    put(out, "{'id':'msg_%-s','type':'message','role':'assistant','model':%s,'content':[",
        generation->id, generation->exchange->model->name);
    for (size_t i = 0; i < choice->block_count; i++) {
        put(out, ",");
        put_block(out, &choice->blocks[i]);
    }
    put(out, "]");
    put_stop(out, choice);
    put_token_counts(out, choice);
    put(out, "}");
}

static void open_event(struct json_writer *out, const char *type) {
    put(out, "event: %-s\ndata: {'type':%s", type, type);
}

static void put_delta(struct json_writer *out, const struct reply_block *block) {
    if (block->name)
        put(out, "{'type':'input_json_delta','partial_json':%.*s}", NEW_TEXT(block));
    else if (block->kind == QUERN_PART_REASONING)
        put(out, "{'type':'thinking_delta','thinking':%.*s}", NEW_TEXT(block));
    else
        put(out, "{'type':'text_delta','text':%.*s}", NEW_TEXT(block));
}

static void write_event(struct generation *generation, enum stream_event event,
                        struct reply_choice *choice) {
    static const char *const types[] = {[STREAM_START] = "message_start",
                                        [STREAM_BLOCK_START] = "content_block_start",
                                        [STREAM_BLOCK_TEXT] = "content_block_delta",
                                        [STREAM_BLOCK_END] = "content_block_stop",
                                        [STREAM_CHOICE_END] = "message_delta",
                                        [STREAM_END] = "message_stop",
                                        [STREAM_FAILURE] = "error"};
    struct json_writer *out = generation->out;
    open_event(out, types[event]);
    if (event == STREAM_START) {
        put(out, ",'message':");
        put_message(generation);
    } else if (event == STREAM_BLOCK_START) {
        put(out, ",'index':%zu,'content_block':", choice->block_count - 1);
        put_block(out, last_block(choice));
    } else if (event == STREAM_BLOCK_TEXT) {
        put(out, ",'index':%zu,'delta':", choice->block_count - 1);
        put_delta(out, last_block(choice));
    } else if (event == STREAM_BLOCK_END) {
        put(out, ",'index':%zu", choice->block_count - 1);
    } else if (event == STREAM_CHOICE_END) {
        put(out, ",'delta':{");
        put_stop(out, choice);
        put(out, "}");
        put_token_counts(out, choice);
    } else if (event == STREAM_FAILURE) {
        put(out, ",'error':{'type':'api_error','message':%s}", generation->exchange->error.message);
    }
    put(out, "}\n\n");
}

static void write_ping(struct generation *generation) {
    open_event(generation->out, "ping");
    put(generation->out, "}\n\n");
}

const struct protocol messages_protocol = {.read = read_request,
                                           .write_whole = put_message,
                                           .write_event = write_event,
                                           .write_ping = write_ping};

void serve_token_count(struct exchange *exchange) {
    struct generation *generation = generation_read(exchange, &messages_protocol);
    if (generation)
        put(&exchange->out, "{'input_tokens':%zu}", generation->prompts.items->count);
    generation_free(generation);
}
