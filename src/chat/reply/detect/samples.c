#include "chat/reply/detect/samples.h"

#include "base/c_locale.h"
#include "chat/template/probe.h"

/* No format's markers come to this much, and it bounds the time that searching takes. */
enum { MAX_SAMPLE = 4096, ID_SIZE = 9 };

/* Cutting text */

size_t offset_of(struct slice text, struct slice part) {
    for (size_t at = 0; at + part.size <= text.size; at++)
        if (slice_starts_with(bytes_from(text, at), part))
            return at;
    return NOT_FOUND;
}

struct slice before(struct slice text, const char *word) {
    return first_bytes(text,
                       *word ? min_size(offset_of(text, slice_of(word)), text.size) : text.size);
}

struct slice after(struct slice text, const char *word) {
    return bytes_from(text, min_size(before(text, word).size + strlen(word), text.size));
}

struct slice stripped(struct slice text, enum sides sides) {
    while (sides & LEFT_SIDE && text.size && is_blank(*text.data))
        text = bytes_from(text, 1);
    while (sides & RIGHT_SIDE && text.size && is_blank(text.data[text.size - 1]))
        text.size--;
    return text;
}

bool drop_marker(struct slice *text, const char *sought) {
    struct slice rest = stripped(*text, LEFT_SIDE), bare = stripped(slice_of(sought), BOTH_SIDES);
    bool is_there = bare.size && slice_starts_with(rest, bare);
    if (is_there)
        *text = bytes_from(rest, bare.size);
    return is_there;
}

static bool is_in_word(char byte) {
    return is_ascii_alphanumeric(byte) || byte == '_';
}

static bool splits_word(struct slice text, size_t at) {
    return at && at < text.size &&
           ((text.data[at] & 0xc0) == 0x80 ||
            (is_in_word(text.data[at - 1]) && is_in_word(text.data[at])));
}

/* Where the tag starts that the text ends inside, or the text's size. */
static size_t unclosed_tag(struct slice text, const char *openers) {
    for (size_t at = text.size; at-- > 0 && !strchr(">]\n", text.data[at]);)
        if (strchr(openers, text.data[at]))
            return at;
    return text.size;
}

size_t shared_start(struct slice a, struct slice b) {
    size_t size = 0, most = min_size(a.size, b.size);
    while (size < most && a.data[size] == b.data[size])
        size++;
    if (size < most)
        size = unclosed_tag(first_bytes(a, size), "<[");
    while (splits_word(a, size) || splits_word(b, size))
        size--;
    return size;
}

size_t shared_end(struct slice a, struct slice b) {
    size_t size = 0, most = min_size(a.size, b.size);
    while (size < most && a.data[a.size - size - 1] == b.data[b.size - size - 1])
        size++;
    bool starts_in_tag = size < most ||
                         unclosed_tag(first_bytes(a, a.size - size), "<") < a.size - size ||
                         unclosed_tag(first_bytes(b, b.size - size), "<") < b.size - size;
    for (size_t left = size; starts_in_tag && left && !strchr("<[\n", a.data[a.size - left]);
         left--)
        if (a.data[a.size - left] == '>' ||
            (a.data[a.size - left] == ']' && splits_word(a, a.size - left - 1)))
            return left - 1;
    while (splits_word(a, a.size - size) || splits_word(b, b.size - size))
        size--;
    return size;
}

struct slice last_tag(const struct samples *samples, struct slice text) {
    struct slice last = first_bytes(text, 0);
    for (size_t at = 0, size; at < text.size; at += max_size(size, 1))
        if ((size = leading_tag_size(samples->tokenizer, bytes_from(text, at))))
            last = slice_range(text, at, at + size);
    return last;
}

