/* Pairs tools' results with their calls. Most templates show no ids, so a model can tell whose
 * result it reads only by its place. */
#include "chat/template/history.h"

#include <xxhash.h>

struct call_link {
    struct value call, result;
    struct text id;         /* as it was sent; may be empty */
    struct call_link *twin; /* the turn's next call with that id */
    size_t turn;
};

struct linked_turn {
    struct value message;
    struct call_link *links; /* one for each call */
    size_t link_count;
    bool has_moved; /* it is a result that now follows its call */
};

struct call_linker {
    struct jinja *jinja;
    unsigned needs;
    struct linked_turn *turns;
    size_t count, calls;
    size_t last_speaker;      /* the last turn that is not a result */
    struct call_link **by_id; /* a hash table of the call that a result with that id answers */
    size_t slots;
};

static struct call_link **slot_of(const struct call_linker *linker, struct text id) {
    size_t at = XXH3_64bits(id.data, id.size) % linker->slots;
    while (linker->by_id[at] &&
           !value_equals(linker->jinja, text_value(linker->by_id[at]->id), text_value(id)))
        at = (at + 1) % linker->slots;
    return &linker->by_id[at];
}

static struct text id_of(struct jinja *jinja, struct value owner, const char *key) {
    return value_str(jinja, member(jinja, owner, key));
}

static struct value name_of(struct jinja *jinja, struct value call) {
    return member(jinja, member(jinja, call, "function"), "name");
}

/* Some clients cut a reply into a message for each call, or for the text after the calls. */
static void merge_reply(struct call_linker *linker) {
    size_t first = linker->count;
    for (size_t i = linker->count; i-- > 0;) {
        if (!has_role(linker->jinja, linker->turns[i].message, "assistant"))
            break;
        if (calls_of(linker->jinja, linker->turns[i].message).count)
            first = i;
    }
    for (size_t i = first + 1; i < linker->count; i++)
        merge_messages(linker->jinja, linker->turns[first].message, linker->turns[i].message);
    linker->count = min_size(linker->count, first + 1);
}

static void gather_turns(struct call_linker *linker, struct list messages) {
    struct jinja *jinja = linker->jinja;
    linker->turns = jinja_alloc(jinja, messages.count * sizeof *linker->turns);
    linker->slots = 1;
    for (size_t i = 0; i < messages.count; i++) {
        if (has_role(jinja, messages.items[i], "tool"))
            merge_reply(linker);
        linker->slots += 2 * calls_of(jinja, messages.items[i]).count;
        linker->turns[linker->count++] = (struct linked_turn){.message = messages.items[i]};
    }
    for (size_t i = 0; i < linker->count; i++)
        if (!has_role(jinja, linker->turns[i].message, "tool"))
            linker->last_speaker = i;
    linker->by_id = jinja_alloc(jinja, linker->slots * sizeof(struct call_link *));
}

static void set_id(const struct call_linker *linker, struct value owner, const char *key,
                   struct text id) {
    static const char alphabet[] = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
    enum { SIZE = 9, BASE = sizeof alphabet - 1 };
    struct jinja *jinja = linker->jinja;
    if (linker->needs & NEEDS_SHORT_IDS &&
        (id.size != SIZE || strspn(text_terminated(jinja, id), alphabet) != SIZE)) {
        char *letters = jinja_alloc(jinja, SIZE + 1);
        uint64_t hash = XXH3_64bits(id.data, id.size);
        for (size_t i = 0; i < SIZE; i++, hash /= BASE)
            letters[i] = alphabet[hash % BASE];
        id = text_of(letters);
    }
    set_member(jinja, owner, key, text_value(id));
}

/* Templates that look a call up by its id need each to have its own. */
static void add_calls(struct call_linker *linker, size_t index) {
    struct jinja *jinja = linker->jinja;
    struct linked_turn *turn = &linker->turns[index];
    struct list calls = calls_of(jinja, turn->message);
    turn->links = jinja_alloc(jinja, calls.count * sizeof *turn->links);
    turn->link_count = calls.count;
    for (size_t i = calls.count; i-- > 0;) {
        struct call_link *link = &turn->links[i];
        *link = (struct call_link){
            .call = calls.items[i], .id = id_of(jinja, calls.items[i], "id"), .turn = index};
        struct call_link **slot = slot_of(linker, link->id);
        struct text_writer *fresh = writer_new(jinja);
        write_format(fresh, "call%05zu", linker->calls + i + 1);
        set_id(linker, link->call, "id", *slot || !link->id.size ? writer_text(fresh) : link->id);
        link->twin = *slot && (*slot)->turn == index ? *slot : NULL;
        *slot = link;
    }
    linker->calls += calls.count;
}

