/* quern_chat.h, quern_chat_render_images and quern_chat_prompt. */
#include "quern_chat.h"

#include "api/prompt_tokens.h"
#include "chat/reply/detect/detect.h"
#include "engine/context.h"
#include "model/vision/processor/processor.h"
#include "os/text.h"
#include "tokenizer/encoder.h"

#define MEMORY_LIMIT ((size_t)512 << 20)
#define STEP_LIMIT ((size_t)200000000)

static const char chatml[] = "{% for message in messages %}\n"
                             "<|im_start|>{{ message.role }}\n"
                             "{{ message.content }}<|im_end|>\n"
                             "{% endfor %}\n"
                             "{% if add_generation_prompt %}\n"
                             "<|im_start|>assistant\n"
                             "{% endif %}";

/* Ollama keeps a Gemma's template outside its file. */
static const char gemma[] = "{% for message in messages %}\n"
                            "{% if message.role in ('user', 'assistant') %}\n"
                            "<start_of_turn>{{ 'user' if message.role == 'user' else 'model' }}\n"
                            "{{ message.content }}<end_of_turn>\n"
                            "{% endif %}\n"
                            "{% endfor %}\n"
                            "{% if add_generation_prompt %}\n"
                            "<start_of_turn>model\n"
                            "{% endif %}";

static const char llama3[] =
    "{% for message in messages %}"
    "<|start_header_id|>{{ message.role }}<|end_header_id|>\n\n{{ message.content | trim "
    "}}<|eot_id|>"
    "{% endfor %}"
    "{% if add_generation_prompt %}<|start_header_id|>assistant<|end_header_id|>\n\n{% endif %}";

static const char command_r[] =
    "{% set roles = {'system': 'SYSTEM', 'user': 'USER', 'assistant': 'CHATBOT'} %}"
    "{% for message in messages if message.role in roles %}"
    "<|START_OF_TURN_TOKEN|><|{{ roles[message.role] }}_TOKEN|>{{ message.content | trim }}"
    "<|END_OF_TURN_TOKEN|>"
    "{% endfor %}"
    "{% if add_generation_prompt %}<|START_OF_TURN_TOKEN|><|CHATBOT_TOKEN|>{% endif %}";

/* By llama.cpp's names. Any other text is returned as it is. */
static const char *template_named(const char *name) {
    static const char *const templates[][2] = {
        {"chatml", chatml}, {"command-r", command_r}, {"gemma", gemma}, {"llama3", llama3}};
    for (size_t i = 0; i < COUNT_OF(templates); i++)
        if (strcmp(name, templates[i][0]) == 0)
            return templates[i][1];
    return name;
}

struct quern_chat {
    const quern_tokenizer *tokenizer;
    struct chat_template usual, with_tools;
    struct turn_marks marks;
    struct reply_format reply_format;
    struct sight sight;
    quern_error blindness;
    struct jinja jinja; /* holds the templates and the marks */
};

static struct jinja limited_jinja(quern_error *error) {
    return (struct jinja){.memory_limit = MEMORY_LIMIT, .step_limit = STEP_LIMIT, .error = error};
}

static bool try_in_c_locale(struct jinja *jinja, jinja_task *task, void *user) {
    void *former = os_use_c_locale();
    bool ok = jinja_try(jinja, task, user);
    os_restore_locale(former);
    return ok;
}

static struct text spelling_of(const quern_tokenizer *tokenizer, quern_token token) {
    return text_of(quern_token_text(tokenizer, token, NULL));
}

static void load_template(struct jinja *jinja, const quern_tokenizer *tokenizer,
                          struct chat_template *template) {
    template->source = text_terminated(jinja, text_of(template->source));
    template->bos = spelling_of(tokenizer, tokenizer->bos);
    template->eos = spelling_of(tokenizer, tokenizer->eos);
    chat_template_load(jinja, template);
}

