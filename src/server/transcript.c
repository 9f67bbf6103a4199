#include "server/transcript.h"

#include <string.h>

void transcript_turn(struct transcript *transcript, const char *role, const char *call_id) {
    struct writer *out = &transcript->messages;
    if (transcript->role) {
        put(out, ",{'role':%s", transcript->role);
        if (transcript->call_id)
            put(out, ",'tool_call_id':%s", transcript->call_id);
        put(out, ",'content':'");
        put_writer(out, &transcript->text);
        if (transcript->reasoning.text.size)
            put(out, "','reasoning_content':'");
        put_writer(out, &transcript->reasoning);
        bool has_calls = transcript->calls.text.size;
        put(out, has_calls ? "','tool_calls':[" : "'");
        put_writer(out, &transcript->calls);
        put(out, has_calls ? "]}" : "}");
    }
    transcript->role = role;
    transcript->call_id = call_id;
}

static void add_string(struct transcript *transcript, struct writer *to, json_object *string) {
    /* Claude Code's first line differs in each request, so no prefix would ever be reused. */
    static const char billing[] = "x-anthropic-billing-header:";
    const char *text = json_object_get_string(string);
    size_t size = (size_t)json_object_get_string_len(string), start = 0;
    if (size && strcmp(transcript->role, "system") == 0 && starts_with(text, billing))
        start = min_size(strcspn(text, "\n") + 1, size);
    if (start == size)
        return;
    if (to->text.size)
        put_escaped(to, "\n", 1);
    put_escaped(to, text + start, size - start);
}

static void add_content(struct transcript *transcript, struct writer *to, json_object *content) {
    /* Where each dialect's parts keep their text. A document has a source, which may be text. */
    static const char *const keys[] = {"text", "thinking", "refusal", "tool_name", "content"};
    if (is_string(content))
        add_string(transcript, to, content);
    for (size_t i = 0; i < length_of(content); i++)
        add_content(transcript, to, item_at(content, i));
    if (!content || is_string(content) || is_array(content))
        return;
    json_object *source = has_type(content, "document") ? any_field(content, "source") : content;
    json_object *text = has_type(source, "text") ? any_field(source, "data") : NULL;
    for (size_t i = 0; i < COUNT_OF(keys) && !text; i++)
        text = any_field(source, keys[i]);
    const char *type = json_member_string(content, "type");
    if (text)
        add_content(transcript, to, text);
    else
        REFUSE(transcript->generation->exchange, "content must be text, and '%.40s' is not",
               type ? type : json_shown(content));
}

void transcript_text(struct transcript *transcript, json_object *content) {
    add_content(transcript, &transcript->text, content);
}

void transcript_reasoning(struct transcript *transcript, json_object *content) {
    add_content(transcript, &transcript->reasoning, content);
}

void transcript_call(struct transcript *transcript, const char *id, const char *space,
                     const char *name, json_object *arguments) {
    put(&transcript->calls, ",{'id':%s,'type':'function','function':{'name':", id);
    put_function_name(&transcript->calls, space, name);
    put(&transcript->calls, ",'arguments':%p}}", arguments);
}

void transcript_render(struct transcript *transcript) {
    struct generation *generation = transcript->generation;
    struct exchange *exchange = generation->exchange;
    struct writer messages = {0}, variables = {0};
    transcript_turn(transcript, NULL, NULL);
    put(&messages, "[");
    put_writer(&messages, &transcript->messages);
    put(&messages, "]");
    put_variables(transcript, &variables);
    read_tools(generation);
    quern_conversation conversation = {
        .messages = messages.text.data,
        .tools = generation->reply.tools,
        .variables = variables.text.data,
        .no_generation_prompt =
            !flag_field(exchange, exchange->body, "add_generation_prompt", true) &&
            !flag_field(exchange, exchange->body, "continue_final_message", false)};
    generation->reply.chat = exchange->service->chat;
    check_memory(exchange, !messages.failed && !variables.failed);
    quern_error error;
    if (prompts_reserve(exchange, &generation->prompts, 1) &&
        !quern_chat_render(generation->reply.chat, &conversation, generation->prompts.items,
                           &error))
        refuse_with(exchange, HTTP_BAD_REQUEST, &error);
    buffer_free(&messages.text);
    buffer_free(&variables.text);
}
