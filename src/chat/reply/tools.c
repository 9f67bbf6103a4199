/* The declared tools, and their arguments in the syntaxes that write a string as raw text. */
#include "chat/reply/reply.h"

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

static bool lists_string(struct listed listed, json_object *text) {
    for (size_t i = 0; i < listed.count; i++)
        if (json_object_equal(listed_value(listed, i), text))
            return true;
    return false;
}

static unsigned value_types(struct converter *converter, const struct conjunction *all,
                            json_object *text, int depth) {
    struct choice choice;
    struct listed listed;
    unsigned types = 0;
    if (depth < MAX_CHOICE_DEPTH && find_union(all, &choice)) {
        for (size_t i = 0; i < array_size(choice.branches) && may_go_on(converter); i++) {
            struct conjunction branch = take_branch(converter, all, &choice, i);
            types |= value_types(converter, &branch, text, depth + 1);
        }
        return types;
    }
    if (!find_listed(all, &listed))
        return meant_types(all);
    if (lists_string(listed, text))
        return TYPE_STRING;
    for (size_t i = 0; i < listed.count; i++)
        types |= type_of(listed_value(listed, i));
    return types & valid_types(all) ? types & valid_types(all) : types;
}

/* False if the schema lists other values. Python's True is taken for true. */
static bool may_spell(struct converter *converter, json_object *schema, const char *text) {
    struct conjunction all = {0};
    struct listed listed;
    conjoin(converter, &all, schema, false);
    if (!find_listed(&all, &listed))
        return true;
    for (size_t i = 0; i < listed.count && may_go_on(converter); i++) {
        json_object *value = listed_value(listed, i);
        unsigned type = type_of(value);
        if (type == TYPE_STRING ? strcmp(text, json_object_get_string(value)) == 0
            : type == TYPE_BOOLEAN
                ? *text && strchr(json_object_get_boolean(value) ? "tT" : "fF", *text)
            : type == TYPE_INTEGER ? strtold(text, NULL) == number_value(value)
                                   : true)
            return true;
    }
    return false;
}

/* Whether a branch has its required arguments, and the constants that tell it from the others. */
static bool is_meant(struct converter *converter, const struct conjunction *all,
                     json_object *texts) {
    for (size_t i = 0; i < all->count; i++) {
        json_object *required = member_of(all->schemas[i], "required");
        for (size_t j = 0; j < array_size(required) && may_go_on(converter); j++)
            if (!member_of(texts, json_name(json_object_array_get_idx(required, j))))
                return false;
        for (struct lh_entry *entry = first_entry(member_of(all->schemas[i], "properties"));
             entry && may_go_on(converter); entry = lh_entry_next(entry)) {
            const char *text = json_member_string(texts, lh_entry_k(entry));
            if (text && !may_spell(converter, lh_entry_v(entry), text))
                return false;
        }
    }
    return true;
}

struct lookup {
    struct converter converter;
    json_object *texts;
    const char *key;
    unsigned types, meant_types; /* in all the branches, and in those that the call fits */
};

static void look_up(struct lookup *lookup, const struct conjunction *all, int depth) {
    struct converter *converter = &lookup->converter;
    struct choice choice;
    if (depth < MAX_CHOICE_DEPTH && find_choice(converter, all, &choice)) {
        for (size_t i = 0; i < array_size(choice.branches) && may_go_on(converter); i++) {
            struct conjunction branch = take_branch(converter, all, &choice, i);
            look_up(lookup, &branch, depth + 1);
        }
        return;
    }
    struct conjunction value = property_schemas(converter, all, lookup->key);
    unsigned types =
        value.count ? value_types(converter, &value, member_of(lookup->texts, lookup->key), 0) : 0;
    lookup->types |= types;
    if (types && depth && is_meant(converter, all, lookup->texts))
        lookup->meant_types |= types;
}

unsigned tool_json_types(quern_reply *reply, const struct tool *tool, json_object *texts,
                         const char *key) {
    quern_error error = {0};
    struct lookup lookup = {.converter = {.writer = {.error = &error},
                                          .root = tool ? tool->parameters : NULL,
                                          .is_frugal = true},
                            .texts = texts,
                            .key = key};
    struct conjunction all = {0};
    conjoin(&lookup.converter, &all, lookup.converter.root, false);
    look_up(&lookup, &all, 0);
    converter_free(&lookup.converter);
    reply->failed |= error.out_of_memory;
    unsigned types = lookup.meant_types ? lookup.meant_types : lookup.types;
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
