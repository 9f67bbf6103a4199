#include "cli/options/serving.h"

#include "base/json.h"

#include <string.h>

#define CHAT(field) FIELD(struct chat_settings, field)

static bool set_object(const struct option *option, const char *text, void *field,
                       quern_error *error) {
    json_object *value = json_parse(text, strlen(text), error);
    bool ok = value && (json_object_is_type(value, json_type_object) ||
                        FAIL(error, "the JSON must be an object"));
    json_object_put(value);
    return ok && set_text(option, text, field, error);
}

const struct option chat_options[] = {
    {OPTION("--chat-template", "TEMPLATE", "a Jinja template, or chatml, in place of the model's"),
     CHAT(template.text), .variables = "CHAT_TEMPLATE"},
    {OPTION("--chat-template-file", "FILE", "a file that holds it"), CHAT(template.file),
     .variables = "CHAT_TEMPLATE_FILE"},
    {OPTION("--chat-template-kwargs", "JSON", "an object of variables for the template"),
     FIELD_SET_BY(set_object, struct chat_settings, variables), .initial = "{}",
     .variables = "CHAT_TEMPLATE_KWARGS"},
    {OPTION("-rea --reasoning", "[on|off|auto]", "ask the template for reasoning, or for none"),
     CHAT(reasoning), .initial = "auto", .variables = "REASONING"},
    {OPTION("--reasoning-effort", "LEVEL",
            "none, minimal, low, medium, high, xhigh or max; the template gets its nearest"),
     CHAT(reasoning_effort), .initial = "default", .variables = "REASONING_EFFORT"},
    {OPTION("--reasoning-preserve", NULL, "keep earlier turns' reasoning, if the template can"),
     CHAT(preserves_reasoning), .initial = "on", .negations = "--no-reasoning-preserve",
     .variables = "REASONING_PRESERVE"},
    {OPTION("--reasoning-format", "none|deepseek|deepseek-legacy|auto",
            "none leaves reasoning in the reply's text; the others set it apart"),
     CHAT(reasoning_format), .initial = "auto", .variables = "THINK"},
    {OPTION("--reasoning-budget", "N", "the most tokens of reasoning; -1 for no limit"),
     CHAT(reasoning_budget), .initial = "-1", .min = -1, .variables = "THINK_BUDGET"},
    /* llama.cpp's options for what Quern does not do. */
    {INSTEAD("--reasoning-budget-message", "TEXT", "reasoning is closed with no message"),
     .variables = "THINK_BUDGET_MESSAGE"},
    {INSTEAD("--log-prompts-dir", "FOLDER", "prompts are not logged")},
    /* These mean nothing without a video, which is refused. */
    {IGNORED("--video-fps --video-timestamp-interval --video-ffmpeg-dir", "VALUE"),
     .variables = "VIDEO_FPS VIDEO_TIMESTAMP_INTERVAL VIDEO_FFMPEG_DIR"},
    {0}};

static bool read_template(const struct prompt_settings *settings, char **template,
                          quern_error *error) {
    struct buffer text = {0};
    /* Jinja drops a final newline too, and only one may go. */
    bool ok = read_source(settings, &text, error) &&
              (!text.size ||
               (*template = mem_format(error, "%s%s", text.data, settings->file ? "\n" : "")));
    buffer_free(&text);
    return ok;
}

static char *variables_of(const struct chat_settings *settings, quern_error *error) {
    json_object *variables = json_parse(settings->variables, strlen(settings->variables), error);
    if (!variables)
        return NULL;
    bool thinks = settings->reasoning == TOGGLE_ON && settings->reasoning_budget != 0;
    bool ok = (settings->reasoning == TOGGLE_AUTO && settings->reasoning_budget != 0) ||
              json_add(variables, "enable_thinking", json_object_new_boolean(thinks), error);
    if (ok && strcmp(settings->reasoning_effort, "default") != 0)
        ok = json_add(variables, "reasoning_effort",
                      json_object_new_string(settings->reasoning_effort), error);
    if (ok && !settings->preserves_reasoning)
        ok = json_add(variables, "preserve_reasoning", json_object_new_boolean(false), error);
    const char *json = ok ? json_print(variables, JSON_C_TO_STRING_SPACED, error) : NULL;
    char *text = json ? mem_format(error, "%s", json) : NULL;
    json_object_put(variables);
    return text;
}

bool read_chat_defaults(const struct chat_settings *settings, struct generation_defaults *defaults,
                        quern_error *error) {
    /* For a reply 0 is no limit. The least budget stops a model that its template cannot. */
    int32_t budget = settings->reasoning_budget;
    defaults->reply.reasoning_budget = budget < 0 ? 0 : budget + !budget;
    defaults->reply.reasoning_is_content = strcmp(settings->reasoning_format, "none") == 0;
    defaults->stops_thinking =
        settings->reasoning == TOGGLE_OFF ||
        (settings->reasoning == TOGGLE_AUTO && strcmp(settings->reasoning_effort, "none") == 0);
    return read_template(&settings->template, &defaults->template, error) &&
           (defaults->variables = variables_of(settings, error));
}
