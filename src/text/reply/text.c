/* From tokens to whole characters, as far as a stop string, and from the parser to the parts. */
#include "text/reply/reply.h"

bool reply_set_stops(quern_reply *reply, const quern_reply_options *options, quern_error *error) {
    if (!(reply->stops = mem_alloc(options->stop_count, sizeof *reply->stops, error)))
        return false;
    for (size_t i = 0; i < options->stop_count; i++) {
        const char *text = options->stops[i];
        if (!*text || (*text & 0xc0) == 0x80) /* which could only cut a character */
            continue;
        struct stop *stop = &reply->stops[reply->stop_count++];
        stop->size = strlen(text);
        if (!(stop->text = mem_copy_string(text, stop->size, error)) ||
            !(stop->borders = mem_alloc(stop->size + 1, sizeof *stop->borders, error)))
            return false;
        for (size_t end = 1, border = 0; end < stop->size; end++) {
            while (border && text[end] != text[border])
                border = stop->borders[border];
            stop->borders[end + 1] = border += text[end] == text[border];
        }
    }
    return true;
}

/* The stop string that ends first wins, and of several the longest. */
static void add_character(quern_reply *reply, const char *bytes, size_t size) {
    if (reply->stop || (reply->failed |= !buffer_append(&reply->text, bytes, size, NULL)))
        return;
    size_t held = 0, cut = 0;
    for (struct stop *stop = reply->stops; stop < reply->stops + reply->stop_count; stop++) {
        size_t i = 0;
        for (; i < size && stop->matched < stop->size; i++) {
            while (stop->matched && bytes[i] != stop->text[stop->matched])
                stop->matched = stop->borders[stop->matched];
            stop->matched += bytes[i] == stop->text[stop->matched];
        }
        held = max_size(held, stop->matched);
        if (stop->matched == stop->size && stop->size + size - i > cut) {
            cut = stop->size + size - i;
            reply->stop = stop->text;
        }
    }
    reply->limit = reply->text.size - (cut ? cut : held);
}

static void end_character(quern_reply *reply) {
    if (reply->partial_size)
        add_character(reply, "\xef\xbf\xbd", 3);
    reply->partial_size = 0;
}

/* As Unicode recommends, the longest start of a character becomes one U+FFFD. */
static void add_byte(quern_reply *reply, uint8_t byte) {
    uint8_t lead = reply->partial_size == 1 ? (uint8_t)reply->partial[0] : 0;
    if (byte < (lead == 0xe0   ? 0xa0
                : lead == 0xf0 ? 0x90
                               : 0x80) ||
        byte > (lead == 0xed   ? 0x9f
                : lead == 0xf4 ? 0x8f
                               : 0xbf))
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

static void add_control(quern_reply *reply, struct slice name, char code) {
    for (size_t i = 0; i < reply->stop_count && !reply->stop; i++)
        if (slice_equals(name, slice_of(reply->stops[i].text))) {
            end_character(reply);
            reply->limit = reply->stop ? reply->limit : reply->text.size;
            reply->stop = reply->stop ? reply->stop : reply->stops[i].text;
        }
    if (code) {
        end_character(reply);
        add_character(reply, &code, 1);
    }
}

void reply_take_token(quern_reply *reply, quern_token token) {
    struct slice text;
    text.data = quern_token_text(reply->tokenizer, token, &text.size);
    char code = reply_format_code(&reply->format, token);
    bool ends = quern_token_ends_reply(reply->tokenizer, token);
    if (token == QUERN_NO_TOKEN) {
        end_character(reply);
        reply->limit = reply->stop ? reply->limit : reply->text.size;
    } else if (code && (token != reply->counted_close || reply->may_reason)) {
        add_control(reply, text, code);
    } else if (reply->shows_controls ||
               !(ends || quern_token_is_control(reply->tokenizer, token))) {
        for (size_t i = 0; i < text.size; i++)
            add_byte(reply, (uint8_t)text.data[i]);
    } else if (!ends) {
        add_control(reply, text, reply->tool_count ? (char)FIRST_CODE : 0); /* it may end a name */
    }
    reply->is_over = token == QUERN_NO_TOKEN || reply->stop;
}

void reply_spell(quern_reply *reply, struct slice text, bool with_codes, struct buffer *out) {
    reply->failed |= !buffer_append(out, "", 0, NULL);
    for (size_t i = 0; i < text.size; i++) {
        struct slice piece = {text.data + i, !is_code(text.data[i])};
        if (!piece.size && with_codes)
            piece.data = quern_token_text(
                reply->tokenizer, reply_format_token(&reply->format, text.data[i]), &piece.size);
        reply->failed |= !buffer_append(out, piece.data, piece.size, NULL);
    }
}

void reply_emit(quern_reply *reply, enum quern_part_kind kind, struct slice text, bool with_codes) {
    size_t start = reply->output.size;
    reply_spell(reply, text, with_codes, &reply->output);
    size_t size = reply->output.size - start, count = reply->part_count;
    if (!size)
        return;
    if (count > reply->parts_taken && reply->parts[count - 1].kind == kind)
        reply->parts[count - 1].size += size;
    else if (mem_reserve(&reply->parts, &reply->part_capacity, count + 1, sizeof *reply->parts,
                         NULL))
        reply->parts[reply->part_count++] = (struct queued_part){kind, start, size};
    else
        reply->failed = true;
}
