/* From OpenAI's form of a conversation to the form that a template takes. */
#include "text/chat/template.h"

#include <xxhash.h>

struct adapter {
    struct jinja *jinja;
    unsigned needs;
    size_t number;       /* of the message, from 1 */
    struct list calls;   /* the latest */
    struct value turns;  /* the result so far */
    bool has_begun;      /* a turn that is not the system's has come */
    bool ends_with_fold; /* the last turn ends with what was not a user's */
};

_Noreturn static void refuse(const struct adapter *adapter, const char *fault) {
    jinja_fail(adapter->jinja, "message %zu %s", adapter->number, fault);
}

/* Templates build control tokens from roles, as in '<|' + role + '|>', so known ones are markup. */
static void set_role(struct jinja *jinja, struct value message, const char *role) {
    set_member(jinja, message, "role", text_value(text_as_markup(jinja, text_of(role))));
}

static struct value joined(struct jinja *jinja, struct value a, const char *gap, struct value b) {
    struct text left = value_str(jinja, a), right = value_str(jinja, b);
    if (left.size && right.size)
        left = text_join(jinja, left, text_of(gap));
    return text_value(text_join(jinja, left, right));
}

static void add_content(struct jinja *jinja, struct value message, const char *gap,
                        struct value more) {
    set_member(jinja, message, "content",
               joined(jinja, member(jinja, message, "content"), gap, more));
}

/* A copy without the keys whose value is null, nor `left_out`. */
static struct value pruned(struct jinja *jinja, struct value dict, const char *left_out) {
    struct value copy = container_new(jinja, VALUE_DICT);
    for (size_t i = 0; i < dict.list->count; i += 2) {
        struct value *pair = dict.list->items + i;
        if (value_is_given(pair[1]) && !(left_out && value_is_string(*pair, left_out)))
            list_extend(jinja, copy.list, (struct list){pair, .count = 2});
    }
    return copy;
}

/* One message */

static void adapt_role(const struct adapter *adapter, struct value message) {
    static const char *const known[] = {"system", "user", "assistant", "tool"};
    struct value role = member(adapter->jinja, message, "role");
    if (role.kind != VALUE_STRING)
        refuse(adapter, "has no role");
    if (value_is_string(role, "developer"))
        role = string_value("system");
    for (size_t i = 0; i < COUNT_OF(known); i++)
        if (value_is_string(role, known[i]))
            set_role(adapter->jinja, message, known[i]);
}

static struct value text_content(const struct adapter *adapter, struct value content) {
    struct jinja *jinja = adapter->jinja;
    if (!value_is_given(content))
        return string_value("");
    if (content.kind == VALUE_STRING)
        return content;
    if (content.kind != VALUE_LIST)
        refuse(adapter, "has content that is neither a string nor a list of parts");
    struct value all = string_value("");
    for (size_t i = 0; i < content.list->count; i++) {
        struct value part = content.list->items[i], type = member(jinja, part, "type");
        struct value text =
            member(jinja, part, value_is_string(type, "refusal") ? "refusal" : "text");
        if (text.kind != VALUE_STRING)
            jinja_fail(jinja, "message %zu has a part of type '%.*s', but only text is supported",
                       adapter->number, SHOWN(value_str(jinja, type)));
        all = joined(jinja, all, "\n", text);
    }
    return all;
}

static void set_reasoning(struct jinja *jinja, struct value message, struct value reasoning) {
    set_member(jinja, message, "reasoning_content", reasoning);
    set_member(jinja, message, "thinking", reasoning);
}

static void adapt_reasoning(const struct adapter *adapter, struct value message) {
    static const char *const keys[] = {"reasoning_content", "thinking", "reasoning"};
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        struct value reasoning = member(adapter->jinja, message, keys[i]);
        if (reasoning.kind == VALUE_STRING) {
            set_reasoning(adapter->jinja, message, reasoning);
            return;
        }
    }
}

