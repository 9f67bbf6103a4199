/* The reasoning and tool-call parser's loop, and its first state, which the prompt decides. */
#include "chat/reply/scanner.h"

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

/* Reasoning is open if the generation prompt opened it, or a message that is to be continued. */
void reply_follow_prompt(quern_reply *reply, const struct turn_marks *marks,
                         const quern_prompt *prompt) {
    const struct reasoning_syntax *syntax = reply->format.spelled_reasoning;
    reply->may_reason = true;
    if (!prompt || !prompt->size)
        return;
    struct slice text = trimmed_end((struct slice){prompt->text, prompt->size});
    size_t opened = last_marker_end(text, syntax->open);
    size_t closed = last_marker_end(text, syntax->close);
    struct slice thought = slice_range(text, opened, text.size);
    bool is_empty = !thought.size || slice_equals(thought, trimmed_end(slice_of(syntax->label)));
    struct slice header = trimmed_end(slice_of(marks->generation_prompt));
    bool starts_turn = header.size ? slice_ends_with(text, header) : text.size < prompt->size;
    bool is_continued = reply->format.reasons && !starts_turn &&
                        !last_marker_end(thought, marks->end) &&
                        !ends_across_control(reply, prompt, prompt->size - opened);
    reply->may_reason = !closed || closed < text.size;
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

static enum progress read_markup(quern_reply *reply) {
    if (reply->holds_content && reply->has_text && !reply->in_reasoning)
        return NOT_HERE;
    enum progress progress =
        reply->format.is_harmony ? read_harmony(reply) : read_reasoning_marker(reply);
    return progress == NOT_HERE && reply->tool_count ? read_run(reply) : progress;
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
