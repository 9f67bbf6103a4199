/* Many templates take all before a tag such as </think> for reasoning, and drop it. So a tag that a
 * reply only mentions is masked while the template runs: its > becomes a flagged ?. */
#include "base/c_locale.h"
#include "chat/template/history.h"

static const struct tag_pair {
    const char *open, *close;
} reasoning_tags[] = {{THINK, THINK_END},
                      {"<mm:think>", "</mm:think>"},
                      {"<seed:think>", "</seed:think>"},
                      {"<|channel>", "<channel|>"}};

/* A tag that ends a thought follows a line, a word or a sentence, with no space or quote. */
static bool ends_thought(struct text text, size_t at, size_t end) {
    char last = at ? text.data[at - 1] : '\n';
    return is_ascii_alphanumeric(last) || (last && strchr("\n.!?", last)) ||
           slice_ends_with(text_slice(text_range(text, 0, at)), slice_of("。")) ||
           (last != ' ' && end < text.size && text.data[end] == '\n');
}

/* The size of the reasoning that starts the text. The prompt may have opened it. */
static size_t inline_reasoning(struct jinja *jinja, struct text text, struct tag_pair tags,
                               bool has_own) {
    size_t at = text_find(jinja, text, text_of(tags.close), 0);
    size_t end = at == NOT_FOUND ? text.size : at + strlen(tags.close);
    if (slice_starts_with(text_slice(text_strip(jinja, text, LEFT_SIDE, NULL)),
                          slice_of(tags.open)))
        return end;
    bool is_reasoning = at != NOT_FOUND && !has_own && ends_thought(text, at, end) &&
                        text_find(jinja, text, text_of(tags.open), 0) > at;
    return is_reasoning ? end : 0;
}

static void mask(struct jinja *jinja, struct text_writer *copy, const char *tag, size_t at) {
    while ((at = text_find(jinja, writer_text(copy), text_of(tag), at)) != NOT_FOUND) {
        at += strlen(tag);
        copy->data[at - 1] = '?';
        copy->is_markup[at - 1] = FLAG_MASKED;
    }
}

void mask_mentioned_tags(struct jinja *jinja, struct value message) {
    struct value content = member(jinja, message, "content");
    if (!has_role(jinja, message, "assistant") || !value_truth(content) ||
        !memchr(content.text.data, '>', content.text.size))
        return;
    bool has_own = value_truth(member(jinja, message, "reasoning_content"));
    struct text_writer *copy = writer_new(jinja);
    write_text(copy, content.text);
    for (size_t i = 0; i < COUNT_OF(reasoning_tags); i++) {
        size_t start = inline_reasoning(jinja, content.text, reasoning_tags[i], has_own);
        mask(jinja, copy, reasoning_tags[i].open, start);
        mask(jinja, copy, reasoning_tags[i].close, start);
    }
    set_member(jinja, message, "content", text_value(writer_text(copy)));
}

struct text unmask_tags(struct jinja *jinja, struct text prompt) {
    if (!prompt.is_markup || !memchr(prompt.is_markup, FLAG_MASKED, prompt.size))
        return prompt;
    struct text_writer *copy = writer_new(jinja);
    write_text(copy, prompt);
    for (size_t i = 0; i < copy->size; i++) {
        if (copy->is_markup[i] == FLAG_MASKED) {
            copy->data[i] = '>';
            copy->is_markup[i] = false;
        }
    }
    return writer_text(copy);
}
