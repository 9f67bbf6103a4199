/* Which template an Ollama model chats with. */
#include "base/memory.h"
#include "catalog/ollama/go_template.h"
#include "catalog/ollama/manifest.h"

#define PLAIN_PROMPT "{{ .Prompt }}"
#define OWN_TEMPLATE_ADVICE "; to use another, run %s with --chat-template"

static bool has(const char *text, const char *part) {
    return strstr(text, part) != NULL;
}

/* As in Ollama, the file's template wins if it can do more, such as call tools or think. */
static bool prefers_jinja(const char *go, const char *jinja) {
    bool go_has_tools = has(go, ".Tools"), go_shows_calls = go_has_tools && has(go, ".ToolCalls");
    bool jinja_shows_calls = has(jinja, "tool_calls");
    int go_count = go_has_tools + has(go, ".Thinking") + has(go, ".Suffix");
    int jinja_count = (has(jinja, "tools") || has(jinja, "tool_call")) +
                      (has(jinja, "<think>") && has(jinja, "</think>"));
    if (jinja_count > go_count)
        return jinja_shows_calls || !go_shows_calls;
    return jinja_count == go_count && go_has_tools && jinja_shows_calls && !go_shows_calls;
}

/* The template, after a statement that puts the Modelfile's messages behind any system message. */
static char *with_messages(const char *template, json_object *messages, quern_error *error) {
    struct buffer list = {0};
    bool ok = true;
    for (size_t i = 0; ok && i < json_object_array_length(messages); i++) {
        json_object *message = json_object_array_get_idx(messages, i);
        json_object *role = json_member(message, "role", json_type_string);
        json_object *content = json_member(message, "content", json_type_string);
        if (!role || !content || json_object_object_length(message) != 2)
            ok = FAIL(error, "its message %zu is not just a role and a text", i + 1);
        /* Such an object is a Jinja literal too. */
        const char *json = ok ? json_print(message, JSON_C_TO_STRING_NOSLASHESCAPE, error) : NULL;
        ok = json && buffer_append_string(&list, json, error) &&
             buffer_append_string(&list, ", ", error);
    }
    char *whole =
        ok ? mem_format(error,
                        "{%% set examples_at = 1 if messages[0].role == 'system' else 0 %%}\n"
                        "{%% set messages = messages[:examples_at] + [%s] + messages[examples_at:] "
                        "%%}\n%s",
                        list.data, template)
           : NULL;
    buffer_free(&list);
    return whole;
}

bool ollama_set_template(struct catalog_entry *entry, const struct ollama_templates *templates,
                         quern_error *error) {
    const char *jinja = templates->jinja && *templates->jinja ? templates->jinja : NULL;
    const char *go = templates->go;
    if (templates->renderer && !jinja)
        return FAIL(error,
                    "its template is Ollama's built-in renderer '%.40s', and its file has "
                    "none" OWN_TEMPLATE_ADVICE,
                    templates->renderer, entry->source);
    /* A renderer is a port of the model's own Jinja template. */
    bool uses_jinja =
        jinja && (templates->renderer || !go || (!templates->parser && prefers_jinja(go, jinja)));
    quern_error cause = {0};
    char *translated = uses_jinja ? NULL : go_template_translate(go ? go : PLAIN_PROMPT, &cause);
    if (!uses_jinja && !translated)
        return may_pass_over(&cause, error) &&
               FAIL(error, "%.200s" OWN_TEMPLATE_ADVICE, cause.message, entry->source);
    bool has_messages = templates->messages && json_object_array_length(templates->messages);
    char *extended =
        has_messages ? with_messages(uses_jinja ? jinja : translated, templates->messages, error)
                     : NULL;
    const char *chosen = has_messages ? extended : translated;
    bool ok = chosen ? catalog_entry_set(entry, "chat-template", chosen, error) : !has_messages;
    free(extended);
    free(translated);
    return ok;
}
