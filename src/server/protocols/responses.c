/* OpenAI's responses. */
#include "server/parts.h"
#include "server/protocols/response_history.h"
#include "server/routes.h"
#include "server/transcript.h"

#include <string.h>

static void read_request(struct generation *generation) {
    struct exchange *exchange = generation->exchange;
    json_object *body = exchange->body;
    if (any_field(body, "conversation"))
        REFUSE(exchange, "'conversation' is not supported: use 'previous_response_id'");
    if (any_field(body, "prompt"))
        REFUSE(exchange, "'prompt' is not supported: send 'instructions' and 'input'");
    generation->is_stored = flag_field(exchange, body, "store", true);
    expand_input(generation);
    json_object *input = any_field(body, "input");
    generation->copies = 1;
    read_format(generation, any_field(any_field(body, "text"), "format"));
    struct transcript transcript = {.generation = generation};
    if (any_field(body, "instructions")) {
        transcript_turn(&transcript, "system", NULL);
        transcript_content(&transcript, any_field(body, "instructions"));
    }
    if (is_string(input)) {
        transcript_turn(&transcript, "user", NULL);
        transcript_content(&transcript, input);
    }
    for (size_t i = 0; i < length_of(input); i++)
        read_response_item(&transcript, item_at(input, i));
    if (has_type(item_at(input, length_of(input) - 1), "compaction_trigger"))
        REFUSE(exchange, "'compaction_trigger' is not supported: ask for a summary in a message");
    transcript_render(&transcript);
}

/* How a kind of block is spelt. */
struct spelling {
    const char *item, *id_prefix, *events, *whole;
};

static const struct spelling message = {"message", "msg", "output_text", "text"},
                             reasoning = {"reasoning", "rs", "reasoning_text", "text"},
                             function = {"function_call", "fc", "function_call_arguments",
                                         "arguments"},
                             custom = {"custom_tool_call", "ctc", "custom_tool_call_input",
                                       "input"};

static const struct spelling *spelling_of(const struct generation *generation,
                                          const struct reply_block *block) {
    if (!block->name)
        return block->kind == QUERN_PART_CONTENT ? &message : &reasoning;
    return is_custom_call(generation, block) ? &custom : &function;
}

static void put_part(struct json_writer *out, const struct reply_block *block) {
    if (block->kind == QUERN_PART_CONTENT)
        put(out, "{'type':'output_text','text':%.*s,'annotations':[]}", BLOCK_TEXT(block));
    else
        put(out, "{'type':'reasoning_text','text':%.*s}", BLOCK_TEXT(block));
}

static void put_item_id(struct generation *generation, const char *key, size_t index) {
    put(generation->out, ",%s:'%-s_%-s%zu'", key,
        spelling_of(generation, &generation->choices->blocks[index])->id_prefix, generation->id,
        index);
}

static void put_item(struct generation *generation, size_t index, bool is_done) {
    struct json_writer *out = generation->out;
    const struct reply_choice *choice = generation->choices;
    const struct reply_block *block = &choice->blocks[index];
    const struct spelling *spelling = spelling_of(generation, block);
    bool is_cut = !block->name && choice->ending == ENDING_LIMIT && block == last_block(choice);
    put(out, "{'type':%s,'status':%s", spelling->item,
        !is_done ? "in_progress"
        : is_cut ? "incomplete"
                 : "completed");
    put_item_id(generation, "id", index);
    if (block->name) {
        json_object *origin = any_field(generation->tool_origins, block->name);
        put(out, ",'call_id':%s,'name':%s", block->id,
            origin ? json_member_string(origin, "name") : block->name);
        if (any_field(origin, "namespace"))
            put(out, ",'namespace':%s", json_member_string(origin, "namespace"));
        put_call_input(generation, spelling->whole, block);
    } else {
        put(out,
            spelling == &message ? ",'role':'assistant','content':[" : ",'summary':[],'content':[");
        if (is_done)
            put_part(out, block);
        put(out, "]");
    }
    put(out, "}");
}

static const char *status_of(const struct generation *generation) {
    enum ending ending = generation->choices->ending;
    return is_refused(generation->exchange) ? "failed"
           : ending == ENDING_NONE          ? "in_progress"
           : ending == ENDING_LIMIT         ? "incomplete"
                                            : "completed";
}

static void put_response(struct generation *generation) {
    static const char *const echoed[][2] = {
        {"instructions", "null"},    {"previous_response_id", "null"},
        {"metadata", "{}"},          {"tools", "[]"},
        {"tool_choice", "\"auto\""}, {"parallel_tool_calls", "true"}};
    struct json_writer *out = generation->out;
    const struct reply_choice *choice = generation->choices;
    put(out, "{'id':'resp_%-s','object':'response','created_at':%zu,'model':%s,'status':%s",
        generation->id, generation->created, generation->exchange->model->name,
        status_of(generation));
    put(out, ",'store':%i", generation->is_stored && !is_refused(generation->exchange));
    for (size_t i = 0; i < COUNT_OF(echoed); i++) {
        json_object *value = any_field(generation->exchange->body, echoed[i][0]);
        if (value)
            put(out, ",%s:%p", echoed[i][0], value);
        else
            put(out, ",%s:%-s", echoed[i][0], echoed[i][1]);
    }
    if (is_refused(generation->exchange))
        put(out, ",'error':{'code':'server_error','message':%s}",
            generation->exchange->error.message);
    if (choice->ending == ENDING_LIMIT)
        put(out, ",'incomplete_details':{'reason':'max_output_tokens'}");
    if (choice->ending)
        put(out,
            ",'usage':{'input_tokens':%zu,'output_tokens':%zu,'total_tokens':%zu,"
            "'input_tokens_details':{'cached_tokens':%zu,'cache_write_tokens':0},"
            "'output_tokens_details':{'reasoning_tokens':%zu}}",
            choice->prompt->count, choice->generated, choice->prompt->count + choice->generated,
            choice->cached, choice->reasoned);
    put(out, ",'output':[");
    for (size_t i = 0; i < choice->block_count && !is_refused(generation->exchange); i++) {
        put(out, ",");
        put_item(generation, i, true);
    }
    put(out, "]}");
}

