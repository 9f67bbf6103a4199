#include "chat/reply/quoting.h"

#include "chat/reply/formats.h"

enum { CODE_INDENT = 4, MIN_FENCE = 3, MAX_FENCE = 5 };

enum span_kind {
    SPAN_INLINE,
    SPAN_LATE_FENCE, /* opened in mid-line, and a fence unless words follow */
    SPAN_OPENING_FENCE,
    SPAN_FENCE
};

static bool starts_line(enum line_place place) {
    return place == LINE_START || place == LINE_SET_OFF;
}

static bool run_closes(struct quoting quoting, char next) {
    if (quoting.span_kind != SPAN_FENCE)
        return quoting.run == quoting.span;
    /* Some templates put a call straight after the content's last character. */
    bool ends_line = next == '\n' || next == '\r';
    return quoting.run >= quoting.span &&
           (starts_line(quoting.run_place) ? is_blank(next) || next == '<'
                                           : ends_line && quoting.run_place == LINE_WORD);
}

static struct quoting end_run(struct quoting quoting, char next) {
    struct quoting after = {
        .place = quoting.place, .indent = quoting.indent, .in_block_quote = quoting.in_block_quote};
    if (quoting.span && !(quoting.run && run_closes(quoting, next))) {
        after.span = quoting.span;
        after.span_kind = quoting.span_kind;
    } else if (!quoting.span && quoting.run >= (quoting.is_tilde ? MIN_FENCE : 1)) {
        after.span = quoting.run;
        after.span_kind = quoting.run < MIN_FENCE          ? SPAN_INLINE
                          : starts_line(quoting.run_place) ? SPAN_OPENING_FENCE
                                                           : SPAN_LATE_FENCE;
    }
    after.is_tilde = after.span && quoting.is_tilde;
    return after;
}

static struct quoting end_line(struct quoting quoting) {
    if (quoting.span_kind == SPAN_INLINE)
        return (struct quoting){0};
    return (struct quoting){
        .span = quoting.span, .span_kind = SPAN_FENCE, .is_tilde = quoting.is_tilde};
}

struct quoting quoting_step(struct quoting quoting, char byte) {
    bool is_first = starts_line(quoting.place);
    bool is_tilde = quoting.span || quoting.run ? quoting.is_tilde : is_first && byte == '~';
    if (byte == (is_tilde ? '~' : '`')) {
        quoting.run_place = quoting.run ? quoting.run_place : quoting.place;
        quoting.run += quoting.run < MAX_FENCE;
        quoting.is_tilde = is_tilde;
        quoting.place = LINE_WORD;
        quoting.indent = 0;
        return quoting;
    }
    quoting = end_run(quoting, byte);
    if (byte == '\n')
        return end_line(quoting);
    if (byte == ' ' && quoting.span_kind == SPAN_LATE_FENCE)
        quoting.span_kind = SPAN_INLINE;
    if (byte == ' ' && quoting.place == LINE_START && ++quoting.indent < CODE_INDENT)
        return quoting;
    quoting.indent = 0;
    quoting.in_block_quote |= is_first && byte == '>' && !quoting.span;
    if (is_first && (is_blank(byte) || byte == '>'))
        quoting.place = LINE_SET_OFF;
    else
        quoting.place = byte && strchr(" \t\"'(", byte) ? LINE_SENTENCE : LINE_WORD;
    return quoting;
}

bool is_fenced(struct quoting quoting) {
    quoting = end_run(quoting, '<');
    return quoting.span && quoting.span_kind == SPAN_FENCE;
}

bool is_in_code(struct quoting quoting) {
    return end_run(quoting, '<').span;
}

bool is_quoted(struct quoting quoting) {
    return is_in_code(quoting) || quoting.place == LINE_SET_OFF ||
           (quoting.in_block_quote && quoting.place == LINE_SENTENCE);
}
