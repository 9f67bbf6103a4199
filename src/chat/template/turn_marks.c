/* Finds a template's turn marks by rendering small conversations. */
#include "chat/template/probe.h"
#include "tokenizer/encoder.h"

enum { MAX_TAG = 64 };

/* The text after `first` and before the next `second`; empty unless both are there. */
static struct text between(struct jinja *jinja, struct text text, const char *first,
                           const char *second) {
    size_t start = text_find(jinja, text, text_of(first), 0);
    size_t end = start == NOT_FOUND ? start : text_find(jinja, text, text_of(second), start);
    return end == NOT_FOUND ? text_of("") : text_range(text, start + strlen(first), end);
}

static bool is_at_start(const void *user, const struct added_token *token, size_t offset) {
    (void)user, (void)token;
    return offset == 0;
}

size_t leading_tag_size(const quern_tokenizer *tokenizer, struct slice text) {
    text.size = min_size(text.size, MAX_TAG);
    struct added_match match =
        added_tokens_find(&tokenizer->raw_tokens, text, 0, is_at_start, NULL);
    if (match.token)
        return match.token->size;
    if (!text.size || (*text.data != '<' && *text.data != '['))
        return 0;
    for (size_t i = 1; i < text.size && (uint8_t)text.data[i] > ' '; i++)
        if (text.data[i] == (*text.data == '<' ? '>' : ']'))
            return i > 1 ? i + 1 : 0;
    return 0;
}

/* Whether the marker stands between two texts of one turn, @2 and @3. */
static bool is_inside_turn(struct jinja *jinja, const struct chat_template *template,
                           struct text marker, const char *messages) {
    struct text text = probe_render(jinja, template, &(struct probe){.messages = messages});
    return text_find(jinja, between(jinja, text, "@2", "@3"), marker, 0) != NOT_FOUND;
}

static struct text find_end(struct jinja *jinja, const struct chat_template *template,
                            const quern_tokenizer *tokenizer) {
    struct probe probe = {.messages = ASK "," TURN("assistant", "@2") "," TURN("user", "@3"),
                          .wants_reply = true};
    struct text after = between(jinja, probe_render(jinja, template, &probe), "@2", "@3");
    after = text_strip(jinja, after, LEFT_SIDE, NULL);
    struct text marker = text_range(after, 0, leading_tag_size(tokenizer, text_slice(after)));
    const char *reasons =
        ASK ",{\"role\": \"assistant\", \"thinking\": \"@2\", \"content\": \"@3\"}";
    const char *calls = ASK "," CALLS("\"content\": \"@2\", ", CALL("3")) "," RESULT("3", "R");
    if (is_inside_turn(jinja, template, marker, reasons) ||
        (!(template->needs & NEEDS_NO_PREAMBLE) && is_inside_turn(jinja, template, marker, calls)))
        return text_of("");
    return marker;
}

static struct text find_generation_prompt(struct jinja *jinja,
                                          const struct chat_template *template) {
    struct text closed = probe_render(jinja, template, &(struct probe){.messages = ASK});
    struct text open =
        probe_render(jinja, template, &(struct probe){.messages = ASK, .wants_reply = true});
    /* Earlier text may hold the time, so the comparison starts at the user's words. */
    size_t at = text_find(jinja, open, text_of("@1"), 0);
    size_t other = text_find(jinja, closed, text_of("@1"), 0);
    if (at == NOT_FOUND || other == NOT_FOUND)
        return text_of("");
    size_t tag = NOT_FOUND;
    for (; at < open.size && other < closed.size && open.data[at] == closed.data[other]; other++) {
        if (open.data[at] == '<' || open.data[at] == '>')
            tag = open.data[at] == '<' ? at : NOT_FOUND;
        at++;
    }
    /* A template that otherwise writes EOS there may share the start of a tag with it. */
    return text_range(open, other < closed.size && tag != NOT_FOUND ? tag : at, open.size);
}

struct turn_marks chat_template_find_marks(struct jinja *jinja,
                                           const struct chat_template *template,
                                           const quern_tokenizer *tokenizer) {
    return (struct turn_marks){.end = text_terminated(jinja, find_end(jinja, template, tokenizer)),
                               .generation_prompt =
                                   text_terminated(jinja, find_generation_prompt(jinja, template))};
}
