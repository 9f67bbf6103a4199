#include "chat/template/template.h"

#include "chat/jinja/builtin.h"

void chat_template_load(struct jinja *jinja, struct chat_template *template) {
    template->bos = text_as_markup(jinja, template->bos);
    template->eos = text_as_markup(jinja, template->eos);
    template->body = jinja_compile(jinja, slice_of(template->source));
    template->needs = chat_template_find_needs(jinja, *template);
    template->efforts = chat_template_find_efforts(jinja, *template);
}

static void set_tools(struct jinja *jinja, struct value variables, struct value tools,
                      unsigned needs) {
    if (!value_truth(tools) || needs & NEEDS_TOOLS_AS_TEXT)
        tools = needs & NEEDS_TOOL_LIST ? container_new(jinja, VALUE_LIST) : NONE;
    set_member(jinja, variables, "tools", tools);
    if (!(needs & NEEDS_TOOL_LIST))
        return;
    /* FireFunction's template wants these two. */
    struct value format = string_value("%b %d %Y");
    struct call now = {.jinja = jinja, .positional = {.items = &format, .count = 1}};
    set_default(jinja, variables, "functions", text_value(value_to_json(jinja, tools, NULL)));
    set_default(jinja, variables, "datetime",
                builtin_call(builtin_find(jinja_functions, text_of("strftime_now")), now));
}

struct text chat_template_run(struct jinja *jinja, const struct chat_template *template,
                              const struct chat_input *input, unsigned needs) {
    /* Adapting changes values, and so may the template. */
    struct chat_input own = {.messages = value_copy(jinja, input->messages),
                             .tools = value_copy(jinja, input->tools)};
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

struct text chat_template_render(struct jinja *jinja, const struct chat_template *template,
                                 const struct chat_input *input) {
    struct chat_input read = *input;
    read.messages = history_read(jinja, input->messages);
    struct value last = value_item(jinja, read.messages, int_value(-1));
    struct value may_continue = member(jinja, input->variables, "continue_final_message");
    bool continues = input->wants_reply && has_role(jinja, last, "assistant") &&
                     !calls_of(jinja, last).count &&
                     (!value_is_given(may_continue) || value_truth(may_continue));
    return (continues ? chat_template_continue : chat_template_run_mended)(jinja, template, &read);
}
