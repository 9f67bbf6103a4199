/* Finds which reasoning efforts a template has, by rendering it with each. */
#include "chat/template/probe.h"

#include <stdio.h>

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
    const char *off = known >> EFFORT_NONE & 1 ? effort_names[EFFORT_NONE] : "no_think";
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
        struct slice prompt = text_slice(render_at(loader, &template, effort_names[i]));
        bool is_named = is_quoted(template.source, effort_names[i]);
        bool counts = !slice_equals(prompt, unknown);
        if (prompt.size &&
            (i == EFFORT_NONE ? is_named && counts : is_named || counts || i == EFFORT_MEDIUM))
            found |= 1U << i;
    }
    return found | (waits_for_effort(loader, &template, found) ? WAITS_FOR_EFFORT : 0);
}
