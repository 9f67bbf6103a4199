/* Detects a template's capabilities by rendering small conversations, and never from its name. */
#include "chat/template/probe.h"

#define SYSTEM(text) TURN("system", text)
#define ANSWER(text) TURN("assistant", text)
#define ONE_CALL(members) CALLS(members, CALL("2")) "," RESULT("2", "@3")
#define NULL_CALL "{\"function\": {\"name\": \"find\", \"arguments\": {\"@2\": null}}}"
#define NAMED_ASK "{\"role\": \"user\", \"name\": \"@2\", \"content\": \"Q\"}"
#define PREAMBLE "\"content\": \"@4\", "
#define THOUGHT "\"thinking\": \"@5\", "

#define FORMS_OF_A_CALL                                                                            \
    (NEEDS_SHORT_IDS | NEEDS_NAMED_RESULTS | NEEDS_NULL_CONTENT | NEEDS_EMPTY_CONTENT |            \
     NEEDS_TEXT_ARGUMENTS | NEEDS_CALLS_AS_TEXT)

/* It passes if the prompt shows an @ with each digit of `shown`. */
struct need_trial {
    unsigned candidates;
    bool has_tools;
    const char *shown, *messages;
};

static const struct need_trial trials[] = {
    {NEEDS_PARTS | NEEDS_TOOL_LIST, false, "1", ASK},
    {NEEDS_REASONING, false, "12", ASK "," ANSWER("@2") "," ASK},
    {NEEDS_ALTERNATION, false, "12", ASK "," TURN("user", "@2")},
    {NEEDS_NO_SYSTEM, false, "12", SYSTEM("@2") "," ASK},
    {NEEDS_ONE_SYSTEM, false, "123", SYSTEM("@2") "," SYSTEM("@3") "," ASK},
    {NEEDS_EARLY_SYSTEM, false, "23",
     SYSTEM("@2") "," ASK "," ANSWER("A") "," SYSTEM("@3") "," ASK},
    {NEEDS_NO_EMPTY_REPLY, false, "1", ASK "," ANSWER("") "," ASK},
    {NEEDS_NAMES_AS_TEXT, false, "2", ASK "," ANSWER("A") "," NAMED_ASK},
    {NEEDS_TOOLS_AS_TEXT, true, "0", ASK},
    {FORMS_OF_A_CALL, true, "23", ASK "," ONE_CALL("")},
    {NEEDS_NULLS_AS_TEXT, true, "2", ASK "," CALLS("", NULL_CALL)},
    {NEEDS_NO_PREAMBLE, true, "234", ASK "," ONE_CALL(PREAMBLE)},
    {NEEDS_ONE_PREAMBLE, true, "234", ASK "," ONE_CALL(PREAMBLE THOUGHT)},
    {NEEDS_NO_OLD_PREAMBLE, true, "234", ASK "," ONE_CALL(PREAMBLE) "," ANSWER("A") "," ASK},
    {NEEDS_REASONING_AS_PART, true, "235", ASK "," ONE_CALL(THOUGHT)},
    {NEEDS_ONE_CALL, true, "2345",
     ASK "," CALLS("", CALL("2") "," CALL("3")) "," RESULT("2", "@4") "," RESULT("3", "@5")},
    {NEEDS_USER_FOR_TOOLS, true, "23", ONE_CALL("") "," ASK}};

static bool shows(struct jinja *jinja, struct text prompt, const char *part) {
    return text_find(jinja, prompt, text_of(part), 0) != NOT_FOUND;
}

/* A dict or none as Python or JSON spells it, where the template did not write that. */
static bool shows_repr(struct jinja *jinja, struct text prompt, unsigned candidates) {
    for (size_t at = 0; (at = text_find(jinja, prompt, text_of("None"), at)) != NOT_FOUND; at++)
        if (!prompt.is_markup[at] && !(candidates & NEEDS_NULLS_AS_TEXT))
            return true;
    return shows(jinja, prompt, "{'what': '@") || shows(jinja, prompt, "{'type': 't") ||
           (candidates & NEEDS_REASONING_AS_PART && shows(jinja, prompt, "\"type\": \"thinking\""));
}

static bool passes(struct jinja *loader, const struct chat_template *template,
                   const struct need_trial *trial) {
    /* Tools as text would make the calls text too, and so hide what the template does with them. */
    bool lacks_tools = template->needs & NEEDS_TOOLS_AS_TEXT & ~trial->candidates;
    struct probe probe = {.messages = trial->messages,
                          .has_tools = trial->has_tools && !lacks_tools,
                          .wants_reply = true};
    struct text prompt = probe_render(loader, template, &probe);
    for (const char *digit = trial->shown; *digit; digit++)
        if (!shows(loader, prompt, (char[]){'@', *digit, '\0'}))
            return false;
    return !shows_repr(loader, prompt, trial->candidates);
}

unsigned chat_template_find_needs(struct jinja *loader, struct chat_template template) {
    for (const struct need_trial *trial = trials; trial < trials + COUNT_OF(trials); trial++) {
        unsigned known = template.needs, subset = 0;
        /* Each subset in ascending order. If none passes, they come round to the empty one. */
        while (!passes(loader, &template, trial)) {
            subset = (subset - trial->candidates) & trial->candidates;
            template.needs = known | subset;
            if (!subset)
                break;
        }
    }
    return template.needs;
}

bool chat_template_withdraws_tools(struct jinja *loader, const struct chat_template *template) {
    struct probe probe = {.messages = ASK "," ONE_CALL(""), .has_tools = true, .wants_reply = true};
    struct text prompt = probe_render(loader, template, &probe);
    return shows(loader, prompt, "@3") && !shows(loader, prompt, "@0");
}
