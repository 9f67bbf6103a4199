/* The grammar or the JSON Schema that a request holds its reply to. */
#include "server/generation.h"

/* Some clients send {} for no constraint. */
static bool is_empty(json_object *value) {
    return !value ||
           (json_object_is_type(value, json_type_object) && !json_object_object_length(value));
}

/* Empties the text that a constraint is written into. */
static struct json_writer *start_constraint(struct generation *generation) {
    if (*text_field(generation->exchange, generation->exchange->body, "grammar", ""))
        REFUSE(generation->exchange, "give a schema or a 'grammar', not both");
    buffer_free(&generation->schema.text);
    generation->reply.schema = generation->reply.grammar = NULL;
    return &generation->schema;
}

/* An unknown type within a schema frees one value. At its top, it would free the whole reply. */
static void check_schema_type(struct exchange *exchange, json_object *schema) {
    static const char *const types[] = {"object",  "array",   "string", "number",
                                        "integer", "boolean", "null",   NULL};
    json_object *type = any_field(schema, "type");
    if (type && !is_array(type) && !is_in_list(json_name(type), types))
        REFUSE(exchange, "the schema's 'type' is %.40s, which is no type of JSON",
               json_shown(type));
}

/* Only a strict schema is refused for what a grammar cannot enforce. NULL is any object. */
static void set_schema(struct generation *generation, json_object *schema, bool is_strict) {
    struct json_writer *out = start_constraint(generation);
    check_schema_type(generation->exchange, schema);
    if (is_string(schema)) /* JSON within JSON, which vLLM takes */
        put(out, "%-s", json_object_get_string(schema));
    else if (schema)
        put(out, "%p", schema);
    else
        put(out, "{'type':'object'}");
    check_memory(generation->exchange, !out->failed);
    generation->reply.schema = out->text.data;
    generation->reply.widen_schema = !is_strict;
}

/* A JSON string is a GBNF literal too. */
static void set_choices(struct generation *generation, json_object *choices) {
    struct json_writer *out = start_constraint(generation);
    for (size_t i = 0; i < length_of(choices); i++) {
        json_object *choice = item_at(choices, i);
        if (!is_string(choice))
            REFUSE(generation->exchange, "each choice must be a string");
        put(out, i ? " | %.*s" : "root ::= %.*s", json_object_get_string_len(choice),
            json_object_get_string(choice));
    }
    check_memory(generation->exchange, !out->failed);
    generation->reply.grammar = out->text.data;
}

/* vLLM's constraints, within structured_outputs or, with the keys of its older form, the body. */
static void read_vllm(struct generation *generation, json_object *object, bool is_older) {
    const char *regex = is_older ? "guided_regex" : "regex";
    struct exchange *exchange = generation->exchange;
    json_object *choices =
        typed_field(exchange, object, is_older ? "guided_choice" : "choice", json_type_array);
    const char *grammar = text_field(exchange, object, is_older ? "guided_grammar" : "grammar", "");
    json_object *schema = any_field(object, is_older ? "guided_json" : "json");
    if (!is_empty(schema))
        set_schema(generation, schema, false);
    if (length_of(choices))
        set_choices(generation, choices);
    if (*grammar) {
        start_constraint(generation);
        generation->reply.grammar = grammar;
    }
    if (*text_field(exchange, object, regex, ""))
        REFUSE(exchange, "'%s' is not supported: give a 'grammar', or a schema with a pattern",
               regex);
}

void read_format(struct generation *generation, json_object *format) {
    struct exchange *exchange = generation->exchange;
    json_object *inner = typed_field(exchange, format, "json_schema", json_type_object);
    bool is_strict =
        flag_field(exchange, inner, "strict", flag_field(exchange, format, "strict", false));
    if (has_type(format, "json_schema"))
        set_schema(generation, required_field(exchange, inner ? inner : format, "schema"),
                   is_strict);
    else if (has_type(format, "json_object"))
        set_schema(generation, any_field(format, "schema"), is_strict);
    else if (!is_empty(format) && !has_type(format, "text"))
        REFUSE(exchange, "a format's 'type' must be text, json_object or json_schema");
}

void read_constraints(struct generation *generation) {
    struct exchange *exchange = generation->exchange;
    json_object *body = exchange->body;
    json_object *outputs = typed_field(exchange, body, "structured_outputs", json_type_object);
    const char *grammar = text_field(exchange, body, "grammar", "");
    if (*grammar)
        generation->reply.grammar = grammar;
    read_vllm(generation, body, true);
    read_vllm(generation, outputs, false);
    if (any_field(outputs, "structural_tag"))
        REFUSE(exchange, "'structural_tag' is not supported: give a 'grammar'");
    if (flag_field(exchange, outputs, "json_object", false))
        set_schema(generation, NULL, false);
    if (any_field(body, "json_schema"))
        set_schema(generation, any_field(body, "json_schema"), false);
    read_format(generation, typed_field(exchange, body, "response_format", json_type_object));
}
