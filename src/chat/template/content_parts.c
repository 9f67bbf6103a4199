/* The parts of a message's content, as text. */
#include "chat/template/history.h"

struct attachments {
    bool sees;     /* the model does, though none of these */
    bool is_noted; /* one has become a note */
};

static bool is_one_of(struct value value, const char *const *words) {
    while (*words && !value_is_string(value, *words))
        words++;
    return *words;
}

/* What a part or a document's source holds, if no text can stand for it. */
static const char *unseen_kind(struct jinja *jinja, struct value part) {
    static const char *const files[] = {"file", "input_file", "file_url", "base64", "url", NULL};
    static const char *const media[][2] = {{"image", "an image"},
                                           {"screenshot", "an image"},
                                           {"audio", "a sound"},
                                           {"video", "a video"}};
    struct value type = member(jinja, part, "type");
    for (size_t i = 0; type.kind == VALUE_STRING && i < COUNT_OF(media); i++)
        if (text_find(jinja, type.text, text_of(media[i][0]), 0) != NOT_FOUND)
            return media[i][1];
    return is_one_of(type, files) ? "a file" : NULL;
}

static struct value unseen_note(struct jinja *jinja, struct value part, const char *kind,
                                bool sees) {
    struct value file = member(jinja, part, "file");
    struct value name = member(jinja, value_is_given(file) ? file : part, "filename");
    struct text_writer *note = writer_new(jinja);
    write_format(note, "[There is %s here", kind);
    if (name.kind == VALUE_STRING)
        write_format(note, ", %.*s", SHOWN(name.text));
    write_format(note, ", which you cannot see%s.]", sees ? "" : ": you read only text");
    return text_value(writer_text(note));
}

static struct value text_of_value(struct jinja *jinja, struct value value,
                                  struct attachments *unseen);

/* A search result, a document or a hosted tool's output, with a line for each field. */
static struct value text_of_fields(struct jinja *jinja, struct value part,
                                   struct attachments *unseen) {
    static const char *const bodies[] = {"text", "refusal", "data", "content", "output", NULL};
    static const char *const hidden[] = {
        "type",       "id",        "cache_control", "citations",         "annotations",
        "media_type", "signature", "logprobs",      "encrypted_content", "encrypted_stdout",
        NULL};
    struct value all = string_value("");
    for (size_t i = 0; i < part.list->count; i += 2) {
        struct value key = part.list->items[i], field = part.list->items[i + 1];
        if (is_one_of(key, hidden))
            continue;
        struct value text = text_of_value(jinja, field, unseen);
        if (text.text.size && !is_one_of(key, bodies) && field.kind != VALUE_DICT)
            text = joined(jinja, key, ": ", text);
        all = joined(jinja, all, "\n", text);
    }
    return all;
}

/* json_parse has bounded the depth. */
static struct value text_of_value(struct jinja *jinja, struct value value,
                                  struct attachments *unseen) {
    struct value text = member(jinja, value, "text");
    const char *kind = unseen_kind(jinja, value);
    if (kind) {
        unseen->is_noted = true;
        return unseen_note(jinja, value, kind, unseen->sees);
    }
    if (text.kind == VALUE_STRING && !value_is_given(member(jinja, value, "filename")))
        return text;
    if (value.kind == VALUE_DICT)
        return text_of_fields(jinja, value, unseen);
    if (value.kind != VALUE_LIST)
        return value.kind == VALUE_STRING ? value
               : value_is_given(value)    ? text_value(value_to_json(jinja, value, NULL))
                                          : string_value("");
    text = string_value("");
    for (size_t i = 0; i < value.list->count; i++)
        text = joined(jinja, text, "\n", text_of_value(jinja, value.list->items[i], unseen));
    return text;
}

struct content content_of_parts(struct jinja *jinja, struct list parts, bool sees) {
    static const char *const thoughts[] = {"thinking", "reasoning", "reasoning_text", NULL};
    struct content content = {.text = string_value(""), .reasoning = string_value("")};
    bool has_images = false, has_begun = false;
    for (size_t i = 0; i < parts.count; i++)
        has_images |= has_stand_in(parts.items[i]);
    for (size_t i = 0; i < parts.count; i++) {
        struct value part = parts.items[i], type = member(jinja, part, "type");
        if (value_is_string(type, "redacted_thinking"))
            continue;
        bool is_thought = is_one_of(type, thoughts);
        struct attachments unseen = {.sees = sees};
        struct value inner =
            is_thought ? member(jinja, part, text_terminated(jinja, type.text)) : NONE;
        struct value text = text_of_value(jinja, value_is_given(inner) ? inner : part, &unseen);
        if (is_thought)
            content.reasoning = joined(jinja, content.reasoning, "\n", text);
        else if (has_images && has_begun)
            content.text = joined_as_parts(jinja, content.text, text);
        else
            content.text = joined(jinja, content.text, "\n", text);
        has_begun |= !is_thought;
        if (unseen.is_noted)
            content.unseen = type;
    }
    return content;
}