static void adapt_id(const struct adapter *adapter, struct value owner, const char *key) {
    static const char alphabet[] = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
    enum { SIZE = 9, BASE = sizeof alphabet - 1 };
    struct jinja *jinja = adapter->jinja;
    struct text id = value_str(jinja, member(jinja, owner, key));
    if (!(adapter->needs & NEEDS_SHORT_IDS) ||
        (id.size == SIZE && strspn(text_terminated(jinja, id), alphabet) == SIZE))
        return;
    char *letters = jinja_alloc(jinja, SIZE + 1);
    uint64_t hash = XXH3_64bits(id.data, id.size);
    for (size_t i = 0; i < SIZE; i++, hash /= BASE)
        letters[i] = alphabet[hash % BASE];
    set_member(jinja, owner, key, string_value(letters));
}

/* A call that was cut short must still be good as history, so text that is no object is kept. */
static struct value adapt_arguments(const struct adapter *adapter, struct value given) {
    struct jinja *jinja = adapter->jinja;
    struct value object =
        given.kind == VALUE_STRING ? value_from_json(jinja, text_slice(given.text), NULL) : given;
    if (object.kind != VALUE_DICT) {
        object = container_new(jinja, VALUE_DICT);
        if (value_truth(given))
            set_member(jinja, object, "arguments", given);
    }
    if (!(adapter->needs & NEEDS_TEXT_ARGUMENTS))
        return object;
    return given.kind == VALUE_STRING && given.text.size
               ? given
               : text_value(value_to_json(jinja, object, NULL));
}

static struct value adapt_call(const struct adapter *adapter, struct value call) {
    struct jinja *jinja = adapter->jinja;
    struct value function = member(jinja, call, "function");
    if (member(jinja, function, "name").kind != VALUE_STRING)
        refuse(adapter, "has a tool call with no function name");
    call = pruned(jinja, call, NULL);
    function = pruned(jinja, function, NULL);
    set_member(jinja, function, "arguments",
               adapt_arguments(adapter, member(jinja, function, "arguments")));
    set_member(jinja, call, "type", string_value("function"));
    set_member(jinja, call, "function", function);
    adapt_id(adapter, call, "id");
    return call;
}

static bool answers(struct jinja *jinja, struct value result, struct value call) {
    return value_equals(jinja, member(jinja, result, "tool_call_id"), member(jinja, call, "id"));
}

static void adapt_result(const struct adapter *adapter, struct value result) {
    struct jinja *jinja = adapter->jinja;
    adapt_id(adapter, result, "tool_call_id");
    for (size_t i = 0; adapter->needs & NEEDS_NAMED_RESULTS && i < adapter->calls.count; i++) {
        struct value call = adapter->calls.items[i];
        if (answers(jinja, result, call))
            set_member(jinja, result, "name",
                       member(jinja, member(jinja, call, "function"), "name"));
    }
}

static struct value adapt_message(struct adapter *adapter, struct value given) {
    struct jinja *jinja = adapter->jinja;
    if (given.kind != VALUE_DICT)
        refuse(adapter, "is not an object");
    struct value calls = member(jinja, given, "tool_calls"),
                 content = member(jinja, given, "content");
    struct value message = pruned(jinja, given, value_truth(calls) ? NULL : "tool_calls");
    adapt_role(adapter, message);
    if (content.kind == VALUE_UNDEFINED && has_role(jinja, message, "user"))
        refuse(adapter, "has no content");
    adapt_reasoning(adapter, message);
    if (value_is_given(content) || !value_truth(calls))
        set_member(jinja, message, "content", text_content(adapter, content));
    if (has_role(jinja, message, "tool"))
        adapt_result(adapter, message);
    if (!value_truth(calls))
        return message;
    if (calls.kind != VALUE_LIST)
        refuse(adapter, "has tool_calls that are not a list");
    adapter->calls = (struct list){0};
    for (size_t i = 0; i < calls.list->count; i++)
        list_add(jinja, &adapter->calls, adapt_call(adapter, calls.list->items[i]));
    set_member(jinja, message, "tool_calls", container_of(jinja, VALUE_LIST, adapter->calls));
    return message;
}

/* Tools as plain text, in the form that Hermes made common */

static struct value tagged(struct jinja *jinja, const char *tag, struct text text) {
    struct writer *out = writer_new(jinja);
    write_format(out, "<%s>\n", tag);
    write_text(out, text);
    write_format(out, "\n</%s>", tag);
    return text_value(writer_text(out));
}