static void load_templates(struct jinja *jinja, void *user) {
    quern_chat *chat = user;
    if (!strstr(chat->usual.source, "{{") && !strstr(chat->usual.source, "{%"))
        jinja_fail(jinja, "the chat template is neither Jinja nor one of the names chatml, "
                          "command-r, gemma and llama3: leave it out to use the model's own");
    load_template(jinja, chat->tokenizer, &chat->usual);
    if (chat->with_tools.source)
        load_template(jinja, chat->tokenizer, &chat->with_tools);
    else
        chat->with_tools = chat->usual;
    chat->marks = chat_template_find_marks(jinja, &chat->with_tools, chat->tokenizer);
    reply_format_detect(jinja, &chat->with_tools, &chat->marks, chat->tokenizer,
                        &chat->reply_format);
}

quern_chat *quern_chat_new(const quern_tokenizer *tokenizer, const char *chat_template,
                           quern_error *error) {
    const char *with_tools = chat_template ? NULL : tokenizer->tool_template;
    const char *source = chat_template ? chat_template : tokenizer->chat_template;
    bool is_gemma =
        vocabulary_find(&tokenizer->vocabulary, slice_of("<start_of_turn>")) != QUERN_NO_TOKEN;
    if (!source)
        source = with_tools ? with_tools : is_gemma ? gemma : chatml;
    else
        source = template_named(source);
    quern_chat *chat = mem_alloc(1, sizeof *chat, error);
    if (!chat)
        return NULL;
    *chat = (quern_chat){.tokenizer = tokenizer,
                         .usual = {.source = source},
                         .with_tools = {.source = with_tools},
                         .jinja = limited_jinja(error)};
    if (try_in_c_locale(&chat->jinja, load_templates, chat))
        return chat;
    quern_chat_free(chat);
    return NULL;
}

void quern_chat_free(quern_chat *chat) {
    if (chat)
        jinja_free(&chat->jinja);
    free(chat);
}

const char *quern_chat_source(const quern_chat *chat) {
    return chat->with_tools.source;
}

const struct turn_marks *chat_turn_marks(const quern_chat *chat) {
    return &chat->marks;
}

const struct reply_format *chat_reply_format(const quern_chat *chat) {
    return &chat->reply_format;
}

void chat_learn_sight(quern_chat *chat, const quern_model *model) {
    chat->sight = (struct sight){.sees = quern_model_sees(model, &chat->blindness),
                                 .blindness = chat->blindness.message};
}

/* Rendering */

struct rendering {
    const quern_chat *chat;
    const quern_conversation *conversation; /* or else the next two */
    const quern_message *messages;
    size_t count;
    bool is_next_turn; /* of that conversation */
    const quern_image *const *images;
    size_t image_count;
    quern_placed_image *placed; /* may be NULL */
    struct pictured_text result;
};

static struct value read_json(struct jinja *jinja, const char *json, const char *name,
                              enum value_kind kind) {
    quern_error cause;
    struct value value = json ? value_from_json(jinja, slice_of(json), &cause) : NONE;
    if (value.kind == VALUE_UNDEFINED)
        jinja_fail(jinja, "%s: %s", name, cause.message);
    if (json && value.kind != kind)
        jinja_fail(jinja, "%s must be %s", name, kind == VALUE_LIST ? "a list" : "an object");
    return value;
}

static void add_message(struct jinja *jinja, struct value messages, const char *role,
                        const char *content) {
    struct value message = container_new(jinja, VALUE_DICT);
    set_member(jinja, message, "role", role ? string_value(role) : NONE);
    set_member(jinja, message, "content", content ? string_value(content) : NONE);
    list_add(jinja, messages.list, message);
}

static struct chat_input read_input(struct jinja *jinja, const struct rendering *rendering) {
    const quern_conversation *given = rendering->conversation;
    if (given)
        return (struct chat_input){
            .messages = read_json(jinja, given->messages, "the messages", VALUE_LIST),
            .tools = read_json(jinja, given->tools, "the tools", VALUE_LIST),
            .variables = read_json(jinja, given->variables, "the template's variables", VALUE_DICT),
            .wants_reply = !given->no_generation_prompt};
    struct value messages = container_new(jinja, VALUE_LIST);
    for (size_t i = 0; i < rendering->count; i++)
        add_message(jinja, messages, rendering->messages[i].role, rendering->messages[i].content);
    return (struct chat_input){.messages = messages, .wants_reply = true};
}

/* A reply and the user's next message are likely to follow. After a tool's result, though, more
 * calls are, and templates keep the reasoning of those until the user speaks again. */
