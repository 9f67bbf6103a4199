#include "chat/template/images.h"

#include <inttypes.h>

struct image_numbering {
    struct jinja *jinja;
    size_t count, next;
    bool *has_part;
};

static struct value stand_in(struct image_numbering *images, struct value part) {
    struct jinja *jinja = images->jinja;
    struct value given = member(jinja, part, "index");
    if (value_is_given(given) && given.kind != VALUE_INT)
        jinja_fail(jinja, "an image's index must be a whole number");
    int64_t index = value_is_given(given) ? given.integer : (int64_t)images->next;
    if (index < 0 || (uint64_t)index >= images->count)
        jinja_fail(jinja, "a message asks for image %" PRId64 ", but the indices go from 0 to %zu",
                   index, images->count - 1);
    if (images->has_part[index])
        jinja_fail(jinja, "image %" PRId64 " has two parts: give it twice to show it twice", index);
    images->has_part[index] = true;
    images->next = (size_t)index + 1;
    struct text_writer *out = writer_new(jinja);
    write_format(out, "(%" PRId64 ")", index);
    memset(out->is_markup, FLAG_IMAGE, out->size);
    return text_value(writer_text(out));
}

/* json_parse has bounded the depth. */
static void replace_parts(struct image_numbering *images, struct value *value) {
    if (value_is_string(member(images->jinja, *value, "type"), "image"))
        *value = stand_in(images, *value);
    else if (value->kind == VALUE_LIST || value->kind == VALUE_DICT)
        for (size_t i = 0; i < value->list->count; i++)
            replace_parts(images, &value->list->items[i]);
}

void images_stand_in(struct jinja *jinja, struct value messages, size_t count) {
    struct image_numbering images = {
        .jinja = jinja, .count = count, .has_part = jinja_alloc(jinja, count)};
    for (size_t i = 0; messages.kind == VALUE_LIST && i < messages.list->count; i++) {
        struct value content = member(jinja, messages.list->items[i], "content");
        if (content.kind == VALUE_LIST)
            replace_parts(&images, &content);
    }
    for (size_t i = 0; i < count; i++)
        if (!images.has_part[i])
            jinja_fail(jinja, "no message has a part for image %zu", i);
}

/* The offset of the first byte with that flag at or after `from`, or else the text's size. */
static size_t find_flag(struct text text, size_t from, int flag) {
    const char *found =
        text.is_markup ? memchr(text.is_markup + from, flag, text.size - from) : NULL;
    return found ? (size_t)(found - text.is_markup) : text.size;
}

bool has_stand_in(struct value text) {
    return text.kind == VALUE_STRING && find_flag(text.text, 0, FLAG_IMAGE) < text.text.size;
}

static struct image_slot read_stand_in(struct jinja *jinja, struct text text, size_t start) {
    struct image_slot slot = {.start = start, .end = start + 1};
    for (; text.data[start] == '(' && slot.end < text.size; slot.end++) {
        char next = text.data[slot.end];
        if (text.is_markup[slot.end] != FLAG_IMAGE || next == '(')
            break;
        if (next == ')')
            return (struct image_slot){.start = start, .end = slot.end + 1, .image = slot.image};
        slot.image = 10 * slot.image + (size_t)(next - '0');
    }
    jinja_fail(jinja, "the chat template cuts or rewrites a message where it has an image");
}

static bool is_own_marker(struct text text, size_t at, const char *marker) {
    for (; *marker; marker++, at++)
        if (at == text.size || text.data[at] != *marker || text.is_markup[at] != true)
            return false;
    return true;
}

struct image_slot find_image(struct jinja *jinja, struct text text, size_t from,
                             const char *marker) {
    for (size_t at = from; text.is_markup && at < text.size; at++) {
        if (text.is_markup[at] == FLAG_IMAGE)
            return read_stand_in(jinja, text, at);
        if (marker && is_own_marker(text, at, marker))
            return (struct image_slot){.start = at, .end = at + strlen(marker), .image = ANY_IMAGE};
    }
    return (struct image_slot){.start = text.size, .end = text.size};
}

/* Parts */

struct value joined_as_parts(struct jinja *jinja, struct value a, struct value b) {
    static const char flag = FLAG_GAP;
    struct text gap = {.data = "\n", .is_markup = &flag, .size = 1};
    return text_value(text_join(jinja, text_join(jinja, a.text, gap), b.text));
}

/* The text of the part that starts at *at, which then moves past it and its gap. */
static struct text next_part(struct text content, size_t *at) {
    size_t start = *at;
    *at = find_flag(content, start, FLAG_GAP) + 1;
    return text_range(content, start, *at - 1);
}

void add_image_parts(struct jinja *jinja, struct value parts, struct text content) {
    for (size_t at = 0; at <= content.size;) {
        struct text part = next_part(content, &at);
        size_t done = 0;
        do { /* since joined messages and nested parts have images in the midst of text */
            struct image_slot slot = find_image(jinja, part, done, NULL);
            if (slot.start > done || !part.size)
                add_part(jinja, parts, "text", text_value(text_range(part, done, slot.start)));
            if (slot.start < part.size)
                add_part(jinja, parts, "image", UNDEFINED);
            done = slot.end;
        } while (done < part.size);
    }
}

struct value with_images_inline(struct jinja *jinja, struct text content) {
    struct text_writer *out = writer_new(jinja);
    for (size_t at = 0; at <= content.size;) {
        struct text part = next_part(content, &at);
        bool follows_text = out->size && out->is_markup[out->size - 1] != FLAG_IMAGE;
        if (follows_text && find_flag(part, 0, FLAG_IMAGE) > 0)
            write_string(out, "\n");
        write_text(out, part);
    }
    return text_value(writer_text(out));
}

unsigned role_bit(struct jinja *jinja, struct value message) {
    return has_role(jinja, message, "system")      ? ROLE_BIT_SYSTEM
           : has_role(jinja, message, "user")      ? ROLE_BIT_USER
           : has_role(jinja, message, "assistant") ? ROLE_BIT_ASSISTANT
           : has_role(jinja, message, "tool")      ? ROLE_BIT_TOOL
                                                   : 0;
}
