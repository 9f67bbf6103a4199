/* Loading a chat template, and applying it to a conversation. */
#include "chat/template/template.h"

void chat_template_load(struct jinja *jinja, struct chat_template *template) {
    template->bos = text_as_markup(jinja, template->bos);
    template->eos = text_as_markup(jinja, template->eos);
    template->body = jinja_compile(jinja, slice_of(template->source));
    template->needs = chat_template_find_needs(jinja, *template);
    template->withdraws_tools = chat_template_withdraws_tools(jinja, template);
    template->efforts = chat_template_find_efforts(jinja, *template);
}

struct text chat_template_render(struct jinja *jinja, const struct chat_template *template,
                                 const struct chat_input *input) {
    struct chat_input read = *input;
    read.messages = history_read(jinja, input->messages, input->sight);
    struct value last = value_item(jinja, read.messages, int_value(-1));
    struct value may_continue = member(jinja, input->variables, "continue_final_message");
    bool continues = input->wants_reply && has_role(jinja, last, "assistant") &&
                     !calls_of(jinja, last).count &&
                     (!value_is_given(may_continue) || value_truth(may_continue));
    return (continues ? chat_template_continue : chat_template_run_checked)(jinja, template, &read);
}
