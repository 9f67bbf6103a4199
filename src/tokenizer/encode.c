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
    token.normalized = false; /* in this set it counts as it stands */
    bool ok = normalize_fragment(&encoder, &fragment) &&
              added_tokens_add(&tokenizer->normalized_tokens, token, fragment.text, error);
    encoder_free(&encoder);
    return ok;
}

static bool counts(const void *user, const struct added_token *token, size_t offset) {
    const struct marked_text *input = user;
    bool is_control = token->control || token_list_has(&input->more_control, token->token);
    if (is_control && input->is_markup)
        return !memchr(input->is_markup + offset, 0, token->size);
    return !token->normalized && (!is_control || input->parse_control);
}

/* Added tokens are looked for in the raw text, and again in each gap once it is normalized. That
 * loses track of which bytes are markup, so in marked text all control tokens are found first. */
static bool encode_fragment(struct encoder *encoder, struct fragment fragment, bool is_raw) {
    const quern_tokenizer *tokenizer = encoder->tokenizer;
    const struct added_tokens *set =
        is_raw ? &tokenizer->raw_tokens : &tokenizer->normalized_tokens;
    struct marked_text marks = encoder->input;
    if (!is_raw && marks.is_markup)
        marks = (struct marked_text){.parse_control = false, .more_control = marks.more_control};
    for (size_t done = 0; done < fragment.text.size;) {
        struct added_match match = added_tokens_find(set, fragment.text, done, counts, &marks);
        struct fragment gap = fragment_range(fragment, done, match.start);
        bool ok = is_raw ? normalize_fragment(encoder, &gap) && encode_fragment(encoder, gap, false)
                         : pretokenize(encoder, tokenizer->spec.normalizer_count, gap);
        if (!ok ||
            (match.token && !token_list_add(encoder->tokens, match.token->token, encoder->error)))
            return false;
        done = match.end;
    }
    return true;
}

bool encode_text(const quern_tokenizer *tokenizer, struct marked_text input,
                 struct token_list *tokens, quern_error *error) {
    struct encoder encoder = {.tokenizer = tokenizer,
                              .input = input,
                              .tokens = tokens,
                              .room = room_for(input.text),
                              .error = error};
    struct fragment whole = {.text = input.text, .is_first = !input.follows_token};
    bool ok = encode_fragment(&encoder, whole, true);
    encoder_free(&encoder);
    return ok;
}
