/* gpt-oss's replies: messages whose headers name a channel, and for a call a recipient. */
#include "chat/reply/calls/calls.h"

#include <ctype.h>

/* At a cut, words after a channel's name are taken for a header unless there are more bytes. */
enum { LONGEST_CUT_HEADER = 64 };

struct harmony_header {
    struct slice channel;
    struct tool_call call; /* has a name if the recipient is a tool */
    bool has_marker, has_message;
};

static bool take_end(struct scanner *scanner) {
    const struct harmony_syntax *syntax = &scanner->reply->format.harmony;
    return take(scanner, syntax->end) || take(scanner, syntax->call);
}

static bool message_ends(struct scanner *scanner) {
    const struct harmony_syntax *syntax = &scanner->reply->format.harmony;
    return peek(scanner) < 0 || comes_next(scanner, syntax->end) ||
           comes_next(scanner, syntax->call) || comes_next(scanner, syntax->start);
}

/* Other recipients, such as the assistant or a browser, are no tools of the client's. */
static void take_recipient(struct scanner *scanner, struct tool_call *call) {
    call_release(call);
    bool is_function = take(scanner, "functions.");
    if (!take_name(scanner, call) || !(is_function || call->tool) || !scanner->reply->tool_count)
        call_release(call);
}

/* Where text starts that runs straight on from a channel's name, or 0. */
static size_t glued_text(const struct scanner *scanner, struct slice channel) {
    static const char *const names[] = {"analysis", "commentary", "final"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        size_t size = strlen(names[i]);
        if (channel.size > size && slice_starts_with(channel, slice_of(names[i])) &&
            !ispunct((uint8_t)channel.data[size]))
            return (size_t)(channel.data - scanner->text) + size;
    }
    return 0;
}

/* Moves to the message's body. If <|message|> is forgotten, that starts at the first word that is
 * no part of a header. */
static void read_header(struct scanner *scanner, struct harmony_header *header) {
    const struct harmony_syntax *syntax = &scanner->reply->format.harmony;
    size_t start = scanner->at, words = 0;
    if (!take(scanner, "assistant") && take(scanner, syntax->start)) {
        header->has_marker = true;
        take_word(scanner, "<");
    }
    for (; !message_ends(scanner) && (header->has_marker || !words); skip_blanks(scanner)) {
        bool is_channel = take(scanner, syntax->channel);
        if (is_channel || take(scanner, syntax->constrain)) {
            skip_blanks(scanner);
            struct slice word = take_word(scanner, "<{");
            header->channel = is_channel ? word : header->channel;
            header->has_marker = true;
        } else if (take(scanner, syntax->message)) {
            header->has_marker = header->has_message = true;
            return;
        } else if (take(scanner, "to=")) {
            take_recipient(scanner, &header->call);
        } else if (!is_blank(peek(scanner))) {
            words = words ? words : scanner->at + 1;
            scanner->at++;
        }
    }
    bool is_cut = scanner->at == scanner->end && scanner->ending != REPLY_ENDED_TURN;
    size_t glued = glued_text(scanner, header->channel);
    words = glued ? glued + 1 : words;
    if (words && !(is_cut && scanner->at - start < LONGEST_CUT_HEADER))
        scanner->at = words - 1;
}

/* The arguments must fill the message. */
static bool read_body(struct scanner *scanner, struct tool_call *call) {
    skip_blanks(scanner);
    bool ok = message_ends(scanner)
                  ? scanner->ending == REPLY_ENDED_TURN && assume_no_arguments(scanner, call)
                  : read_json_object(scanner, &call->arguments);
    skip_blanks(scanner);
    call->end = scanner->at;
    return ok && (message_ends(scanner) || peek(scanner) == OTHER_CODE ||
                  comes_next(scanner, scanner->reply->format.harmony.channel));
}

/* A message that is still going on may name a marker, or show a call. Returns where that ends, or
 * else 0. The scanner is past a whole call, unless `body` is given. */
static size_t end_of_mention(struct scanner *scanner, const struct harmony_header *header,
                             size_t body) {
    const quern_reply *reply = scanner->reply;
    bool is_example = is_quoted(reply->quoting);
    if (!reply->has_text || !(is_example || reply->quoting.place == LINE_SENTENCE))
        return 0;
    if (!header->call.name)
        return header->has_message ? 0 : reply->at + 1;
    if (body)
        return body;
    struct scanner ahead = *scanner;
    take_end(&ahead);
    size_t end = ahead.at;
    skip_blanks(&ahead);
    bool goes_on = peek(&ahead) >= 0;
    scanner->ran_out |= ahead.ran_out && !reply->ending;
    return is_example || goes_on || reply->in_final_message ? end : 0;
}

static enum progress read_message(struct scanner *scanner, struct harmony_header *header) {
    quern_reply *reply = scanner->reply;
    read_header(scanner, header);
    size_t body = scanner->at;
    struct tool_call *call = &header->call;
    bool is_whole = header->has_marker && call->name && read_body(scanner, call);
    size_t mention = header->has_marker ? end_of_mention(scanner, header, is_whole ? 0 : body) : 0;
    if (scanner_waits(scanner))
        return NEEDS_MORE;
    if (!header->has_marker || body == reply->at)
        return NOT_HERE;
    if (mention) {
        reply_pass_as_written(reply, mention);
        return WAS_READ;
    }
    bool is_cut = scanner->ran_out && (reply->ending == REPLY_CUT ||
                                       (reply->ending == REPLY_ENDED_SOMEHOW && !is_whole));
    if (call->name && is_cut) {
        reply->at = reply->limit;
        reply->blanks = 0;
    } else if (!is_whole || !announce_call(reply, call)) {
        bool is_analysis = header->channel.size
                               ? slice_starts_with(header->channel, slice_of("analysis"))
                               : reply->in_reasoning;
        reply_pass_marker(reply, body, is_analysis && !call->name);
        reply->in_message = true;
        reply->in_final_message = slice_starts_with(header->channel, slice_of("final"));
        if (call->name)
            reply_pass_as_written(reply, scanner->at);
    }
    return WAS_READ;
}

enum progress read_harmony(quern_reply *reply) {
    const struct harmony_syntax *syntax = &reply->format.harmony;
    struct scanner scanner = scanner_at_parser(reply, false);
    bool ends = take_end(&scanner);
    /* Nothing follows the final message, so markers in its code are an example. */
    if (reply->in_final_message && is_in_code(reply->quoting) &&
        (!ends || peek(&scanner) >= 0 || !reply->ending))
        return scanner_waits(&scanner) ? NEEDS_MORE : NOT_HERE;
    if (ends) {
        reply_pass_marker(reply, scanner.at, false);
        reply->in_message = reply->in_final_message = false;
        return WAS_READ;
    }
    bool starts = comes_next(&scanner, syntax->start) || comes_next(&scanner, syntax->channel) ||
                  comes_next(&scanner, syntax->message) ||
                  (!reply->in_message && !reply->in_reasoning && !reply->has_text &&
                   (comes_next(&scanner, "to=") || comes_next(&scanner, "assistant") ||
                    comes_next(&scanner, syntax->constrain)));
    if (!starts)
        return scanner_waits(&scanner) ? NEEDS_MORE : NOT_HERE;
    scanner = scanner_at_parser(reply, true);
    struct harmony_header header = {.channel = slice_of("")};
    enum progress progress = read_message(&scanner, &header);
    call_release(&header.call);
    return progress;
}