bool set_marker(char *out, struct slice text) {
    static const char *const wildcards[][2] = {
        {NAME, ANY_TOOL}, {KEY, ANY_WORD}, {LAST_KEY, ANY_WORD}};
    size_t size = 0;
    for (size_t taken; text.size && size + 1 < MAX_MARKER; text = bytes_from(text, taken)) {
        size_t i = 0;
        while (i < COUNT_OF(wildcards) && !slice_starts_with(text, slice_of(wildcards[i][0])))
            i++;
        out[size++] = *(i < COUNT_OF(wildcards) ? wildcards[i][1] : text.data);
        taken = i < COUNT_OF(wildcards) ? strlen(wildcards[i][0]) : 1;
    }
    out[text.size ? 0 : size] = '\0';
    return !text.size;
}

/* Rendering */

/* The size of the id or the counter at that offset, or 0. */
static size_t variable_size(struct slice text, size_t at) {
    if (slice_starts_with(bytes_from(text, at), slice_of("Qid00000")))
        return ID_SIZE;
    return strchr("012", text.data[at]) && !splits_word(text, at) && !splits_word(text, at + 1);
}

static struct slice render(const struct samples *samples, const char *messages, bool wants_reply) {
    struct probe probe = {.messages = messages,
                          .variables = "{\"enable_thinking\": true}",
                          .has_tools = !(samples->template->needs & NEEDS_TOOLS_AS_TEXT),
                          .wants_reply = wants_reply};
    struct slice text =
        after(text_slice(probe_render(samples->jinja, samples->template, &probe)), "@1");
    /* The bytes that mean something else in a marker. */
    static const char reserved[] = "\1" ANY_WORD ANY_TOOL CODES;
    bool is_usable = text.size <= MAX_SAMPLE;
    for (size_t at = 0; is_usable && at < text.size; at++)
        is_usable = !memchr(reserved, text.data[at], sizeof reserved);
    if (!is_usable)
        return slice_of("");
    char *copy = jinja_alloc(samples->jinja, text.size + 1);
    size_t size = 0;
    for (size_t at = 0, skipped; at < text.size; at += max_size(skipped, 1)) {
        skipped = variable_size(text, at);
        copy[size++] = *(skipped ? ANY_WORD : text.data + at);
    }
    return (struct slice){copy, size};
}

struct slice render_reply(const struct samples *samples, const char *members) {
    struct text_writer *messages = writer_new(samples->jinja);
    write_string(messages, ASK ", {\"role\": \"assistant\", ");
    write_string(messages, members);
    write_string(messages, "}");
    return render(samples, text_terminated(samples->jinja, writer_text(messages)), false);
}

void render_samples(struct samples *samples) {
    bool shows_calls = !(samples->template->needs & NEEDS_CALLS_AS_TEXT);
    samples->prompt = render(samples, ASK, true);
    samples->answered = render_reply(samples, "\"content\": \"" SAID "\"");
    samples->called =
        shows_calls ? render_reply(samples, SAMPLE_CALLS(PLAIN_CALL("1"))) : slice_of("");
    samples->reasoned =
        render_reply(samples, "\"thinking\": \"" THOUGHT "\", \"content\": \"" SAID "\"");
    /* Some templates show reasoning only before a call. */
    if (!has_word(samples->reasoned, THOUGHT) && shows_calls)
        samples->reasoned =
            render_reply(samples, "\"thinking\": \"" THOUGHT "\", " SAMPLE_CALLS(PLAIN_CALL("1")));
}

size_t reply_start(const struct samples *samples, struct slice sample, const char *header) {
    size_t start = shared_start(samples->prompt, sample);
    /* A template may put an instruction before the generation prompt, but before no other turn. */
    struct slice opening = stripped(slice_of(samples->marks->generation_prompt), BOTH_SIDES);
    size_t found = opening.size ? offset_of(sample, opening) : NOT_FOUND;
    if (found != NOT_FOUND)
        start = max_size(start, found + opening.size);
    struct slice prompt = stripped(first_bytes(sample, start), RIGHT_SIDE);
    return *header && slice_ends_with(prompt, slice_of(header)) ? prompt.size - strlen(header)
                                                                : start;
}