static struct value describe_tools(struct jinja *jinja, struct value tools) {
    struct value list = string_value("");
    for (size_t i = 0; i < tools.list->count; i++)
        list =
            joined(jinja, list, "\n", text_value(value_to_json(jinja, tools.list->items[i], NULL)));
    struct value text = joined(jinja, string_value("You can call these functions:"), "\n",
                               tagged(jinja, "tools", list.text));
    return joined(jinja, text, "\n\nWrite each call in this form:\n",
                  tagged(jinja, "tool_call", text_of("{\"name\": NAME, \"arguments\": OBJECT}")));
}

static struct value with_calls_as_text(struct jinja *jinja, struct value message) {
    struct list calls = value_items(jinja, member(jinja, message, "tool_calls"));
    for (size_t i = 0; i < calls.count; i++) {
        struct value function = member(jinja, calls.items[i], "function");
        struct value call = container_new(jinja, VALUE_DICT);
        set_member(jinja, call, "name", member(jinja, function, "name"));
        set_member(jinja, call, "arguments", member(jinja, function, "arguments"));
        add_content(jinja, message, "\n",
                    tagged(jinja, "tool_call", value_to_json(jinja, call, NULL)));
    }
    return pruned(jinja, message, "tool_calls");
}

/* Turns */

static struct value with_preamble(const struct adapter *adapter, struct value message) {
    struct jinja *jinja = adapter->jinja;
    struct value content = member(jinja, message, "content");
    struct value reasoning = member(jinja, message, "reasoning_content");
    bool moves = adapter->needs & NEEDS_ONE_PREAMBLE && value_truth(reasoning);
    if (moves)
        set_reasoning(jinja, message, joined(jinja, reasoning, "\n\n", content));
    if (moves || adapter->needs & NEEDS_NO_PREAMBLE)
        message = pruned(jinja, message, "content");
    if (adapter->needs & (NEEDS_NULL_CONTENT | NEEDS_EMPTY_CONTENT) &&
        !value_truth(member(jinja, message, "content")))
        set_member(jinja, message, "content",
                   adapter->needs & NEEDS_NULL_CONTENT ? NONE : string_value(""));
    return message;
}

static void add_turn(struct adapter *adapter, struct value message) {
    struct jinja *jinja = adapter->jinja;
    unsigned needs = adapter->needs;
    bool is_system = has_role(jinja, message, "system"), folds = false;
    if (value_truth(member(jinja, message, "tool_calls"))) {
        message = needs & NEEDS_CALLS_AS_TEXT ? with_calls_as_text(jinja, message)
                                              : with_preamble(adapter, message);
    } else if (needs & NEEDS_CALLS_AS_TEXT && needs & NEEDS_TOOLS_AS_TEXT &&
               has_role(jinja, message, "tool")) {
        set_member(jinja, message, "content",
                   tagged(jinja, "tool_response", member(jinja, message, "content").text));
        folds = true;
    } else if (is_system) {
        folds = needs & NEEDS_NO_SYSTEM || (needs & NEEDS_EARLY_SYSTEM && adapter->has_begun);
    }
    if (folds)
        set_role(jinja, message, "user");
    struct value last = value_item(jinja, adapter->turns, int_value(-1));
    bool joins = is_system && needs & NEEDS_ONE_SYSTEM && has_role(jinja, last, "system");
    /* Templates that alternate do not count a call and its result, and want an answer next. */
    if (has_role(jinja, message, "user"))
        joins = has_role(jinja, last, "user")
                    ? folds || adapter->ends_with_fold || needs & NEEDS_ALTERNATION
                    : needs & NEEDS_ALTERNATION && has_role(jinja, last, "tool");
    if (joins)
        add_content(jinja, last, "\n\n", member(jinja, message, "content"));
    else
        list_add(jinja, adapter->turns.list, message);
    adapter->has_begun |= !is_system;
    adapter->ends_with_fold = folds;
}

