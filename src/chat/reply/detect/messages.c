/* The markers around reasoning and content, from what a template writes. */
#include "chat/reply/detect/samples.h"

#include <stdio.h>

static struct slice first_tag(const struct samples *samples, struct slice text) {
    text = stripped(text, LEFT_SIDE);
    return first_bytes(text, leading_tag_size(samples->tokenizer, text));
}

/* What stands before `word` in the reply itself. */
static struct slice lead_of(const struct samples *samples, struct slice sample, const char *word,
                            const char *header) {
    sample = before(sample, word);
    return stripped(bytes_from(sample, reply_start(samples, sample, header)), BOTH_SIDES);
}

/* From the end of the reasoning to the content, or to the end if there is none. */
static struct slice after_thought(const struct samples *samples) {
    return before(after(samples->reasoned, THOUGHT), SAID);
}

/* The end of the prompt, if the template writes that again after reasoning. */
static void find_header(const struct samples *samples, const char *close, char *header) {
    struct slice rest = after_thought(samples), prompt = stripped(samples->prompt, RIGHT_SIDE);
    if (!drop_marker(&rest, close))
        rest.size = 0;
    rest = stripped(rest, LEFT_SIDE);
    while (!slice_ends_with(prompt, rest))
        rest.size--;
    set_marker(header, first_tag(samples, rest).size ? rest : slice_of(""));
}

/* Where the template writes nothing before reasoning, the prompt has opened it. */
static struct slice opening_in_prompt(const struct samples *samples) {
    struct slice prompt = stripped(samples->prompt, RIGHT_SIDE);
    struct slice rest = bytes_from(prompt, shared_start(prompt, samples->reasoned));
    if (!rest.size)
        rest = bytes_from(prompt, (size_t)(last_tag(samples, prompt).data - prompt.data));
    return stripped(rest, LEFT_SIDE);
}

bool derive_reasoning(const struct samples *samples, struct reasoning_syntax *syntax) {
    struct slice rest = stripped(after_thought(samples), LEFT_SIDE);
    struct slice close = first_tag(samples, rest);
    bool has_content = has_word(after(samples->reasoned, THOUGHT), SAID);
    if (!close.size && has_content && !has_word(rest, "'") && !has_word(rest, "\""))
        close = stripped(rest, RIGHT_SIDE);
    marker header;
    if (!close.size || !set_marker(syntax->close, close))
        return false;
    find_header(samples, syntax->close, header);
    rest = bytes_from(rest, close.size);
    struct slice open = lead_of(samples, samples->reasoned, THOUGHT, header);
    syntax->starts_line = open.size && open.data > samples->reasoned.data &&
                          open.data[-1] == '\n' &&
                          !slice_ends_with(samples->prompt, slice_of("\n"));
    /* A marker that also follows content may only end a turn that holds the reasoning. */
    if (!open.size && has_content && !has_word(after(samples->answered, SAID), syntax->close))
        open = opening_in_prompt(samples);
    return open.size && !has_word(open, SAID) && set_marker(syntax->open, open) &&
           set_marker(syntax->gap, has_content && is_all_blank(rest) ? rest : slice_of(""));
}

void derive_content(const struct samples *samples, struct reply_format *format) {
    struct content_syntax *syntax = &format->content;
    if (!has_word(samples->answered, SAID))
        return;
    find_header(samples, format->reasoning.close, syntax->header);
    struct slice open = lead_of(samples, samples->answered, SAID, syntax->header);
    drop_marker(&open, format->reasoning.open);
    drop_marker(&open, format->reasoning.close);
    struct slice tag = last_tag(samples, open);
    if (!tag.size || !set_marker(syntax->open, stripped(open, LEFT_SIDE)) ||
        strlen(syntax->open) <= strlen(syntax->header))
        *syntax->open = *syntax->header = '\0';
    /* A marker that ends the turn is no part of the reply. */
    if (!*samples->marks->end)
        set_marker(syntax->close, first_tag(samples, after(samples->answered, SAID)));
    if (!*syntax->header)
        return;
    if (!*syntax->close)
        memcpy(syntax->close, format->reasoning.close, MAX_MARKER);
    if (snprintf(syntax->other_open, MAX_MARKER, "%s " ANY_WORD "%.*s", syntax->header,
                 (int)tag.size, tag.data) >= MAX_MARKER)
        *syntax->other_open = '\0';
}
