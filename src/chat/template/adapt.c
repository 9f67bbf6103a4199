/* From OpenAI's form of a conversation to the form that a template takes. */
#include "chat/template/history.h"

struct adapter {
    struct jinja *jinja;
    unsigned needs;
    struct list turns;   /* the result so far */
    bool has_begun;      /* a turn that is not the system's has come */
    bool owes_reply;     /* the user has spoken since the assistant last answered */
    bool ends_with_fold; /* the last turn ends with what was not a user's */
    bool is_answered;    /* an answer of the assistant's is still to come */
};

static struct value last_turn(const struct adapter *adapter) {
    return adapter->turns.count ? adapter->turns.items[adapter->turns.count - 1] : UNDEFINED;
}

/* An assistant's turn with no calls. */
static bool is_answer(struct jinja *jinja, struct value message) {
    return has_role(jinja, message, "assistant") && !calls_of(jinja, message).count;
}

/* The order of turns */

static void add_turn(struct adapter *adapter, struct value message, bool is_fold) {
    struct jinja *jinja = adapter->jinja;
    struct value last = last_turn(adapter);
    bool alternates = adapter->needs & NEEDS_ALTERNATION, joins = false;
    bool is_system = has_role(jinja, message, "system"), is_user = has_role(jinja, message, "user");
    if (is_system) {
        joins = adapter->needs & NEEDS_ONE_SYSTEM && has_role(jinja, last, "system");
    } else if (is_user) {
        joins = has_role(jinja, last, "user") && (alternates || is_fold || adapter->ends_with_fold);
        if (alternates && adapter->owes_reply && !joins)
            add_turn(adapter, message_new(jinja, "assistant", string_value("")), false);
    } else {
        joins = alternates && is_answer(jinja, last) && is_answer(jinja, message);
        bool wants_user =
            alternates && !adapter->owes_reply && !joins && has_role(jinja, message, "assistant");
        if (wants_user || (adapter->needs & NEEDS_USER_FIRST && !adapter->has_begun))
            add_turn(adapter, message_new(jinja, "user", string_value("")), false);
    }
    if (joins)
        merge_messages(jinja, last, message);
    else
        list_add(jinja, &adapter->turns, message);
    adapter->has_begun |= !is_system;
    adapter->owes_reply = is_user || (adapter->owes_reply && !is_answer(jinja, message));
    adapter->ends_with_fold = is_fold;
}

/* Calls */

/* json_parse has bounded the depth. */
static void spell_nulls(struct value *value) {
    if (value->kind == VALUE_NONE)
        *value = string_value("null");
    else if (value->kind == VALUE_LIST || value->kind == VALUE_DICT)
        for (size_t i = 0; i < value->list->count; i++)
            spell_nulls(&value->list->items[i]);
}

/* Text that is no object, such as a broken call's, is kept as the one argument. */
static void adapt_arguments(const struct adapter *adapter, struct value function) {
    struct jinja *jinja = adapter->jinja;
    struct value given = member(jinja, function, "arguments");
    bool is_text = given.kind == VALUE_STRING;
    struct value object = is_text ? value_from_json(jinja, text_slice(given.text), NULL) : given;
    if (object.kind != VALUE_DICT) {
        object = container_new(jinja, VALUE_DICT);
        if (is_text ? value_truth(given) : value_is_given(given))
            set_member(jinja, object, "arguments", given);
    }
    unsigned needs = adapter->needs & NEEDS_CALLS_AS_TEXT ? 0 : adapter->needs;
    if (needs & NEEDS_NULLS_AS_TEXT)
        spell_nulls(&object);
    if (needs & NEEDS_TEXT_ARGUMENTS)
        object =
            is_text && given.text.size ? given : text_value(value_to_json(jinja, object, NULL));
    set_member(jinja, function, "arguments", object);
}

/* Text that the template would drop beside a call gets a turn of its own. Where turns alternate,
 * that would end the assistant's go, so the turn before quotes it. */
static void detach_preamble(struct adapter *adapter, struct value text) {
    struct jinja *jinja = adapter->jinja;
    if (!(adapter->needs & NEEDS_ALTERNATION)) {
        add_turn(adapter, message_new(jinja, "assistant", text), false);
        return;
    }
    if (!adapter->owes_reply)
        add_turn(adapter, message_new(jinja, "user", string_value("")), false);
    add_content(jinja, last_turn(adapter), "\n\n",
                joined(jinja, string_value("[The assistant then says:]"), "\n", text));
}

