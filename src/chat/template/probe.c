#include "chat/template/probe.h"

struct value probe_tools(struct jinja *jinja) {
    static const char tools[] =
        "[{\"type\": \"function\", \"function\": {\"name\": \"find\", \"description\": \"@0\", "
        "\"parameters\": {\"type\": \"object\", \"properties\": {\"what\": {\"type\": \"string\", "
        "\"description\": \"A thing\"}}, \"required\": [\"what\"]}}}]";
    return value_from_json(jinja, slice_of(tools), NULL);
}

struct probe_task {
    const struct chat_template *template;
    const struct probe *probe;
    struct text prompt;
};

static void render(struct jinja *jinja, void *user) {
    struct probe_task *task = user;
    const struct probe *probe = task->probe;
    struct text list =
        text_join(jinja, text_join(jinja, text_of("["), text_of(probe->messages)), text_of("]"));
    struct value messages = value_from_json(jinja, text_slice(list), NULL);
    if (probe->image_count)
        images_stand_in(jinja, messages, probe->image_count);
    struct chat_input input = {
        .messages = history_read(jinja, messages, (struct sight){0}),
        .tools = probe->has_tools ? probe_tools(jinja) : NONE,
        .variables =
            probe->variables ? value_from_json(jinja, slice_of(probe->variables), NULL) : NONE,
        .wants_reply = probe->wants_reply,
        .image_roles = probe->image_roles};
    task->prompt = chat_template_run(jinja, task->template, &input, task->template->needs);
}

static void keep_prompt(struct jinja *loader, void *user) {
    struct probe_task *task = user;
    struct text_writer *copy = writer_new(loader);
    write_text(copy, task->prompt);
    task->prompt = writer_text(copy);
}

struct text probe_render(struct jinja *loader, const struct chat_template *template,
                         const struct probe *probe) {
    struct jinja scratch = {.memory_limit = 4 << 20, .step_limit = 500000};
    struct probe_task task = {.template = template, .probe = probe};
    jmp_buf *outer = loader->on_failure;
    loader->on_failure = NULL; /* so that no jump skips freeing the scratch memory */
    bool ok = jinja_try(&scratch, render, &task) && jinja_try(loader, keep_prompt, &task);
    loader->on_failure = outer;
    jinja_free(&scratch);
    if (scratch.is_out_of_memory || loader->is_out_of_memory)
        jinja_out_of_memory(loader);
    return ok ? task.prompt : text_of("");
}
