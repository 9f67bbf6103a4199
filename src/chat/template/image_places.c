/* Where a conversation's images go in its prompt. With the stand-ins left in the text, any template
 * shows each image at its place. A template that knows images gets parts instead, and may frame,
 * number or move them. Its markers are all alike, so the first rendering says which is which. */
#include "chat/template/probe.h"

#define IMAGE "{\"type\": \"image\"}"
#define PARTS "\"content\": [\"@5\", " IMAGE ", \"@6\", " IMAGE ", \"@7\"]}"

static const struct role_trial {
    unsigned role;
    const char *messages;
} trials[] = {
    {ROLE_BIT_SYSTEM, "{\"role\": \"system\", " PARTS "," ASK},
    {ROLE_BIT_USER, "{\"role\": \"user\", " PARTS},
    {ROLE_BIT_ASSISTANT, ASK ", {\"role\": \"assistant\", " PARTS "," ASK},
    {ROLE_BIT_TOOL,
     ASK "," CALLS("", CALL("2")) ", {\"role\": \"tool\", \"tool_call_id\": \"call_2\", " PARTS}};

/* Whether it writes a marker for each of the trial's images, and the texts in their order. */
static bool takes_parts(struct jinja *jinja, const struct chat_template *template,
                        const struct role_trial *trial, const char *marker) {
    struct probe probe = {.messages = trial->messages,
                          .wants_reply = true,
                          .image_count = 2,
                          .image_roles = trial->role};
    struct text prompt = probe_render(jinja, template, &probe);
    size_t markers = 0, at = 0;
    for (struct image_slot slot = {0};
         (slot = find_image(jinja, prompt, slot.end, marker)).start < prompt.size;)
        markers += slot.image == ANY_IMAGE;
    for (const char *digit = "567"; *digit && at != NOT_FOUND; digit++)
        at = text_find(jinja, prompt, text_of((char[]){'@', *digit, '\0'}), at);
    return markers == probe.image_count && at != NOT_FOUND;
}

static struct image_slot *find_stand_ins(struct jinja *jinja, struct text prompt, size_t count) {
    struct image_slot *slots = jinja_alloc(jinja, count * sizeof *slots), slot = {0};
    bool *is_shown = jinja_alloc(jinja, count);
    for (size_t i = 0; (slot = find_image(jinja, prompt, slot.end, NULL)).start < prompt.size;) {
        if (slot.image >= count || is_shown[slot.image])
            jinja_fail(jinja, "the chat template repeats the text that has image %zu", slot.image);
        is_shown[slot.image] = true;
        slots[i++] = slot;
    }
    for (size_t i = 0; i < count; i++)
        if (!is_shown[i])
            jinja_fail(jinja, "the chat template leaves out the text that has image %zu", i);
    return slots;
}

struct parts_attempt {
    const struct chat_template *template;
    struct chat_input input;
    const char *marker;
    size_t count;
    struct pictured_text *prompt;
};

/* Replaces the prompt if this one has as many images, and those still in text in the same order. */
static void render_with_parts(struct jinja *jinja, void *user) {
    const struct parts_attempt *attempt = user;
    struct text text = chat_template_render(jinja, attempt->template, &attempt->input);
    struct image_slot *slots = jinja_alloc(jinja, attempt->count * sizeof *slots), slot = {0};
    for (size_t i = 0; i < attempt->count; i++) {
        size_t image = attempt->prompt->slots[i].image;
        slot = find_image(jinja, text, slot.end, attempt->marker);
        if (slot.start == text.size || (slot.image != ANY_IMAGE && slot.image != image))
            return;
        slots[i] = (struct image_slot){.start = slot.start, .end = slot.end, .image = image};
    }
    if (find_image(jinja, text, slot.end, attempt->marker).start == text.size)
        *attempt->prompt = (struct pictured_text){.text = text, .slots = slots};
}

struct pictured_text chat_template_render_images(struct jinja *jinja,
                                                 const struct chat_template *template,
                                                 const struct chat_input *input, size_t count,
                                                 const char *marker) {
    struct pictured_text prompt = {.text = chat_template_render(jinja, template, input)};
    prompt.slots = find_stand_ins(jinja, prompt.text, count);
    struct parts_attempt attempt = {
        .template = template, .input = *input, .marker = marker, .count = count, .prompt = &prompt};
    for (size_t i = 0; i < COUNT_OF(trials); i++)
        if (takes_parts(jinja, template, &trials[i], marker))
            attempt.input.image_roles |= trials[i].role;
    if (attempt.input.image_roles)
        jinja_try(jinja, render_with_parts, &attempt);
    return prompt;
}
