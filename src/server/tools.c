/* Each dialect's tools and tool choice, as the functions of OpenAI's chat completions. */
#include "server/transcript.h"

#include <string.h>

void put_function_name(struct writer *writer, const char *space, const char *name) {
    put(writer, "'");
    if (space) {
        put_escaped(writer, space, strlen(space));
        put(writer, "__");
    }
    put_escaped(writer, name, strlen(name));
    put(writer, "'");
}

struct translation {
    struct generation *generation;
    json_object *allowed; /* the only tools to keep, or NULL */
    struct writer origins;
};

/* Chat completions wrap a tool's members in "function". */
static const char *name_of(struct exchange *exchange, json_object *tool) {
    json_object *function = typed_field(exchange, tool, "function", json_type_object);
    return text_field(exchange, function ? function : tool, "name", "");
}

static bool is_allowed(const struct translation *translation, const char *name) {
    for (size_t i = 0; i < length_of(translation->allowed); i++)
        if (!strcmp(name,
                    name_of(translation->generation->exchange, item_at(translation->allowed, i))))
            return true;
    return !translation->allowed;
}

/* A custom tool takes free text, which becomes the function's one argument. */
static void put_custom_parameters(struct writer *out, json_object *tool) {
    const char *grammar = json_member_string(any_field(tool, "format"), "definition");
    put(out, ",'parameters':{'type':'object','properties':{'input':{'type':'string'");
    if (grammar) {
        put(out, ",'description':'Text in this grammar:\\n");
        put_escaped(out, grammar, strlen(grammar));
        put(out, "'");
    }
    put(out, "}},'required':['input']}");
}

static void add_tool(struct translation *translation, json_object *tool, const char *space) {
    struct exchange *exchange = translation->generation->exchange;
    struct writer *out = &translation->generation->tools;
    json_object *schema = any_field(tool, "input_schema");
    bool is_custom = !schema && has_type(tool, "custom");
    if (!schema && !is_custom && any_field(tool, "type") && !has_type(tool, "function"))
        return; /* one that the provider would run, such as a web search */
    const char *name = name_of(exchange, tool);
    if (!*name)
        REFUSE(exchange, "each of 'tools' must be a function with a 'name'");
    if (!is_allowed(translation, name))
        return;
    put(&translation->origins, ",");
    put_function_name(&translation->origins, space, name);
    put(&translation->origins, ":{'name':%s,'namespace':%s,'is_custom':%i}", name, space,
        is_custom);
    if (any_field(tool, "function")) {
        put(out, ",%p", tool);
        return;
    }
    put(out, ",{'type':'function','function':{'name':");
    put_function_name(out, space, name);
    put(out, ",'description':%s", text_field(exchange, tool, "description", ""));
    if (is_custom)
        put_custom_parameters(out, tool);
    else if (schema || (schema = any_field(tool, "parameters")))
        put(out, ",'parameters':%p", schema);
    else
        put(out, ",'parameters':{'type':'object','properties':{}}");
    put(out, flag_field(exchange, tool, "strict", false) ? ",'strict':true}}" : "}}");
}

static void add_tools(struct translation *translation, json_object *holder, const char *space) {
    struct exchange *exchange = translation->generation->exchange;
    json_object *tools = typed_field(exchange, holder, "tools", json_type_array);
    for (size_t i = 0; i < length_of(tools); i++) {
        json_object *tool = item_at(tools, i);
        if (has_type(tool, "namespace"))
            add_tools(translation, tool, name_of(exchange, tool));
        else
            add_tool(translation, tool, space);
    }
}

/* Returns the only tools that the choice allows, if it lists them. */
static json_object *read_choice(struct generation *generation) {
    enum { MAX_ALLOWED = 1024 };
    struct exchange *exchange = generation->exchange;
    quern_reply_options *reply = &generation->reply;
    json_object *choice = any_field(exchange->body, "tool_choice"), *allowed = NULL;
    reply->one_tool_call = !flag_field(exchange, exchange->body, "parallel_tool_calls", true) ||
                           flag_field(exchange, choice, "disable_parallel_tool_use", false);
    const char *mode = !choice             ? "auto"
                       : is_string(choice) ? json_object_get_string(choice)
                                           : text_field(exchange, choice, "type", "");
    if (has_type(choice, "allowed_tools")) {
        json_object *inner = any_field(choice, mode) ? any_field(choice, mode) : choice;
        allowed = typed_field(exchange, inner, "tools", json_type_array);
        mode = text_field(exchange, inner, "mode", "auto");
    } else if (*name_of(exchange, choice)) {
        reply->tool_name = name_of(exchange, choice);
        mode = "required";
    }
    if (strcmp(mode, "required") == 0 || strcmp(mode, "any") == 0)
        reply->tool_choice = QUERN_TOOLS_REQUIRED;
    else if (strcmp(mode, "none") == 0)
        reply->tool_choice = QUERN_TOOLS_NONE;
    else if (strcmp(mode, "auto") != 0)
        REFUSE(exchange, "'tool_choice' must be auto, none, required or one of the tools");
    if (length_of(allowed) <= MAX_ALLOWED)
        return allowed;
    REFUSE(exchange, "'tool_choice' lists more than the limit of %d tools", MAX_ALLOWED);
    return NULL;
}

/* The function for a tool that is named without its namespace. */
static const char *function_for(json_object *origins, const char *name) {
    if (any_field(origins, name))
        return name;
    json_object_iter entry;
    json_object_object_foreachC(origins, entry) {
        if (strcmp(json_member_string(entry.val, "name"), name) == 0)
            return entry.key;
    }
    return NULL;
}

void read_tools(struct generation *generation) {
    struct exchange *exchange = generation->exchange;
    quern_reply_options *reply = &generation->reply;
    struct translation translation = {generation, .allowed = read_choice(generation)};
    put(&generation->tools, "[");
    put(&translation.origins, "{");
    add_tools(&translation, exchange->body, NULL);
    json_object *input = any_field(exchange->body, "input");
    for (size_t i = 0; i < length_of(input); i++)
        if (has_type(item_at(input, i), "additional_tools"))
            add_tools(&translation, item_at(input, i), NULL);
    put(&generation->tools, "]");
    put(&translation.origins, "}");
    if (!generation->tools.failed && !translation.origins.failed)
        generation->tool_origins = json_tokener_parse(translation.origins.text.data);
    buffer_free(&translation.origins.text);
    if (!check_memory(exchange, generation->tool_origins))
        return;
    if (json_object_object_length(generation->tool_origins))
        reply->tools = generation->tools.text.data;
    const char *named = reply->tool_name;
    if (named && !(reply->tool_name = function_for(generation->tool_origins, named)))
        REFUSE(exchange, "'tool_choice' names '%.100s', which is not one of the tools", named);
    if (reply->tool_choice == QUERN_TOOLS_REQUIRED && !reply->tools)
        REFUSE(exchange, "'tool_choice' requires a tool, and there are none");
}
