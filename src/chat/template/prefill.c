/* Prompts that end inside the assistant's last message, for the model to go on with it. */
#include "chat/template/template.h"

/* The mark ends with a space, to show whether the template trims. */
static struct value marked(struct jinja *jinja, struct value text) {
    static const char flags[] = {FLAG_CUT, FLAG_CUT};
    return text_value(text_join(jinja, value_str(jinja, text),
                                (struct text){.data = "Z ", .is_markup = flags, .size = 2}));
}

/* Renders the history with another last message, and cuts the prompt at the mark in it. Returns
 * whether the template showed the mark. */
static bool render_to_mark(struct jinja *jinja, const struct chat_template *template,
                           struct chat_input input, struct value last, struct text *prompt) {
    input.messages = container_of(jinja, VALUE_LIST, *input.messages.list);
    input.messages.list->items[input.messages.list->count - 1] = last;
    input.wants_reply = false;
    struct text text = chat_template_run_checked(jinja, template, &input);
    const char *mark = text.size ? memchr(text.is_markup, FLAG_CUT, text.size) : NULL;
    if (!mark)
        return false;
    size_t size = (size_t)(mark - text.is_markup);
    bool trims = size + 1 == text.size || mark[1] != FLAG_CUT;
    size_t min = trims ? text_strip(jinja, text_range(text, 0, size), RIGHT_SIDE, NULL).size : size;
    while (size > min && !text.is_markup[size - 1])
        size--;
    *prompt = text_range(text, 0, size);
    return true;
}

/* The prompt for a new reply that thinks, and then `thought`, which starts with <think>. */
static struct text render_with_open_think(struct jinja *jinja, const struct chat_template *template,
                                          struct chat_input input, struct text thought) {
    input.messages = container_of(jinja, VALUE_LIST, *input.messages.list);
    input.messages.list->count--;
    input.variables = input.variables.kind == VALUE_DICT ? value_copy(jinja, input.variables)
                                                         : container_new(jinja, VALUE_DICT);
    set_member(jinja, input.variables, "enable_thinking", bool_value(true));
    struct text prompt = chat_template_run_checked(jinja, template, &input);
    struct text bare = text_strip(jinja, prompt, RIGHT_SIDE, NULL);
    if (!slice_ends_with(text_slice(bare), slice_of(THINK)))
        return text_join(jinja, prompt, thought);
    return text_join(jinja, bare, text_range(thought, strlen(THINK), thought.size));
}

/* Some templates show reasoning only before a call. */
static bool render_to_reasoning(struct jinja *jinja, const struct chat_template *template,
                                const struct chat_input *input, struct value last,
                                struct text *prompt) {
    static const char call[] = "[{\"type\": \"function\", \"function\": {\"name\": \"f\"}}]";
    set_reasoning(jinja, last, marked(jinja, member(jinja, last, "reasoning_content")));
    if (render_to_mark(jinja, template, *input, last, prompt))
        return true;
    set_member(jinja, last, "tool_calls", value_from_json(jinja, slice_of(call), NULL));
    return render_to_mark(jinja, template, *input, last, prompt);
}

struct text chat_template_continue(struct jinja *jinja, const struct chat_template *template,
                                   const struct chat_input *input) {
    struct value last = value_item(jinja, input->messages, int_value(-1));
    struct value reasoning = member(jinja, last, "reasoning_content");
    struct text content = member(jinja, last, "content").text, prompt;
    bool has_tags = input->messages.list->count > 1 &&
                    (strstr(template->source, THINK) || strstr(template->source, THINK_END));
    if (!content.size && value_truth(reasoning)) {
        if (render_to_reasoning(jinja, template, input, value_copy(jinja, last), &prompt))
            return prompt;
        if (has_tags)
            return render_with_open_think(
                jinja, template, *input,
                text_join(jinja, text_as_markup(jinja, text_of(THINK "\n")), reasoning.text));
    }
    if (has_tags && !value_truth(reasoning) &&
        slice_starts_with(text_slice(content), slice_of(THINK)) &&
        text_find(jinja, content, text_of(THINK_END), 0) == NOT_FOUND)
        return render_with_open_think(jinja, template, *input, content);
    set_member(jinja, last, "content", marked(jinja, text_value(content)));
    if (!render_to_mark(jinja, template, *input, last, &prompt))
        jinja_fail(jinja,
                   "the chat template leaves out the last message, so it cannot be continued");
    return prompt;
}
