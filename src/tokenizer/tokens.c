/* What quern.h tells of a tokenizer's tokens. */
#include "tokenizer/encoder.h"
#include "tokenizer/tokenizer.h"

int32_t quern_tokenizer_size(const quern_tokenizer *tokenizer) {
    return tokenizer->vocabulary.count;
}

static bool has_token(const quern_tokenizer *tokenizer, quern_token token) {
    return token >= 0 && token < tokenizer->vocabulary.count;
}

const char *quern_token_text(const quern_tokenizer *tokenizer, quern_token token, size_t *size) {
    struct slice text =
        has_token(tokenizer, token) ? string_at(&tokenizer->vocabulary.texts, token) : slice_of("");
    if (size)
        *size = text.size;
    return text.data;
}

bool quern_token_is_control(const quern_tokenizer *tokenizer, quern_token token) {
    return has_token(tokenizer, token) && vocabulary_is_control(&tokenizer->vocabulary, token);
}

bool quern_token_ends_reply(const quern_tokenizer *tokenizer, quern_token token) {
    return token_list_has(&tokenizer->reply_ends, token);
}

const quern_token *tokenizer_suppressed(const quern_tokenizer *tokenizer, size_t *count) {
    *count = tokenizer->suppressed.count;
    return tokenizer->suppressed.items;
}

quern_token tokenizer_infill_marker(const quern_tokenizer *tokenizer, enum infill_role role) {
    return tokenizer->infill_markers[role];
}

quern_token quern_token_bos(const quern_tokenizer *tokenizer) {
    return tokenizer->bos;
}

quern_token quern_token_eos(const quern_tokenizer *tokenizer) {
    return tokenizer->eos;
}

bool quern_tokenizer_adds_bos(const quern_tokenizer *tokenizer) {
    return tokenizer->add_bos;
}

const char *quern_chat_template(const quern_tokenizer *tokenizer) {
    return tokenizer->chat_template;
}
