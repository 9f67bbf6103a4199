/* Small conversations that show what a template does. Each text to look for is @ and a digit. */
#ifndef QUERN_TEXT_CHAT_PROBE_H
#define QUERN_TEXT_CHAT_PROBE_H

#include "text/chat/template.h"

#define TURN(role, text) "{\"role\": \"" role "\", \"content\": \"" text "\"}"
#define ASK TURN("user", "@1")
#define CALL(n)                                                                                    \
    "{\"id\": \"call_" n "\", \"function\": {\"name\": \"find\", \"arguments\": {\"what\": \"@" n  \
    "\"}}}"
#define CALLS(members, calls) "{\"role\": \"assistant\", " members "\"tool_calls\": [" calls "]}"

struct probe {
    const char *messages;  /* JSON objects, with commas between */
    const char *variables; /* a JSON object, or NULL */
    bool wants_reply;
};

/* The prompt, in the loader's memory, or empty text if the template fails. */
struct text probe_render(struct jinja *loader, const struct chat_template *template,
                         const struct probe *probe);

#endif
