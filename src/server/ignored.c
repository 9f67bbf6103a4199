/* The fields of OpenAI's and Anthropic's requests that Quern lacks. Agents send them unasked, so
 * they are named in a warning and not refused. */
#include "server/foreign.h"
#include "server/transcript.h"

#include <stdio.h>
#include <string.h>

static const struct {
    const char *path; /* a field, or "OUTER.INNER" */
    const char *off;  /* the word that asks for nothing, as null, false and "[]" do */
} fields[] = {{.path = "compaction"},
              {.path = "container"},
              {.path = "context_management"},
              {.path = "moderation"},
              {.path = "output_config.task_budget"},
              {.path = "reasoning.exclude"},
              {.path = "reasoning.experimental"},
              {.path = "reasoning.generate_summary"},
              {.path = "reasoning.mode", .off = "standard"},
              {.path = "reasoning.summary", .off = "none"},
              {.path = "store"},
              {.path = "text.verbosity", .off = "medium"},
              {.path = "thinking.display", .off = "summarized"},
              {.path = "thread"},
              {.path = "truncation", .off = "disabled"}};

static bool is_word(json_object *value, const char *word) {
    return word && is_string(value) && strcmp(json_object_get_string(value), word) == 0;
}

static bool asks_for_something(json_object *value, const char *off) {
    if (json_object_is_type(value, json_type_boolean))
        return json_object_get_boolean(value);
    return is_array(value) ? length_of(value) > 0 : value && !is_word(value, off);
}

void warn_of_ignored_fields(struct exchange *exchange) {
    for (size_t i = 0; i < COUNT_OF(fields); i++) {
        const char *path = fields[i].path, *dot = strchr(path, '.');
        char outer[32];
        snprintf(outer, sizeof outer, "%.*s", (int)strcspn(path, "."), path);
        json_object *value = any_field(exchange->body, outer);
        if (asks_for_something(dot ? any_field(value, dot + 1) : value, fields[i].off))
            warn_of_field(exchange, path);
    }
    json_object *included = any_field(exchange->body, "include");
    for (size_t i = 0; i < length_of(included); i++)
        if (is_word(item_at(included, i), "message.output_text.logprobs"))
            warn_of_field(exchange, "include.logprobs");
}
