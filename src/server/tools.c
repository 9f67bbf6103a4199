/* Each protocol's tools and tool choice, as the functions of OpenAI's chat completions. */
#include "server/foreign.h"
#include "server/transcript.h"

#include <string.h>

void put_function_name(struct json_writer *writer, const char *space, const char *name) {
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
    json_object *allowed;    /* the only tools to keep, or NULL */
    const char *space;       /* the namespace, or NULL */
    const char *space_about; /* its description, until one of its tools has carried it */
    bool skips_known;        /* a tool that the history brings may be declared already */
};

/* Chat completions wrap a tool's fields in "function" or "custom". */
static json_object *fields_of(struct exchange *exchange, json_object *tool) {
    json_object *inner = typed_field(
        exchange, tool, has_type(tool, "custom") ? "custom" : "function", json_type_object);
    return inner ? inner : tool;
}

static const char *name_of(struct exchange *exchange, json_object *tool) {
    return text_field(exchange, fields_of(exchange, tool), "name", "");
}

static bool is_allowed(const struct translation *translation, const char *name) {
    for (size_t i = 0; i < length_of(translation->allowed); i++)
        if (!strcmp(name,
                    name_of(translation->generation->exchange, item_at(translation->allowed, i))))
            return true;
    return !translation->allowed;
}

/* The provider runs such a tool, or has trained its own models on a schema that it leaves out.
 * Agents list them unasked, so they are skipped with a warning. A type may end in a version. */
static void skip_builtin_tool(struct exchange *exchange, const char *type) {
    static const char *const names[] = {"tools.advisor",
                                        "tools.apply_patch",
                                        "tools.bash",
                                        "tools.browser",
                                        "tools.clock",
                                        "tools.code_execution",
                                        "tools.code_interpreter",
                                        "tools.computer",
                                        "tools.file_search",
                                        "tools.image_generation",
                                        "tools.local_shell",
                                        "tools.mcp",
                                        "tools.memory",
                                        "tools.programmatic_tool_calling",
                                        "tools.shell",
                                        "tools.text_editor",
                                        "tools.tool_search",
                                        "tools.video_read",
                                        "tools.wait",
                                        "tools.web_fetch",
                                        "tools.web_search"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        const char *kind = names[i] + strlen("tools.");
        if (starts_with(type, kind) && (!type[strlen(kind)] || type[strlen(kind)] == '_')) {
            warn_of_field(exchange, names[i]);
            return;
        }
    }
    REFUSE(exchange,
           "one of 'tools' has the unknown 'type' '%.60s': a tool is a function or custom", type);
}

/* A custom tool takes free text, which becomes the function's one argument. */
static void put_custom_parameters(struct generation *generation, json_object *fields) {
    struct json_writer *out = &generation->tools;
    json_object *format = any_field(fields, "format"), *inner = any_field(format, "grammar");
    const char *grammar = json_member_string(inner ? inner : format, "definition");
    put(out, ",'parameters':{'type':'object','properties':{'input':{'type':'string'");
    if (grammar) {
        put(out, ",'description':'Text in this grammar:\\n");
        put_escaped(out, grammar, strlen(grammar));
        put(out, "'");
        warn_of_field(generation->exchange, "tools.format");
    }
    put(out, "}},'required':['input']}");
}

/* Templates have no other place for what is said of a namespace, or for examples. */
static void put_description(struct translation *translation, json_object *fields) {
    struct exchange *exchange = translation->generation->exchange;
    struct json_writer *out = &translation->generation->tools;
    const char *description = text_field(exchange, fields, "description", "");
    json_object *examples = any_field(fields, "input_examples");
    put(out, ",'description':'");
    if (translation->space_about && *translation->space_about) {
        put_escaped(out, translation->space_about, strlen(translation->space_about));
        put(out, "\\n");
    }
    translation->space_about = NULL;
    put_escaped(out, description, strlen(description));
    if (length_of(examples)) {
        const char *json = json_print(examples, JSON_C_TO_STRING_NOSLASHESCAPE, NULL);
        put(out, "\\nExamples: ");
        if (check_memory(exchange, json) && json)
            put_escaped(out, json, strlen(json));
    }
    put(out, "'");
}

/* Returns whether the tool is to be declared. */
static bool add_origin(const struct translation *translation, const char *name, bool is_custom) {
    json_object *origins = translation->generation->tool_origins;
    const char *space = translation->space;
    char *function = mem_format(NULL, "%s%s%s", space ? space : "", space ? "__" : "", name);
    bool is_new = function && !any_field(origins, function), ok = function;
    if (is_new) {
        json_object *origin = json_object_new_object();
        ok = json_add(origins, function, origin, NULL) &&
             json_add(origin, "name", json_object_new_string(name), NULL) &&
             json_add(origin, "is_custom", json_object_new_boolean(is_custom), NULL) &&
             (!space || json_add(origin, "namespace", json_object_new_string(space), NULL));
    }
    free(function);
    return check_memory(translation->generation->exchange, ok) &&
           (is_new || !translation->skips_known);
}

/* Such a template leaves a tool with defer_loading out of its list, until a result refers to it. */
static bool template_defers_tools(const struct exchange *exchange) {
    return strstr(quern_chat_source(exchange->model->chat), "defer_loading");
}

/* JSON that has no spaces, as the inside of a string, with the spaces of a template's tojson. */
static void put_spaced(struct json_writer *out, const struct buffer *json) {
    bool in_string = false;
    for (size_t at = 0, start = 0; at < json->size; at++) {
        char c = json->data[at];
        at += c == '\\';
        in_string ^= c == '"';
        if (at + 1 == json->size || (!in_string && (c == ',' || c == ':'))) {
            put_escaped(out, json->data + start, at + 1 - start);
            put(out, at + 1 < json->size ? " " : "");
            start = at + 1;
        }
    }
}

