/* From tokens to whole characters and codes, as far as the end of the turn. */
#include "chat/reply/state.h"
#include "tokenizer/encoder.h"

bool reply_set_ends(quern_reply *reply, const quern_reply_options *options, quern_error *error) {
    const struct vocabulary *vocabulary = &reply->tokenizer->vocabulary;
    for (size_t i = 0; i < options->stop_token_count; i++) {
        quern_token token = options->stop_tokens[i];
        if (token < 0 || token >= vocabulary->count)
            return FAIL(error, "the stop token %d is not in the vocabulary", token);
        if (!token_list_add(&reply->end_tokens, token, error))
            return false;
    }
    quern_token token = vocabulary_find(vocabulary, slice_of(reply->end_text));
    if (!*reply->end_text || token == QUERN_NO_TOKEN || !vocabulary_is_control(vocabulary, token))
        return true;
    reply->end_text = "";
    return quern_token_ends_reply(reply->tokenizer, token) ||
           reply_format_code(&reply->format, token) ||
           token_list_add(&reply->end_tokens, token, error);
}

static void end_turn(quern_reply *reply, const char *stop) {
    reply->ending = REPLY_ENDED_TURN;
    reply->stop = stop;
}

static void add_character(quern_reply *reply, const char *bytes, size_t size) {
    if (reply->ending)
        return;
    reply_append(reply, &reply->text, (struct slice){bytes, size});
    struct slice text = {reply->text.data, reply->text.size}, end = slice_of(reply->end_text);
    while (!slice_starts_with(end, slice_range(text, reply->limit, text.size)))
        reply->limit++;
    if (end.size && text.size - reply->limit == end.size) {
        reply->text.size = reply->limit;
        end_turn(reply, "");
    }
}

static void end_character(quern_reply *reply) {
    if (reply->partial_size)
        add_character(reply, "\xef\xbf\xbd", 3);
    reply->partial_size = 0;
}

/* As Unicode recommends, the longest start of a character becomes one U+FFFD. */
static void add_byte(quern_reply *reply, uint8_t byte) {
    uint8_t lead = reply->partial_size == 1 ? (uint8_t)reply->partial[0] : 0;
    uint8_t min = lead == 0xe0 ? 0xa0 : lead == 0xf0 ? 0x90 : 0x80;
    uint8_t max = lead == 0xed ? 0x9f : lead == 0xf4 ? 0x8f : 0xbf;
    if (byte < min || byte > max)
        end_character(reply);
    reply->partial[reply->partial_size++] = (char)byte;
    lead = (uint8_t)reply->partial[0];
    if (lead >= 0x80 && (lead < 0xc2 || lead > 0xf4)) {
        end_character(reply);
    } else if (reply->partial_size == (lead < 0x80 ? 1 : lead < 0xe0 ? 2 : lead < 0xf0 ? 3 : 4)) {
        add_character(reply, reply->partial, reply->partial_size);
        reply->partial_size = 0;
    }
}

static void add_control(quern_reply *reply, quern_token token, char code) {
    end_character(reply);
    reply->failed |= !mem_reserve(&reply->tokens, &reply->token_capacity, reply->text.size + 1,
                                  sizeof token, NULL);
    if (reply->failed)
        return;
    reply->tokens[reply->text.size] = token;
    add_character(reply, &code, 1);
}

bool reply_add_header(quern_reply *reply, quern_error *error) {
    for (const char *at = reply->format.content.header; reply->has_header && *at; at++)
        if (is_code(*at))
            add_control(reply, reply_format_token(&reply->format, *at), *at);
        else
            add_byte(reply, (uint8_t)*at);
    reply->header_size = reply->text.size;
    return !reply->failed || FAIL_FOR_MEMORY(error);
}

void reply_take_token(quern_reply *reply, quern_token token) {
    struct slice text;
    text.data = quern_token_text(reply->tokenizer, token, &text.size);
    char code = reply_format_code(&reply->format, token);
    bool ends = quern_token_ends_reply(reply->tokenizer, token);
    bool is_control = quern_token_is_control(reply->tokenizer, token);
    /* A stop string that names a control token means that token, in reasoning too. */
    const char *stop = is_control && !code && !ends ? reply_find_stop(reply, text) : NULL;
    if (token == QUERN_NO_TOKEN) {
        end_character(reply);
        reply->ending = reply->expected_ending;
    } else if (stop || token_list_has(&reply->end_tokens, token)) {
        end_character(reply);
        end_turn(reply, stop ? stop : "");
    } else if (code || (ends ? reply->shows_controls : is_control)) {
        add_control(reply, token, code ? code : (char)OTHER_CODE);
    } else if (!ends) {
        for (size_t i = 0; i < text.size; i++)
            add_byte(reply, (uint8_t)text.data[i]);
    }
    reply->expected_ending = ends ? REPLY_ENDED_TURN : REPLY_ENDED_SOMEHOW;
    if (reply->ending)
        reply->limit = reply->text.size;
}

struct slice reply_spelling_at(const quern_reply *reply, size_t offset) {
    struct slice spelling = {reply->text.data + offset, 1};
    if (is_code(*spelling.data))
        spelling.data = quern_token_text(reply->tokenizer, reply->tokens[offset], &spelling.size);
    return spelling;
}

void reply_spell(quern_reply *reply, size_t start, size_t end, struct buffer *out) {
    reply_append(reply, out, slice_of(""));
    for (size_t i = start; i < end; i++)
        reply_append(reply, out, reply_spelling_at(reply, i));
}
