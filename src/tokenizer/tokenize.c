/* quern_tokenize and quern_tokenize_pair: a text or two, with the special tokens around them. */
#include "tokenizer/encoder.h"

/* Decoders that rerank have a prompt with places for the two texts. Only its own bytes can spell a
 * control token. */
static bool encode_template(const quern_tokenizer *tokenizer, struct slice first,
                            struct slice second, struct token_list *tokens, quern_error *error) {
    struct slice query = slice_of("{query}"), document = slice_of("{document}");
    struct buffer text = {0}, is_markup = {0};
    bool ok = true;
    for (struct slice rest = slice_of(tokenizer->rerank_template); ok && rest.size;) {
        bool is_query = slice_starts_with(rest, query);
        bool is_own = !is_query && !slice_starts_with(rest, document);
        struct slice next = is_own ? slice_range(rest, 0, 1) : is_query ? first : second;
        ok = buffer_append(&text, next.data, next.size, error) &&
             buffer_append(&is_markup, next.data, next.size, error);
        if (ok)
            memset(is_markup.data + is_markup.size - next.size, is_own, next.size);
        rest = slice_range(rest, is_own ? 1 : is_query ? query.size : document.size, rest.size);
    }
    struct marked_text input = {
        .text = slice_of_buffer(&text), .parse_control = true, .is_markup = is_markup.data};
    ok = ok && encode_text(tokenizer, input, tokens, error);
    buffer_free(&text);
    buffer_free(&is_markup);
    return ok;
}

/* Gives the caller an array that is never NULL, or frees it after a failure. */
static bool hand_over(bool ok, struct token_list list, quern_token **tokens, size_t *count,
                      quern_error *error) {
    ok = ok && mem_reserve(&list.items, &list.capacity, 1, sizeof *list.items, error);
    if (!ok)
        free(list.items);
    *tokens = ok ? list.items : NULL;
    *count = ok ? list.count : 0;
    return ok;
}

static bool add_start(const quern_tokenizer *tokenizer, struct token_list *list,
                      quern_error *error) {
    return token_list_add(list, tokenizer->bos, error) &&
           (tokenizer->after_bos == QUERN_NO_TOKEN ||
            token_list_add(list, tokenizer->after_bos, error));
}

bool quern_tokenize(const quern_tokenizer *tokenizer, const char *text, size_t size, int flags,
                    quern_token **tokens, size_t *count, quern_error *error) {
    struct marked_text input = {.text = {text, size}, .parse_control = flags & QUERN_PARSE_SPECIAL};
    bool adds = flags & QUERN_ADD_SPECIAL;
    struct token_list list = {0};
    bool ok = (!(adds && tokenizer->add_bos) || add_start(tokenizer, &list, error)) &&
              encode_text(tokenizer, input, &list, error) &&
              (!(adds && tokenizer->add_eos) || token_list_add(&list, tokenizer->eos, error));
    return hand_over(ok, list, tokens, count, error);
}

bool quern_tokenize_pair(const quern_tokenizer *tokenizer, const char *first, size_t first_size,
                         const char *second, size_t second_size, quern_token **tokens,
                         size_t *count, size_t *second_start, quern_error *error) {
    struct slice a = {first, first_size}, b = {second, second_size};
    struct token_list list = {0};
    bool ok = !tokenizer->rerank_template || encode_template(tokenizer, a, b, &list, error);
    *second_start = list.count;
    for (size_t i = 0; ok && !tokenizer->rerank_template && i < tokenizer->pair.count; i++) {
        quern_token item = tokenizer->pair.items[i];
        struct marked_text input = {.text = item == FIRST_TEXT ? a : b};
        ok = item < 0 ? encode_text(tokenizer, input, &list, error)
                      : token_list_add(&list, item, error);
        if (i < tokenizer->pair.second_type)
            *second_start = list.count;
    }
    return hand_over(ok, list, tokens, count, error);
}
