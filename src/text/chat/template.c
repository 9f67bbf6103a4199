#include "text/chat/template.h"

/* Stands among the flags of markup for the end of a message that is to be continued. */
enum { CUT = 2 };

void chat_template_load(struct jinja *jinja, struct chat_template *template) {
    template->bos = text_as_markup(jinja, template->bos);
    template->eos = text_as_markup(jinja, template->eos);
    template->body = jinja_compile(jinja, slice_of(template->source));
    template->needs = chat_template_find_needs(jinja, *template);
    template->efforts = chat_template_find_efforts(jinja, *template);
}

static struct value variables_for(struct jinja *jinja, const struct chat_template *template,
                                  const struct chat_input *input) {
    struct value all = container_new(jinja, VALUE_DICT);
    set_member(jinja, all, "documents", NONE);
    const struct list *given = value_truth(input->variables) ? input->variables.list : NULL;
    for (size_t i = 0; given && i < given->count; i += 2)
        dict_set(jinja, all.list, given->items[i], given->items[i + 1]);
    chat_set_thinking(jinja, template, all);
    bool shows_tools = value_is_given(input->tools) && !(template->needs & NEEDS_TOOLS_AS_TEXT);
    set_member(jinja, all, "tools", shows_tools ? input->tools : NONE);
    set_member(jinja, all, "bos_token", text_value(template->bos));
    set_member(jinja, all, "eos_token", text_value(template->eos));
    return all;
}

/* The mark ends with a space, to show whether the template trims. */
static void mark_prefill(struct jinja *jinja, struct value last) {
    static const char flags[] = {CUT, CUT};
    struct value content = member(jinja, last, "content");
    bool has_parts = content.kind == VALUE_LIST;
    struct value owner = has_parts ? *content.list->items : last;
    const char *key = has_parts ? "text" : "content";
    struct text text = value_str(jinja, member(jinja, owner, key));
    set_member(jinja, owner, key,
               text_value(text_join(jinja, text, (struct text){"Z ", flags, .size = 2})));
}

static struct text cut_prefill(struct jinja *jinja, struct text text) {
    const char *mark = text.size ? memchr(text.is_markup, CUT, text.size) : NULL;
    if (!mark)
        jinja_fail(jinja,
                   "the chat template leaves out the last message, so it cannot be continued");
    size_t size = (size_t)(mark - text.is_markup);
    bool trims = size + 1 == text.size || mark[1] != CUT;
    size_t least =
        trims ? text_strip(jinja, text_range(text, 0, size), RIGHT_SIDE, NULL).size : size;
    while (size > least && !text.is_markup[size - 1])
        size--;
    return text_range(text, 0, size);
}

struct text chat_template_render(struct jinja *jinja, const struct chat_template *template,
                                 const struct chat_input *input) {
    struct value messages = chat_messages_adapt(jinja, input, template->needs);
    struct value variables = variables_for(jinja, template, input);
    struct value last = value_item(jinja, input->messages, int_value(-1));
    bool continues = input->wants_reply && has_role(jinja, last, "assistant") &&
                     !value_truth(member(jinja, last, "tool_calls"));
    if (continues)
        mark_prefill(jinja, value_item(jinja, messages, int_value(-1)));
    set_member(jinja, variables, "messages", messages);
    set_member(jinja, variables, "add_generation_prompt",
               bool_value(input->wants_reply && !continues));
    struct text text = jinja_render(jinja, template->body, variables).text;
    return continues ? cut_prefill(jinja, text) : text;
}