/* Makes a result the user's words. `call` says which call it answers. */
static void quote_result(struct jinja *jinja, struct linked_turn *turn, struct value call) {
    struct value heading =
        joined(jinja, string_value("[The result of an earlier call"), ": ", call);
    turn->message = message_new(jinja, "user",
                                joined(jinja, joined(jinja, heading, "", string_value("]")), "\n",
                                       member(jinja, turn->message, "content")));
}

static void answer(const struct call_linker *linker, struct call_link *link, size_t index) {
    struct jinja *jinja = linker->jinja;
    struct linked_turn *turn = &linker->turns[index], *last = &linker->turns[linker->last_speaker];
    /* Were it to move, the history would end with a reply, and nothing would ask for another. */
    if (index > linker->last_speaker && !calls_of(jinja, last->message).count &&
        has_role(jinja, last->message, "assistant")) {
        quote_result(jinja, turn, text_value(value_to_json(jinja, link->call, NULL)));
        return;
    }
    if (value_is_given(link->result))
        merge_messages(jinja, link->result, turn->message);
    else
        link->result = turn->message;
    turn->has_moved = true;
}

static void link_by_id(struct call_linker *linker) {
    for (size_t i = 0; i < linker->count; i++) {
        add_calls(linker, i);
        struct value message = linker->turns[i].message;
        struct text id = id_of(linker->jinja, message, "tool_call_id");
        struct call_link **slot = slot_of(linker, id);
        if (!id.size || !*slot || !has_role(linker->jinja, message, "tool"))
            continue;
        answer(linker, *slot, i);
        if ((*slot)->twin)
            *slot = (*slot)->twin;
    }
}

/* The first open call of the result's name that has no id, or else any if the result has none. */
static struct call_link *find_by_place(struct jinja *jinja, const struct linked_turn *reply,
                                       struct value result) {
    struct value name = member(jinja, result, "name");
    struct call_link *first = NULL;
    jinja_spend(jinja, reply->link_count);
    for (size_t i = 0; i < reply->link_count; i++) {
        struct call_link *link = &reply->links[i];
        if (value_is_given(link->result) ||
            (value_is_given(name) && !value_equals(jinja, name, name_of(jinja, link->call))))
            continue;
        if (!link->id.size)
            return link;
        first = first ? first : link;
    }
    return id_of(jinja, result, "tool_call_id").size ? NULL : first;
}

static void link_by_place(const struct call_linker *linker) {
    struct jinja *jinja = linker->jinja;
    const struct linked_turn *reply = &(struct linked_turn){0};
    for (size_t i = 0; i < linker->count; i++) {
        struct linked_turn *turn = &linker->turns[i];
        if (has_role(jinja, turn->message, "assistant"))
            reply = turn;
        if (turn->has_moved || !has_role(jinja, turn->message, "tool"))
            continue;
        struct call_link *link = find_by_place(jinja, reply, turn->message);
        struct text id = id_of(jinja, turn->message, "tool_call_id");
        if (link)
            answer(linker, link, i);
        else if (reply->link_count || linker->needs & NEEDS_NO_ORPHANS)
            quote_result(jinja, turn,
                         joined(jinja, member(jinja, turn->message, "name"), " ", text_value(id)));
        else if (id.size || linker->needs & NEEDS_SHORT_IDS)
            set_id(linker, turn->message, "tool_call_id", id);
    }
}

/* A call with no result gets a note in its place, unless the history ends with the calls. */
static void add_results(const struct call_linker *linker, size_t index, struct list *all) {
    struct jinja *jinja = linker->jinja;
    const struct linked_turn *turn = &linker->turns[index];
    for (size_t i = 0; i < turn->link_count && index + 1 < linker->count; i++) {
        const struct call_link *link = &turn->links[i];
        struct value result = value_is_given(link->result)
                                  ? link->result
                                  : message_new(jinja, "tool", string_value("[No result.]"));
        set_member(jinja, result, "tool_call_id", member(jinja, link->call, "id"));
        if (linker->needs & NEEDS_NAMED_RESULTS || results_are_text(linker->needs))
            set_member(jinja, result, "name", name_of(jinja, link->call));
        list_add(jinja, all, result);
    }
}

struct list history_link_results(struct jinja *jinja, struct list messages, unsigned needs) {
    struct call_linker linker = {.jinja = jinja, .needs = needs};
    gather_turns(&linker, messages);
    link_by_id(&linker);
    link_by_place(&linker);
    struct list all = {0};
    for (size_t i = 0; i < linker.count; i++) {
        if (!linker.turns[i].has_moved)
            list_add(jinja, &all, linker.turns[i].message);
        add_results(&linker, i, &all);
    }
    return all;
}
