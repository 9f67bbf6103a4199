/* What the server says about itself. None of it waits for the model. */
#include "api/prompt_tokens.h"
#include "server/parts.h"
#include "server/protocols/text_routes.h"

#include <math.h>
#include <stdio.h>

void serve_health(struct exchange *exchange) {
    put(&exchange->out, "{'status':'ok'}");
}

void serve_props(struct exchange *exchange) {
    const struct served_model *model = exchange->model;
    put(&exchange->out, "{'default_generation_settings':{'n_ctx':%zu,'params':{'n_predict':%d",
        model->context_size, model->defaults.max_tokens);
    put_sampling(&exchange->out, &model->defaults.sampling);
    put(&exchange->out, "}},'is_sleeping':%i", !model->scheduler);
    struct budget_figures memory = registry_memory(exchange->registry);
    put(&exchange->out,
        ",'memory':{'limit':%f,'used':%f,'peak':%f,'cache':%f,'paged':%f,'read':%f}",
        (double)memory.limit, (double)memory.used, (double)memory.peak,
        (double)served_model_status(model).cache_bytes, (double)model->info->paged_bytes,
        (double)served_model_status(model).read_bytes);
    const quern_token tokens[] = {quern_token_bos(model->tokenizer),
                                  quern_token_eos(model->tokenizer)};
    for (size_t i = 0, size; i < COUNT_OF(tokens); i++) {
        const char *text = quern_token_text(model->tokenizer, tokens[i], &size);
        put(&exchange->out, ",%s:%.*s", i ? "eos_token" : "bos_token", (int)size, text);
    }
    put(&exchange->out,
        ",'total_slots':%d,'model_alias':%s,'model_path':%s,'chat_template':%s,"
        "'modalities':{'vision':%i,'audio':false,'video':false},'media_marker':'" MEDIA_MARKER "',"
        "'build_info':'" BUILD_NAME "'}",
        served_model_status(model).parallel, model->name, model->file ? model->file : model->source,
        model->chat ? quern_chat_source(model->chat) : "", model->sees);
}

static double ratio(double amount, double whole) {
    return whole > 0 ? amount / whole : 0;
}

/* Where llama.cpp has the same figure, it has the same name, so that dashboards go on working. */
void serve_metrics(struct exchange *exchange) {
    if (!exchange->options->has_metrics) {
        refuse(exchange, HTTP_UNSUPPORTED, "/metrics is turned off, by --no-metrics");
        return;
    }
    quern_scheduler_status now = served_model_status(exchange->model);
    quern_scheduler_status last = served_model_scrape(exchange->model, now);
    struct budget_figures memory = registry_memory(exchange->registry);
    const struct {
        const char *name, *type, *help;
        double value;
    } metrics[] = {
        {"llamacpp:prompt_tokens_total", "counter", "Prompt tokens evaluated.",
         (double)now.prompt_tokens},
        {"llamacpp:prompt_tokens_cached_total", "counter", "Prompt tokens found in the cache.",
         (double)now.cached_tokens},
        {"llamacpp:prompt_seconds_total", "counter", "Time spent on prompts.", now.prompt_seconds},
        {"llamacpp:tokens_predicted_total", "counter", "Tokens generated.",
         (double)now.generated_tokens},
        {"llamacpp:tokens_predicted_seconds_total", "counter", "Time spent generating.",
         now.generation_seconds},
        {"llamacpp:n_decode_total", "counter", "Steps of the model.", (double)now.steps},
        {"llamacpp:n_tokens_max", "counter", "Tokens in the longest sequence so far.",
         (double)now.longest_sequence},
        {"llamacpp:spec_decode_num_drafts_total", "counter", "Drafts evaluated.",
         (double)now.drafts},
        {"llamacpp:spec_decode_num_draft_tokens_total", "counter", "Tokens drafted.",
         (double)now.drafted_tokens},
        {"llamacpp:spec_decode_num_accepted_tokens_total", "counter",
         "Drafted tokens that were right.", (double)now.accepted_tokens},
        {"llamacpp:prompt_tokens_seconds", "gauge",
         "Prompt tokens a second, since the last scrape.",
         ratio((double)now.prompt_tokens - (double)last.prompt_tokens,
               now.prompt_seconds - last.prompt_seconds)},
        {"llamacpp:predicted_tokens_seconds", "gauge", "Generated tokens a second, likewise.",
         ratio((double)now.generated_tokens - (double)last.generated_tokens,
               now.generation_seconds - last.generation_seconds)},
        {"llamacpp:requests_processing", "gauge", "Jobs running.", now.running},
        {"llamacpp:requests_deferred", "gauge", "Jobs waiting.", now.waiting},
        {"llamacpp:n_busy_slots_per_decode", "gauge", "Jobs in a step, on average.",
         ratio((double)now.step_jobs, (double)now.steps)},
        {"quern:cached_tokens_total", "counter", "Prompt tokens found in the cache.",
         (double)now.cached_tokens},
        {"quern:held_tokens", "gauge", "Tokens that running jobs hold.", (double)now.held_tokens},
        {"quern:pauses_total", "counter", "Jobs paused for lack of context.", (double)now.pauses},
        {"quern:busy_milliseconds_total", "counter", "Time spent in the model.",
         floor(now.busy_seconds * 1000)},
        {"quern:memory_limit_bytes", "gauge", "The memory budget of all models.",
         (double)memory.limit},
        {"quern:memory_peak_bytes", "gauge", "The most of it that has been in use.",
         (double)memory.peak},
        {"quern:paged_bytes", "gauge", "Weights that stay in the model's file.",
         (double)exchange->model->info->paged_bytes},
        {"quern:read_bytes_total", "counter", "Bytes of those that were read.",
         (double)now.read_bytes},
        {"quern:read_bytes_per_token", "gauge",
         "The same for each token evaluated or generated, since the last scrape.",
         ratio((double)now.read_bytes - (double)last.read_bytes,
               (double)(now.prompt_tokens + now.generated_tokens) -
                   (double)(last.prompt_tokens + last.generated_tokens))}};
    exchange->content_type = "text/plain; version=0.0.4";
    exchange->header_name = "Process-Start-Time-Unix";
    snprintf(exchange->header_value, sizeof exchange->header_value, "%lld",
             (long long)exchange->options->start_time);
    for (size_t i = 0; i < COUNT_OF(metrics); i++)
        put(&exchange->out, "# HELP %-s %-s\n# TYPE %-s %-s\n%-s %f\n", metrics[i].name,
            metrics[i].help, metrics[i].name, metrics[i].type, metrics[i].name, metrics[i].value);
}
