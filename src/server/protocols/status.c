/* What the server says about itself. None of it waits for the model. */
#include "server/parts.h"
#include "server/protocols/text_routes.h"

void serve_health(struct exchange *exchange) {
    put(&exchange->out, "{'status':'ok'}");
}

void serve_props(struct exchange *exchange) {
    const struct served_model *model = exchange->model;
    put(&exchange->out, "{'default_generation_settings':{'n_ctx':%zu,'params':{'n_predict':%d",
        model->context_size, model->defaults.max_tokens);
    put_sampling(&exchange->out, &model->defaults.sampling);
    put(&exchange->out, "}},'is_sleeping':%i", !model->scheduler);
    const quern_token tokens[] = {quern_token_bos(model->tokenizer),
                                  quern_token_eos(model->tokenizer)};
    for (size_t i = 0, size; i < COUNT_OF(tokens); i++) {
        const char *text = quern_token_text(model->tokenizer, tokens[i], &size);
        put(&exchange->out, ",%s:%.*s", i ? "eos_token" : "bos_token", (int)size, text);
    }
    put(&exchange->out,
        ",'total_slots':%d,'model_alias':%s,'model_path':%s,'chat_template':%s,"
        "'modalities':{'vision':false,'audio':false},'build_info':'" BUILD_NAME "'}",
        served_model_status(model).parallel, model->name, model->source,
        model->chat ? quern_chat_source(model->chat) : "");
}

/* Requests have no fixed slots here, so the busy ones are listed first. */
void serve_slots(struct exchange *exchange) {
    if (!exchange->options->has_slots)
        refuse(exchange, HTTP_UNSUPPORTED, "/slots is turned off, by --no-slots");
    quern_scheduler_status status = served_model_status(exchange->model);
    put(&exchange->out, "[");
    for (int32_t i = 0; i < status.parallel; i++)
        put(&exchange->out, ",{'id':%d,'n_ctx':%zu,'is_processing':%i}", i,
            exchange->model->context_size, i < status.running);
    put(&exchange->out, "]");
}

/* Where llama.cpp has the same figure, it has the same name, so that dashboards go on working. */
void serve_metrics(struct exchange *exchange) {
    if (!exchange->options->has_metrics) {
        refuse(exchange, HTTP_UNSUPPORTED, "/metrics is turned off, by --no-metrics");
        return;
    }
    quern_scheduler_status status = served_model_status(exchange->model);
    const struct {
        const char *name, *type, *help;
        size_t value;
    } metrics[] = {
        {"llamacpp:prompt_tokens_total", "counter", "Prompt tokens evaluated.",
         status.prompt_tokens},
        {"llamacpp:tokens_predicted_total", "counter", "Tokens generated.",
         status.generated_tokens},
        {"llamacpp:n_decode_total", "counter", "Steps of the model.", status.steps},
        {"llamacpp:spec_decode_num_drafts_total", "counter", "Drafts evaluated.", status.drafts},
        {"llamacpp:spec_decode_num_draft_tokens_total", "counter", "Tokens drafted.",
         status.drafted_tokens},
        {"llamacpp:spec_decode_num_accepted_tokens_total", "counter",
         "Drafted tokens that were right.", status.accepted_tokens},
        {"llamacpp:requests_processing", "gauge", "Jobs running.", (size_t)status.running},
        {"llamacpp:requests_deferred", "gauge", "Jobs waiting.", (size_t)status.waiting},
        {"quern:cached_tokens_total", "counter", "Prompt tokens found in the cache.",
         status.cached_tokens},
        {"quern:held_tokens", "gauge", "Tokens that running jobs hold.", status.held_tokens},
        {"quern:pauses_total", "counter", "Jobs paused for lack of context.", status.pauses},
        {"quern:busy_milliseconds_total", "counter", "Time spent in the model.",
         (size_t)(status.busy_seconds * 1000)}};
    exchange->content_type = "text/plain; version=0.0.4";
    for (size_t i = 0; i < COUNT_OF(metrics); i++)
        put(&exchange->out, "# HELP %-s %-s\n# TYPE %-s %-s\n%-s %zu\n", metrics[i].name,
            metrics[i].help, metrics[i].name, metrics[i].type, metrics[i].name, metrics[i].value);
}
