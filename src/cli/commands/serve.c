#include "catalog/presets.h"
#include "cli/commands/serve/settings.h"
#include "cli/options/entry.h"
#include "os/memory.h"
#include "os/process.h"
#include "os/signal.h"

#include <math.h>

enum { MAX_QUEUE = 100000 };
/* With several models, and with no --sleep-idle-seconds. */
enum { USUAL_IDLE_SECONDS = 1800 };

#define SETTING(field) FIELD(struct serve_settings, field)

static const struct option options[] = {
    {GROUP(http_options, struct serve_settings, http)},
    {OPTION("--memory", "MB", "the most that the server may take, in place of 95% of what is free"),
     FIELD_SET_BY(set_megabytes, struct serve_settings, registry.memory_bytes)},
    {OPTION("--models-dir", "FOLDER", "with no MODEL, offer the models there, beside the cache's"),
     SETTING(registry.catalog.folder), .variables = "MODELS_DIR"},
    {OPTION("--models-preset", "FILE", "likewise those of an INI file, each with its own options"),
     SETTING(registry.catalog.preset), .variables = "MODELS_PRESET"},
    {OPTION("--models-max", "N", "the most models loaded at once; 0 for as many as fit"),
     SETTING(registry.max_loaded), .initial = "4", .variables = "MODELS_MAX"},
    {OPTION("--models-autoload", NULL, "load a model when a request names it"),
     SETTING(registry.autoloads), .negations = "--no-models-autoload", .initial = "on",
     .variables = "MODELS_AUTOLOAD"},
    {OPTION("--sleep-idle-seconds", "N",
            "unload a model that is idle this long; -1 for never; by default 1800 with no MODEL"),
     SETTING(idle_seconds), .min = -1},
    {OPTION("-a --alias", "NAMES", "MODEL's name in answers, and others, with commas between"),
     SETTING(aliases), .variables = "ALIAS"},
    {OPTION("--tags", "WORDS", "MODEL's tags in /v1/models, with commas between"), SETTING(tags),
     .variables = "TAGS"},
    {OPTION("-np --parallel", "N", "the most replies generated together; -1 for 8"),
     SETTING(scheduler.parallel), .initial = "-1", .min = -1, .max = MAX_QUEUE,
     .variables = "N_PARALLEL"},
    {OPTION("-kvu --kv-unified", NULL,
            "one request may fill all of -c, and not just its slot's share"),
     SETTING(shares_context), .negations = "-no-kvu --no-kv-unified", .initial = "on",
     .variables = "KV_UNIFIED"},
    {OPTION("--kv-unified-per-slot", "N", "the most tokens of -c that one request may fill"),
     SETTING(slot_context), .variables = "KV_UNIFIED_PER_SLOT"},
    {OPTION("--max-queue", "N", "the most requests that wait beyond those"), SETTING(queue),
     .initial = "128", .max = MAX_QUEUE},
    {OPTION("-cram --cache-ram", "MIB",
            "the most for prefixes beyond -c or the latest -np; -1 for no limit"),
     SETTING(cache_mib), .initial = "8192", .min = -1, .variables = "CACHE_RAM"},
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
    {OPTION("-sys --system-prompt", "TEXT", "the system message of a chat that has none"),
     SETTING(system.text)},
    {OPTION("-sysf --system-prompt-file", "FILE", "a file that holds it"), SETTING(system.file)},
    {GROUP(chat_options, struct serve_settings, serving.chat)},
    {GROUP(grammar_options, struct serve_settings, serving.grammar)},
    {GROUP(adapter_options, struct serve_settings, serving.adapters)},
    {OPTION("--lora-init-without-apply", NULL, "start with every adapter's scale at 0"),
     SETTING(serving.adapters.starts_unapplied)},
    {GROUP(projector_options, struct serve_settings, serving.model.options)},
    {GROUP(model_options, struct serve_settings, serving.model), .optional = true},
    {GROUP(context_options, struct serve_settings, serving.context)},
    {GROUP(sampling_options, struct serve_settings, serving.sampling)},
    {GROUP(draft_options, struct serve_settings, serving.draft)},
    /* llama.cpp's options for what Quern does in one way, or does not do. */
    {INSTEAD("--models-memory-margin", "N", "--memory bounds all the models together"),
     .initial = "0", .variables = "MODELS_MEMORY_MARGIN"},
    {.group = server_idle_options},
    {0}};

/* A list with no blanks around its items; NULL stays so. */
static bool copy_list(const char *list, char **copy, quern_error *error) {
    struct buffer text = {0};
    bool ok = true;
    while (ok && list && *(list += strspn(list, ", "))) {
        size_t size = strcspn(list, ",");
        while (list[size - 1] == ' ')
            size--;
        ok = buffer_append_string(&text, text.size ? "," : "", error) &&
             buffer_append(&text, list, size, error);
        list += size;
    }
    *copy = text.data;
    return ok;
}

/* As in llama.cpp, that is the first alias in alphabetical order. */
static bool name_by_alias(struct catalog_entry *entry, quern_error *error) {
    char *list = mem_format(error, "%s", entry->aliases), *first = list;
    for (char *rest = list; rest;) {
        char *alias = cut_field(&rest, ',');
        first = strcmp(alias, first) < 0 ? alias : first;
    }
    free(entry->name);
    entry->name = list ? mem_format(error, "%s", first) : NULL;
    free(list);
    return entry->name != NULL;
}

