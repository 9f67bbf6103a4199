#include "chat/jinja/builtin.h"

#include <utf8proc.h>

static struct text text_argument(const struct invocation *call, size_t index, const char *name) {
    return value_text(call->jinja, call_argument(call, index, name));
}

/* How many times to split or replace. A negative count is no limit. */
static uint64_t count_argument(const struct invocation *call, size_t index, const char *name) {
    struct value count = call_argument(call, index, name);
    return value_is_given(count) ? (uint64_t)value_integer(call->jinja, count) : UINT64_MAX;
}

struct value string_strip(const struct invocation *call) {
    struct value chars = call_argument(call, 0, "chars");
    struct text set = value_is_given(chars) ? value_text(call->jinja, chars) : text_of("");
    return text_value(text_strip(call->jinja, value_str(call->jinja, call->self),
                                 (enum sides)call->variant, value_is_given(chars) ? &set : NULL));
}

struct value string_in_case(const struct invocation *call) {
    return text_value(text_in_case(call->jinja, value_str(call->jinja, call->self),
                                   (enum letter_case)call->variant));
}

struct value string_replace(const struct invocation *call) {
    struct jinja *jinja = call->jinja;
    struct text text = value_str(jinja, call->self);
    struct text old = value_str(jinja, call_argument(call, 0, "old"));
    struct text new = value_str(jinja, call_argument(call, 1, "new"));
    struct text_writer *out = writer_new(jinja);
    size_t done = 0, from = 0;
    for (uint64_t left = count_argument(call, 2, "count"); left && from <= text.size; left--) {
        size_t at = text_find(jinja, text, old, from);
        if (at == NOT_FOUND)
            break;
        write_text(out, text_range(text, done, at));
        write_text(out, new);
        from = done = at + old.size;
        if (!old.size)
            from += at < text.size ? text_character(text, at).size : 1;
    }
    write_text(out, text_range(text, done, text.size));
    return text_value(writer_text(out));
}

struct value string_is_all(const struct invocation *call) {
    struct text text = value_str(call->jinja, call->self);
    bool any = false;
    jinja_spend(call->jinja, text.size);
    for (size_t at = 0; at < text.size; at += text_character(text, at).size) {
        struct character character = text_character(text, at);
        utf8proc_category_t category = utf8proc_category(character.code);
        bool is_digit = category == UTF8PROC_CATEGORY_ND;
        bool is_letter = category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_LO;
        const bool fits[] = {category == UTF8PROC_CATEGORY_LL,
                             category == UTF8PROC_CATEGORY_LU,
                             is_python_space(character),
                             is_digit,
                             is_letter,
                             is_digit || is_letter};
        /* A test of case passes over what has none. */
        if (!fits[call->variant] &&
            (call->variant > ALL_UPPER || fits[ALL_LOWER] || fits[ALL_UPPER]))
            return bool_value(false);
        any |= fits[call->variant];
    }
    return bool_value(any);
}

static size_t find_from(struct jinja *jinja, struct text text, struct text part, enum sides side) {
    return side == LEFT_SIDE ? text_find(jinja, text, part, 0) : text_find_last(jinja, text, part);
}

static size_t find_space(struct jinja *jinja, struct text text, enum sides side) {
    for (size_t done = 0; done < text.size;) {
        struct character next = side == LEFT_SIDE
                                    ? text_character(text, done)
                                    : character_before(text_slice(text), text.size - done);
        jinja_spend(jinja, 1);
        if (is_python_space(next))
            return side == LEFT_SIDE ? done : text.size - done;
        done += next.size;
    }
    return NOT_FOUND;
}

static struct value split(const struct invocation *call) {
    struct jinja *jinja = call->jinja;
    enum sides side = (enum sides)call->variant;
    bool at_spaces = !value_is_given(call_argument(call, 0, "sep"));
    struct text rest = call->self.text,
                gap = at_spaces ? text_of("") : text_argument(call, 0, "sep");
    if (!at_spaces && !gap.size)
        jinja_fail(jinja, "cannot split at an empty string");
    struct value parts = container_new(jinja, VALUE_LIST);
    for (uint64_t left = count_argument(call, 1, "maxsplit");; left--) {
        if (at_spaces)
            rest = text_strip(jinja, rest, side, NULL);
        size_t at = at_spaces ? find_space(jinja, rest, side) : find_from(jinja, rest, gap, side);
        if (!left || at == NOT_FOUND)
            break;
        struct text before = text_range(rest, 0, at);
        struct text after = text_range(rest, at + gap.size, rest.size);
        list_add(jinja, parts.list, text_value(side == LEFT_SIDE ? before : after));
        rest = side == LEFT_SIDE ? after : before;
    }
    if (rest.size || !at_spaces)
        list_add(jinja, parts.list, text_value(rest));
    return side == LEFT_SIDE ? parts : value_slice(jinja, parts, NONE, NONE, int_value(-1));
}

static bool ends_line(int32_t code) {
    return (code >= '\n' && code <= '\r') || (code >= 0x1c && code <= 0x1e) || code == 0x85 ||
           code == 0x2028 || code == 0x2029;
}

static struct value split_lines(const struct invocation *call) {
    struct text text = call->self.text;
    bool keeps_ends = value_truth(call_argument(call, 0, "keepends"));
    struct value lines = container_new(call->jinja, VALUE_LIST);
    jinja_spend(call->jinja, text.size);
    for (size_t start = 0, at = 0, end; at < text.size; at = end) {
        struct character next = text_character(text, at);
        end = at + next.size;
        end += next.code == '\r' && end < text.size && text.data[end] == '\n';
        if (ends_line(next.code) || end == text.size) {
            size_t stop = keeps_ends || !ends_line(next.code) ? end : at;
            list_add(call->jinja, lines.list, text_value(text_range(text, start, stop)));
            start = end;
        }
    }
    return lines;
}

