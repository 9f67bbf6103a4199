/* The declared tools, and their arguments in the syntaxes that write a string as raw text. */
#include "text/reply/reply.h"

enum { MAX_CHOICE_DEPTH = 8 };

const struct tool *find_tool(const quern_reply *reply, struct slice name) {
    for (size_t i = 0; i < reply->tool_count; i++)
        if (slice_equals(slice_of(reply->tools[i].name), name))
            return &reply->tools[i];
    return NULL;
}

/* Elsewhere an empty list of properties leaves an object open, but a tool means that it has none.
 */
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
    return (!takes_nothing(tool->parameters) || json_add(tool->parameters, "additionalProperties",
                                                         json_object_new_boolean(false), error)) &&
           json_add(tool->parameters, "type", json_object_new_string("object"), error);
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

/* Arguments */

static unsigned json_types(struct converter *converter, const struct conjunction *all, int depth) {
    struct choice choice;
    struct listed listed;
    unsigned types = 0;
    if (depth < MAX_CHOICE_DEPTH && find_union(all, &choice)) {
        for (size_t i = 0; i < array_size(choice.branches) && may_go_on(converter); i++) {
            struct conjunction branch = take_branch(converter, all, &choice, i);
            types |= json_types(converter, &branch, depth + 1);
        }
        return types;
    }
    if (!find_listed(all, &listed))
        return meant_types(all);
    for (size_t i = 0; i < listed.count; i++)
        types |= type_of(listed_value(listed, i));
    return types & valid_types(all) ? types & valid_types(all) : types;
}

/* The types of an argument in all the branches that say anything of it. */
static unsigned argument_types(struct converter *converter, const struct conjunction *all,
                               const char *key, int depth) {
    struct choice choice;
    if (depth == MAX_CHOICE_DEPTH || !find_choice(converter, all, &choice)) {
        struct conjunction value = property_schemas(converter, all, key);
        return value.count ? json_types(converter, &value, 0) : 0;
    }
    unsigned types = 0;
    for (size_t i = 0; i < array_size(choice.branches) && may_go_on(converter); i++) {
        struct conjunction branch = take_branch(converter, all, &choice, i);
        types |= argument_types(converter, &branch, key, depth + 1);
    }
    return types;
}

unsigned tool_json_types(const struct tool *tool, const char *key) {
    if (!tool)
        return TYPE_ANY & ~TYPE_STRING;
    struct converter converter = {.root = tool->parameters, .is_frugal = true};
    struct conjunction all = {0};
    conjoin(&converter, &all, tool->parameters, false);
    unsigned types = argument_types(&converter, &all, key, 0);
    converter_free(&converter);
    return (types ? types : TYPE_ANY) & ~TYPE_STRING;
}

static void write_marker_rule(struct writer *writer, const quern_reply *reply, const char *rule,
                              const char *text) {
    write_gbnf(writer, "@%s ::=", rule);
    write_literal(writer, reply, slice_of(text));
    write_gbnf(writer, "\n");
}

/* No text can be taken for a marker that has a control token. */
static const char *if_plain_text(const char *text) {
    for (const char *at = text; *at; at++)
        if (is_code(*at))
            return NULL;
    return text;
}

void write_native_arguments(struct writer *writer, const quern_reply *reply,
                            const struct tool *tool) {
    const struct call_syntax *syntax = reply->format.calls;
    write_marker_rule(writer, reply, "key-open", syntax->key_open);
    write_marker_rule(writer, reply, "key-close", syntax->key_close);
    write_marker_rule(writer, reply, "quote", syntax->value_close);
    /* A forgotten closing tag leaves a value's end in doubt, so a strict tool must have it. */
    write_gbnf(writer, "@raw ::= reply--raw\n@value-close ::= %s\n",
               tool->is_strict ? "reply--value-end" : "reply--value-end | \"\\n\"");
    write_schema_rules(writer, tool->parameters,
                       (struct schema_options){.strict = tool->is_strict,
                                               .notation = syntax->body == BODY_BARE
                                                               ? NOTATION_BARE_ARGUMENTS
                                                               : NOTATION_TAGS,
                                               .key_end = if_plain_text(syntax->key_close),
                                               .string_end = if_plain_text(syntax->value_close)});
}
