#include "text/chat/probe.h"

struct attempt {
    const struct chat_template *template;
    const struct probe *probe;
    struct jinja scratch;
    struct text prompt;
};

static void render(struct jinja *jinja, void *user) {
    struct attempt *attempt = user;
    struct writer *list = writer_new(jinja);
    write_format(list, "[%s]", attempt->probe->messages);
    struct chat_input input = {.messages =
                                   value_from_json(jinja, text_slice(writer_text(list)), NULL),
                               .wants_reply = attempt->probe->wants_reply};
    if (attempt->probe->variables)
        input.variables = value_from_json(jinja, slice_of(attempt->probe->variables), NULL);
    attempt->prompt = chat_template_render(jinja, attempt->template, &input);
}

static void keep_prompt(struct jinja *loader, void *user) {
    struct attempt *attempt = user;
    struct writer *copy = writer_new(loader);
    write_text(copy, attempt->prompt);
    attempt->prompt = writer_text(copy);
}

struct text probe_render(struct jinja *loader, const struct chat_template *template,
                         const struct probe *probe) {
    struct attempt attempt = {.template = template,
                              .probe = probe,
                              .scratch = {.memory_limit = 4 << 20, .step_limit = 500000}};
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
