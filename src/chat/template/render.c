/* One run of a template: its variables, and the history in the form that it takes. */
#include "chat/jinja/builtin.h"
#include "chat/template/template.h"

static void set_tools(struct jinja *jinja, struct value variables, struct value tools,
                      unsigned needs) {
    if (!value_truth(tools) || needs & NEEDS_TOOLS_AS_TEXT)
        tools = needs & NEEDS_TOOL_LIST ? container_new(jinja, VALUE_LIST) : NONE;
    set_member(jinja, variables, "tools", tools);
    if (!(needs & NEEDS_TOOL_LIST))
        return;
    /* FireFunction's template wants these two. */
    struct value format = string_value("%b %d %Y");
    struct invocation now = {.jinja = jinja, .positional = list_of(&format, 1)};
    set_default(jinja, variables, "functions", text_value(value_to_json(jinja, tools, NULL)));
    set_default(jinja, variables, "datetime",
                builtin_call(builtin_find(jinja_functions, text_of("strftime_now")), now));
}

struct text chat_template_run(struct jinja *jinja, const struct chat_template *template,
                              const struct chat_input *input, unsigned needs) {
    /* Adapting changes values, and so may the template. */
    struct chat_input own = {.messages = value_copy(jinja, input->messages),
                             .tools = value_copy(jinja, input->tools),
                             .image_roles = input->image_roles};
    struct value variables = input->variables.kind == VALUE_DICT
                                 ? value_copy(jinja, input->variables)
                                 : container_new(jinja, VALUE_DICT);
    if (needs & NEEDS_FULL_TOOLS)
        tools_complete(jinja, own.tools);
    set_default(jinja, variables, "documents", NONE);
    chat_set_thinking(jinja, template, variables);
    set_tools(jinja, variables, own.tools, needs);
    set_member(jinja, variables, "bos_token", text_value(template->bos));
    set_member(jinja, variables, "eos_token", text_value(template->eos));
    set_member(jinja, variables, "messages", history_adapt(jinja, &own, needs));
    set_member(jinja, variables, "add_generation_prompt", bool_value(input->wants_reply));
    jinja->is_input_opaque = needs & NEEDS_OPAQUE_TEXT;
    return unmask_tags(jinja, jinja_render(jinja, template->body, variables).text);
}