/* Before the answer is sent, so that the client's next request finds it. */
static void keep_response(struct generation *generation) {
    if (!generation->is_stored)
        return;
    struct json_writer lines = {0}, *out = generation->out;
    generation->out = &lines;
    put_response(generation);
    put(&lines, "\n");
    for (size_t i = 0; i < generation->choices->block_count; i++) {
        put_item(generation, i, true);
        put(&lines, "\n");
    }
    generation->out = out;
    generation->is_stored = store_response(generation, &lines);
}

static void write_whole(struct generation *generation) {
    keep_response(generation);
    put_response(generation);
}

/* Its type is response.SUBJECT.STEP, or response.STEP. */
static void open_event(struct generation *generation, const char *subject, const char *step) {
    const char *dot = *subject ? "." : "";
    put(generation->out,
        "event: response.%-s%-s%-s\ndata: {'type':'response.%-s%-s%-s','sequence_number':%zu",
        subject, dot, step, subject, dot, step, generation->events_sent++);
}

static void open_response_event(struct generation *generation, const char *step) {
    open_event(generation, "", step);
    put(generation->out, ",'response':");
    put_response(generation);
}

static void write_response_event(struct generation *generation, const char *step) {
    open_response_event(generation, step);
    put(generation->out, "}\n\n");
}

static void write_last_event(struct generation *generation) {
    open_response_event(generation, status_of(generation));
    if (!is_refused(generation->exchange))
        put_timings(generation, generation->choices);
    put(generation->out, "}\n\n");
}

static void write_item_event(struct generation *generation, size_t index, bool is_done) {
    open_event(generation, "output_item", is_done ? "done" : "added");
    put(generation->out, ",'output_index':%zu,'item':", index);
    put_item(generation, index, is_done);
    put(generation->out, "}\n\n");
}

/* About the last block: its part if `is_part`, and otherwise its text. */
static void write_block_event(struct generation *generation, bool is_part, const char *step) {
    struct json_writer *out = generation->out;
    size_t index = generation->choices->block_count - 1;
    const struct reply_block *block = &generation->choices->blocks[index];
    const struct spelling *spelling = spelling_of(generation, block);
    bool is_done = strcmp(step, "done") == 0;
    if (is_part && block->name)
        return;
    open_event(generation, is_part ? "content_part" : spelling->events, step);
    put_item_id(generation, "item_id", index);
    put(out, block->name ? ",'output_index':%zu" : ",'output_index':%zu,'content_index':0", index);
    if (is_part) {
        put(out, ",'part':");
        put_part(out, block);
    } else if (block->name) {
        put_call_input(generation, is_done ? spelling->whole : "delta", block);
    } else if (is_done) {
        put(out, ",%s:%.*s", spelling->whole, BLOCK_TEXT(block));
    } else {
        put(out, ",'delta':%.*s", NEW_TEXT(block));
    }
    if (generation->wants_timings && !is_part && !is_done)
        put_timings(generation, generation->choices);
    put(out, spelling == &message && !is_part ? ",'logprobs':[]}\n\n" : "}\n\n");
}

static void write_event(struct generation *generation, enum stream_event event,
                        struct reply_choice *choice) {
    if (event == STREAM_START) {
        write_response_event(generation, "created");
        write_response_event(generation, "in_progress");
    } else if (event == STREAM_BLOCK_START) {
        write_item_event(generation, choice->block_count - 1, false);
        write_block_event(generation, true, "added");
    } else if (event == STREAM_BLOCK_TEXT) {
        write_block_event(generation, false, "delta");
    } else if (event == STREAM_BLOCK_END) {
        write_block_event(generation, false, "done");
        write_block_event(generation, true, "done");
        write_item_event(generation, choice->block_count - 1, true);
    } else if (event == STREAM_END || event == STREAM_FAILURE) {
        if (event == STREAM_END)
            keep_response(generation);
        write_last_event(generation);
    }
}

static void write_ping(struct generation *generation) {
    write_response_event(generation, "in_progress");
}

static void write_progress(struct generation *generation, struct reply_choice *choice) {
    open_response_event(generation, "in_progress");
    put_progress(generation, choice);
    put(generation->out, "}\n\n");
}

static const struct protocol responses_protocol = {.read = read_request,
                                                   .write_whole = write_whole,
                                                   .write_event = write_event,
                                                   .write_ping = write_ping,
                                                   .write_progress = write_progress};

static void serve_input_tokens(struct exchange *exchange) {
    count_input_tokens(exchange, &responses_protocol);
}

const struct route response_routes[] = {
    {.method = "POST", .path = "/responses", .protocol = &responses_protocol},
    {.method = "POST", .path = "/responses/input_tokens", .handle = serve_input_tokens},
    {.method = "GET",
     .path = "/responses/*/input_items",
     .handle = serve_input_items,
     .need = NEEDS_REGISTRY},
    {.method = "GET",
     .path = "/responses/*",
     .handle = serve_stored_response,
     .need = NEEDS_REGISTRY},
    {.method = "DELETE",
     .path = "/responses/*",
     .handle = serve_response_deletion,
     .need = NEEDS_REGISTRY},
    {0}};