static void adapt_preamble(struct adapter *adapter, struct value message) {
    struct jinja *jinja = adapter->jinja;
    unsigned needs = adapter->needs;
    struct value reasoning = member(jinja, message, "reasoning_content");
    if (needs & NEEDS_NO_PREAMBLE || (needs & NEEDS_NO_OLD_PREAMBLE && adapter->is_answered)) {
        struct value text = take_member(jinja, message, "content");
        if (value_truth(text))
            detach_preamble(adapter, text);
    } else if (needs & NEEDS_ONE_PREAMBLE && value_truth(reasoning)) {
        set_reasoning(jinja, message,
                      joined(jinja, reasoning, "\n\n", take_member(jinja, message, "content")));
    }
    if (needs & (NEEDS_NULL_CONTENT | NEEDS_EMPTY_CONTENT) &&
        !value_truth(member(jinja, message, "content")))
        set_member(jinja, message, "content", needs & NEEDS_NULL_CONTENT ? NONE : string_value(""));
}

static void add_calls(struct adapter *adapter, struct value message) {
    struct jinja *jinja = adapter->jinja;
    struct list calls = calls_of(jinja, message);
    for (size_t i = 0; i < calls.count; i++)
        adapt_arguments(adapter, member(jinja, calls.items[i], "function"));
    if (adapter->needs & NEEDS_CALLS_AS_TEXT) {
        take_member(jinja, message, "tool_calls");
        for (size_t i = 0; i < calls.count; i++)
            add_content(jinja, message, "\n", call_as_text(jinja, calls.items[i]));
        add_turn(adapter, message, false);
        return;
    }
    if (adapter->needs & NEEDS_ALTERNATION && is_answer(jinja, last_turn(adapter))) {
        merge_messages(jinja, last_turn(adapter), message);
        message = adapter->turns.items[--adapter->turns.count];
        adapter->owes_reply = true;
    }
    adapt_preamble(adapter, message);
    add_turn(adapter, message, false);
}

static void add_message(struct adapter *adapter, struct value message) {
    struct jinja *jinja = adapter->jinja;
    unsigned needs = adapter->needs;
    if (calls_of(jinja, message).count) {
        add_calls(adapter, message);
    } else if (has_role(jinja, message, "tool") && results_are_text(needs)) {
        add_turn(adapter, message_new(jinja, "user", result_as_text(jinja, message)), true);
    } else {
        bool folds =
            has_role(jinja, message, "system") &&
            (needs & NEEDS_NO_SYSTEM || (needs & NEEDS_EARLY_SYSTEM && adapter->has_begun));
        if (folds)
            set_role(jinja, message, "user");
        add_turn(adapter, message, folds);
    }
}

/* Gives each call a turn, and then its result. Results follow calls in order, or not at all. */
static struct list with_one_call_a_turn(struct jinja *jinja, struct list messages) {
    struct list all = {0};
    for (size_t at = 0; at < messages.count;) {
        struct value turn = messages.items[at++];
        struct list calls = calls_of(jinja, turn);
        if (!calls.count)
            list_add(jinja, &all, turn);
        for (size_t i = 0; i < calls.count; i++) {
            if (i)
                turn = message_new(jinja, "assistant", UNDEFINED);
            set_member(jinja, turn, "tool_calls",
                       container_of(jinja, VALUE_LIST, list_of(calls.items + i, 1)));
            list_add(jinja, &all, turn);
            if (at < messages.count)
                list_add(jinja, &all, messages.items[at++]);
        }
    }
    return all;
}

static struct list with_tools_as_text(struct jinja *jinja, struct list messages,
                                      struct value tools) {
    struct list all = {0};
    if (!has_role(jinja, *messages.items, "system"))
        list_add(jinja, &all, message_new(jinja, "system", UNDEFINED));
    list_extend(jinja, &all, messages);
    add_content(jinja, *all.items, "\n\n", tools_as_text(jinja, tools));
    return all;
}

/* One turn */