static struct value partition(const struct invocation *call) {
    struct text text = call->self.text, gap = text_argument(call, 0, "sep");
    size_t at = find_from(call->jinja, text, gap, (enum sides)call->variant), end = at + gap.size;
    if (at == NOT_FOUND)
        at = end = call->variant == LEFT_SIDE ? text.size : 0;
    struct value parts[] = {text_value(text_range(text, 0, at)),
                            text_value(text_range(text, at, end)),
                            text_value(text_range(text, end, text.size))};
    return container_of(call->jinja, VALUE_TUPLE, list_of(parts, 3));
}

/* The part that the second and third arguments, as in a slice, choose to search. */
static struct text searched(const struct invocation *call) {
    if (call->positional.count < 2)
        return call->self.text;
    const struct value *bounds = call->positional.items + 1;
    return value_slice(call->jinja, call->self, bounds[0],
                       call->positional.count > 2 ? bounds[1] : NONE, NONE)
        .text;
}

static bool has_affix(struct jinja *jinja, struct text text, struct value affix, int side) {
    size_t size = value_text(jinja, affix).size, start = side == LEFT_SIDE ? 0 : text.size - size;
    return size <= text.size &&
           value_equals(jinja, text_value(text_range(text, start, start + size)), affix);
}

static struct value starts_or_ends_with(const struct invocation *call) {
    struct value affix = call_argument(call, 0, "prefix");
    struct list all = affix.kind == VALUE_TUPLE ? *affix.list : list_of(&affix, 1);
    for (size_t i = 0; i < all.count; i++)
        if (has_affix(call->jinja, searched(call), all.items[i], call->variant))
            return bool_value(!text_is_opaque(call->jinja, call->self.text));
    return bool_value(false);
}

static struct value remove_affix(const struct invocation *call) {
    struct text text = call->self.text;
    struct value affix = call_argument(call, 0, "prefix");
    size_t size = has_affix(call->jinja, text, affix, call->variant) ? affix.text.size : 0;
    return text_value(call->variant == LEFT_SIDE ? text_range(text, size, text.size)
                                                 : text_range(text, 0, text.size - size));
}

enum { MUST_FIND = 4 };

static struct value find(const struct invocation *call) {
    struct text whole = call->self.text, text = searched(call);
    size_t at = find_from(call->jinja, text, text_argument(call, 0, "sub"),
                          (enum sides)(call->variant & BOTH_SIDES));
    if (at == NOT_FOUND && call->variant & MUST_FIND)
        jinja_fail(call->jinja, "the substring is not found");
    if (at == NOT_FOUND)
        return int_value(-1);
    at += text.size ? (size_t)(text.data - whole.data) : 0;
    return int_value((int64_t)text_length(call->jinja, text_range(whole, 0, at)));
}

static struct value count(const struct invocation *call) {
    struct text text = searched(call), part = text_argument(call, 0, "sub");
    if (!part.size)
        return int_value((int64_t)text_length(call->jinja, text) + 1);
    int64_t found = 0;
    for (size_t at = 0; (at = text_find(call->jinja, text, part, at)) != NOT_FOUND; at += part.size)
        found++;
    return int_value(found);
}

static struct value join(const struct invocation *call) {
    struct list items = value_items(call->jinja, call_argument(call, 0, "iterable"));
    struct text_writer *out = writer_new(call->jinja);
    for (size_t i = 0; i < items.count; i++) {
        write_text(out, i ? call->self.text : text_of(""));
        write_text(out, value_text(call->jinja, items.items[i]));
    }
    return text_value(writer_text(out));
}

const struct builtin string_methods[] = {{"capitalize", string_in_case, CAPITALIZED},
                                         {"count", count, 0},
                                         {"endswith", starts_or_ends_with, RIGHT_SIDE},
                                         {"find", find, LEFT_SIDE},
                                         {"format", string_format, 0},
                                         {"index", find, LEFT_SIDE | MUST_FIND},
                                         {"isalnum", string_is_all, ALL_ALPHANUMERIC},
                                         {"isalpha", string_is_all, ALL_LETTERS},
                                         {"isdigit", string_is_all, ALL_DIGITS},
                                         {"islower", string_is_all, ALL_LOWER},
                                         {"isspace", string_is_all, ALL_SPACE},
                                         {"isupper", string_is_all, ALL_UPPER},
                                         {"join", join, 0},
                                         {"lower", string_in_case, LOWER_CASE},
                                         {"lstrip", string_strip, LEFT_SIDE},
                                         {"partition", partition, LEFT_SIDE},
                                         {"removeprefix", remove_affix, LEFT_SIDE},
                                         {"removesuffix", remove_affix, RIGHT_SIDE},
                                         {"replace", string_replace, 0},
                                         {"rfind", find, RIGHT_SIDE},
                                         {"rindex", find, RIGHT_SIDE | MUST_FIND},
                                         {"rpartition", partition, RIGHT_SIDE},
                                         {"rsplit", split, RIGHT_SIDE},
                                         {"rstrip", string_strip, RIGHT_SIDE},
                                         {"split", split, LEFT_SIDE},
                                         {"splitlines", split_lines, 0},
                                         {"startswith", starts_or_ends_with, LEFT_SIDE},
                                         {"strip", string_strip, BOTH_SIDES},
                                         {"title", string_in_case, TITLE_CASE},
                                         {"upper", string_in_case, UPPER_CASE},
                                         {0}};
