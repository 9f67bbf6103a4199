/* Finds what a template needs by rendering small conversations, and never from its name. */
#include "text/chat/probe.h"

#define SYSTEM(text) TURN("system", text)
#define RESULT(n, text)                                                                            \
    "{\"role\": \"tool\", \"tool_call_id\": \"call_" n "\", \"content\": \"" text "\"}"
#define ONE_CALL(members) CALLS(members, CALL("2")), RESULT("2", "@3")

#define FORMS_OF_A_CALL                                                                            \
    (NEEDS_SHORT_IDS | NEEDS_NAMED_RESULTS | NEEDS_NULL_CONTENT | NEEDS_EMPTY_CONTENT |            \
     NEEDS_TEXT_ARGUMENTS | NEEDS_CALLS_AS_TEXT)

static const char tools[] =
    "[{\"type\": \"function\", \"function\": {\"name\": \"find\", \"description\": \"@0\", "
    "\"parameters\": {\"type\": \"object\", \"properties\": {\"what\": {\"type\": \"string\", "
    "\"description\": \"A thing\"}}, \"required\": [\"what\"]}}}]";

/* It passes if the prompt shows an @ with each digit of `shown`. */
struct trial {
    unsigned candidates;
    bool has_tools;
    const char *shown, *messages[6];
};

static const struct trial trials[] = {
    {NEEDS_PARTS, false, "1", {ASK}},
    {NEEDS_ALTERNATION, false, "12", {ASK, TURN("user", "@2")}},
    {NEEDS_NO_SYSTEM, false, "12", {SYSTEM("@2"), ASK}},
    {NEEDS_ONE_SYSTEM, false, "123", {SYSTEM("@2"), SYSTEM("@3"), ASK}},
    {NEEDS_EARLY_SYSTEM,
     false,
     "23",
     {SYSTEM("@2"), ASK, TURN("assistant", "A"), SYSTEM("@3"), ASK}},
    {NEEDS_TOOLS_AS_TEXT, true, "0", {ASK}},
    {FORMS_OF_A_CALL, true, "23", {ASK, ONE_CALL("")}},
    {NEEDS_NO_PREAMBLE, true, "23", {ASK, ONE_CALL("\"content\": \"A\", ")}},
    {NEEDS_ONE_PREAMBLE, true, "23", {ASK, ONE_CALL("\"content\": \"A\", \"thinking\": \"B\", ")}},
    {NEEDS_ONE_CALL,
     true,
     "2345",
     {ASK, CALLS("", CALL("2") "," CALL("3")), RESULT("2", "@4"), RESULT("3", "@5")}}};

struct attempt {
    const struct chat_template *template;
    const struct trial *trial;
};

static bool shows(struct jinja *jinja, struct text prompt, const char *part) {
    return text_find(jinja, prompt, text_of(part), 0) != NOT_FOUND;
}

/* Python's spelling of a mapping or of none, where the template did not write it. */
static bool shows_repr(struct jinja *jinja, struct text prompt) {
    for (size_t at = 0; (at = text_find(jinja, prompt, text_of("None"), at)) != NOT_FOUND; at++)
        if (!prompt.is_markup[at])
            return true;
    return shows(jinja, prompt, "{'what': '@") || shows(jinja, prompt, "{'type': 'text'");
}

static void run_trial(struct jinja *jinja, void *user) {
    const struct attempt *attempt = user;
    const struct trial *trial = attempt->trial;
    struct chat_input input = {container_new(jinja, VALUE_LIST), .wants_reply = true};
    for (const char *const *message = trial->messages; *message; message++)
        list_add(jinja, input.messages.list, value_from_json(jinja, slice_of(*message), NULL));
    /* Tools as text would make the calls text too, and so hide what the template does with them. */
    if (trial->has_tools && !(attempt->template->needs & NEEDS_TOOLS_AS_TEXT & ~trial->candidates))
        input.tools = value_from_json(jinja, slice_of(tools), NULL);
    struct text prompt = chat_template_render(jinja, attempt->template, &input);
    bool passes = !shows_repr(jinja, prompt);
    for (const char *digit = trial->shown; *digit; digit++)
        passes = passes && shows(jinja, prompt, (char[]){'@', *digit, '\0'});
    if (!passes)
        jinja_fail(jinja, "the prompt is incomplete");
}

unsigned chat_template_find_needs(struct jinja *loader, struct chat_template template) {
    for (const struct trial *trial = trials; trial < trials + COUNT_OF(trials); trial++) {
        unsigned known = template.needs, subset = 0;
        /* Each subset in ascending order. If none passes, the last line leaves the empty one. */
        do {
            struct jinja jinja = {.memory_limit = 4 << 20, .step_limit = 500000};
            bool passes = jinja_try(&jinja, run_trial, &(struct attempt){&template, trial});
            jinja_free(&jinja);
            if (jinja.is_out_of_memory)
                jinja_out_of_memory(loader);
            if (passes)
                break;
            subset = (subset - trial->candidates) & trial->candidates;
            template.needs = known | subset;
        } while (subset);
    }
    return template.needs;
}
