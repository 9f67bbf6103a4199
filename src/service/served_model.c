#include "service/served_model.h"

#include "base/memory.h"
#include "chat/template/sight.h"
#include "engine/context.h"
#include "os/process.h"

/* Frees an encoder. */
static quern_model *refuse_encoder(quern_model *model, const char *source, quern_error *error) {
    if (!model || !quern_model_describe(model)->is_encoder)
        return model;
    error_set(error, "%s is a %s encoder, which predicts no tokens: use 'quern embed'", source,
              quern_model_describe(model)->architecture);
    quern_model_free(model);
    return NULL;
}

quern_model *language_model_open(const char *source, const quern_model_options *options,
                                 struct model_opening *opening, quern_error *error) {
    return refuse_encoder(model_open(source, options, opening, error), source, error);
}

static quern_model *open_model(struct served_model *served, const char *source,
                               const quern_model_options *options, struct model_opening *opening,
                               quern_error *error) {
    return served->host ? open_within_budget(served->host, &served->fixed_bytes, source, options,
                                             opening, error)
                        : model_open(source, options, opening, error);
}

/* It is loaded first, and never paged, so that the main model's request can count it. Its weights
 * are by then a part of the program, or of a server's fixed bytes. */
static bool open_draft_model(struct served_model *served,
                             const struct served_model_options *options,
                             struct memory_request *main, quern_error *error) {
    struct model_opening opening = {.request = {.bytes = options->model.memory_bytes,
                                                .context = options->draft_context,
                                                .max_context = DEFAULT_MICRO_BATCH,
                                                .never_pages = true}};
    opening.request.context.context = 0;
    const char *source = options->draft_source;
    served->draft_model = refuse_encoder(
        open_model(served, source, &options->draft_model, &opening, error), source, error);
    main->extra_bytes += served->host ? 0 : opening.division.needs.working;
    main->extra_position_bytes = opening.position_bytes;
    return served->draft_model || FAIL_IN(error, "the draft model");
}

static bool open_draft_context(struct served_model *served, quern_context_options context,
                               quern_error *error) {
    context.context = quern_context_limit(served->context);
    return (served->draft.context = quern_context_new(served->draft_model, &context, error)) ||
           FAIL_IN(error, "the draft model");
}

/* A server does the same once it has a scheduler. */
static void cut_context(struct served_model *served, const quern_reporter *reporter) {
    size_t fitting = served->model->allowance.context;
    if (!fitting || fitting >= served->context->limit)
        return;
    report_warning(reporter, "the context is cut from %zu tokens to the %zu that fit in memory",
                   served->context->limit, fitting);
    served->context->limit = fitting;
}

/* While it loads, a PEFT folder of 16-bit floats is also held as F32. */
static bool load_adapters(struct served_model *served, quern_reporter reporter,
                          quern_error *error) {
    for (size_t i = 0; i < served->adapters.count; i++) {
        struct listed_adapter *item = &served->adapters.items[i];
        uint64_t stored = listed_adapter_file_bytes(item);
        if ((served->host && !served->host->reserve(served->host, served->fixed_bytes + stored,
                                                    2 * stored, error)) ||
            !listed_adapter_load(item, served->model, reporter, error))
            return false;
        served->fixed_bytes += quern_adapter_describe(item->adapter)->weight_bytes;
    }
    return true;
}

bool served_model_open(struct served_model *served, const struct served_model_options *options,
                       quern_error *error) {
    struct model_opening opening = options->opening;
    opening.request.context = options->context;
    opening.request.extra_bytes = adapter_list_bytes(&served->adapters);
    opening.request.may_cut_context = !options->model.memory_bytes;
    if (options->draft_source && !open_draft_model(served, options, &opening.request, error))
        return false;
    served->model = open_model(served, options->source, &options->model, &opening, error);
    if (options->must_generate)
        served->model = refuse_encoder(served->model, options->source, error);
    if (!served->model || !load_adapters(served, options->model.reporter, error) ||
        !(served->context = quern_context_new(served->model, &options->context, error)))
        return false;
    cut_context(served, &options->model.reporter);
    served->source = options->source;
    served->info = quern_model_describe(served->model);
    served->tokenizer = quern_model_tokenizer(served->model);
    served->context_size = (size_t)quern_context_limit(served->context);
    served->sees = quern_model_sees(served->model, NULL);
    served->draft = options->draft;
    return !options->draft_source || open_draft_context(served, options->draft_context, error);
}

bool served_model_open_chat(struct served_model *served, quern_error *error) {
    if ((served->chat = quern_chat_new(served->tokenizer, served->defaults.template, error)))
        chat_learn_sight(served->chat, served->model);
    return served->chat != NULL;
}

static uint64_t room_for_jobs(const struct served_model *served) {
    uint64_t room = served->host->room - served->fixed_bytes;
    return room - request_share(room);
}

