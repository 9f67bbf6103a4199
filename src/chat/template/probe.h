/* Small conversations that show what a template does. Each text to look for is @ and a digit. */
#ifndef QUERN_CHAT_TEMPLATE_PROBE_H
#define QUERN_CHAT_TEMPLATE_PROBE_H

#include "chat/template/template.h"

#define TURN(role, text) "{\"role\": \"" role "\", \"content\": \"" text "\"}"
#define ASK TURN("user", "@1")
#define CALL(n)                                                                                    \
    "{\"id\": \"call_" n "\", \"function\": {\"name\": \"find\", \"arguments\": {\"what\": \"@" n  \
    "\"}}}"
#define CALLS(members, calls) "{\"role\": \"assistant\", " members "\"tool_calls\": [" calls "]}"
#define RESULT(n, text)                                                                            \
    "{\"role\": \"tool\", \"tool_call_id\": \"call_" n "\", \"content\": \"" text "\"}"

struct probe {
    const char *messages;  /* JSON objects, with commas between */
    const char *variables; /* a JSON object, or NULL */
    bool has_tools, wants_reply;
    size_t image_count;
    unsigned image_roles;
};

/* The one tool that CALL calls. Its description is @0. */
struct value probe_tools(struct jinja *jinja);
/* The prompt under the template's needs alone, or empty text if the template fails. */
struct text probe_render(struct jinja *loader, const struct chat_template *template,
                         const struct probe *probe);

#endif