/* Adds a turn for each call of `rest[0]`, then the result that answers it, which leaves `rest`. */
static void add_calls_singly(struct adapter *adapter, struct value *rest, size_t count) {
    struct jinja *jinja = adapter->jinja;
    struct list calls = value_items(jinja, member(jinja, *rest, "tool_calls"));
    for (size_t i = 0; i < calls.count; i++) {
        struct value turn = i ? container_new(jinja, VALUE_DICT) : *rest;
        set_role(jinja, turn, "assistant");
        set_member(jinja, turn, "tool_calls",
                   container_of(jinja, VALUE_LIST, (struct list){calls.items + i, .count = 1}));
        add_turn(adapter, turn);
        for (size_t j = 1; j < count && !has_role(jinja, rest[j], "assistant"); j++) {
            if (has_role(jinja, rest[j], "tool") && answers(jinja, rest[j], calls.items[i])) {
                add_turn(adapter, rest[j]);
                rest[j] = NONE;
                break;
            }
        }
    }
}

static struct value as_parts(struct jinja *jinja, struct value text) {
    struct value part = container_new(jinja, VALUE_DICT);
    set_member(jinja, part, "type", string_value("text"));
    set_member(jinja, part, "text", text);
    return container_of(jinja, VALUE_LIST, (struct list){&part, .count = 1});
}

static struct list with_tools_as_text(struct jinja *jinja, struct list messages,
                                      struct value tools) {
    struct list all = {0};
    if (!has_role(jinja, *messages.items, "system")) {
        list_add(jinja, &all, container_new(jinja, VALUE_DICT));
        set_role(jinja, *all.items, "system");
    }
    list_extend(jinja, &all, messages);
    add_content(jinja, *all.items, "\n\n", describe_tools(jinja, tools));
    return all;
}

struct value chat_messages_adapt(struct jinja *jinja, const struct chat_input *input,
                                 unsigned needs) {
    if (input->messages.kind != VALUE_LIST || !input->messages.list->count)
        jinja_fail(jinja, "the messages must be a list of at least one");
    /* The list comes with a form for calls, and the earlier calls must not show another. */
    bool lists_tools = needs & NEEDS_TOOLS_AS_TEXT && value_truth(input->tools);
    if (lists_tools)
        needs = (needs | NEEDS_CALLS_AS_TEXT) & ~(unsigned)NEEDS_TEXT_ARGUMENTS;
    struct adapter adapter = {jinja, needs, .turns = container_new(jinja, VALUE_LIST)};
    struct list given = *input->messages.list, all = {0};
    do
        list_add(jinja, &all, adapt_message(&adapter, given.items[adapter.number++]));
    while (adapter.number < given.count);
    if (lists_tools)
        all = with_tools_as_text(jinja, all, input->tools);
    for (size_t i = 0; i < all.count; i++) {
        if (needs & NEEDS_ONE_CALL && value_truth(member(jinja, all.items[i], "tool_calls")))
            add_calls_singly(&adapter, all.items + i, all.count - i);
        else if (value_is_given(all.items[i]))
            add_turn(&adapter, all.items[i]);
    }
    for (size_t i = 0; needs & NEEDS_PARTS && i < adapter.turns.list->count; i++) {
        struct value turn = adapter.turns.list->items[i], content = member(jinja, turn, "content");
        if (value_is_given(content))
            set_member(jinja, turn, "content", as_parts(jinja, content));
    }
    return adapter.turns;
}

static struct value member_or(struct jinja *jinja, struct value dict, const char *key,
                              struct value otherwise) {
    if (dict.kind == VALUE_DICT && !value_is_given(member(jinja, dict, key)))
        set_member(jinja, dict, key, otherwise);
    return member(jinja, dict, key);
}

struct value chat_tools_complete(struct jinja *jinja, struct value tools) {
    if (!value_is_given(tools))
        return container_new(jinja, VALUE_LIST);
    for (size_t i = 0; i < tools.list->count; i++) {
        struct value function = member(jinja, tools.list->items[i], "function");
        member_or(jinja, function, "description", string_value(""));
        struct value schema =
            member_or(jinja, function, "parameters", container_new(jinja, VALUE_DICT));
        member_or(jinja, schema, "type", string_value("object"));
        member_or(jinja, schema, "required", container_new(jinja, VALUE_LIST));
        struct value all = member_or(jinja, schema, "properties", container_new(jinja, VALUE_DICT));
        for (size_t j = 1; all.kind == VALUE_DICT && j < all.list->count; j += 2)
            member_or(jinja, all.list->items[j], "description", string_value(""));
    }
    return tools;
}
