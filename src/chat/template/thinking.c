/* The variables by which templates are asked to think, and how hard. */
#include "chat/template/probe.h"

#include <stdio.h>

static const char *const efforts[] = {"none", "minimal", "low", "medium", "high", "xhigh", "max"};
enum { EFFORT_NONE = 0, EFFORT_MEDIUM = 3, EFFORT_COUNT = COUNT_OF(efforts) };
/* Among a template's efforts: it does not think unless it is given one. */
enum { WAITS_FOR_EFFORT = 1 << EFFORT_COUNT };

static struct text render_at(struct jinja *loader, const struct chat_template *template,
                             const char *effort) {
    char variables[64];
    snprintf(variables, sizeof variables, "{\"reasoning_effort\": \"%s\"}", effort);
    return probe_render(
        loader, template,
        &(struct probe){.messages = ASK, .variables = variables, .wants_reply = true});
}

static bool is_quoted(const char *source, const char *word) {
    size_t size = strlen(word);
    for (const char *at = source; (at = strstr(at, word)); at++)
        if (at > source && (at[-1] == '\'' || at[-1] == '"') && at[size] == at[-1])
            return true;
    return false;
}

static bool waits_for_effort(struct jinja *loader, const struct chat_template *template,
                             unsigned known) {
    const char *off = known >> EFFORT_NONE & 1 ? efforts[EFFORT_NONE] : "no_think";
    if (!is_quoted(template->source, off) || !strstr(template->source, "reasoning_effort"))
        return false;
    struct probe plain = {.messages = ASK, .wants_reply = true};
    struct slice usual = text_slice(probe_render(loader, template, &plain));
    return slice_equals(usual, text_slice(render_at(loader, template, off))) &&
           !slice_equals(usual, text_slice(render_at(loader, template, "high")));
}

/* A template that ignores an unknown effort falls back on its default. That is the effort that it
 * names to no effect, or else counts as medium. */
unsigned chat_template_find_efforts(struct jinja *loader, struct chat_template template) {
    template.efforts = (1U << EFFORT_COUNT) - 1;
    struct slice unknown = text_slice(render_at(loader, &template, "unknown"));
    unsigned found = 0;
    for (int i = 0; i < EFFORT_COUNT; i++) {
        struct slice prompt = text_slice(render_at(loader, &template, efforts[i]));
        bool is_named = is_quoted(template.source, efforts[i]);
        bool counts = !slice_equals(prompt, unknown);
        if (prompt.size &&
            (i == EFFORT_NONE ? is_named && counts : is_named || counts || i == EFFORT_MEDIUM))
            found |= 1U << i;
    }
    return found | (waits_for_effort(loader, &template, found) ? WAITS_FOR_EFFORT : 0);
}

/* A tie goes to the higher. An effort of the template's own, such as a number, stays. */
static struct value nearest_effort(unsigned known, struct value effort) {
    int asked = EFFORT_NONE + 1;
    while (asked < EFFORT_COUNT && !value_is_string(effort, efforts[asked]))
        asked++;
    for (int distance = 0; asked < EFFORT_COUNT && distance < EFFORT_COUNT; distance++) {
        if (asked + distance < EFFORT_COUNT && known >> (asked + distance) & 1)
            return string_value(efforts[asked + distance]);
        if (asked - distance > EFFORT_NONE && known >> (asked - distance) & 1)
            return string_value(efforts[asked - distance]);
    }
    return effort;
}

static void set_effort(struct jinja *jinja, const struct chat_template *template, struct value all,
                       struct value effort, bool thinks, bool is_chosen) {
    bool is_none = value_is_string(effort, efforts[EFFORT_NONE]);
    bool is_switch = is_chosen && template->efforts & WAITS_FOR_EFFORT;
    if (!thinks && template->efforts >> EFFORT_NONE & 1)
        effort = string_value(efforts[EFFORT_NONE]);
    else if (is_switch && !thinks)
        effort = UNDEFINED;
    else if (is_switch && (is_none || !value_is_given(effort)))
        effort = nearest_effort(template->efforts, string_value(efforts[EFFORT_MEDIUM]));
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
    bool is_none = value_is_string(effort, efforts[EFFORT_NONE]);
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
