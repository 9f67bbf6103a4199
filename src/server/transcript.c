#include "server/transcript.h"

#include "base/unicode.h"
#include "server/foreign.h"
#include "server/http/body.h"

#include <string.h>

void transcript_turn(struct transcript *transcript, const char *role, const char *call_id) {
    struct json_writer *out = &transcript->messages;
    if (transcript->role) {
        put(out, ",{'role':%s,'tool_call_id':%s,'name':%s,'content':[", transcript->role,
            transcript->call_id, transcript->name);
        put_writer(out, &transcript->parts);
        put(out, "],'tool_calls':[");
        put_writer(out, &transcript->calls);
        put(out, "]}");
    }
    transcript->role = role;
    transcript->call_id = call_id;
    transcript->name = NULL;
}

void transcript_put(struct transcript *transcript, struct json_writer *out, json_object *content) {
    struct generation *generation = transcript->generation;
    put_with_images(generation->exchange, &generation->prompts.images, out, content);
}

void transcript_put_image(struct transcript *transcript, struct json_writer *out,
                          json_object *source) {
    struct generation *generation = transcript->generation;
    put_image_part(generation->exchange, &generation->prompts.images, out, source);
}

void transcript_content(struct transcript *transcript, json_object *content) {
    /* Claude Code's first line differs in each request, so no prefix would ever be reused. */
    static const char billing[] = "x-anthropic-billing-header:";
    json_object *string = is_string(content) ? content : any_field(content, "text");
    const char *text = is_string(string) ? json_object_get_string(string) : "";
    if (strcmp(transcript->role, "system") == 0 && starts_with(text, billing)) {
        size_t size = (size_t)json_object_get_string_len(string);
        size_t start = min_size(strcspn(text, "\n") + 1, size);
        put(&transcript->parts, ",%.*s", (int)(size - start), text + start);
    } else if (content && !is_array(content) &&
               !put_tool_reference(transcript->generation->exchange, &transcript->parts, content)) {
        put(&transcript->parts, ",");
        transcript_put(transcript, &transcript->parts, content);
    }
    for (size_t i = 0; i < length_of(content); i++)
        transcript_content(transcript, item_at(content, i));
}

void transcript_open_call(struct transcript *transcript, const char *id, const char *space,
                          const char *name) {
    put(&transcript->calls, ",{'id':%s,'type':'function','function':{'name':", id);
    put_function_name(&transcript->calls, space, name);
    put(&transcript->calls, ",'arguments':");
}

/* Puts the model's own system message first, unless the conversation starts with one. */
static void add_default_system(struct exchange *exchange, struct json_writer *messages) {
    static const char *const roles[] = {"system", "developer", NULL};
    const char *system = exchange->model->defaults.system;
    if (!system || !*system || messages->failed)
        return;
    quern_error cause = {0};
    json_object *all = json_parse(messages->text.data, messages->text.size, &cause);
    const char *role = json_member_string(item_at(all, 0), "role");
    if (role && !is_in_list(role, roles)) {
        struct json_writer longer = {0};
        put(&longer, "[{'role':'system','content':%s},%-s", system, messages->text.data + 1);
        buffer_free(&messages->text);
        *messages = longer;
    }
    messages->failed |= cause.out_of_memory;
    json_object_put(all);
}

static void render(struct generation *generation, const quern_conversation *conversation) {
    struct exchange *exchange = generation->exchange;
    struct prompts *prompts = &generation->prompts;
    struct request_images *images = &prompts->images;
    if (!prompts_reserve(exchange, prompts, 1) || !images_decode(exchange, images))
        return;
    *prompts->image_ends = images->count;
    quern_error error;
    if (!served_model_render(exchange->model, conversation, images->decoded, images->count,
                             prompts->items, images->placed, &generation->request.checkpoint,
                             &error))
        refuse_with(exchange, HTTP_BAD_REQUEST, &error);
}

void transcript_render(struct transcript *transcript) {
    struct generation *generation = transcript->generation;
    struct exchange *exchange = generation->exchange;
    struct json_writer messages = {0}, variables = {0};
    transcript_turn(transcript, NULL, NULL);
    put(&messages, "[");
    put_writer(&messages, &transcript->messages);
    put(&messages, "]");
    add_default_system(exchange, &messages);
    put_variables(transcript, &variables);
    read_tools(generation);
    check_conversation_fields(exchange);
    if (flag_field(exchange, exchange->body, "add_generation_prompt", false) &&
        flag_field(exchange, exchange->body, "continue_final_message", false))
        REFUSE(exchange,
               "'add_generation_prompt' and 'continue_final_message' cannot both be true");
    quern_conversation conversation = {
        .messages = messages.text.data,
        .tools = generation->reply.tools,
        .variables = variables.text.data,
        .no_generation_prompt =
            !flag_field(exchange, exchange->body, "add_generation_prompt", true) &&
            !flag_field(exchange, exchange->body, "continue_final_message", false)};
    generation->reply.chat = exchange->model->chat;
    check_memory(exchange, !messages.failed && !variables.failed);
    admit_false_images(exchange, &messages.text);
    admit_false_images(exchange, &variables.text);
    admit_false_images(exchange, &generation->tools.text);
    render(generation, &conversation);
    buffer_free(&messages.text);
    buffer_free(&variables.text);
}

bool type_ends_with(json_object *object, const char *end) {
    const char *type = json_member_string(object, "type");
    return type && slice_ends_with(slice_of(type), slice_of(end));
}
