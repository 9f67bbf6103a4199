/* A template may refuse one history, or drop a part of it, in a way that no trial at loading met.
 * So each history is also rendered with a numbered tag in place of each text. If the template
 * fails or a tag is missing, fallbacks are added, and then those that do not help are undone. */
#include "chat/template/probe.h"

/* From the least change to the greatest. */
static const unsigned fallbacks[] = {NEEDS_FULL_TOOLS | NEEDS_TOOL_LIST,
                                     NEEDS_USER_FIRST,
                                     NEEDS_NO_ORPHANS,
                                     NEEDS_NO_EMPTY_REPLY,
                                     NEEDS_NAMES_AS_TEXT,
                                     NEEDS_OPAQUE_TEXT,
                                     NEEDS_ONE_SYSTEM | NEEDS_EARLY_SYSTEM,
                                     NEEDS_NO_SYSTEM,
                                     NEEDS_NO_PREAMBLE,
                                     NEEDS_ALTERNATION,
                                     NEEDS_TOOLS_AS_TEXT | NEEDS_CALLS_AS_TEXT};

/* The losses of a history that fails, and of one whose tagged form alone does. */
#define REFUSED SIZE_MAX
#define UNCHECKED (SIZE_MAX - 1)

struct fallback_search {
    struct jinja *jinja;
    const struct chat_template *template;
    const struct chat_input *input;
    struct chat_input tagged;
    struct list owners; /* each tag's message */
    size_t steps;       /* that the attempts have taken */
};

struct checked_run {
    const struct fallback_search *search;
    unsigned needs;
    size_t losses;
    struct text prompt;
    struct value odd_role; /* of a message that is lost, if it is not a standard one */
};

static struct value new_tag(struct fallback_search *search, struct value message) {
    struct text_writer *tag = writer_new(search->jinja);
    write_format(tag, "@%zu;", search->owners.count);
    list_add(search->jinja, &search->owners, message);
    return text_value(writer_text(tag));
}

static void tag_message(struct fallback_search *search, struct value message) {
    struct jinja *jinja = search->jinja;
    if (value_truth(member(jinja, message, "content")))
        set_member(jinja, message, "content", new_tag(search, message));
    if (value_truth(member(jinja, message, SHOWS_NAME)))
        set_member(jinja, message, "name", new_tag(search, message));
    /* Templates leave out earlier reasoning by design. */
    if (value_truth(member(jinja, message, "reasoning_content")))
        set_reasoning(jinja, message, string_value("R"));
    struct list calls = calls_of(jinja, message);
    for (size_t i = 0; i < calls.count; i++) {
        struct value arguments = container_new(jinja, VALUE_DICT);
        set_member(jinja, arguments, "what", new_tag(search, message));
        set_member(jinja, member(jinja, calls.items[i], "function"), "arguments", arguments);
    }
}

static void tag_history(struct fallback_search *search) {
    struct jinja *jinja = search->jinja;
    search->tagged = *search->input;
    if (value_truth(search->input->tools)) {
        search->tagged.tools = probe_tools(jinja);
        struct value function = member(jinja, *search->tagged.tools.list->items, "function");
        struct value last = value_item(jinja, search->input->messages, int_value(-1));
        if (!search->template->withdraws_tools || !has_role(jinja, last, "tool"))
            set_member(jinja, function, "description", new_tag(search, UNDEFINED));
    }
    search->tagged.messages = value_copy(jinja, search->input->messages);
    for (size_t i = 0; i < search->tagged.messages.list->count; i++)
        tag_message(search, search->tagged.messages.list->items[i]);
}

static void count_losses(struct jinja *jinja, void *user) {
    struct checked_run *attempt = user;
    const struct fallback_search *search = attempt->search;
    struct text text = chat_template_run(jinja, search->template, &search->tagged, attempt->needs);
    bool *is_shown = jinja_alloc(jinja, search->owners.count + 1);
    const char *prompt = text_terminated(jinja, text);
    for (size_t at = 0; (at = text_find(jinja, text, text_of("@"), at)) != NOT_FOUND; at++) {
        char *end;
        size_t tag = strtoul(prompt + at + 1, &end, 10);
        if (*end == ';' && !text.is_markup[at])
            is_shown[min_size(tag, search->owners.count)] = true;
    }
    size_t losses = 0;
    for (size_t i = 0; i < search->owners.count; i++) {
        losses += !is_shown[i];
        struct value owner = search->owners.items[i];
        if (!is_shown[i] && !value_is_given(attempt->odd_role) && !standard_role(jinja, owner))
            attempt->odd_role = member(jinja, owner, "role");
    }
    attempt->losses = losses;
}

static void render_whole(struct jinja *jinja, void *user) {
    struct checked_run *attempt = user;
    attempt->prompt =
        chat_template_run(jinja, attempt->search->template, attempt->search->input, attempt->needs);
}

/* In memory of its own, which is freed at once. */
static bool try_apart(struct fallback_search *search, jinja_task *task,
                      struct checked_run *attempt) {
    struct jinja scratch = {.memory_limit = search->jinja->memory_limit,
                            .step_limit = search->jinja->step_limit,
                            .steps = search->steps};
    bool ok = jinja_try(&scratch, task, attempt);
    search->steps = scratch.steps;
    jinja_free(&scratch);
    if (scratch.is_out_of_memory)
        jinja_out_of_memory(search->jinja);
    return ok;
}

static struct checked_run check_needs(struct fallback_search *search, unsigned needs) {
    struct checked_run attempt = {.search = search, .needs = needs, .losses = UNCHECKED};
    try_apart(search, count_losses, &attempt);
    return attempt;
}

/* Replaces `best` if the attempt has fewer losses than `limit`, and the history itself renders. */
static void consider(struct fallback_search *search, struct checked_run *best,
                     struct checked_run attempt, size_t limit) {
    if (attempt.losses < limit && try_apart(search, render_whole, &attempt))
        *best = attempt;
}

struct text chat_template_run_checked(struct jinja *jinja, const struct chat_template *template,
                                      const struct chat_input *input) {
    struct fallback_search search = {.jinja = jinja, .template = template, .input = input};
    tag_history(&search);
    unsigned needs = template->needs;
    struct checked_run plain = check_needs(&search, needs),
                       best = {.needs = needs, .losses = REFUSED};
    if (!plain.losses && jinja_try(jinja, render_whole, &plain))
        return plain.prompt;
    consider(&search, &best, plain, REFUSED);
    for (size_t i = 0; i < COUNT_OF(fallbacks) && best.losses; i++)
        if (fallbacks[i] & ~needs)
            consider(&search, &best, check_needs(&search, needs |= fallbacks[i]), best.losses);
    for (size_t i = COUNT_OF(fallbacks); i-- > 0;) {
        unsigned added = fallbacks[i] & best.needs & ~template->needs;
        if (added)
            consider(&search, &best, check_needs(&search, best.needs & ~added), best.losses + 1);
    }
    if (value_is_given(best.odd_role))
        jinja_fail(jinja, "the chat template has no place for the role '%.*s'",
                   SHOWN(best.odd_role.text));
    return chat_template_run(jinja, template, input, best.needs);
}
