/* The steps that rewrite text: all those of a normalizer, and some of a pre-tokenizer. */
#include "tokenizer/stages.h"

struct replacer {
    const struct text_step *step;
    struct buffer *out;
    size_t room; /* it stops writing once it is past this */
    quern_error *error;
};

static bool replace_segment(void *user, struct slice segment, enum segment_kind kind) {
    struct replacer *replacer = user;
    const struct text_step *step = replacer->step;
    bool is_match = kind == SEGMENT_MATCH, stays = !is_match || step->surround;
    if (replacer->out->size > replacer->room)
        return true;
    return (!is_match || buffer_append_string(replacer->out, step->text, replacer->error)) &&
           (!stays || buffer_append(replacer->out, segment.data, segment.size, replacer->error)) &&
           (!(is_match && stays) ||
            buffer_append_string(replacer->out, step->text, replacer->error));
}

static bool prepend(const struct text_step *step, struct fragment fragment, struct buffer *out,
                    quern_error *error) {
    bool skip = (step->if_missing && slice_starts_with(fragment.text, slice_of(step->text))) ||
                (step->if_first && !fragment.is_first);
    return (skip || buffer_append_string(out, step->text, error)) &&
           buffer_append(out, fragment.text.data, fragment.text.size, error);
}

/* Not a pattern, for which every byte that is not UTF-8 would be an end of the text. */
static bool trim_spaces(struct slice text, struct buffer *out, quern_error *error) {
    if (!buffer_append(out, text.data, text.size, error))
        return false;
    struct slice kept = {.data = out->data}, mark = slice_of(SPACE_MARK);
    for (size_t i = 0; i < text.size; i++)
        if (text.data[i] != ' ' || (kept.size && kept.data[kept.size - 1] != ' '))
            out->data[kept.size++] = text.data[i];
    while (slice_ends_with(kept, slice_of(" ")) || slice_ends_with(kept, mark))
        kept.size -= kept.data[kept.size - 1] == ' ' ? 1 : mark.size;
    out->size = kept.size;
    return true;
}

bool rewrite_fragment(struct encoder *encoder, size_t index, struct fragment *fragment) {
    const struct text_step *step = &encoder->tokenizer->spec.steps[index];
    struct buffer *out = &encoder->rewritten[index];
    out->size = 0;
    bool ok;
    if (step->kind == STEP_NORMAL_FORM)
        ok = unicode_normalize(fragment->text, step->text, out, encoder->error);
    else if (step->kind == STEP_LOWER_CASE)
        ok = unicode_lower_case(fragment->text, out, encoder->error);
    else if (step->kind == STEP_CHARSMAP)
        ok = charsmap_apply(&encoder->tokenizer->charsmap, fragment->text, step->by_cluster,
                            encoder->room, out, encoder->error);
    else if (step->kind == STEP_TRIM_SPACES)
        ok = trim_spaces(fragment->text, out, encoder->error);
    else if (step->kind == STEP_PREPEND)
        ok = prepend(step, *fragment, out, encoder->error);
    else if (step->kind == STEP_REPLACE)
        ok = pattern_scan(
            encoder->tokenizer->patterns[index], &encoder->matcher, fragment->text, replace_segment,
            &(struct replacer){step, out, encoder->room, encoder->error}, encoder->error);
    else
        ok = byte_alphabet_encode(fragment->text, out, encoder->error);
    if (out->size > encoder->room)
        return FAIL(encoder->error,
                    "the tokenizer's rules make the text more than %d times as long",
                    REWRITTEN_PER_BYTE);
    encoder->room -= out->size;
    fragment->text = slice_of_buffer(out);
    return ok;
}

bool normalize_fragment(struct encoder *encoder, struct fragment *fragment) {
    for (size_t i = 0; i < encoder->tokenizer->spec.normalizer_count && fragment->text.size; i++)
        if (!rewrite_fragment(encoder, i, fragment))
            return false;
    return true;
}