bool served_model_start(struct served_model *served, quern_scheduler_options options,
                        struct scheduler_setting setting, size_t max_context, quern_error *error) {
    struct model_host *host = served->host;
    setting.group = host->group;
    setting.status = host->status;
    setting.max_job_bytes = room_for_jobs(served);
    options.draft = served->draft;
    if (!host->reserve(host, served->fixed_bytes, 0, error) ||
        !(served->scheduler = scheduler_new(served->context, &options, setting, error)))
        return false;
    size_t wanted = min_size(served->context_size, max_context);
    size_t fitting = scheduler_longest_sequence(served->scheduler, setting.max_job_bytes);
    if (!fitting)
        return FAIL(error, "the model takes %.0f MB, which leaves no memory for its context",
                    (double)served->fixed_bytes / 1e6);
    if (fitting < wanted)
        report_warning(&options.reporter,
                       "the context of %s is cut from %zu tokens to the %zu that fit in memory",
                       served->name, wanted, fitting);
    /* RoPE's settings stay those of the context that was asked for, whatever the machine. */
    served->context->limit = served->context_size = min_size(wanted, fitting);
    return true;
}

static void free_models(struct served_model *served) {
    quern_scheduler_free(served->scheduler);
    quern_context_free(served->draft.context);
    quern_model_free(served->draft_model);
    quern_context_free(served->context);
    adapter_list_unload(&served->adapters);
    quern_model_free(served->model);
    served->scheduler = NULL;
    served->context = served->draft.context = NULL;
    served->model = served->draft_model = NULL;
}

uint64_t served_model_sleep(struct served_model *served) {
    quern_model *model = served->model;
    struct model_remains *remains = &served->remains;
    *remains = (struct model_remains){.info = model->info,
                                      .name = model->name,
                                      .tokenizer = model->tokenizer,
                                      .status = quern_scheduler_describe(served->scheduler)};
    remains->info.device = remains->info.device_description = NULL;
    remains->status.running = remains->status.waiting = 0;
    remains->status.held_tokens = remains->status.cache_bytes = 0;
    served->info = &remains->info;
    quern_scheduler_free(served->scheduler); /* whose last step may still need the tokenizer */
    served->scheduler = NULL;
    model->name = NULL;
    model->tokenizer = NULL;
    free_models(served);
    return tokenizer_bytes((size_t)remains->info.vocabulary);
}

static void defaults_free(struct generation_defaults *defaults) {
    for (size_t i = 0; i < defaults->reply.stop_count; i++)
        free((void *)defaults->reply.stops[i]);
    free((void *)defaults->reply.stops);
    free((void *)defaults->reply.grammar);
    free((void *)defaults->sampling.biases);
    free((void *)defaults->sampling.dry_breakers);
    free(defaults->template);
    free(defaults->variables);
    free(defaults->system);
}

void served_model_close(struct served_model *served) {
    quern_chat_free(served->chat);
    free(served->file);
    free_models(served);
    adapter_list_free(&served->adapters);
    quern_tokenizer_free(served->remains.tokenizer);
    free(served->remains.name);
    defaults_free(&served->defaults);
}

quern_scheduler_status served_model_status(const struct served_model *served) {
    return served->scheduler ? quern_scheduler_describe(served->scheduler) : served->remains.status;
}

quern_scheduler_status served_model_scrape(const struct served_model *served,
                                           quern_scheduler_status now) {
    os_lock(&served->last_scrape->lock);
    quern_scheduler_status before = served->last_scrape->status;
    served->last_scrape->status = now;
    os_unlock(&served->last_scrape->lock);
    return before;
}

bool served_model_render(const struct served_model *served, const quern_conversation *conversation,
                         const quern_image *const *images, size_t count, quern_prompt *prompt,
                         quern_placed_image *placed, size_t *checkpoint, quern_error *error) {
    /* Finding the border takes a second rendering, which a model that can go back is spared. */
    bool rewinds = served->info->rewinds &&
                   (!served->draft_model || quern_model_describe(served->draft_model)->rewinds);
    *checkpoint = 0;
    return quern_chat_render_images(served->chat, conversation, images, count, prompt, placed,
                                    rewinds ? NULL : checkpoint, error);
}

bool served_model_tokenize(const struct served_model *served, const char *text, size_t size,
                           int flags, quern_prompt *prompt, quern_error *error) {
    if (!quern_tokenize(served->tokenizer, text, size, flags, &prompt->tokens, &prompt->count,
                        error))
        return false;
    quern_token *tokens = prompt->tokens;
    if (flags & QUERN_ADD_SPECIAL && quern_tokenizer_adds_bos(served->tokenizer) &&
        prompt->count > 1 && tokens[1] == tokens[0])
        memmove(tokens, tokens + 1, --prompt->count * sizeof *tokens);
    return true;
}

void prompt_release(quern_prompt *prompt) {
    quern_free(prompt->text);
    quern_free(prompt->tokens);
}

uint64_t resolve_seed(uint64_t seed) {
    if (seed != UINT64_MAX && seed != UINT32_MAX)
        return seed;
    uint32_t drawn;
    os_random(&drawn, sizeof drawn);
    return drawn % UINT32_MAX;
}
