/* What a template writes for replies whose every word is known. The rest of that text is markers.
 */
#ifndef QUERN_CHAT_REPLY_DETECT_SAMPLES_H
#define QUERN_CHAT_REPLY_DETECT_SAMPLES_H

#include "chat/reply/formats.h"
#include "chat/template/template.h"

#define THOUGHT "Qthought"
#define SAID "Qsaid"
#define NAME "Qname"
#define KEY "Qkeya"
#define VALUE "Qvaluea"
#define LAST_KEY "Qkeyb"
#define LAST_VALUE "Qvalueb"

/* A call whose first argument has this JSON as its value. */
#define SAMPLE_CALL(n, value)                                                                      \
    "{\"id\": \"Qid00000" n "\", \"function\": {\"name\": \"" NAME "\", \"arguments\": {\"" KEY    \
    "\": " value ", \"" LAST_KEY "\": \"" LAST_VALUE "\"}}}"
#define SAMPLE_CALLS(calls) "\"tool_calls\": [" calls "]"
#define PLAIN_CALL(n) SAMPLE_CALL(n, "\"" VALUE "\"")

struct samples {
    struct jinja *jinja;
    const struct chat_template *template;
    const struct turn_marks *marks;
    const quern_tokenizer *tokenizer;
    /* Each starts after the user's words, and is empty if the template cannot write it. */
    struct slice prompt, answered, reasoned, called;
};

/* samples.c */

void render_samples(struct samples *samples);
/* For an assistant's message with these members. Ids and counters become ANY_WORD. */
struct slice render_reply(const struct samples *samples, const char *members);
/* Where a sample leaves the prompt, or else the header with which the prompt ends. */
size_t reply_start(const struct samples *samples, struct slice sample, const char *header);

size_t offset_of(struct slice text, struct slice part);
/* The text before and after the first `word`. If it is not there, all is before it. */
struct slice before(struct slice text, const char *word);
struct slice after(struct slice text, const char *word);
/* Without the white space on those sides. */
struct slice stripped(struct slice text, enum sides sides);
/* Drops the marker, and white space before it, if the text starts with it. */
bool drop_marker(struct slice *text, const char *sought);
/* The size of what two texts start or end with, but for any part of a tag or a word. */
size_t shared_start(struct slice a, struct slice b);
size_t shared_end(struct slice a, struct slice b);
/* The last tag in a text, or the empty slice at its start. */
struct slice last_tag(const struct samples *samples, struct slice text);
/* The known name and keys become wildcards. False if the text is too long for a marker. */
bool set_marker(char *out, struct slice text);

/* messages.c */

bool derive_reasoning(const struct samples *samples, struct reasoning_syntax *syntax);
/* The format must have its reasoning. */
void derive_content(const struct samples *samples, struct reply_format *format);

/* calls.c: the format must have its content too. */
bool derive_calls(const struct samples *samples, const struct reply_format *format,
                  struct call_syntax *syntax);

static inline bool has_word(struct slice text, const char *word) {
    return offset_of(text, slice_of(word)) != NOT_FOUND;
}

static inline bool is_all_blank(struct slice text) {
    return !stripped(text, LEFT_SIDE).size;
}

static inline struct slice first_bytes(struct slice text, size_t size) {
    return slice_range(text, 0, size);
}

static inline struct slice bytes_from(struct slice text, size_t start) {
    return slice_range(text, start, text.size);
}

#endif
