/* Moves the parser past text, which becomes content or reasoning, or is dropped. */
#include "chat/reply/state.h"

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

static struct slice held_blanks(const quern_reply *reply) {
    return (struct slice){reply->text.data + reply->at - reply->blanks, reply->blanks};
}

/* White space after a call counts only between two runs of content. */
void reply_emit_blanks(quern_reply *reply) {
    if (reply->follows_call && (!reply->has_content || reply->at == reply->limit))
        reply_emit_content(reply, held_blanks(reply), false);
    else if (reply->blanks)
        emit(reply, held_blanks(reply));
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
    reply_emit_blanks(reply);
    reply_spell(reply, max_size(reply->at, reply->header_size), end, &text);
    emit(reply, (struct slice){text.data, text.size});
    buffer_free(&text);
    note_text(reply);
    reply->at = end;
    reply->quoting = quoting_step(reply->quoting, '<');
}

static void pass_marker(quern_reply *reply, size_t end, bool starts_reasoning, bool is_shown) {
    bool leaves_reasoning = reply->in_reasoning && !starts_reasoning;
    if (is_shown) {
        reply->in_reasoning = true; /* so that no stop string is looked for */
        reply_pass_as_written(reply, end);
    } else if (!reply->in_reasoning && reply->has_text) {
        reply_emit_blanks(reply);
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

void reply_pass_marker(quern_reply *reply, size_t end, bool starts_reasoning) {
    pass_marker(reply, end, starts_reasoning, reply->reasoning_is_content);
}

void reply_drop_marker(quern_reply *reply, size_t end) {
    pass_marker(reply, end, false, false);
}

static void pass_blank(quern_reply *reply, char byte) {
    reply->at++;
    reply->blanks++;
    /* Spaces may be the indentation of the content's first line. */
    if (reply->skippable && (reply->in_reasoning || byte == '\n') && !reply->follows_call) {
        if (reply->reasoning_is_content)
            reply_emit(reply, QUERN_PART_CONTENT, held_blanks(reply));
        reply->skippable--;
        reply->blanks = 0;
    }
    if (!reply->in_reasoning && !reply->tool_count &&
        (reply->has_text || (!reply->may_reason && !reply->skippable)))
        reply_emit_blanks(reply);
}

/* Text may name a call's markers, or quote any. Other control tokens are hidden. */
static void pass_code(quern_reply *reply, char code) {
    quern_token token = reply->tokens[reply->at];
    struct slice name = slice_of(quern_token_text(reply->tokenizer, token, NULL));
    bool is_marker = (uint8_t)code != OTHER_CODE && !reply->holds_content &&
                     !quern_token_ends_reply(reply->tokenizer, token);
    bool is_text = is_call_code(&reply->format, code) || (is_marker && is_quoted(reply->quoting));
    if (is_text || reply->shows_controls ||
        (!reply->in_reasoning && reply_find_stop(reply, name))) {
        reply_emit_blanks(reply);
        emit(reply, name);
    } else if (reply->has_text) {
        reply_emit_blanks(reply);
    }
    if (is_text) {
        note_text(reply);
        reply->quoting = quoting_step(reply->quoting, code);
    }
    reply->blanks = 0;
    reply->at++;
}

void reply_pass_byte(quern_reply *reply) {
    char byte = reply->text.data[reply->at];
    if (is_code(byte)) {
        pass_code(reply, byte);
        return;
    }
    reply->quoting = quoting_step(reply->quoting, byte);
    if (is_blank(byte)) {
        pass_blank(reply, byte);
    } else {
        reply_emit_blanks(reply);
        emit(reply, (struct slice){reply->text.data + reply->at++, 1});
        note_text(reply);
    }
}
