#include "cli/options/serving.h"

#include <string.h>

static bool read_stops(const struct text_list *texts, bool escape, quern_reply_options *reply,
                       quern_error *error) {
    const char **stops = mem_alloc(texts->count, sizeof *stops, error);
    bool ok = (reply->stops = stops) != NULL;
    for (size_t i = 0; ok && i < texts->count; i++) {
        struct prompt_settings text = {.text = texts->items[i], .escape = escape};
        struct buffer stop = {0};
        ok =
            read_prompt(&text, true, &stop, error) &&
            (strlen(stop.data) == stop.size || FAIL(error, "a stop string cannot hold a NUL byte"));
        stops[reply->stop_count++] = stop.data;
    }
    return ok;
}

bool read_defaults(const struct serving_settings *settings, struct generation_defaults *defaults,
                   quern_error *error) {
    const quern_model_options *model = &settings->model.options;
    if (model->mmproj && !model->no_mmproj && !model->mmproj_is_optional &&
        !path_exists(model->mmproj))
        return FAIL(error, "--mmproj: cannot find %s", model->mmproj);
    defaults->max_tokens = settings->max_tokens;
    defaults->reply.show_control_tokens = settings->show_control_tokens;
    struct buffer gbnf = {0};
    bool ok = read_grammar(&settings->grammar, &gbnf, error);
    if (!gbnf.size)
        buffer_free(&gbnf);
    defaults->reply.grammar = gbnf.data;
    return ok && read_stops(&settings->stops, settings->escape, &defaults->reply, error) &&
           read_chat_defaults(&settings->chat, defaults, error);
}

/* Bad defaults are found now, and not by each request. */
static bool check_defaults(const struct served_model *served, const struct grammar_settings *source,
                           quern_error *error) {
    const char *gbnf = served->defaults.reply.grammar;
    const char *file = source->schema.file ? source->schema.file : source->gbnf.file;
    quern_sampler *sampler = quern_sampler_new(served->model, &served->defaults.sampling, error);
    quern_grammar *grammar =
        sampler && gbnf ? quern_grammar_new(served->tokenizer, gbnf, error) : NULL;
    bool ok = sampler && (grammar || !gbnf || (file && FAIL_IN(error, "%s", file)));
    quern_grammar_free(grammar);
    quern_sampler_free(sampler);
    return ok;
}

bool open_served_model(const struct serving_settings *settings, bool must_generate,
                       struct served_model *served, quern_error *error) {
    struct served_model_options options = {.source = settings->model.source,
                                           .model = model_options_of(&settings->model),
                                           .context = context_options_of(&settings->context),
                                           .opening = opening_for(&settings->context),
                                           .must_generate = must_generate};
    options.opening.sees = settings->shows_images;
    if (served->host && served->host->is_quiet)
        options.model.reporter.progress = NULL;
    char *drafter = NULL;
    bool is_open = list_adapters(&settings->adapters, &served->adapters, error) &&
                   choose_drafting(&settings->draft, &options, &drafter, error) &&
                   served_model_open(served, &options, error);
    free(drafter);
    if (!is_open)
        return false;
    settle_drafting(&settings->draft, served);
    warn_of_long_context(&settings->model, served->model, served->context,
                         served->info->is_encoder ? 0 : options.context.context);
    return sampler_options_of(served->model, &settings->sampling, &served->defaults.sampling,
                              error) &&
           (served->info->is_encoder || check_defaults(served, &settings->grammar, error));
}