static void add_next_turn(struct jinja *jinja, struct chat_input *input) {
    struct value history = history_read(jinja, value_copy(jinja, input->messages), input->sight);
    struct value last = value_item(jinja, history, int_value(-1));
    input->wants_reply = !has_role(jinja, last, "tool");
    if (!input->wants_reply)
        return;
    if (!has_role(jinja, last, "assistant"))
        add_message(jinja, input->messages, "assistant", "A");
    add_message(jinja, input->messages, "user", "B");
}

static void render(struct jinja *jinja, void *user) {
    struct rendering *rendering = user;
    const quern_chat *chat = rendering->chat;
    struct chat_input input = read_input(jinja, rendering);
    size_t count = rendering->image_count;
    input.sight = count ? (struct sight){.sees = true} : chat->sight;
    if (count)
        images_stand_in(jinja, input.messages, count);
    if (rendering->is_next_turn)
        add_next_turn(jinja, &input);
    const struct chat_template *template =
        value_truth(input.tools) ? &chat->with_tools : &chat->usual;
    if (count)
        rendering->result = chat_template_render_images(jinja, template, &input, count,
                                                        rendering->images[0]->marker);
    else
        rendering->result.text = chat_template_render(jinja, template, &input);
}

static bool make_prompt(struct rendering rendering, quern_prompt *prompt, quern_error *error) {
    struct jinja jinja = limited_jinja(error);
    *prompt = (quern_prompt){0};
    bool ok = try_in_c_locale(&jinja, render, &rendering);
    struct prompt_source source = {.text = text_slice(rendering.result.text),
                                   .is_markup = rendering.result.text.is_markup,
                                   .images = rendering.images,
                                   .slots = rendering.result.slots,
                                   .image_count = rendering.image_count};
    ok = ok && prompt_encode(rendering.chat->tokenizer, &source, prompt, rendering.placed, error);
    jinja_free(&jinja);
    return ok;
}

bool quern_chat_render(const quern_chat *chat, const quern_conversation *conversation,
                       quern_prompt *prompt, quern_error *error) {
    return make_prompt((struct rendering){.chat = chat, .conversation = conversation}, prompt,
                       error);
}

static bool find_border(struct rendering rendering, const quern_prompt *prompt, size_t *border,
                        quern_error *error) {
    rendering.is_next_turn = true;
    rendering.placed = NULL;
    quern_prompt next;
    quern_error cause = {0};
    bool ok = make_prompt(rendering, &next, &cause) || may_pass_over(&cause, error);
    /* The last token that they share could join the start of another reply. */
    size_t shared = shared_prefix(text_content(prompt->tokens, prompt->count),
                                  text_content(next.tokens, next.count));
    *border = shared - (shared > 0);
    free(next.text);
    free(next.tokens);
    return ok;
}

bool quern_chat_border(const quern_chat *chat, const quern_conversation *conversation,
                       const quern_prompt *prompt, size_t *border, quern_error *error) {
    return find_border((struct rendering){.chat = chat, .conversation = conversation}, prompt,
                       border, error);
}

bool quern_chat_render_images(const quern_chat *chat, const quern_conversation *conversation,
                              const quern_image *const *images, size_t count, quern_prompt *prompt,
                              quern_placed_image *placed, size_t *border, quern_error *error) {
    struct rendering rendering = {.chat = chat,
                                  .conversation = conversation,
                                  .images = images,
                                  .image_count = count,
                                  .placed = placed};
    if (make_prompt(rendering, prompt, error) &&
        (!border || find_border(rendering, prompt, border, error)))
        return true;
    free(prompt->text);
    free(prompt->tokens);
    *prompt = (quern_prompt){0};
    return false;
}

bool quern_chat_prompt(const quern_tokenizer *tokenizer, const char *chat_template,
                       const quern_message *messages, size_t message_count, quern_token **tokens,
                       size_t *count, quern_error *error) {
    quern_chat *chat = quern_chat_new(tokenizer, chat_template, error);
    quern_prompt prompt = {0};
    bool ok =
        chat &&
        make_prompt((struct rendering){.chat = chat, .messages = messages, .count = message_count},
                    &prompt, error);
    *tokens = prompt.tokens;
    *count = prompt.count;
    free(prompt.text);
    quern_chat_free(chat);
    return ok;
}
