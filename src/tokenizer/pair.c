#include "tokenizer/pair.h"

#include "tokenizer/encoder.h"
#include "tokenizer/prompt.h"

/* Decoders that rerank have a prompt with places for the two texts. */
static bool encode_template(const quern_tokenizer *tokenizer, struct slice first,
                            struct slice second, struct token_list *tokens, quern_error *error) {
    struct slice query = slice_of("{query}"), document = slice_of("{document}");
    struct prompt prompt = {.error = error};
    bool ok = true;
    for (struct slice rest = slice_of(tokenizer->rerank_template); ok && rest.size;) {
        size_t used = 1;
        if (slice_starts_with(rest, query)) {
            ok = prompt_append(&prompt, first, false);
            used = query.size;
        } else if (slice_starts_with(rest, document)) {
            ok = prompt_append(&prompt, second, false);
            used = document.size;
        } else {
            ok = prompt_append(&prompt, slice_range(rest, 0, 1), true);
        }
        rest = slice_range(rest, used, rest.size);
    }
    ok = ok && prompt_encode(&prompt, tokenizer, tokens);
    prompt_free(&prompt);
    return ok;
}

bool pair_encode(const quern_tokenizer *tokenizer, struct slice first, struct slice second,
                 struct token_list *tokens, size_t *second_start, quern_error *error) {
    if (tokenizer->rerank_template) {
        bool ok = encode_template(tokenizer, first, second, tokens, error);
        *second_start = tokens->count;
        return ok;
    }
    const struct frame *frame = &tokenizer->pair;
    *second_start = 0;
    for (size_t i = 0; i < frame->count; i++) {
        quern_token item = frame->items[i];
        struct marked_text input = {.text = item == FIRST_TEXT ? first : second};
        if (!(item < 0 ? encode_text(tokenizer, input, tokens, error)
                       : token_list_add(tokens, item, error)))
            return false;
        if (i < frame->second_type)
            *second_start = tokens->count;
    }
    return true;
}
