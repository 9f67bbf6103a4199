#include "cli/conversation.h"

#include <string.h>
#include <unistd.h>

struct conversation {
    struct generator *generator;
    const struct conversation_settings *settings;
    quern_message *messages; /* which own their contents */
    size_t count, capacity;
    bool is_typed;
};

static bool remember(struct conversation *chat, const char *role, const char *text,
                     quern_error *error) {
    if (!mem_reserve(&chat->messages, &chat->capacity, chat->count + 1, sizeof *chat->messages,
                     error))
        return false;
    char *content = mem_copy_string(text, strlen(text), error);
    if (content)
        chat->messages[chat->count++] = (quern_message){role, content};
    return content != NULL;
}

static void forget_after(struct conversation *chat, size_t count) {
    while (chat->count > count)
        free((char *)chat->messages[--chat->count].content);
}

static bool make_prompt(const struct conversation *chat, quern_token **tokens, size_t *count,
                        quern_error *error) {
    return quern_chat_prompt(chat->generator->tokenizer, chat->settings->chat_template,
                             chat->messages, chat->count, tokens, count, error);
}

/* So that nobody types a message for a model that cannot chat. */
static bool check_template(const struct conversation *chat, quern_error *error) {
    quern_token *tokens = NULL;
    size_t count;
    bool ok = make_prompt(chat, &tokens, &count, error);
    quern_free(tokens);
    return ok;
}

static bool answer(struct conversation *chat, const char *message, quern_error *error) {
    quern_token *tokens = NULL;
    size_t count = 0;
    struct buffer reply = {0};
    bool ok = remember(chat, "user", message, error) && make_prompt(chat, &tokens, &count, error);
    if (ok && generator_admits(chat->generator, count, error)) {
        ok = generator_reply(chat->generator, tokens, count, &reply, error) &&
             remember(chat, "assistant", reply.data, error);
    } else if (ok && chat->is_typed) {
        print_note("quern: %s; /clear starts afresh", error->message);
        forget_after(chat, chat->count - 1);
    } else {
        ok = false;
    }
    buffer_free(&reply);
    quern_free(tokens);
    return ok;
}

static void greet(const struct conversation *chat) {
    const quern_model_info *info = quern_model_describe(chat->generator->model);
    print_note("%s, %s, on %d threads with %s kernels", info->name, info->file_type, info->threads,
               info->isa);
    print_note("Ctrl-C stops a reply, /clear forgets the chat, and /exit or Ctrl-D leaves. "
               "A final \\ %s a message.",
               chat->settings->input.multiline ? "sends" : "continues");
}

static bool take_turns(struct conversation *chat, quern_error *error) {
    const struct conversation_settings *settings = chat->settings;
    size_t opening = chat->count;
    bool ok = !settings->first_message || answer(chat, settings->first_message, error);
    struct buffer message = {0};
    while (ok && !(settings->single_turn && chat->count > opening)) {
        if (chat->is_typed)
            chat->generator->was_interrupted = false;
        if (chat->generator->was_interrupted)
            break;
        ok = read_message(&settings->input, &message, error);
        if (!ok || !message.size || strcmp(message.data, "/exit") == 0)
            break;
        if (strcmp(message.data, "/clear") == 0)
            forget_after(chat, opening);
        else
            ok = answer(chat, message.data, error);
    }
    buffer_free(&message);
    return ok;
}

bool converse(struct generator *generator, const struct conversation_settings *settings,
              quern_error *error) {
    struct conversation chat = {.generator = generator,
                                .settings = settings,
                                .is_typed = isatty(STDIN_FILENO) && !settings->single_turn};
    bool ok = check_template(&chat, error) &&
              (!settings->system || remember(&chat, "system", settings->system, error));
    if (ok && chat.is_typed)
        greet(&chat);
    ok = ok && take_turns(&chat, error);
    forget_after(&chat, 0);
    free(chat.messages);
    return ok;
}
