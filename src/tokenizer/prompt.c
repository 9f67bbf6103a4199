#include "tokenizer/prompt.h"

#include "tokenizer/encoder.h"

bool prompt_append(struct prompt *prompt, struct slice text, bool is_markup) {
    size_t start = prompt->text.size;
    if (!buffer_append(&prompt->text, text.data, text.size, prompt->error) ||
        !buffer_append(&prompt->is_markup, text.data, text.size, prompt->error))
        return false;
    memset(prompt->is_markup.data + start, is_markup, text.size);
    return true;
}

bool prompt_encode(const struct prompt *prompt, const quern_tokenizer *tokenizer,
                   struct token_list *tokens) {
    struct marked_text input = {
        {prompt->text.data, prompt->text.size}, true, prompt->is_markup.data};
    return encode_text(tokenizer, input, tokens, prompt->error);
}

void prompt_free(struct prompt *prompt) {
    buffer_free(&prompt->text);
    buffer_free(&prompt->is_markup);
}