bool put_tool_reference(struct exchange *exchange, struct json_writer *parts, json_object *part) {
    if (!has_type(part, "tool_reference") || !template_defers_tools(exchange))
        return false;
    const char *name =
        text_field(exchange, part, "tool_name", text_field(exchange, part, "name", ""));
    json_object *tools = any_field(exchange->body, "tools"), *fields = NULL;
    for (size_t i = 0; i < length_of(tools) && !fields; i++)
        if (strcmp(name_of(exchange, item_at(tools, i)), name) == 0)
            fields = fields_of(exchange, item_at(tools, i));
    if (!fields)
        return false;
    json_object *schema = any_field(fields, "input_schema");
    struct json_writer json = {0};
    put(&json, "{'name':%s,'description':%s,'parameters':%p}", name,
        text_field(exchange, fields, "description", ""),
        schema ? schema : any_field(fields, "parameters"));
    put(parts, ",'<additional_tools>\\n");
    put_spaced(parts, &json.text);
    put(parts, "\\n</additional_tools>'");
    parts->failed |= json.failed;
    buffer_free(&json.text);
    return true;
}

static void add_tool(struct translation *translation, json_object *tool) {
    struct exchange *exchange = translation->generation->exchange;
    struct json_writer *out = &translation->generation->tools;
    const char *type = text_field(exchange, tool, "type", "function");
    json_object *schema = any_field(tool, "input_schema"), *fields = fields_of(exchange, tool);
    bool is_custom = !schema && strcmp(type, "custom") == 0;
    if (!schema && !is_custom && strcmp(type, "function") != 0) {
        skip_builtin_tool(exchange, type);
        return;
    }
    /* A tool may be meant only for the code that a hosted tool runs. */
    json_object *callers = any_field(tool, "allowed_callers");
    if (length_of(callers) && !lists_word(callers, "direct")) {
        warn_of_field(exchange, "tools.allowed_callers");
        return;
    }
    const char *name = name_of(exchange, tool);
    if (!*name)
        REFUSE(exchange, "each of 'tools' must be a function with a 'name'");
    if (!is_allowed(translation, name) || !add_origin(translation, name, is_custom))
        return;
    if (fields != tool && !is_custom && !translation->space) {
        put(out, ",%p", tool);
        return;
    }
    put(out, ",{'type':'function','function':{'name':");
    put_function_name(out, translation->space, name);
    put_description(translation, fields);
    if (is_custom)
        put_custom_parameters(translation->generation, fields);
    else if (schema || (schema = any_field(fields, "parameters")))
        put(out, ",'parameters':%p", schema);
    else
        put(out, ",'parameters':{'type':'object','properties':{}}");
    if (flag_field(exchange, fields, "defer_loading", false) && template_defers_tools(exchange))
        put(out, ",'defer_loading':true");
    put(out, flag_field(exchange, fields, "strict", false) ? ",'strict':true}}" : "}}");
}

static void add_tools(struct translation translation, json_object *holder) {
    struct exchange *exchange = translation.generation->exchange;
    json_object *tools = typed_field(exchange, holder, "tools", json_type_array);
    for (size_t i = 0; i < length_of(tools); i++) {
        json_object *tool = item_at(tools, i);
        if (!has_type(tool, "namespace")) {
            add_tool(&translation, tool);
            continue;
        }
        struct translation inner = translation;
        inner.space = name_of(exchange, tool);
        inner.space_about = text_field(exchange, tool, "description", NULL);
        add_tools(inner, tool);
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
    struct translation translation = {.generation = generation, .allowed = read_choice(generation)};
    generation->tool_origins = json_object_new_object();
    if (!check_memory(exchange, generation->tool_origins))
        return;
    put(&generation->tools, "[");
    add_tools(translation, exchange->body);
    translation.skips_known = true;
    json_object *input = any_field(exchange->body, "input");
    for (size_t i = 0; i < length_of(input); i++)
        if (has_type(item_at(input, i), "additional_tools") ||
            has_type(item_at(input, i), "tool_search_output"))
            add_tools(translation, item_at(input, i));
    put(&generation->tools, "]");
    if (!check_memory(exchange, !generation->tools.failed) || is_refused(exchange))
        return;
    if (json_object_object_length(generation->tool_origins))
        reply->tools = generation->tools.text.data;
    const char *named = reply->tool_name;
    if (named && !(reply->tool_name = function_for(generation->tool_origins, named)))
        REFUSE(exchange, "'tool_choice' names '%.100s', which is not one of the tools", named);
    if (reply->tool_choice == QUERN_TOOLS_REQUIRED && !reply->tools)
        REFUSE(exchange, "'tool_choice' requires a tool, and there are none");
}

bool is_custom_call(const struct generation *generation, const struct reply_block *call) {
    return json_object_get_boolean(
        any_field(any_field(generation->tool_origins, call->name), "is_custom"));
}

void put_call_input(struct generation *generation, const char *key,
                    const struct reply_block *call) {
    quern_error cause = {0};
    json_object *arguments = is_custom_call(generation, call)
                                 ? json_parse(call->text.data, call->text.size, &cause)
                                 : NULL;
    generation->out->failed |= cause.out_of_memory;
    json_object *input = json_member(arguments, "input", json_type_string);
    if (input)
        put(generation->out, ",%s:%p", key, input);
    else
        put(generation->out, ",%s:%.*s", key, BLOCK_TEXT(call));
    json_object_put(arguments);
}