/* A model would copy a label on its own turns, so announce_speaker shows the assistant's name. */
static void adapt_name(struct jinja *jinja, struct value message, unsigned needs) {
    bool is_shown = value_truth(take_member(jinja, message, SHOWS_NAME));
    if (!(needs & NEEDS_NAMES_AS_TEXT) || has_role(jinja, message, "tool") ||
        (is_shown && has_role(jinja, message, "assistant")))
        return;
    struct value label = joined(jinja, take_member(jinja, message, "name"), "", string_value(":"));
    if (is_shown)
        set_member(jinja, message, "content",
                   joined(jinja, label, " ", member(jinja, message, "content")));
}

static void announce_speaker(struct adapter *adapter, struct value message) {
    struct jinja *jinja = adapter->jinja;
    if (!(adapter->needs & NEEDS_NAMES_AS_TEXT) || !has_role(jinja, message, "assistant") ||
        !value_is_given(member(jinja, message, "name")))
        return;
    struct value note = joined(jinja, string_value("[The next reply is by"), " ",
                               take_member(jinja, message, "name"));
    add_turn(adapter, message_new(jinja, "user", joined(jinja, note, "", string_value(".]"))),
             true);
}

static void adapt_content(struct jinja *jinja, struct value turn, unsigned needs,
                          unsigned image_roles) {
    struct value reasoning = member(jinja, turn, "reasoning_content");
    bool has_thought = needs & NEEDS_REASONING_AS_PART && value_truth(reasoning);
    if (needs & NEEDS_REASONING && has_role(jinja, turn, "assistant") && !value_is_given(reasoning))
        set_reasoning(jinja, turn, string_value(""));
    if (needs & NEEDS_NO_EMPTY_REPLY && is_answer(jinja, turn) && !has_thought &&
        !text_strip(jinja, value_str(jinja, member(jinja, turn, "content")), BOTH_SIDES, NULL).size)
        set_member(jinja, turn, "content", string_value("..."));
    struct value content = member(jinja, turn, "content"), parts = container_new(jinja, VALUE_LIST);
    if (has_thought)
        add_part(jinja, parts, "thinking", reasoning);
    bool has_images = has_stand_in(content), takes_images = image_roles & role_bit(jinja, turn);
    if (has_images && !takes_images)
        set_member(jinja, turn, "content", content = with_images_inline(jinja, content.text));
    if (has_images && takes_images)
        add_image_parts(jinja, parts, content.text);
    else if (value_is_given(content) && (has_thought || needs & NEEDS_PARTS))
        add_part(jinja, parts, "text", content);
    if (parts.list->count)
        set_member(jinja, turn, "content", parts);
}

struct value history_adapt(struct jinja *jinja, const struct chat_input *input, unsigned needs) {
    /* The list comes with a form for calls, and the earlier calls must not show another. */
    bool lists_tools = needs & NEEDS_TOOLS_AS_TEXT && value_truth(input->tools);
    if (lists_tools)
        needs |= NEEDS_CALLS_AS_TEXT;
    if (needs & NEEDS_USER_FOR_TOOLS && value_truth(input->tools))
        needs |= NEEDS_USER_FIRST;
    struct list all = *input->messages.list;
    for (size_t i = 0; i < all.count; i++) {
        mask_mentioned_tags(jinja, all.items[i]);
        adapt_name(jinja, all.items[i], needs);
    }
    all = history_link_results(jinja, all, needs);
    if (lists_tools)
        all = with_tools_as_text(jinja, all, input->tools);
    if (needs & NEEDS_ONE_CALL)
        all = with_one_call_a_turn(jinja, all);
    size_t answered = all.count;
    while (answered && !is_answer(jinja, all.items[answered - 1]))
        answered--;
    struct adapter adapter = {.jinja = jinja, .needs = needs};
    for (size_t i = 0; i < all.count; i++) {
        adapter.is_answered = i < answered;
        announce_speaker(&adapter, all.items[i]);
        add_message(&adapter, all.items[i]);
    }
    if (needs & NEEDS_USER_FIRST && !adapter.has_begun)
        add_turn(&adapter, message_new(jinja, "user", string_value("")), false);
    for (size_t i = 0; i < adapter.turns.count; i++)
        adapt_content(jinja, adapter.turns.items[i], needs, input->image_roles);
    return container_of(jinja, VALUE_LIST, adapter.turns);
}
