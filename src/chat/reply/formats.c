/* The codes that stand for control tokens in a format's markers. */
#include "chat/reply/formats.h"

#include "chat/template/turns.h"
#include "tokenizer/encoder.h"

char reply_format_code(const struct reply_format *format, quern_token token) {
    for (size_t i = 1; i < format->control_count; i++)
        if (format->controls[i] == token)
            return CODES[i];
    return 0;
}

quern_token reply_format_token(const struct reply_format *format, char code) {
    for (size_t i = 1; i < format->control_count; i++)
        if (CODES[i] == code)
            return format->controls[i];
    return QUERN_NO_TOKEN;
}

/* A marker that closes something is over where a token in it ends the reply, as any such may. */
static void encode(struct reply_format *format, const quern_tokenizer *tokenizer, bool closes,
                   char *text) {
    for (; *text; text++) {
        struct slice name = {text, leading_tag_size(tokenizer, slice_of(text))};
        quern_token token =
            name.size ? vocabulary_find(&tokenizer->vocabulary, name) : QUERN_NO_TOKEN;
        if (token == QUERN_NO_TOKEN)
            continue;
        if (closes && quern_token_ends_reply(tokenizer, token)) {
            *text = '\0';
            return;
        }
        if (quern_token_is_control(tokenizer, token) && !reply_format_code(format, token) &&
            format->control_count < CODE_COUNT)
            format->controls[format->control_count++] = token;
        if (reply_format_code(format, token)) {
            *text = reply_format_code(format, token);
            memmove(text + 1, text + name.size, strlen(text + name.size) + 1);
        }
    }
}

static void encode_each(struct reply_format *format, const quern_tokenizer *tokenizer, bool closes,
                        char *const *markers) {
    for (; *markers; markers++)
        encode(format, tokenizer, closes, *markers);
}

static void encode_messages(struct reply_format *format, const quern_tokenizer *tokenizer) {
    struct reasoning_syntax *reasoning = &format->reasoning;
    struct content_syntax *content = &format->content;
    struct harmony_syntax *harmony = &format->harmony;
    encode_each(format, tokenizer, false,
                (char *[]){reasoning->open, reasoning->close, reasoning->gap, content->open,
                           content->header, content->other_open, harmony->start, harmony->channel,
                           harmony->constrain, harmony->message, harmony->end, harmony->call,
                           NULL});
    encode_each(format, tokenizer, true, (char *[]){content->close, content->end, NULL});
}

static void encode_calls(struct reply_format *format, const quern_tokenizer *tokenizer) {
    for (struct call_syntax *own = format->calls; own < format->calls + format->call_count; own++) {
        encode_each(format, tokenizer, false,
                    (char *[]){own->begin, own->open, own->head, own->id, own->separator, own->foot,
                               own->between, own->key_open, own->key_close, own->string_key_close,
                               own->value_close, own->string_open, own->string_close, NULL});
        encode_each(format, tokenizer, true, (char *[]){own->close, own->end, NULL});
    }
}

void reply_format_encode(struct reply_format *format, const quern_tokenizer *tokenizer) {
    format->control_count = 1;
    encode_messages(format, tokenizer);
    format->first_call_control = format->control_count;
    encode_calls(format, tokenizer);
}

char reply_format_add_code(struct reply_format *format, const quern_tokenizer *tokenizer,
                           quern_token token) {
    if (format->control_count == CODE_COUNT)
        return 0;
    format->controls[format->control_count++] = token;
    encode_messages(format, tokenizer);
    encode_calls(format, tokenizer);
    return reply_format_code(format, token);
}
