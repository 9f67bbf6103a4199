/* The fields of a request that become the template's variables, most of them about reasoning.
 * Each protocol has its own way to ask for that, and clients mix them. */
#include "server/transcript.h"

#include "os/clock.h"

#include <string.h>

/* Takes over `value`. */
static void set_variable(struct exchange *exchange, json_object *variables, const char *name,
                         json_object *value) {
    check_memory(exchange, json_add(variables, name, value, NULL));
}

static void set_flag(struct exchange *exchange, json_object *variables, const char *name,
                     bool flag) {
    set_variable(exchange, variables, name, json_object_new_boolean(flag));
}

/* The most tokens of reasoning that the request gives, or -1. */
static int64_t asked_budget(struct exchange *exchange) {
    json_object *body = exchange->body;
    int64_t budget =
        integer_field(exchange, any_field(body, "reasoning"), "max_tokens", -1, INT32_MAX, -1);
    return integer_field(exchange, any_field(body, "thinking"), "budget_tokens", -1, INT32_MAX,
                         budget);
}

/* Returns whether the request or a flag says that the model must not think. `enable_thinking` and a
 * protocol's default only ask the template, since stopping a model can harm its answer. */
static bool read_thinking(struct transcript *transcript, json_object *variables) {
    struct exchange *exchange = transcript->generation->exchange;
    json_object *body = exchange->body, *reasoning = any_field(body, "reasoning");
    json_object *thinking = typed_field(exchange, body, "thinking", json_type_object);
    if (any_field(thinking, "type") && !has_type(thinking, "enabled") &&
        !has_type(thinking, "disabled") && !has_type(thinking, "adaptive") &&
        !has_type(thinking, "auto") && !has_type(thinking, "between_tools"))
        REFUSE(exchange, "the 'type' of 'thinking' must be enabled, adaptive or disabled");
    const char *effort = text_field(exchange, body, "reasoning_effort", NULL);
    effort = text_field(exchange, reasoning, "effort", effort);
    if (transcript->effort && !transcript->thinks_only_if_asked)
        effort = transcript->effort;
    bool is_chosen =
        thinking || effort || any_field(reasoning, "enabled") || any_field(body, "enable_thinking");
    effort = text_field(exchange, any_field(body, "output_config"), "effort", effort);
    if (transcript->effort)
        effort = transcript->effort;
    bool is_none = (effort && strcmp(effort, "none") == 0) || asked_budget(exchange) == 0;
    bool may_think =
        flag_field(exchange, reasoning, "enabled", !is_none && !has_type(thinking, "disabled"));
    bool thinks = flag_field(exchange, body, "enable_thinking", may_think);
    if (is_chosen || is_none)
        set_flag(exchange, variables, "enable_thinking", thinks);
    else if (transcript->thinks_only_if_asked && !any_field(variables, "enable_thinking"))
        set_flag(exchange, variables, "enable_thinking", false);
    if (effort)
        set_variable(exchange, variables, "reasoning_effort", json_object_new_string(effort));
    const char *context = text_field(exchange, reasoning, "context", "auto");
    if (strcmp(context, "auto") != 0)
        set_flag(exchange, variables, "preserve_reasoning", strcmp(context, "all_turns") == 0);
    return (!thinks && !may_think) || exchange->model->defaults.stops_thinking;
}

/* A request may have turned thinking back on. */
static bool template_thinks(json_object *variables) {
    json_object *flag = any_field(variables, "enable_thinking");
    const char *effort = json_member_string(variables, "reasoning_effort");
    return flag ? json_object_get_boolean(flag) : !effort || strcmp(effort, "none") != 0;
}

static void read_budget(struct generation *generation, bool is_off) {
    /* The least budget stops a model that its template cannot. */
    int64_t budget = is_off ? 1 : asked_budget(generation->exchange);
    if (budget >= 0)
        generation->reply.reasoning_budget = (int32_t)(budget + !budget);
}

static void read_kwargs(struct exchange *exchange, json_object *variables) {
    json_object *more =
        typed_field(exchange, exchange->body, "chat_template_kwargs", json_type_object);
    if (!more)
        return;
    json_object_iter entry;
    json_object_object_foreachC(more, entry) {
        if (entry.val)
            set_variable(exchange, variables, entry.key, json_object_get(entry.val));
        else
            check_memory(exchange, !json_object_object_add(variables, entry.key, NULL));
    }
}

/* Without it, Llama 3.1's and 3.3's templates tell the model that it is July 2024. */
static void set_date(struct exchange *exchange, json_object *variables) {
    char date[32];
    struct tm parts;
    if (!any_field(variables, "date_string") &&
        strftime(date, sizeof date, "%d %b %Y", os_local_time(&parts)))
        set_variable(exchange, variables, "date_string", json_object_new_string(date));
}

void put_variables(struct transcript *transcript, struct json_writer *out) {
    struct exchange *exchange = transcript->generation->exchange;
    json_object *variables = json_tokener_parse(exchange->model->defaults.variables);
    if (!check_memory(exchange, variables))
        return;
    bool is_off = read_thinking(transcript, variables);
    const char *format = text_field(exchange, exchange->body, "reasoning_format", NULL);
    if (format)
        transcript->generation->reply.reasoning_is_content = strcmp(format, "none") == 0;
    if (any_field(exchange->body, "continue_final_message"))
        set_flag(exchange, variables, "continue_final_message",
                 flag_field(exchange, exchange->body, "continue_final_message", true));
    set_date(exchange, variables);
    read_kwargs(exchange, variables);
    read_budget(transcript->generation, is_off && !template_thinks(variables));
    put(out, "%p", variables);
    json_object_put(variables);
}
