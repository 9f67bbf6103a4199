/* Content and reasoning, and the markers that lead from one to the other. */
#include "chat/reply/scanner.h"
#include "chat/template/turns.h"

/* The prompt */

static struct slice trimmed_end(struct slice text) {
    while (text.size && is_blank(text.data[text.size - 1]))
        text.size--;
    return text;
}

/* Where the last of a marker ends in a text, or 0. */
static size_t last_marker_end(quern_reply *reply, struct slice text, const char *sought) {
    struct buffer spelled = {0};
    for (; *sought; sought++) {
        quern_token token = reply_format_token(&reply->format, *sought);
        reply_append(reply, &spelled,
                     is_code(*sought) ? slice_of(quern_token_text(reply->tokenizer, token, NULL))
                                      : (struct slice){sought, 1});
    }
    if (!spelled.size)
        text.size = 0;
    while (text.size && !slice_ends_with(text, slice_of_buffer(&spelled)))
        text.size--;
    buffer_free(&spelled);
    return text.size;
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
void reply_follow_prompt(quern_reply *reply, const quern_chat *chat, const quern_prompt *prompt) {
    const struct reasoning_syntax *syntax = &reply->format.reasoning;
    const struct turn_marks *marks = chat_turn_marks(chat);
    reply->may_reason = true;
    if (!prompt || !prompt->size)
        return;
    struct slice text = trimmed_end((struct slice){prompt->text, prompt->size});
    size_t opened = last_marker_end(reply, text, syntax->open);
    size_t closed = last_marker_end(reply, text, syntax->close);
    struct slice thought = slice_range(text, opened, text.size);
    bool is_empty = !thought.size || slice_equals(thought, trimmed_end(slice_of(syntax->label)));
    struct slice header = trimmed_end(slice_of(marks->generation_prompt));
    bool starts_turn = header.size ? slice_ends_with(text, header) : text.size < prompt->size;
    bool is_continued = reply->format.reasons && !starts_turn &&
                        !last_marker_end(reply, thought, marks->end) &&
                        !ends_across_control(reply, prompt, prompt->size - opened);
    reply->may_reason = !closed || closed < text.size;
    reply->in_reasoning = opened > closed && (is_empty || is_continued);
    reply->skippable =
        reply->in_reasoning && is_empty && !reply->reasoning_is_content ? SIZE_MAX : 0;
}

/* The reply */

static void emit(quern_reply *reply, struct slice text) {
    if (reply->in_reasoning) {
        reply_emit(reply, reply->reasoning_is_content ? QUERN_PART_CONTENT : QUERN_PART_REASONING,
                   text);
        return;
    }
    if (reply->owes_break && text.size && !is_blank(*text.data))
        reply_emit_content(reply, slice_of("\n"), true);
    reply_emit_content(reply, text, true);
    reply->has_content |= text.size && !is_blank(*text.data);
    reply->owes_break = false;
}

/* White space after a call counts only between two pieces of content. */
static void emit_blanks(quern_reply *reply) {
    struct slice blanks = {reply->text.data + reply->at - reply->blanks, reply->blanks};
    if (reply->follows_call && (!reply->has_content || reply->at == reply->limit))
        reply_emit_content(reply, blanks, false);
    else if (blanks.size)
        emit(reply, blanks);
    reply->blanks = 0;
}

static void note_text(quern_reply *reply) {
    reply->has_text = true;
    reply->follows_call = false;
    reply->skippable = 0;
}

void reply_pass_as_written(quern_reply *reply, size_t end) {
    struct buffer text = {0};
    for (; reply->follows_call && reply->at < end && is_blank(reply->text.data[reply->at]);
         reply->at++)
        reply->blanks++;
    emit_blanks(reply);
    reply_spell(reply, reply->at, end, &text);
    emit(reply, (struct slice){text.data, text.size});
    buffer_free(&text);
    note_text(reply);
    reply->at = end;
    reply->quoting = quoting_step(reply->quoting, '<');
}

void reply_pass_marker(quern_reply *reply, size_t end, bool starts_reasoning) {
    bool leaves_reasoning = reply->in_reasoning && !starts_reasoning;
    if (reply->reasoning_is_content) {
        reply->in_reasoning = true; /* so that no stop string is looked for */
        reply_pass_as_written(reply, end);
    } else if (!reply->in_reasoning && reply->has_text) {
        emit_blanks(reply);
    }
    reply->at = end;
    reply->blanks = 0;
    reply->quoting = (struct quoting){0};
    reply->in_reasoning = starts_reasoning;
    reply->has_text = reply->follows_call = false;
    reply->owes_break = reply->has_content && !reply->reasoning_is_content;
    reply->may_reason &= !leaves_reasoning;
    if (!starts_reasoning && (reply->format.is_harmony || reply->holds_content))
        reply->skippable = strspn(reply->format.reasoning.gap, "\n");
    else
        reply->skippable = SIZE_MAX;
}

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

static void pass_blank(quern_reply *reply, char byte) {
    reply->at++;
    /* Spaces may be the indentation of the content's first line. */
    if (!reply->skippable || !(reply->in_reasoning || byte == '\n') || reply->follows_call) {
        reply->blanks++;
    } else if (reply->reasoning_is_content) {
        reply->skippable--;
        reply->blanks++;
        reply_emit(reply, QUERN_PART_CONTENT,
                   (struct slice){reply->text.data + reply->at - reply->blanks, reply->blanks});
        reply->blanks = 0;
    } else {
        reply->skippable--;
        reply->blanks = 0;
    }
    if (!reply->in_reasoning && !reply->tool_count &&
        (reply->has_text || (!reply->may_reason && !reply->skippable)))
        emit_blanks(reply);
}

/* Text may name a call's markers, or quote any. Other control tokens are hidden. */
static void pass_code(quern_reply *reply, char code) {
    quern_token token = reply_token_at(reply, reply->at);
    struct slice name = slice_of(quern_token_text(reply->tokenizer, token, NULL));
    bool is_marker = (uint8_t)code != OTHER_CODE && !reply->holds_content &&
                     !quern_token_ends_reply(reply->tokenizer, token);
    bool is_text = is_call_code(&reply->format, code) || (is_marker && is_quoted(reply->quoting));
    if (is_text || reply->shows_controls ||
        (!reply->in_reasoning && reply_find_stop(reply, name))) {
        emit_blanks(reply);
        emit(reply, name);
    } else if (reply->has_text) {
        emit_blanks(reply);
    }
    if (is_text) {
        note_text(reply);
        reply->quoting = quoting_step(reply->quoting, code);
    }
    reply->blanks = 0;
    reply->at++;
}

static bool advance(quern_reply *reply) {
    char byte = reply->text.data[reply->at];
    enum progress progress = is_blank(byte) ? NOT_HERE : read_markup(reply);
    if (progress != NOT_HERE)
        return progress == WAS_READ;
    if (is_code(byte)) {
        pass_code(reply, byte);
        return true;
    }
    reply->quoting = quoting_step(reply->quoting, byte);
    if (is_blank(byte)) {
        pass_blank(reply, byte);
    } else {
        emit_blanks(reply);
        emit(reply, (struct slice){reply->text.data + reply->at++, 1});
        note_text(reply);
    }
    return true;
}

void reply_parse(quern_reply *reply) {
    if (reply->limit < reply->retry_size && !reply->ending)
        return;
    while (!reply->failed && !reply->is_stopped && reply->at < reply->limit && advance(reply))
        continue;
    if (reply->ending) {
        emit_blanks(reply);
        reply_emit(reply, QUERN_PART_CONTENT, slice_of(""));
    }
}
