/* The items of a request to OpenAI's responses. */
#include "server/foreign.h"
#include "server/transcript.h"

#include <stdio.h>
#include <string.h>

/* The assistant's reasoning, message and calls are items of their own, but one turn. */
static void join_reply(struct transcript *transcript) {
    if (!transcript->role || strcmp(transcript->role, "assistant") != 0)
        transcript_turn(transcript, "assistant", NULL);
}

enum { INPUTS = 1, OUTPUTS = 2 };

/* Writes an object of those fields of a built-in tool's item. Returns whether there are any. */
static bool put_fields(struct transcript *transcript, struct json_writer *out, json_object *item,
                       int wanted) {
    static const char *const outputs[] = {"error", "output", "outputs", "result", "results", NULL};
    static const char *const unshown[] = {"call_id", "caller", "execution", "fingerprint",
                                          "id",      "status", "type",      NULL};
    bool has_any = false;
    put(out, "{");
    json_object_iter entry;
    json_object_object_foreachC(item, entry) {
        if (entry.val && !is_in_list(entry.key, unshown) &&
            wanted & (is_in_list(entry.key, outputs) ? OUTPUTS : INPUTS)) {
            put(out, ",%s:", entry.key);
            if (out == &transcript->parts)
                transcript_put(transcript, out, entry.val);
            else
                put(out, "%p", entry.val);
            has_any = true;
        }
    }
    put(out, "}");
    return has_any;
}

static void read_call(struct transcript *transcript, json_object *item) {
    struct exchange *exchange = transcript->generation->exchange;
    join_reply(transcript);
    transcript_open_call(transcript, text_field(exchange, item, "call_id", ""),
                         text_field(exchange, item, "namespace", NULL),
                         text_field(exchange, item, "name", ""));
    if (has_type(item, "function_call"))
        put(&transcript->calls, "%p}}", required_field(exchange, item, "arguments"));
    else
        put(&transcript->calls, "{'input':%p}}}", string_field(exchange, item, "input"));
}

/* Such as web_search_call, which holds its own result, or shell_call, which has a call_id. */
static void read_builtin_call(struct transcript *transcript, json_object *item, const char *type) {
    struct exchange *exchange = transcript->generation->exchange;
    const char *call_id = text_field(exchange, item, "call_id", NULL);
    const char *id = call_id ? call_id : text_field(exchange, item, "id", "");
    char tool[64];
    snprintf(tool, sizeof tool, "%.*s",
             (int)(strlen(type) - (type_ends_with(item, "_call") ? strlen("_call") : 0)), type);
    join_reply(transcript);
    transcript_open_call(transcript, id, text_field(exchange, item, "server_label", NULL),
                         text_field(exchange, item, "name", tool));
    if (any_field(item, "arguments"))
        put(&transcript->calls, "%p", any_field(item, "arguments"));
    else
        put_fields(transcript, &transcript->calls, item, INPUTS);
    put(&transcript->calls, "}}");
    if (call_id)
        return;
    transcript_turn(transcript, "tool", id);
    if (has_type(item, "image_generation_call") && any_field(item, "result"))
        transcript_put_image(transcript, &transcript->parts, any_field(item, "result"));
    else if (!put_fields(transcript, &transcript->parts, item, OUTPUTS))
        put(&transcript->parts, ",{'status':%s}", text_field(exchange, item, "status", NULL));
}

static void read_output(struct transcript *transcript, json_object *item) {
    struct exchange *exchange = transcript->generation->exchange;
    const char *call_id = text_field(exchange, item, "call_id", NULL);
    if (has_type(item, "local_shell_call_output") && !call_id)
        call_id = text_field(exchange, item, "id", NULL);
    transcript_turn(transcript, "tool", call_id);
    if (!call_id)
        transcript->name = text_field(exchange, item, "name", NULL);
    if (has_type(item, "function_call_output") || has_type(item, "custom_tool_call_output")) {
        transcript_content(transcript, any_field(item, "output"));
        return;
    }
    if (strcmp(text_field(exchange, item, "status", ""), "failed") == 0)
        put(&transcript->parts, "'Error:',");
    put_fields(transcript, &transcript->parts, item, INPUTS | OUTPUTS);
}

static void read_message(struct transcript *transcript, json_object *item) {
    struct exchange *exchange = transcript->generation->exchange;
    const char *role = text_field(exchange, item, "role", "");
    if (strcmp(role, "assistant") == 0)
        join_reply(transcript);
    else
        transcript_turn(transcript, role, NULL);
    transcript_content(transcript, strcmp(role, "user") == 0
                                       ? required_field(exchange, item, "content")
                                       : any_field(item, "content"));
}

static void read_reasoning(struct transcript *transcript, json_object *item) {
    json_object *content = any_field(item, "content");
    join_reply(transcript);
    put(&transcript->parts, ",{'type':'thinking','thinking':%p}",
        length_of(content) || is_string(content) ? content : any_field(item, "summary"));
}

static void read_configuration(struct transcript *transcript, json_object *item) {
    struct exchange *exchange = transcript->generation->exchange;
    json_object *format = any_field(any_field(item, "text"), "format");
    transcript->effort =
        text_field(exchange, any_field(item, "reasoning"), "effort", transcript->effort);
    if (has_type(format, "text"))
        transcript->generation->reply.schema = NULL;
    read_format(transcript->generation, format);
    if (any_field(item, "tools"))
        warn_of_field(exchange, "configuration_update.tools");
}

/* Such as an approval or a reminder of the time. No template has a role for it. */
static void read_event(struct transcript *transcript, json_object *item, const char *type) {
    transcript_turn(transcript, "user", NULL);
    put(&transcript->parts, "{'event':%s},", type);
    put_fields(transcript, &transcript->parts, item, INPUTS | OUTPUTS);
    if (any_field(item, "encrypted_content"))
        put(&transcript->parts, ",'[Its content is encrypted, and you cannot read it.]'");
}

void read_response_item(struct transcript *transcript, json_object *item) {
    struct exchange *exchange = transcript->generation->exchange;
    const char *type = text_field(exchange, item, "type", "message");
    if (!json_object_is_type(item, json_type_object))
        REFUSE(exchange, "each item of 'input' must be an object");
    else if (strcmp(type, "message") == 0)
        read_message(transcript, item);
    else if (strcmp(type, "reasoning") == 0)
        read_reasoning(transcript, item);
    else if (strcmp(type, "function_call") == 0 || strcmp(type, "custom_tool_call") == 0)
        read_call(transcript, item);
    else if (type_ends_with(item, "_call") || strcmp(type, "program") == 0)
        read_builtin_call(transcript, item, type);
    else if (type_ends_with(item, "_output"))
        read_output(transcript, item);
    else if (strcmp(type, "configuration_update") == 0)
        read_configuration(transcript, item);
    else if (strcmp(type, "additional_tools") != 0) /* which read_tools takes */
        read_event(transcript, item, type);
}
