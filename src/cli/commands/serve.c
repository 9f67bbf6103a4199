#include "base/file.h"
#include "cli/args/words.h"
#include "cli/commands/serve/api_keys.h"
#include "cli/options/serving.h"
#include "os/signal.h"
#include "server/server.h"

#include <string.h>

enum { MAX_QUEUE = 100000 };
#define POOLINGS "mean|cls|last|rank" /* in the order of their enum */

struct serve_settings {
    struct serving_settings serving;
    struct server_options server;
    quern_scheduler_options scheduler;
    struct text_list keys;
    const char *name, *key_file, *pooling;
    int32_t queue;
    bool embeddings, reranking, verbose;
};

#define SETTING(field) FIELD(struct serve_settings, field)

static const struct option options[] = {
    {OPTION("--host", "HOST", "the address to listen on; 0.0.0.0 for all"), SETTING(server.host),
     .initial = "127.0.0.1", .variables = "HOST"},
    {OPTION("--port", "N", "0 for any that is free"), SETTING(server.port), .initial = "8080",
     .max = UINT16_MAX, .variables = "PORT"},
    {OPTION("-a --alias", "NAME", "the model's name in answers"), SETTING(name),
     .variables = "ALIAS"},
    {OPTION("--api-key", "KEYS", "let in only callers with one of these, as does LLAMA_API_KEY"),
     SETTING(keys)},
    {OPTION("--api-key-file", "FILE", "more keys, one to a line"), SETTING(key_file),
     .variables = "API_KEY_FILE"},
    {OPTION("--cors-origins", "ORIGINS", "other sites whose pages may call, or *"),
     SETTING(server.origins), .variables = "CORS_ORIGINS"},
    {OPTION("--allowed-hosts", "NAMES", "names besides localhost by which it is reached, or *"),
     SETTING(server.host_names)},
    {OPTION("-np --parallel", "N", "the most replies generated together; -1 for 8"),
     SETTING(scheduler.parallel), .initial = "-1", .min = -1, .max = MAX_QUEUE,
     .variables = "N_PARALLEL"},
    {OPTION("--max-queue", "N", "the most requests that wait beyond those"), SETTING(queue),
     .initial = "128", .max = MAX_QUEUE},
    {OPTION("-to --timeout", "SECONDS", "drop a client that neither sends nor reads for this long"),
     SETTING(server.timeout_seconds), .initial = "60", .max = 1e6, .variables = "TIMEOUT"},
    {OPTION("--sse-ping-interval", "SECONDS", "ping a silent stream this often; -1 for never"),
     SETTING(server.ping_seconds), .initial = "15", .min = -1, .variables = "SSE_PING_INTERVAL"},
    {OPTION("--ui --webui", NULL, "serve the chat page at /"), SETTING(server.has_page),
     .negations = "--no-ui --no-webui", .initial = "on", .variables = "UI WEBUI"},
    {OPTION("--slots", NULL, "serve /slots"), SETTING(server.has_slots), .negations = "--no-slots",
     .initial = "on", .variables = "ENDPOINT_SLOTS"},
    {OPTION("--metrics", NULL, "serve /metrics"), SETTING(server.has_metrics),
     .negations = "--no-metrics", .initial = "on", .variables = "ENDPOINT_METRICS"},
    {OPTION("--cache-prompt", NULL, "reuse the prefixes of earlier requests"),
     SETTING(server.reuses_prefixes), .negations = "--no-cache-prompt", .initial = "on",
     .variables = "CACHE_PROMPT"},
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
    {OPTION("--embd-normalize", "N",
            "divide by the N-norm; 0 for the range of int16, -1 for nothing"),
     SETTING(server.normalize), .initial = "2", .min = -1},
    {OPTION("--truncate", NULL,
            "cut a text to embed or rank that is longer than -c, in place of refusing it"),
     SETTING(server.truncates)},
    {OPTION("-v --verbose --log-verbose", NULL, "print a line for each request"), SETTING(verbose)},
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
    {IGNORED("--perf --no-perf --cache-idle-slots --no-cache-idle-slots --no-display-prompt", NULL),
     .variables = "CACHE_IDLE_SLOTS"},
    {INSTEAD("--props", NULL, "/props can only be read"), .variables = "ENDPOINT_PROPS"},
    {INSTEAD("--cors-credentials", NULL, "other sites' pages may send a key, but no cookies"),
     .negations = "--no-cors-credentials", .variables = "CORS_CREDENTIALS"},
    {INSTEAD("--skip-chat-parsing", NULL,
             "calls are always read, and --reasoning-format none leaves reasoning in the text"),
     .negations = "--no-skip-chat-parsing", .variables = "SKIP_CHAT_PARSING"},
    {IGNORED("--threads-http --keep -sps --slot-prompt-similarity -cpent "
             "--checkpoint-every-n-tokens --image-min-tokens --image-max-tokens --tags --chunks",
             "N"),
     .variables = "THREADS_HTTP"},
    {IGNORED("-co --color", "[on|off|auto]")},
    {INSTEAD("--verbose-prompt", NULL, "/apply-template and /tokenize show a prompt")},
    {INSTEAD("-p --prompt -f --file -sys --system-prompt", "TEXT",
             "each request brings its own prompt")},
    {INSTEAD("--slot-save-path --prompt-cache", "PATH", "--cache-dir keeps prefixes on disk")},
    {INSTEAD("--sleep-idle-seconds", "N", "the model stays loaded"), .initial = "-1"},
    {INSTEAD("--reasoning-budget-message", "TEXT", "reasoning is closed with no message")},
    {INSTEAD("--prefill-assistant", NULL, "a last message from the assistant is continued"),
     .negations = "--no-prefill-assistant", .initial = "on"},
    {REFUSED("--ssl-key-file --ssl-cert-file --api-prefix --path --models-dir --models-preset",
             "VALUE"),
     .variables = "SSL_KEY_FILE SSL_CERT_FILE API_PREFIX STATIC_PATH MODELS_DIR MODELS_PRESET"},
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
    if (!server_listener(server)->is_local && !settings->server.api_keys)
        print_warning("anyone who can reach this machine can use the model: give --api-key");
    server_offer(server, served);
    const char *host = settings->server.host;
    print_note(strchr(host, ':') ? "listening on http://[%s]:%d" : "listening on http://%s:%d",
               host, server_listener(server)->port);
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
    if (settings->scheduler.cache_folder && !settings->server.reuses_prefixes) {
        print_warning("--cache-dir is ignored: --no-cache-prompt turns the cache off");
        settings->scheduler.cache_folder = NULL;
    }
    if (settings->scheduler.parallel <= 0)
        settings->scheduler.parallel = USUAL_PARALLEL;
    settings->server.max_requests = settings->scheduler.parallel + settings->queue;
    settings->server.log = settings->verbose ? print_note : NULL;
    settings->scheduler.reporter = settings->server.reporter = terminal_reporter;
    os_survive_broken_pipes();
    struct buffer keys = {0};
    struct served_model served = {0};
    struct server *server = NULL;
    bool ok = read_api_keys(&settings->keys, settings->key_file, &keys, error);
    settings->server.api_keys = keys.data;
    ok = ok && read_defaults(&settings->serving, &served.defaults, error) &&
         (server = server_start(&settings->server, error)) &&
         open_service(settings, &served, error);
    if (ok)
        serve_until_signal(settings, server, &served);
    server_stop(server);
    served_model_close(&served);
    buffer_free(&keys);
    return status_of(ok);
}

COMMAND(serve, "server", "serve a model to OpenAI and Anthropic clients");
