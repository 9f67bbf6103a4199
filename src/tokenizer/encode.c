/* Finds the added tokens in a text, and passes what lies between them to the later stages. */
#include "tokenizer/stages.h"

static size_t room_for(struct slice text) {
    return REWRITTEN_AT_LEAST + REWRITTEN_PER_BYTE * text.size;
}

static void encoder_free(struct encoder *encoder) {
    for (size_t i = 0; i < MAX_TEXT_STEPS; i++)
        buffer_free(&encoder->rewritten[i]);
    matcher_free(&encoder->matcher);
    free(encoder->scratch.symbols);
    free(encoder->scratch.heap);
    buffer_free(&encoder->scratch.marked_word);
    free(encoder->scratch.lattice);
}

bool add_normalized_token(quern_tokenizer *tokenizer, struct added_token token, struct slice name,
                          quern_error *error) {
    struct encoder encoder = {.tokenizer = tokenizer, .room = room_for(name), .error = error};
    struct fragment fragment = {name, true};
    bool ok = normalize_fragment(&encoder, &fragment) &&
              added_tokens_add(&tokenizer->normalized_tokens, token, fragment.text, error);
    encoder_free(&encoder);
    return ok;
}

/* Added tokens. Normalizing loses track of which bytes are markup, so in marked text all control
 * tokens are found before it. */

static bool counts_in_raw_text(const void *user, const struct added_token *token, size_t offset) {
    const struct marked_text *input = user;
    if (token->control && input->is_markup)
        return !memchr(input->is_markup + offset, 0, token->size);
    return !token->normalized && (!token->control || input->parse_control);
}

static bool counts_in_normalized_text(const void *user, const struct added_token *token,
                                      size_t offset) {
    (void)offset;
    const struct marked_text *input = user;
    return !token->control || (input->parse_control && !input->is_markup);
}

typedef bool fragment_encoder(struct encoder *encoder, struct fragment fragment);

static bool encode_around(struct encoder *encoder, struct fragment fragment,
                          const struct added_tokens *set, added_token_filter *counts,
                          fragment_encoder *encode_gap) {
    for (size_t done = 0; done < fragment.text.size;) {
        struct added_match match =
            added_tokens_find(set, fragment.text, done, counts, &encoder->input);
        if (!encode_gap(encoder, fragment_range(fragment, done, match.start)) ||
            (match.token && !token_list_add(encoder->tokens, match.token->token, encoder->error)))
            return false;
        done = match.end;
    }
    return true;
}

static bool encode_normalized(struct encoder *encoder, struct fragment fragment) {
    return pretokenize(encoder, encoder->tokenizer->spec.normalizer_count, fragment);
}

static bool encode_raw(struct encoder *encoder, struct fragment fragment) {
    return normalize_fragment(encoder, &fragment) &&
           encode_around(encoder, fragment, &encoder->tokenizer->normalized_tokens,
                         counts_in_normalized_text, encode_normalized);
}

bool encode_text(const quern_tokenizer *tokenizer, struct marked_text input,
                 struct token_list *tokens, quern_error *error) {
    struct encoder encoder = {.tokenizer = tokenizer,
                              .input = input,
                              .tokens = tokens,
                              .room = room_for(input.text),
                              .error = error};
    bool ok = encode_around(&encoder, (struct fragment){input.text, true}, &tokenizer->raw_tokens,
                            counts_in_raw_text, encode_raw);
    encoder_free(&encoder);
    return ok;
}
