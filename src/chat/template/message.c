#include "chat/template/message.h"

struct value set_default(struct jinja *jinja, struct value dict, const char *key,
                         struct value value) {
    if (dict.kind == VALUE_DICT && !value_is_given(member(jinja, dict, key)))
        set_member(jinja, dict, key, value);
    return member(jinja, dict, key);
}

struct value take_member(struct jinja *jinja, struct value dict, const char *key) {
    struct value *found = dict_find(jinja, dict.list, string_value(key));
    if (!found)
        return UNDEFINED;
    struct value taken = *found, *end = dict.list->items + dict.list->count;
    memmove(found - 1, found + 1, (size_t)(end - found - 1) * sizeof *found);
    dict.list->count -= 2;
    return taken;
}

struct value joined(struct jinja *jinja, struct value a, const char *gap, struct value b) {
    struct text left = value_str(jinja, a), right = value_str(jinja, b);
    if (!left.size || !right.size)
        return text_value(left.size ? left : right);
    return text_value(text_join(jinja, text_join(jinja, left, text_of(gap)), right));
}

struct value message_new(struct jinja *jinja, const char *role, struct value content) {
    struct value message = container_new(jinja, VALUE_DICT);
    set_role(jinja, message, role);
    if (value_is_given(content))
        set_member(jinja, message, "content", content);
    return message;
}

/* Templates build control tokens from roles, as in '<|' + role + '|>', so these are markup. */
void set_role(struct jinja *jinja, struct value message, const char *role) {
    set_member(jinja, message, "role", text_value(text_as_markup(jinja, text_of(role))));
}

void add_content(struct jinja *jinja, struct value message, const char *gap, struct value more) {
    set_member(jinja, message, "content",
               joined(jinja, member(jinja, message, "content"), gap, more));
}

void add_part(struct jinja *jinja, struct value parts, const char *type, struct value text) {
    struct value part = container_new(jinja, VALUE_DICT);
    set_member(jinja, part, "type", string_value(type));
    if (value_is_given(text))
        set_member(jinja, part, type, text);
    list_add(jinja, parts.list, part);
}

void set_reasoning(struct jinja *jinja, struct value message, struct value reasoning) {
    set_member(jinja, message, "reasoning_content", reasoning);
    set_member(jinja, message, "thinking", reasoning);
    set_member(jinja, message, "reasoning", reasoning);
}

void merge_messages(struct jinja *jinja, struct value message, struct value later) {
    struct value content = member(jinja, later, "content");
    struct value reasoning = member(jinja, later, "reasoning_content");
    if (value_truth(content))
        add_content(jinja, message, "\n\n", content);
    if (value_truth(reasoning))
        set_reasoning(jinja, message,
                      joined(jinja, member(jinja, message, "thinking"), "\n\n", reasoning));
    if (calls_of(jinja, later).count)
        list_extend(
            jinja, set_default(jinja, message, "tool_calls", container_new(jinja, VALUE_LIST)).list,
            calls_of(jinja, later));
}

const char *standard_role(struct jinja *jinja, struct value message) {
    static const char *const roles[] = {"system", "user", "assistant", "tool"};
    for (size_t i = 0; i < COUNT_OF(roles); i++)
        if (has_role(jinja, message, roles[i]))
            return roles[i];
    return NULL;
}
