/* The reasoning and tool-call parser's loop, and its first state, which the prompt decides. */
#include "chat/reply/scanner.h"

#include <stdio.h>

/* The prompt */

static struct slice trimmed_end(struct slice text) {
    while (text.size && is_blank(text.data[text.size - 1]))
        text.size--;
    return text;
}

/* Where the last of a marker ends in a text, or 0. */
static size_t last_marker_end(struct slice text, const char *sought) {
    while (text.size && !slice_ends_with(text, slice_of(sought)))
        text.size--;
    return *sought ? text.size : 0;
}

/* Whether the prompt's last `size` bytes hold a control token, as any border of a turn would. */
static bool ends_across_control(const quern_reply *reply, const quern_prompt *prompt, size_t size) {
    for (size_t i = prompt->count, seen = 0, more; i-- > 0 && seen < size; seen += more) {
        quern_token_text(reply->tokenizer, prompt->tokens[i], &more);
        if (quern_token_is_control(reply->tokenizer, prompt->tokens[i]) && seen + more <= size)
            return true;
    }
    return false;
}

/* At some efforts a template opens a variant of its tag, such as <think_fast> for <think>. */
static void follow_variant(struct reasoning_syntax *syntax, struct slice prompt) {
    size_t size = strlen(syntax->open);
    const char *tag = slice_find_last(prompt, '<');
    if (!tag || size < 3 || strncmp(syntax->close, "</", 2) != 0 ||
        strcmp(syntax->close + 2, syntax->open + 1) != 0)
        return;
    struct slice last = slice_range(prompt, (size_t)(tag - prompt.data), prompt.size);
    if (last.size > size && last.size + 1 < MAX_MARKER && last.data[size - 1] == '_' &&
        slice_ends_with(last, slice_of(">")) &&
        slice_starts_with(last, (struct slice){syntax->open, size - 1})) {
        snprintf(syntax->open, MAX_MARKER, "%.*s", (int)last.size, last.data);
        snprintf(syntax->close, MAX_MARKER, "</%.*s", (int)last.size - 1, last.data + 1);
    }
}

/* Reasoning is open if the generation prompt opened it, or a message that is to be continued. */
void reply_follow_prompt(quern_reply *reply, const struct turn_marks *marks,
                         const quern_prompt *prompt) {
    struct reasoning_syntax *syntax = &reply->format.reasoning;
    const struct content_syntax *content = &reply->format.content;
    reply->may_reason = true;
    reply->has_header = *content->header;
    if (!prompt || !prompt->size)
        return;
    struct slice text = trimmed_end((struct slice){prompt->text, prompt->size});
    reply->has_header &= slice_ends_with(text, slice_of(content->header));
    follow_variant(syntax, text);
    size_t opened = last_marker_end(text, syntax->open);
    size_t closed = last_marker_end(text, syntax->close);
    struct slice thought = slice_range(text, opened, text.size);
    bool is_empty = !thought.size || slice_equals(thought, trimmed_end(slice_of(syntax->label)));
    struct slice header = trimmed_end(slice_of(marks->generation_prompt));
    bool starts_turn = header.size ? slice_ends_with(text, header) : text.size < prompt->size;
    bool is_continued = reply->format.reasons && !starts_turn &&
                        !last_marker_end(thought, marks->end) &&
                        !ends_across_control(reply, prompt, prompt->size - opened);
    /* A marker that closes any message may be closing the user's. */
    reply->may_reason = *content->header ? reply->has_header
                                         : !closed || closed < text.size ||
                                               strcmp(syntax->close, content->close) == 0;
    reply->in_reasoning = opened > closed && (is_empty || is_continued);
    reply->skippable =
        reply->in_reasoning && is_empty && !reply->reasoning_is_content ? SIZE_MAX : 0;
}

/* The reply */

