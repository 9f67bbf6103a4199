#include "base/file.h"
#include "cli/args/words.h"
#include "cli/commands/serve/http_options.h"
#include "cli/options/serving.h"
#include "os/signal.h"

#include <string.h>

enum { MAX_QUEUE = 100000 };
#define POOLINGS "mean|cls|last|rank" /* in the order of their enum */

struct serve_settings {
    struct serving_settings serving;
    struct http_settings http;
    quern_scheduler_options scheduler;
    const char *name, *pooling;
    int32_t queue;
    bool embeddings, reranking;
};

#define SETTING(field) FIELD(struct serve_settings, field)

static const struct option options[] = {
    {GROUP(http_options, struct serve_settings, http)},
    {OPTION("-a --alias", "NAME", "the model's name in answers"), SETTING(name),
     .variables = "ALIAS"},
    {OPTION("-np --parallel", "N", "the most replies generated together; -1 for 8"),
     SETTING(scheduler.parallel), .initial = "-1", .min = -1, .max = MAX_QUEUE,
     .variables = "N_PARALLEL"},
    {OPTION("--max-queue", "N", "the most requests that wait beyond those"), SETTING(queue),
     .initial = "128", .max = MAX_QUEUE},
    {OPTION("--cache-dir", "FOLDER", "keep prefixes there, across restarts"),
     SETTING(scheduler.cache_folder)},
    {OPTION("--cache-dir-size", "SIZE", "the most that it holds, such as 500M"),
     FIELD_SET_BY(set_bytes, struct serve_settings, scheduler.cache_folder_bytes), .initial = "8G"},
    {OPTION("--embeddings --embedding", NULL,
            "serve embeddings even if the model names no pooling"),
     SETTING(embeddings), .variables = "EMBEDDINGS"},
    {OPTION("--reranking --rerank", NULL, "refuse to start unless the model is a reranker"),
     SETTING(reranking), .variables = "RERANKING"},
    {OPTION("--pooling", POOLINGS, "how tokens become one embedding, in place of the model's way"),
     SETTING(pooling), .variables = "POOLING"},
    {OPTION("-n --predict --n-predict", "N",
            "the most tokens where a request sets none; -1 for no limit"),
     SETTING(serving.max_tokens), .initial = "-1", .min = -2, .variables = "N_PREDICT"},
    {OPTION("-r --reverse-prompt", "TEXT",
            "a stop string where a request sets none; may be repeated"),
     SETTING(serving.stops)},
    {OPTION("-e --escape", NULL, "expand \\n and its like in -r"), SETTING(serving.escape),
     .negations = "--no-escape", .initial = "on"},
    {OPTION("-sp --special", NULL, "leave control tokens in replies"),
     SETTING(serving.show_control_tokens)},
    {GROUP(chat_options, struct serve_settings, serving.chat)},
    {GROUP(grammar_options, struct serve_settings, serving.grammar)},
    {GROUP(model_options, struct serve_settings, serving.model)},
    {GROUP(context_options, struct serve_settings, serving.context)},
    {GROUP(sampling_options, struct serve_settings, serving.sampling)},
    {GROUP(draft_options, struct serve_settings, serving.draft)},
    /* llama.cpp's options for what Quern does in one way, or does not do. */
    {INSTEAD("--sleep-idle-seconds", "N", "the model stays loaded"), .initial = "-1"},
    {REFUSED("--models-dir --models-preset", "VALUE"), .variables = "MODELS_DIR MODELS_PRESET"},
    {.group = server_idle_options},
    {0}};

static bool choose_pooling(struct serve_settings *settings, struct served_model *served,
                           quern_error *error) {
    const quern_model_info *info = served->info;
    enum quern_pooling pooling = info->pooling == QUERN_POOLING_NONE ? 0 : info->pooling;
    if (settings->pooling)
        pooling =
            (enum quern_pooling)(QUERN_POOLING_NONE + word_number(POOLINGS, settings->pooling));
    if (settings->reranking)
        pooling = QUERN_POOLING_RANK;
    if (!pooling && (settings->embeddings || info->is_encoder)) {
        pooling = info->is_encoder ? QUERN_POOLING_MEAN : QUERN_POOLING_LAST;
        print_warning("the model names no pooling, so it gets --pooling %s",
                      info->is_encoder ? "mean" : "last");
    }
    served->pooling = pooling;
    /* With no texts, this only checks the pooling. */
    return !pooling || quern_embed(served->context, NULL, 0, pooling, NULL, error);
}

static bool open_service(struct serve_settings *settings, struct served_model *served,
                         quern_error *error) {
    if (!open_served_model(&settings->serving, false, served, error))
        return false;
    const char *source = served->source;
    served->name = settings->name                              ? settings->name
                   : path_exists(source) && *path_name(source) ? path_name(source)
                                                               : source;
    settings->scheduler.draft = served->draft;
    /* Saved prefixes hold users' prompts, and a folder that exists may be open to others. */
    os_create_privately();
    return choose_pooling(settings, served, error) &&
           (served->info->is_encoder ||
            (served->chat = quern_chat_new(served->tokenizer, served->defaults.template, error))) &&
           (served->scheduler = quern_scheduler_new(served->context, &settings->scheduler, error));
}

static void serve_until_signal(const struct serve_settings *settings, struct server *server,
                               const struct served_model *served) {
    os_catch_stop();
    server_offer(server, (void *)served);
    announce_server(&settings->http, server);
    os_await_stop();
    print_note("finishing the running requests; the same signal again stops at once");
}

static enum status run(void *parsed, quern_error *error) {
    enum { USUAL_PARALLEL = 8 };
    struct serve_settings *settings = parsed;
    if (!check_sampling(&settings->serving.sampling, error))
        return STATUS_USAGE;
    if (settings->serving.stops.count > MAX_STOPS)
        return WRONG_USAGE(error, "-r is given more than the limit of %d times", MAX_STOPS);
    if (settings->scheduler.cache_folder && !settings->http.server.reuses_prefixes) {
        print_warning("--cache-dir is ignored: --no-cache-prompt turns the cache off");
        settings->scheduler.cache_folder = NULL;
    }
    if (settings->scheduler.parallel <= 0)
        settings->scheduler.parallel = USUAL_PARALLEL;
    settings->http.server.max_requests = settings->scheduler.parallel + settings->queue;
    settings->scheduler.reporter = terminal_reporter;
    os_survive_broken_pipes();
    struct served_model served = {0};
    struct server *server = NULL;
    bool ok = http_settings_read(&settings->http, error) == STATUS_OK &&
              read_defaults(&settings->serving, &served.defaults, error) &&
              (server = server_start(&settings->http.server, error)) &&
              open_service(settings, &served, error);
    if (ok)
        serve_until_signal(settings, server, &served);
    server_stop(server);
    served_model_close(&served);
    http_settings_release(&settings->http);
    return status_of(ok);
}

COMMAND(serve, "server", "serve a model to OpenAI and Anthropic clients");
