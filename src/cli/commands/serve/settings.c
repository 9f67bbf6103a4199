#include "cli/commands/serve/settings.h"

#include "base/c_locale.h"
#include "cli/args/words.h"
#include "cli/options/entry.h"
#include "hub/hub.h"

#include <inttypes.h>
#include <xxhash.h>

bool check_model_settings(const struct serve_settings *settings, quern_error *error) {
    return check_sampling(&settings->serving.sampling, error) &&
           (settings->serving.stops.count <= MAX_STOPS ||
            FAIL(error, "-r is given more than the limit of %d times", MAX_STOPS));
}

static bool choose_pooling(const struct serve_settings *settings, struct served_model *served,
                           quern_error *error) {
    const quern_model_info *info = served->info;
    enum quern_pooling pooling = info->pooling == QUERN_POOLING_NONE ? 0 : info->pooling;
    if (settings->pooling)
        pooling = (enum quern_pooling)word_number(POOLINGS, settings->pooling);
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

static bool read_system(const struct prompt_settings *settings, char **system, quern_error *error) {
    struct buffer text = {0};
    bool ok =
        read_prompt(settings, false, &text, error) &&
        (strlen(text.data) == text.size || FAIL(error, "a system prompt cannot hold a NUL byte"));
    if (!ok || !text.size)
        buffer_free(&text);
    *system = text.data;
    return ok;
}

static size_t context_for_request(const struct serve_settings *settings, size_t context,
                                  int32_t parallel) {
    if (settings->slot_context)
        return (size_t)settings->slot_context;
    /* An encoder's context may be less than -c, which is what the slots divide. */
    size_t whole =
        max_size(context, (size_t)context_options_of(&settings->serving.context).context);
    return settings->shares_context ? context : max_size(whole / (size_t)parallel, 1);
}

/* One of several models has a folder of its own, so that each keeps to the size alone. */
static bool choose_cache_folder(const struct serve_settings *settings,
                                const struct catalog_entry *entry, char **folder,
                                quern_error *error) {
    const char *path = settings->scheduler.cache_folder;
    if (!path || !settings->http.server.reuses_prefixes)
        return true;
    if (settings->has_one_model)
        return (*folder = mem_format(error, "%s", path)) != NULL;
    return (os_make_folder(path, true) ||
            FAIL_FOR_ERRNO(error, "cannot keep prefixes in %s", path)) &&
           (*folder = mem_format(error, "%s/model-%016" PRIx64, path,
                                 XXH3_64bits(entry->name, strlen(entry->name))));
}

static bool start(const struct serve_settings *settings, const struct catalog_entry *entry,
                  struct served_model *served, quern_error *error) {
    quern_scheduler_options options = settings->scheduler;
    options.parallel = options.parallel > 0 ? options.parallel : USUAL_PARALLEL;
    options.reporter = terminal_reporter;
    char *folder = NULL;
    bool ok = choose_cache_folder(settings, entry, &folder, error);
    options.cache_folder = folder;
    struct scheduler_setting setting = {
        .keeps_slots = settings->http.server.slot_folder != NULL,
        .bounds_older = settings->cache_mib >= 0,
        .older_bytes = settings->cache_mib < 0 ? UINT64_MAX : (uint64_t)settings->cache_mib << 20};
    ok = ok && served_model_start(
                   served, options, setting,
                   context_for_request(settings, served->context_size, options.parallel), error);
    free(folder);
    return ok;
}

static bool find_file(const struct serve_settings *settings, struct served_model *served,
                      quern_error *error) {
    quern_error cause = {0};
    if (!path_exists(served->source))
        served->file =
            hub_find_cached(served->source, settings->serving.model.options.hub_file, &cause);
    return may_pass_over(&cause, error);
}

static bool open_with(struct serve_settings *settings, const struct catalog_entry *entry,
                      struct served_model *served, quern_error *error) {
    settings->serving.model.source = entry->source;
    use_found_sidecars(entry, &settings->serving.model.options);
    return check_model_settings(settings, error) &&
           read_defaults(&settings->serving, &served->defaults, error) &&
           read_system(&settings->system, &served->defaults.system, error) &&
           open_served_model(&settings->serving, false, served, error) &&
           find_file(settings, served, error) && choose_pooling(settings, served, error) &&
           (served->info->is_encoder || served_model_open_chat(served, error)) &&
           start(settings, entry, served, error);
}

bool open_entry(void *parser, const struct catalog_entry *entry, struct served_model *served,
                quern_error *error) {
    const struct serve_settings *shared = ((const struct option_parser *)parser)->settings;
    struct option_parser own;
    bool ok = parser_copy(&own, parser, error) &&
              apply_entry(&own, entry, offsetof(struct serve_settings, serving), error);
    if (ok) {
        struct serve_settings *settings = own.settings;
        settings->http.server = shared->http.server;
        if (has_prompt(&shared->system))
            settings->system = shared->system;
        /* Ollama's stop strings are written as they are meant. */
        if (entry->origin == ORIGIN_OLLAMA && !shared->serving.stops.count)
            settings->serving.escape = false;
        ok = open_with(settings, entry, served, error);
    }
    parser_free(&own);
    return ok;
}

bool find_entry_projector(void *parser, const struct catalog_entry *entry, bool *is_off,
                          char **path, quern_error *error) {
    struct option_parser own;
    bool ok = parser_copy(&own, parser, error);
    /* Other settings are left for the load, since some warn or change the environment. */
    for (size_t i = 0; ok && i < entry->setting_count; i++) {
        const struct model_setting *setting = &entry->settings[i];
        if (contains_in_any_case(setting->key, "mmproj") || strcmp(setting->key, "mm") == 0)
            ok = parser_set(&own, setting->key, setting->value, error) != NULL;
    }
    if (ok) {
        quern_model_options *options =
            &((struct serve_settings *)own.settings)->serving.model.options;
        use_found_sidecars(entry, options);
        *is_off = options->no_mmproj;
        ok = !options->mmproj || (*path = mem_format(error, "%s", options->mmproj));
    }
    parser_free(&own);
    return ok;
}
