/* The variables by which templates are asked to think, and how hard. */
#include "chat/template/template.h"

const char *const effort_names[] = {"none", "minimal", "low", "medium", "high", "xhigh", "max"};

/* A tie goes to the higher. An effort of the template's own, such as a number, stays. */
static struct value nearest_effort(unsigned known, struct value effort) {
    int asked = EFFORT_NONE + 1;
    while (asked < EFFORT_COUNT && !value_is_string(effort, effort_names[asked]))
        asked++;
    for (int distance = 0; asked < EFFORT_COUNT && distance < EFFORT_COUNT; distance++) {
        if (asked + distance < EFFORT_COUNT && known >> (asked + distance) & 1)
            return string_value(effort_names[asked + distance]);
        if (asked - distance > EFFORT_NONE && known >> (asked - distance) & 1)
            return string_value(effort_names[asked - distance]);
    }
    return effort;
}

static void set_effort(struct jinja *jinja, const struct chat_template *template, struct value all,
                       struct value effort, bool thinks, bool is_chosen) {
    bool is_none = value_is_string(effort, effort_names[EFFORT_NONE]);
    bool is_switch = is_chosen && template->efforts & WAITS_FOR_EFFORT;
    if (!thinks && template->efforts >> EFFORT_NONE & 1)
        effort = string_value(effort_names[EFFORT_NONE]);
    else if (is_switch && !thinks)
        effort = UNDEFINED;
    else if (is_switch && (is_none || !value_is_given(effort)))
        effort = nearest_effort(template->efforts, string_value(effort_names[EFFORT_MEDIUM]));
    else
        effort = is_none ? UNDEFINED : nearest_effort(template->efforts, effort);
    take_member(jinja, all, "reasoning_effort");
    if (!value_is_given(effort))
        return;
    set_member(jinja, all, "reasoning_effort", effort);
    set_default(jinja, all, "reasoning_strength", effort);
    set_default(jinja, all, "thinking_effort", effort);
}

static bool flag_of(struct jinja *jinja, struct value all, const char *name, bool otherwise) {
    struct value flag = member(jinja, all, name);
    if (value_is_given(flag) && !value_is_integer(flag))
        jinja_fail(jinja, "the template's variable '%s' must be true or false", name);
    return value_is_given(flag) ? value_truth(flag) : otherwise;
}

void chat_set_thinking(struct jinja *jinja, const struct chat_template *template,
                       struct value variables) {
    struct value effort = member(jinja, variables, "reasoning_effort");
    bool is_none = value_is_string(effort, effort_names[EFFORT_NONE]);
    bool is_chosen = is_none || value_is_given(member(jinja, variables, "enable_thinking"));
    bool thinks = flag_of(jinja, variables, "enable_thinking", !is_none);
    set_member(jinja, variables, "enable_thinking", bool_value(thinks));
    if (is_chosen && !strstr(template->source, "enable_thinking")) {
        set_default(jinja, variables, "thinking", bool_value(thinks));
        set_default(jinja, variables, "thinking_mode",
                    string_value(thinks ? "enabled" : "disabled"));
    }
    set_effort(jinja, template, variables, effort, thinks, is_chosen);

    bool preserves = flag_of(jinja, variables, "preserve_reasoning", true);
    set_default(jinja, variables, "preserve_thinking", bool_value(preserves));
    set_default(jinja, variables, "clear_thinking", bool_value(!preserves));
    set_default(jinja, variables, "drop_thinking", bool_value(!preserves));
    set_default(jinja, variables, "truncate_history_thinking", bool_value(!preserves));
}
