/* Checks OpenAI's messages, and gives each thing in them one spelling. */
#include "chat/template/history.h"

struct history_reader {
    struct jinja *jinja;
    struct sight sight;
    size_t number;       /* of the message, from 1 */
    bool has_tool_use;   /* so far */
    struct value unseen; /* the type of a part of this message that is not text */
};

_Noreturn static void refuse(const struct history_reader *reader, const char *fault) {
    jinja_fail(reader->jinja, "message %zu %s", reader->number, fault);
}

/* A copy without the keys whose value is null. */
static struct value without_nulls(struct jinja *jinja, struct value dict) {
    struct value copy = container_new(jinja, VALUE_DICT);
    for (size_t i = 0; dict.kind == VALUE_DICT && i < dict.list->count; i += 2)
        if (value_is_given(dict.list->items[i + 1]))
            list_extend(jinja, copy.list, list_of(dict.list->items + i, 2));
    return copy;
}

static void read_role(const struct history_reader *reader, struct value message) {
    struct jinja *jinja = reader->jinja;
    struct value given = member(jinja, message, "role");
    if (given.kind != VALUE_STRING || !given.text.size)
        refuse(reader, "has no role");
    const char *role = has_role(jinja, message, "developer")  ? "system"
                       : has_role(jinja, message, "function") ? "tool"
                                                              : standard_role(jinja, message);
    if (role)
        set_role(jinja, message, role);
}

/* A custom tool is a function whose one argument is its free text. */
static struct value function_of_custom(struct jinja *jinja, struct value custom) {
    struct value function = without_nulls(jinja, custom);
    struct value arguments = container_new(jinja, VALUE_DICT);
    set_default(jinja, function, "input", string_value(""));
    set_member(jinja, arguments, "input", take_member(jinja, function, "input"));
    set_member(jinja, function, "arguments", arguments);
    return function;
}

static struct value read_call(const struct history_reader *reader, struct value given) {
    struct jinja *jinja = reader->jinja;
    struct value call = without_nulls(jinja, given), custom = take_member(jinja, call, "custom");
    struct value function = value_is_given(custom)
                                ? function_of_custom(jinja, custom)
                                : without_nulls(jinja, member(jinja, call, "function"));
    if (member(jinja, function, "name").kind != VALUE_STRING)
        refuse(reader, "has a tool call with no function name");
    set_member(jinja, call, "type", string_value("function"));
    set_member(jinja, call, "function", function);
    return call;
}

static void read_calls(const struct history_reader *reader, struct value message) {
    struct jinja *jinja = reader->jinja;
    struct value given = member(jinja, message, "tool_calls");
    struct value legacy = take_member(jinja, message, "function_call");
    struct value calls = container_new(jinja, VALUE_LIST);
    if (value_truth(given) && given.kind != VALUE_LIST)
        refuse(reader, "has tool_calls that are not a list");
    for (size_t i = 0; value_truth(given) && i < given.list->count; i++)
        list_add(jinja, calls.list, read_call(reader, given.list->items[i]));
    if (value_truth(legacy)) {
        struct value call = container_new(jinja, VALUE_DICT);
        set_member(jinja, call, "function", legacy);
        list_add(jinja, calls.list, read_call(reader, call));
    }
    if (!calls.list->count)
        take_member(jinja, message, "tool_calls");
    else if (has_role(jinja, message, "assistant"))
        set_member(jinja, message, "tool_calls", calls);
    else
        refuse(reader, "has tool calls, but is not the assistant's");
}

static void read_reasoning(struct jinja *jinja, struct value message) {
    static const char *const keys[] = {"reasoning_content", "thinking", "reasoning"};
    struct value reasoning = UNDEFINED;
    for (size_t i = 0; i < COUNT_OF(keys) && !value_truth(reasoning); i++)
        if (member(jinja, message, keys[i]).kind == VALUE_STRING)
            reasoning = member(jinja, message, keys[i]);
    if (value_is_given(reasoning))
        set_reasoning(jinja, message, reasoning);
    for (size_t i = 0; !value_is_given(reasoning) && i < COUNT_OF(keys); i++)
        take_member(jinja, message, keys[i]);
}

static void read_parts(struct history_reader *reader, struct value message, struct list parts) {
    struct jinja *jinja = reader->jinja;
    for (size_t i = 0; i < parts.count; i++)
        if (parts.items[i].kind != VALUE_DICT && parts.items[i].kind != VALUE_STRING)
            refuse(reader, "has a part that is not an object");
    struct content content = content_of_parts(jinja, parts, reader->sight.sees);
    struct value reasoning = member(jinja, message, "reasoning_content");
    if (!has_role(jinja, message, "assistant"))
        content.text = joined(jinja, content.reasoning, "\n", content.text);
    else if (value_truth(content.reasoning) && !value_equals(jinja, reasoning, content.reasoning))
        set_reasoning(jinja, message, joined(jinja, reasoning, "\n", content.reasoning));
    set_member(jinja, message, "content", content.text);
    reader->unseen = content.unseen;
}

