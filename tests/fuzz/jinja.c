/* The parts are a template and its variables, as JSON. If those have "needs", the messages among
 * them take a chat's way, as for a template with those needs. "images" is their number. */
#include "chat/template/template.h"
#include "fuzz.h"

/* No escape spells it, so in the output it is the template's only if the template holds it. */
#define TRACER '\xff'

struct job {
    struct slice source, variables;
    struct chat_template template;
    struct text result;
};

/* The limits are low only to keep runs short. */
static struct jinja limited_jinja(void) {
    return (struct jinja){.memory_limit = 1 << 20, .step_limit = 50000, .error = &fault};
}

static void compile(struct jinja *jinja, void *user) {
    struct job *job = user;
    job->template.body = jinja_compile(jinja, job->source);
    CHECK(jinja->depth == 0);
}

static struct text render_images(struct jinja *jinja, const struct chat_template *template,
                                 const struct chat_input *input, size_t count) {
    images_stand_in(jinja, input->messages, count);
    struct pictured_text prompt =
        chat_template_render_images(jinja, template, input, count, "<image>");
    for (size_t i = 0, done = 0; i < count; done = prompt.slots[i++].end) {
        struct image_slot slot = prompt.slots[i];
        CHECK(done <= slot.start && slot.start < slot.end && slot.end <= prompt.text.size);
        for (size_t j = 0; j < i; j++)
            CHECK(slot.image < count && slot.image != prompt.slots[j].image);
    }
    return prompt.text;
}

static void render(struct jinja *jinja, void *user) {
    struct job *job = user;
    struct value variables = value_from_json(jinja, job->variables, NULL);
    if (variables.kind != VALUE_DICT)
        variables = container_new(jinja, VALUE_DICT);
    struct value needs = member(jinja, variables, "needs"),
                 tools = member(jinja, variables, "tools");
    if (needs.kind == VALUE_INT) {
        struct chat_input input = {.messages = member(jinja, variables, "messages"),
                                   .tools = tools.kind == VALUE_LIST ? tools : NONE,
                                   .variables = variables,
                                   .wants_reply = true};
        job->template.needs = (unsigned)needs.integer;
        struct value images = member(jinja, variables, "images");
        job->result = images.kind == VALUE_INT && images.integer > 0 && images.integer < 100
                          ? render_images(jinja, &job->template, &input, (size_t)images.integer)
                          : chat_template_render(jinja, &job->template, &input);
    } else {
        job->result = jinja_render(jinja, job->template.body, variables).text;
    }
    CHECK(jinja->depth == 0);
}

static void check_markup(struct text text, struct slice source) {
    if (!text.is_markup || memchr(source.data, TRACER, source.size))
        return;
    for (size_t i = 0; i < text.size; i++)
        CHECK(text.data[i] != TRACER || !text.is_markup[i]);
}

/* Threads share a compiled template, so rendering must leave no trace in it. */
static void check_rendering(struct job job) {
    struct job again = job;
    struct jinja first = limited_jinja(), second = limited_jinja();
    if (succeeded(jinja_try(&first, render, &job))) {
        check_markup(job.result, job.source);
        CHECK(memmem(job.source.data, job.source.size, "strftime_now", strlen("strftime_now")) ||
              (jinja_try(&second, render, &again) &&
               slice_equals(text_slice(job.result), text_slice(again.result))));
    }
    jinja_free(&first);
    jinja_free(&second);
}

void fuzz_jinja(struct slice input) {
    char *source = as_string(take_part(&input));
    struct job job = {
        .source = slice_of(source),
        .variables = input,
        .template = {.source = source, .bos = text_of("<s>"), .eos = text_of("</s>")}};
    struct jinja jinja = limited_jinja();
    if (succeeded(jinja_try(&jinja, compile, &job)))
        check_rendering(job);
    jinja_free(&jinja);
    free(source);
}