static bool describe_given_model(const struct serve_settings *settings, struct catalog_entry *entry,
                                 quern_error *error) {
    const char *source = settings->serving.model.source;
    if (!find_ollama_model(source, entry, error))
        return false;
    if (!entry->name) {
        const char *name = path_exists(source) && *path_name(source) ? path_name(source) : source;
        *entry = (struct catalog_entry){.name = mem_format(error, "%s", name),
                                        .source = mem_format(error, "%s", source),
                                        .origin = ORIGIN_GIVEN};
    }
    return entry->name && entry->source && copy_list(settings->aliases, &entry->aliases, error) &&
           copy_list(settings->tags, &entry->tags, error) &&
           (!entry->aliases || name_by_alias(entry, error));
}

/* So that a wrong path fails now, and not at each request. */
static bool check_files(const struct serve_settings *settings, quern_error *error) {
    struct served_model unopened = {0};
    bool ok = read_defaults(&settings->serving, &unopened.defaults, error);
    served_model_close(&unopened);
    return ok;
}

static struct registry *open_registry(struct serve_settings *settings, quern_error *error) {
    struct registry_options *own = &settings->registry;
    int32_t idle = settings->idle_seconds    ? settings->idle_seconds
                   : settings->has_one_model ? -1
                                             : USUAL_IDLE_SECONDS;
    own->idle_seconds = idle < 0 ? INFINITY : (double)idle;
    own->memory_bytes = own->memory_bytes ? own->memory_bytes : default_memory_budget();
    own->catalog.allows_downloads = settings->http.server.allows_downloads;
    own->catalog.reporter = terminal_reporter;
    own->open = open_entry;
    own->find_projector = find_entry_projector;
    own->user = command_parser;
    own->log = print_note;
    if (!settings->has_one_model)
        return check_files(settings, error) ? registry_new(own, NULL, error) : NULL;
    struct catalog_entry entry = {0};
    struct registry *registry =
        describe_given_model(settings, &entry, error) ? registry_new(own, &entry, error) : NULL;
    catalog_entry_free(&entry);
    return registry;
}

/* MODEL may be a repository that holds a preset, and then the server has that preset's models. */
static bool fetch_preset(struct serve_settings *settings, char **path, quern_error *error) {
    const struct source_settings *model = &settings->serving.model;
    if (!model->source || model->options.hub_file || model->options.ranks)
        return true;
    if (!presets_fetch(model->source, &terminal_reporter, path, error))
        return false;
    settings->has_one_model = !*path;
    settings->registry.catalog.preset = *path;
    settings->registry.catalog.preset_is_from_hub = *path != NULL;
    return true;
}

static bool serve_until_signal(const struct serve_settings *settings, struct server *server,
                               struct registry *registry, quern_error *error) {
    /* A model that a request loads or wakes must come from what is already here. */
    if (!settings->http.server.allows_downloads && !os_set_variable("HF_HUB_OFFLINE", "1"))
        return FAIL_FOR_MEMORY(error);
    /* Saved prefixes hold users' prompts, and a folder that exists may be open to others. */
    os_create_privately();
    os_catch_stop();
    server_offer(server, registry);
    announce_server(&settings->http, server);
    os_await_stop();
    print_note("finishing the running requests; the same signal again stops at once");
    return true;
}

static void warn_of_idle_options(const struct serve_settings *settings) {
    if (settings->scheduler.cache_folder && !settings->http.server.reuses_prefixes)
        print_warning("--cache-dir is ignored: --no-cache-prompt turns the cache off");
    if (!settings->has_one_model && (settings->aliases || settings->tags))
        print_warning("--alias and --tags are ignored: with no MODEL, a preset gives them");
    if (!settings->has_one_model && settings->serving.model.options.mmproj)
        print_warning("--mmproj is ignored: with no MODEL, each model brings its own");
}

static enum status run(void *parsed, quern_error *error) {
    struct serve_settings *settings = parsed;
    const struct catalog_options *catalog = &settings->registry.catalog;
    settings->has_one_model = settings->serving.model.source != NULL;
    if (!check_model_settings(settings, error))
        return STATUS_USAGE;
    if (settings->has_one_model && (catalog->folder || catalog->preset))
        return WRONG_USAGE(error,
                           "--models-dir and --models-preset are for a server with no MODEL");
    if (!settings->has_one_model && settings->serving.model.options.ranks)
        return WRONG_USAGE(error, "--mpi needs a MODEL");
    warn_of_idle_options(settings);
    if (!settings->has_one_model)
        settings->serving.model.options.mmproj = NULL;
    int32_t parallel = settings->scheduler.parallel;
    settings->http.server.max_requests =
        (parallel > 0 ? parallel : USUAL_PARALLEL) + settings->queue;
    os_survive_broken_pipes();
    os_return_large_blocks();
    struct server *server = NULL;
    char *preset = NULL;
    struct registry *registry = NULL;
    enum status status = http_settings_read(&settings->http, error);
    if (status == STATUS_OK)
        status = status_of((server = server_start(&settings->http.server, error)) &&
                           fetch_preset(settings, &preset, error) &&
                           (registry = open_registry(settings, error)) &&
                           serve_until_signal(settings, server, registry, error));
    server_stop(server);
    registry_free(registry);
    free(preset);
    http_settings_release(&settings->http);
    return status;
}

COMMAND(serve, "server", "serve models to OpenAI, Anthropic, Ollama and llama.cpp clients");