static void read_content(struct history_reader *reader, struct value message) {
    struct jinja *jinja = reader->jinja;
    struct value content = member(jinja, message, "content");
    if (content.kind == VALUE_LIST)
        read_parts(reader, message, *content.list);
    else if (value_is_given(content) && content.kind != VALUE_STRING)
        refuse(reader, "has content that is neither a string nor a list of parts");
    struct value refusal = take_member(jinja, message, "refusal");
    if (value_truth(refusal))
        add_content(jinja, message, "\n", refusal);
    if (value_truth(take_member(jinja, message, "audio")))
        add_content(jinja, message, "\n", string_value("[This reply was spoken.]"));
    if (!calls_of(jinja, message).count)
        set_default(jinja, message, "content", string_value(""));
}

static struct value read_message(struct history_reader *reader, struct value given) {
    struct jinja *jinja = reader->jinja;
    if (given.kind != VALUE_DICT)
        refuse(reader, "is not an object");
    struct value message = without_nulls(jinja, given);
    read_role(reader, message);
    if (member(jinja, given, "content").kind == VALUE_UNDEFINED && has_role(jinja, message, "user"))
        refuse(reader, "has no content");
    if (!value_truth(member(jinja, message, "name")))
        take_member(jinja, message, "name");
    reader->unseen = UNDEFINED;
    read_calls(reader, message);
    read_reasoning(jinja, message);
    read_content(reader, message);
    take_member(jinja, message, SHOWS_NAME);
    reader->has_tool_use |= calls_of(jinja, message).count || has_role(jinja, message, "tool");
    return message;
}

/* Undefined for a turn that has no speaker to show, and "" if the name says no more than the role.
 */
static struct value speaker_of(struct jinja *jinja, struct list messages, size_t at) {
    struct value message = messages.items[at], name = member(jinja, message, "name");
    bool may_be_prefill = at + 1 == messages.count && has_role(jinja, message, "assistant");
    if (may_be_prefill || has_role(jinja, message, "tool") ||
        !value_truth(member(jinja, message, "content")))
        return UNDEFINED;
    bool is_role = value_equals(jinja, name, member(jinja, message, "role"));
    return value_is_given(name) && !is_role ? name : string_value("");
}

static const char *role_group(struct jinja *jinja, struct value message) {
    const char *role = standard_role(jinja, message);
    return role ? role : "other";
}

/* A name matters only where a role has several speakers. */
static void mark_telling_names(struct jinja *jinja, struct list messages) {
    struct value first = container_new(jinja, VALUE_DICT), mixed = container_new(jinja, VALUE_DICT);
    for (size_t i = 0; i < messages.count; i++) {
        struct value speaker = speaker_of(jinja, messages, i);
        const char *role = role_group(jinja, messages.items[i]);
        if (value_is_given(speaker) &&
            !value_equals(jinja, speaker, set_default(jinja, first, role, speaker)))
            set_member(jinja, mixed, role, bool_value(true));
    }
    struct value speaking = UNDEFINED; /* in the assistant's present go */
    for (size_t i = 0; i < messages.count; i++) {
        struct value message = messages.items[i], speaker = speaker_of(jinja, messages, i);
        if (!value_is_given(speaker))
            continue;
        bool is_assistant = has_role(jinja, message, "assistant");
        if (value_truth(speaker) && value_truth(member(jinja, mixed, role_group(jinja, message))) &&
            !(is_assistant && value_equals(jinja, speaker, speaking)))
            set_member(jinja, message, SHOWS_NAME, bool_value(true));
        speaking = is_assistant ? speaker : UNDEFINED;
    }
}

_Noreturn static void refuse_unseen(struct jinja *jinja, struct text type, struct sight sight) {
    bool is_image = !sight.sees && text_find(jinja, type, text_of("image"), 0) != NOT_FOUND;
    const char *cause = is_image ? sight.blindness : NULL;
    jinja_fail(jinja,
               "the last message has a part of type '%.*s', but %s: send it without that part%s%s",
               SHOWN(type),
               is_image ? "only text is supported" : "sounds, videos and files are not supported",
               cause ? "; " : "", cause ? cause : "");
}

struct value history_read(struct jinja *jinja, struct value messages, struct sight sight) {
    if (messages.kind != VALUE_LIST || !messages.list->count)
        jinja_fail(jinja, "the messages must be a list of at least one");
    struct history_reader reader = {.jinja = jinja, .sight = sight};
    struct value history = container_new(jinja, VALUE_LIST), last;
    do {
        last = read_message(&reader, messages.list->items[reader.number++]);
        list_add(jinja, history.list, last);
    } while (reader.number < messages.list->count);
    /* A person can send the newest message again without the image. An agent cannot, and it passes
     * a tool's screenshot as the user's. */
    if (value_is_given(reader.unseen) && has_role(jinja, last, "user") && !reader.has_tool_use)
        refuse_unseen(jinja, value_str(jinja, reader.unseen), sight);
    mark_telling_names(jinja, *history.list);
    return history;
}
