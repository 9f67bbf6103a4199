/* The request's tools. */
#include "chat/reply/state.h"

const struct tool *find_tool(const quern_reply *reply, struct slice name) {
    for (size_t i = 0; i < reply->tool_count; i++)
        if (slice_equals(slice_of(reply->tools[i].name), name))
            return &reply->tools[i];
    return NULL;
}

/* Empty "properties" leave other objects open, but mean that a tool has no arguments. */
static bool takes_nothing(json_object *parameters) {
    for (struct lh_entry *entry = first_entry(parameters); entry; entry = lh_entry_next(entry)) {
        const char *key = lh_entry_k(entry);
        bool is_empty = !first_entry(lh_entry_v(entry)) && !array_size(lh_entry_v(entry));
        if (strcmp(key, "properties") == 0 || strcmp(key, "required") == 0
                ? !is_empty
                : strcmp(key, "type") != 0 &&
                      (find_keyword(key) || strcmp(key, "$ref") == 0 || strcmp(key, "allOf") == 0))
            return false;
    }
    return member_of(parameters, "properties");
}

static bool gather_keys(json_object *schema, json_object *keys) {
    json_object *properties = json_member(schema, "properties", json_type_object);
    bool ok = true;
    for (size_t i = 0; ok && i < array_size(schema); i++)
        ok = gather_keys(json_object_array_get_idx(schema, i), keys);
    for (struct lh_entry *entry = first_entry(properties); ok && entry;
         entry = lh_entry_next(entry))
        ok = json_object_object_add(keys, lh_entry_k(entry), NULL) == 0 &&
             gather_keys(lh_entry_v(entry), keys);
    for (struct lh_entry *entry = first_entry(schema); ok && entry; entry = lh_entry_next(entry))
        ok = lh_entry_v(entry) == properties || gather_keys(lh_entry_v(entry), keys);
    return ok;
}

/* All that the tool points to belongs to `entry`. */
static bool read_tool(json_object *entry, struct tool *tool, quern_error *error) {
    json_object *function = json_member(entry, "function", json_type_object);
    function = function ? function : entry;
    if (!(tool->name = json_member_string(function, "name")) || !*tool->name)
        return FAIL(error, "a tool has no name");
    tool->is_strict = json_object_get_boolean(json_member(function, "strict", json_type_boolean));
    if (!json_member(function, "parameters", json_type_object) &&
        !json_add(function, "parameters", json_tokener_parse("{\"additionalProperties\":false}"),
                  error))
        return false;
    tool->parameters = member_of(function, "parameters");
    if (takes_nothing(tool->parameters) &&
        !json_add(tool->parameters, "additionalProperties", json_object_new_boolean(false), error))
        return false;
    return json_add(tool->parameters, "type", json_object_new_string("object"), error) &&
           json_add(function, "keys", tool->keys = json_object_new_object(), error) &&
           (gather_keys(tool->parameters, tool->keys) || FAIL_FOR_MEMORY(error));
}

bool reply_set_tools(quern_reply *reply, const quern_reply_options *options, quern_error *error) {
    if (options->chat && options->tools &&
        (options->tool_choice != QUERN_TOOLS_NONE || options->tool_name)) {
        if (!(reply->tool_list = json_parse(options->tools, strlen(options->tools), error)))
            return FAIL_IN(error, "the tools");
        if (!json_object_is_type(reply->tool_list, json_type_array))
            return FAIL(error, "the tools are not a list");
    }
    size_t count = array_size(reply->tool_list);
    if (!(reply->tools = mem_alloc(count, sizeof *reply->tools, error)))
        return false;
    for (size_t i = 0; i < count; i++) {
        struct tool *tool = &reply->tools[reply->tool_count];
        if (!read_tool(json_object_array_get_idx(reply->tool_list, i), tool, error))
            return false;
        reply->tool_count += !options->tool_name || strcmp(tool->name, options->tool_name) == 0;
    }
    if (options->tool_name && !reply->tool_count)
        return FAIL(error, "the chosen tool '%s' is not among the tools", options->tool_name);
    return reply->tool_count || options->tool_choice != QUERN_TOOLS_REQUIRED ||
           FAIL(error, "a tool call is required, but there are no tools");
}
