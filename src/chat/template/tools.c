/* Tools for templates that want more of them than OpenAI does, or that know nothing of them. */
#include "chat/template/history.h"

void tools_complete(struct jinja *jinja, struct value tools) {
    for (size_t i = 0; tools.kind == VALUE_LIST && i < tools.list->count; i++) {
        struct value function = member(jinja, tools.list->items[i], "function");
        set_default(jinja, function, "description", string_value(""));
        struct value schema =
            set_default(jinja, function, "parameters", container_new(jinja, VALUE_DICT));
        set_default(jinja, schema, "type", string_value("object"));
        set_default(jinja, schema, "required", container_new(jinja, VALUE_LIST));
        struct value all =
            set_default(jinja, schema, "properties", container_new(jinja, VALUE_DICT));
        for (size_t j = 1; all.kind == VALUE_DICT && j < all.list->count; j += 2)
            set_default(jinja, all.list->items[j], "description", string_value(""));
    }
}

static struct value tagged(struct jinja *jinja, const char *tag, struct text text) {
    struct text_writer *out = writer_new(jinja);
    write_format(out, "<%s>\n", tag);
    write_text(out, text);
    write_format(out, "\n</%s>", tag);
    return text_value(writer_text(out));
}

struct value tools_as_text(struct jinja *jinja, struct value tools) {
    struct value list = string_value("");
    for (size_t i = 0; i < tools.list->count; i++)
        list =
            joined(jinja, list, "\n", text_value(value_to_json(jinja, tools.list->items[i], NULL)));
    struct value text = joined(jinja, string_value("You can call these functions:"), "\n",
                               tagged(jinja, "tools", list.text));
    text = joined(jinja, text, "\n\nWrite each call in this form:\n",
                  tagged(jinja, "tool_call", text_of("{\"name\": NAME, \"arguments\": OBJECT}")));
    /* Without this, a small model makes the same call again in place of an answer. */
    return joined(jinja, text, "\n\n",
                  string_value("The results come back in the next message. Once you have all that "
                               "you need, answer in plain words."));
}

struct value call_as_text(struct jinja *jinja, struct value call) {
    struct value function = member(jinja, call, "function");
    struct value shown = container_new(jinja, VALUE_DICT);
    set_member(jinja, shown, "name", member(jinja, function, "name"));
    set_member(jinja, shown, "arguments", member(jinja, function, "arguments"));
    return tagged(jinja, "tool_call", value_to_json(jinja, shown, NULL));
}

struct value result_as_text(struct jinja *jinja, struct value result) {
    struct value name = member(jinja, result, "name"), text = member(jinja, result, "content");
    if (value_truth(name))
        text = joined(jinja, joined(jinja, name, " ", string_value("returned:")), " ", text);
    return tagged(jinja, "tool_response", value_str(jinja, text));
}
