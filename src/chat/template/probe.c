#include "chat/template/probe.h"

struct value probe_tools(struct jinja *jinja) {
    static const char tools[] =
        "[{\"type\": \"function\", \"function\": {\"name\": \"find\", \"description\": \"@0\", "
        "\"parameters\": {\"type\": \"object\", \"properties\": {\"what\": {\"type\": \"string\", "
        "\"description\": \"A thing\"}}, \"required\": [\"what\"]}}}]";
    return value_from_json(jinja, slice_of(tools), NULL);
}

struct text probe_run(struct jinja *jinja, const struct chat_template *template,
                      const struct probe *probe) {
    struct text list =
        text_join(jinja, text_join(jinja, text_of("["), text_of(probe->messages)), text_of("]"));
    struct chat_input input = {
        .messages = history_read(jinja, value_from_json(jinja, text_slice(list), NULL)),
        .tools = probe->has_tools ? probe_tools(jinja) : NONE,
        .variables =
            probe->variables ? value_from_json(jinja, slice_of(probe->variables), NULL) : NONE,
        .wants_reply = probe->wants_reply};
    return chat_template_run(jinja, template, &input, template->needs);
}

struct probe_task {
    const struct chat_template *template;
    const struct probe *probe;
    struct jinja scratch;
    struct text prompt;
};

static void render(struct jinja *jinja, void *user) {
    struct probe_task *attempt = user;
    attempt->prompt = probe_run(jinja, attempt->template, attempt->probe);
}

static void keep_prompt(struct jinja *loader, void *user) {
    struct probe_task *attempt = user;
    struct text_writer *copy = writer_new(loader);
    write_text(copy, attempt->prompt);
    attempt->prompt = writer_text(copy);
}

struct text probe_render(struct jinja *loader, const struct chat_template *template,
                         const struct probe *probe) {
    struct probe_task attempt = {.template = template, .probe = probe, .scratch = probe_jinja()};
    jmp_buf *outer = loader->on_failure;
    loader->on_failure = NULL; /* so that no jump skips freeing the scratch memory */
    bool ok =
        jinja_try(&attempt.scratch, render, &attempt) && jinja_try(loader, keep_prompt, &attempt);
    loader->on_failure = outer;
    jinja_free(&attempt.scratch);
    if (attempt.scratch.is_out_of_memory || loader->is_out_of_memory)
        jinja_out_of_memory(loader);
    return ok ? attempt.prompt : text_of("");
}