/* Before any text, a marker that changes nothing is a slip, and is dropped too. */
static enum progress read_reasoning_marker(quern_reply *reply) {
    const struct reasoning_syntax *syntax = &reply->format.reasoning;
    struct scanner scanner = scanner_at_parser(reply, false);
    bool is_free = !reply->has_text && (!reply->holds_content || reply->in_reasoning);
    bool closes = (reply->in_reasoning || is_free) && take(&scanner, syntax->close);
    bool opens = !closes && (is_free || (!reply->has_text && reply->may_reason)) &&
                 take(&scanner, syntax->open);
    if (opens)
        take(&scanner, syntax->label);
    if (scanner_waits(&scanner))
        return NEEDS_MORE;
    if (opens || closes)
        reply_pass_marker(reply, scanner.at, opens);
    return opens || closes ? WAS_READ : NOT_HERE;
}

/* A marker that ends with a line break is a word, which another could start with. */
static bool take_content_open(struct scanner *scanner) {
    const char *open = scanner->reply->format.content.open;
    return slice_ends_with(slice_of(open), slice_of("\n")) ? take_exactly(scanner, open)
                                                           : take(scanner, open);
}

/* In code, or in what a grammar holds, the marker counts only if nothing follows it. */
static bool take_content_close(struct scanner *scanner) {
    const quern_reply *reply = scanner->reply;
    bool closes = take(scanner, reply->format.content.close);
    closes |= take_after_blanks(scanner, reply->format.content.end);
    if (!closes || !(reply->holds_content || is_in_code(reply->quoting)))
        return closes;
    while (is_blank(peek(scanner)) || peek(scanner) == OTHER_CODE)
        scanner->at++;
    return peek(scanner) < 0;
}

static enum progress drop_if(struct scanner *scanner, bool is_marker) {
    if (scanner_waits(scanner))
        return NEEDS_MORE;
    if (is_marker)
        reply_drop_marker(scanner->reply, scanner->at);
    return is_marker ? WAS_READ : NOT_HERE;
}

/* A control token that opens the content also ends whatever was left open. */
static enum progress read_content_marker(quern_reply *reply) {
    struct scanner scanner = scanner_at_parser(reply, false);
    bool may_open =
        !reply->has_text || (is_code(*reply->format.content.open) && !is_quoted(reply->quoting));
    return drop_if(&scanner, (may_open && take_content_open(&scanner)) ||
                                 (!reply->in_reasoning && take_content_close(&scanner)));
}

/* A header that is cut short is no text. */
static enum progress read_other_header(quern_reply *reply) {
    const struct content_syntax *syntax = &reply->format.content;
    struct scanner scanner = scanner_at_parser(reply, false);
    if (reply->has_text)
        return NOT_HERE;
    if (take(&scanner, syntax->other_open))
        return drop_if(&scanner, true);
    bool is_cut = scanner.ran_out && reply->ending == REPLY_CUT;
    bool has_header = take(&scanner, syntax->header);
    scanner.at = is_cut ? scanner.end : scanner.at;
    return drop_if(&scanner, has_header);
}

static enum progress read_markup(quern_reply *reply) {
    if (reply->holds_content && reply->has_text && !reply->in_reasoning)
        return read_content_marker(reply);
    enum progress progress =
        reply->format.is_harmony ? read_harmony(reply) : read_reasoning_marker(reply);
    if (progress == NOT_HERE)
        progress = read_content_marker(reply);
    if (progress == NOT_HERE && reply->tool_count)
        progress = read_run(reply);
    return progress == NOT_HERE ? read_other_header(reply) : progress;
}

void reply_parse(quern_reply *reply) {
    if (reply->limit < reply->retry_size && !reply->ending)
        return;
    enum progress progress = NOT_HERE;
    while (progress != NEEDS_MORE && !reply->failed && !reply->is_stopped &&
           reply->at < reply->limit) {
        progress = is_blank(reply->text.data[reply->at]) ? NOT_HERE : read_markup(reply);
        if (progress == NOT_HERE)
            reply_pass_byte(reply);
    }
    if (reply->ending) {
        reply_emit_blanks(reply);
        reply_emit(reply, QUERN_PART_CONTENT, slice_of(""));
    }
}
