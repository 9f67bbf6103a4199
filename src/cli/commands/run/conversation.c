#include "cli/commands/run/conversation.h"

#include "base/json.h"
#include "os/terminal.h"

#include <string.h>

struct conversation {
    struct generator *generator;
    const struct conversation_settings *settings;
    json_object *messages;
    size_t sent_images; /* the generator's later ones wait for the next message */
    bool is_typed, lost_image;
};

static size_t message_count(const struct conversation *chat) {
    return json_object_array_length(chat->messages);
}

/* `reasoning` may be NULL. */
static bool remember(struct conversation *chat, const char *role, const char *text,
                     const char *reasoning, quern_error *error) {
    json_object *message = json_object_new_object();
    return json_add(chat->messages, NULL, message, error) &&
           json_add(message, "role", json_object_new_string(role), error) &&
           json_add(message, "content", json_object_new_string(text), error) &&
           (!reasoning ||
            json_add(message, "reasoning_content", json_object_new_string(reasoning), error));
}

static void forget_after(struct conversation *chat, size_t count) {
    json_object_array_del_idx(chat->messages, count, message_count(chat) - count);
}

static bool has_waiting_images(const struct conversation *chat) {
    return chat->generator->images.count > chat->sent_images;
}

static bool remember_question(struct conversation *chat, const char *text, quern_error *error) {
    if (!remember(chat, "user", text, NULL, error))
        return false;
    if (!has_waiting_images(chat))
        return true;
    json_object *message = json_object_array_get_idx(chat->messages, message_count(chat) - 1);
    json_object *parts = json_object_new_array();
    return json_add(message, "content", parts, error) &&
           image_list_add_parts(&chat->generator->images, chat->sent_images, text, parts, error);
}

/* Makes the prompt that asks for the answer to the last message. */
static bool ask(struct conversation *chat, size_t image_count, quern_prompt *prompt,
                size_t *checkpoint, quern_error *error) {
    const struct served_model *served = &chat->generator->served;
    const struct image_list *images = &chat->generator->images;
    quern_conversation all = {.messages = json_print(chat->messages, JSON_C_TO_STRING_PLAIN, error),
                              .variables = served->defaults.variables};
    return all.messages &&
           served_model_render(served, &all, (const quern_image *const *)images->items, image_count,
                               prompt, images->placed, checkpoint, error);
}

/* So that nobody types a message for a template that fails. */
static bool check_template(struct conversation *chat, quern_error *error) {
    quern_prompt prompt = {0};
    size_t opening = message_count(chat), checkpoint;
    bool ok =
        remember(chat, "user", "Hello", NULL, error) && ask(chat, 0, &prompt, &checkpoint, error);
    forget_after(chat, opening);
    prompt_release(&prompt);
    return ok;
}

static bool answer(struct conversation *chat, const char *message, quern_error *error) {
    quern_prompt prompt = {0};
    size_t before = message_count(chat), checkpoint;
    struct image_list *images = &chat->generator->images;
    bool ok = remember_question(chat, message, error) &&
              ask(chat, images->count, &prompt, &checkpoint, error) &&
              generator_admits(chat->generator, prompt.count, error);
    if (ok) {
        chat->sent_images = images->count;
        const struct buffer *content = &chat->generator->content,
                            *reasoning = &chat->generator->reasoning;
        ok = generator_reply(chat->generator, &prompt, checkpoint, error) &&
             remember(chat, "assistant", content->data, reasoning->size ? reasoning->data : NULL,
                      error);
    } else if (chat->is_typed) {
        print_note("quern: %s; %s/clear starts afresh", error->message,
                   has_waiting_images(chat) ? "the message and its images were not sent, and "
                                            : "");
        forget_after(chat, before);
        image_list_keep(images, chat->sent_images);
        ok = true;
    }
    prompt_release(&prompt);
    return ok;
}

static void greet(const struct conversation *chat) {
    const quern_model_info *info = chat->generator->served.info;
    print_note("%s, %s, on %d threads with %s kernels", info->name, info->file_type, info->threads,
               info->isa);
    print_note("Ctrl-C stops a reply, /clear forgets the chat, and /exit or Ctrl-D leaves. "
               "A final \\ %s a message.",
               chat->settings->input.multiline ? "sends" : "continues");
    if (quern_model_sees(chat->generator->served.model, NULL))
        print_note("/image PATH adds a picture to your next message.");
}

/* The chat goes on after a bad file, but a script must learn of it from the exit status. */
static bool attach(struct conversation *chat, const char *paths, quern_error *error) {
    struct image_list *images = &chat->generator->images;
    quern_error cause;
    if (image_list_add_typed(images, paths, &cause)) {
        size_t waiting = images->count - chat->sent_images;
        if (chat->is_typed)
            print_note("your next message has %zu image%s", waiting, waiting > 1 ? "s" : "");
        return true;
    }
    if (!may_pass_over(&cause, error))
        return false;
    print_note("quern: %s", cause.message);
    chat->lost_image = !chat->is_typed;
    return true;
}

static bool obey(struct conversation *chat, const char *message, size_t opening,
                 quern_error *error) {
    static const char image[] = "/image";
    if (starts_with(message, image) && strchr(" \t\n", message[strlen(image)]))
        return attach(chat, message + strlen(image), error);
    if (strcmp(message, "/clear") != 0)
        return answer(chat, message, error);
    forget_after(chat, opening);
    image_list_keep(&chat->generator->images, chat->sent_images = 0);
    return true;
}

static bool take_turns(struct conversation *chat, quern_error *error) {
    const struct conversation_settings *settings = chat->settings;
    size_t opening = message_count(chat);
    bool ok = !settings->first_message || answer(chat, settings->first_message, error);
    struct buffer message = {0};
    while (ok && !(settings->single_turn && message_count(chat) > opening)) {
        if (chat->is_typed)
            chat->generator->was_interrupted = false;
        if (chat->generator->was_interrupted)
            break;
        ok = read_message(&settings->input, &message, error);
        if (ok && !message.size && !os_is_terminal(stdin) && has_waiting_images(chat))
            ok = answer(chat, "", error); /* no text will come for them */
        if (!ok || !message.size || strcmp(message.data, "/exit") == 0)
            break;
        ok = obey(chat, message.data, opening, error);
    }
    buffer_free(&message);
    return ok && (!chat->lost_image || FAIL(error, "the model did not see the image of an /image"));
}

bool converse(struct generator *generator, const struct conversation_settings *settings,
              quern_error *error) {
    struct conversation chat = {.generator = generator,
                                .settings = settings,
                                .is_typed = os_is_terminal(stdin) && !settings->single_turn};
    struct served_model *served = &generator->served;
    if (!served->defaults.template && !quern_chat_template(served->tokenizer))
        print_warning("the model has no chat template, so the chat is in ChatML");
    bool ok = ((chat.messages = json_object_new_array()) || FAIL_FOR_MEMORY(error)) &&
              served_model_open_chat(served, error) &&
              (!settings->system || remember(&chat, "system", settings->system, NULL, error)) &&
              check_template(&chat, error);
    if (ok && chat.is_typed)
        greet(&chat);
    else if (ok && generator->settings->serving.model.options.ranks && !settings->single_turn)
        print_note("The model is ready for a message. /clear forgets the chat, and /exit or Ctrl-D "
                   "leaves."); /* mpirun hides whether someone is typing */
    ok = ok && take_turns(&chat, error);
    json_object_put(chat.messages);
    return ok;
}
