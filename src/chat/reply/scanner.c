#include "chat/reply/scanner.h"

/* A held call is read again whenever it has grown by 1/RETRY_SHARE, so that time is linear. */
enum { RETRY_SHARE = 16, MAX_READINGS = 512, MAX_BLANKS_IN_MARKER = 64 };

struct scanner scanner_at_parser(quern_reply *reply, bool is_metered) {
    return (struct scanner){.reply = reply,
                            .text = reply->text.data,
                            .at = reply->at,
                            .end = reply->limit,
                            .ending = reply->ending,
                            .is_metered = is_metered};
}

bool scanner_waits(const struct scanner *scanner) {
    quern_reply *reply = scanner->reply;
    if (!scanner->ran_out || reply->ending)
        return false;
    reply->retry_size = reply->limit + (reply->limit - reply->at) / RETRY_SHARE;
    return true;
}

int peek(struct scanner *scanner) {
    quern_reply *reply = scanner->reply;
    bool is_spent = scanner->is_metered && reply->work / MAX_READINGS > reply->limit + MAX_NAME;
    if (scanner->at >= scanner->end || is_spent || reply->failed) {
        scanner->ran_out = true;
        return -1;
    }
    reply->work += scanner->is_metered;
    return (uint8_t)scanner->text[scanner->at];
}

void skip_blanks(struct scanner *scanner) {
    while (is_blank(peek(scanner)))
        scanner->at++;
}

/* Goes back to `start` unless `matched`. */
static bool keep_if(struct scanner *scanner, size_t start, bool matched) {
    if (!matched)
        scanner->at = start;
    return matched;
}

bool take_exactly(struct scanner *scanner, const char *text) {
    size_t start = scanner->at;
    for (; *text && peek(scanner) == (uint8_t)*text; text++)
        scanner->at++;
    return keep_if(scanner, start, !*text);
}

/* Takes what the wildcard that starts `text` stands for, which may be nothing. */
static void take_wildcard(struct scanner *scanner, const char *text) {
    const quern_reply *reply = scanner->reply;
    size_t start = scanner->at;
    size_t end = start + take_word(scanner, (char[]){'<', '>', '"', text[1], '\0'}).size;
    for (size_t i = 0; *text == *ANY_TOOL && i < reply->tool_count; i++) {
        scanner->at = start;
        if (take_exactly(scanner, reply->tools[i].name))
            end = max_size(end, scanner->at);
    }
    scanner->at = end;
}

/* A model may also put white space between two tags where its template has none. */
static bool allows_blanks(const char *text, bool is_first) {
    return is_blank(*text) || (!is_first && (text[-1] == '>' || is_code(text[-1])) &&
                               (*text == '<' || is_code(*text)));
}

bool take(struct scanner *scanner, const char *text) {
    size_t start = scanner->at;
    text += strspn(text, " \n");
    for (; text[strspn(text, " \n")]; text++) {
        bool skips = allows_blanks(text, scanner->at == start);
        for (int i = 0; skips && i < MAX_BLANKS_IN_MARKER && is_blank(peek(scanner)); i++)
            scanner->at++;
        if (is_blank(*text))
            continue;
        if (*text == *ANY_WORD || *text == *ANY_TOOL)
            take_wildcard(scanner, text);
        else if (peek(scanner) == (uint8_t)*text)
            scanner->at++;
        else
            return keep_if(scanner, start, false);
    }
    return scanner->at > start;
}

bool take_after_blanks(struct scanner *scanner, const char *text) {
    size_t start = scanner->at;
    if (*text)
        skip_blanks(scanner);
    return keep_if(scanner, start, take(scanner, text));
}

bool comes_next(struct scanner *scanner, const char *text) {
    size_t start = scanner->at;
    bool matched = take(scanner, text);
    scanner->at = start;
    return matched;
}

struct slice take_word(struct scanner *scanner, const char *delimiters) {
    size_t start = scanner->at;
    for (int byte;
         (byte = peek(scanner)) > ' ' && !is_code((char)byte) && !strchr(delimiters, byte);)
        scanner->at++;
    return scanned_since(scanner, start);
}

void append_scanned(struct scanner *scanner, struct slice part, struct buffer *out) {
    size_t start = (size_t)(part.data - scanner->text);
    if (scanner->text == scanner->reply->text.data)
        reply_spell(scanner->reply, start, start + part.size, out);
    else
        reply_append(scanner->reply, out, part);
}
