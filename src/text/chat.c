#include "text/chat.h"

#include "text/encoder.h"
#include "text/prompt.h"

#define TURN_START "<|im_start|>"
#define TURN_END "<|im_end|>"
#define ADVICE "continue a plain text with -no-cnv, or try --chat-template chatml"

static bool append(struct prompt *prompt, const char *text, bool is_markup) {
    return prompt_append(prompt, slice_of(text), is_markup);
}

static bool append_header(struct prompt *prompt, const char *role) {
    return append(prompt, TURN_START, true) && append(prompt, role, false) &&
           append(prompt, "\n", true);
}

static bool append_turn(struct prompt *prompt, const char *role, const char *content) {
    return append_header(prompt, role) && append(prompt, content ? content : "", false) &&
           append(prompt, TURN_END "\n", true);
}

static const char *role_of(const quern_message *message) {
    return strcmp(message->role, "developer") == 0 ? "system" : message->role;
}

/* Reads a template's text up to the end of a turn. `closer` would end the literal that the text
 * is in, and then `out` is left empty. */
static bool read_literal(const char *at, char closer, struct buffer *out, quern_error *error) {
    for (; strncmp(at, TURN_END, strlen(TURN_END)) != 0; at++) {
        if (!*at || *at == closer) {
            out->size = 0;
            return true;
        }
        bool is_escape = *at == '\\' && at[1] && closer != '{';
        at += is_escape;
        if (!buffer_append(out, is_escape && *at == 'n' ? "\n" : at, 1, error))
            return false;
    }
    return true;
}

/* A system turn that the template spells out in full is the one that it uses by default. */
static bool append_default_system(struct prompt *prompt, const char *source) {
    static const char opening[] = TURN_START "system";
    struct buffer text = {0};
    bool ok = true;
    for (const char *at = source; ok && !text.size && (at = strstr(at, opening)); at++) {
        char closer = '{';
        if (at > source && (at[-1] == '\'' || at[-1] == '"'))
            closer = at[-1];
        ok = read_literal(at + strlen(opening), closer, &text, prompt->error);
    }
    ok = ok && (!text.size || text.data[0] != '\n' || append_turn(prompt, "system", text.data + 1));
    buffer_free(&text);
    return ok;
}

static bool render_chatml(struct prompt *prompt, const char *source, const quern_message *messages,
                          size_t count) {
    for (size_t i = 0; i < count; i++)
        if (!messages[i].role)
            return FAIL(prompt->error, "message %zu has no role", i);
    bool ok = (count && strcmp(role_of(messages), "system") == 0) ||
              append_default_system(prompt, source);
    for (size_t i = 0; ok && i < count; i++)
        ok = append_turn(prompt, role_of(&messages[i]), messages[i].content);
    return ok && append_header(prompt, "assistant");
}

static bool is_chatml(const char *source) {
    return strcmp(source, "chatml") == 0 ||
           (strstr(source, TURN_START) && strstr(source, TURN_END) &&
            !strstr(source, "<|im_sep|>"));
}

/* BOS comes once, whether the vocabulary or the template asks for it, or it starts every turn. */
static bool needs_bos(const quern_tokenizer *tokenizer, const char *source) {
    return tokenizer->bos != QUERN_NO_TOKEN &&
           tokenizer->bos != vocabulary_find(&tokenizer->vocabulary, slice_of(TURN_START)) &&
           (tokenizer->add_bos || strstr(source, "bos_token"));
}

bool chat_prompt(const quern_tokenizer *tokenizer, const char *chat_template,
                 const quern_message *messages, size_t count, struct token_list *tokens,
                 quern_error *error) {
    const char *source = chat_template ? chat_template : tokenizer->chat_template;
    if (!source)
        return FAIL(error, "the model has no chat template: " ADVICE);
    if (!is_chatml(source))
        return FAIL(error, "the chat template is not ChatML, the only format known: " ADVICE);
    struct prompt prompt = {.error = error};
    bool ok = render_chatml(&prompt, source, messages, count) &&
              (!needs_bos(tokenizer, source) || token_list_add(tokens, tokenizer->bos, error));
    ok = ok && prompt_encode(&prompt, tokenizer, tokens);
    prompt_free(&prompt);
    return ok;
}
