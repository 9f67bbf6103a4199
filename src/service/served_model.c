#include "service/served_model.h"

#include "base/memory.h"
#include "os/process.h"

quern_model *language_model_open(const char *source, const quern_model_options *options,
                                 quern_error *error) {
    quern_model *model = quern_model_open(source, options, error);
    if (!model || !quern_model_describe(model)->is_encoder)
        return model;
    error_set(error, "%s is a %s encoder, which predicts no tokens: use 'quern embed'", source,
              quern_model_describe(model)->architecture);
    quern_model_free(model);
    return NULL;
}

static bool open_draft_model(struct served_model *served,
                             const struct served_model_options *options, quern_error *error) {
    quern_context_options context = options->draft_context;
    context.context = quern_context_limit(served->context);
    served->draft_model = language_model_open(options->draft_source, &options->draft_model, error);
    return (served->draft_model &&
            (served->draft.context = quern_context_new(served->draft_model, &context, error))) ||
           FAIL_IN(error, "the draft model");
}

bool served_model_open(struct served_model *served, const struct served_model_options *options,
                       quern_error *error) {
    served->model = (options->must_generate ? language_model_open : quern_model_open)(
        options->source, &options->model, error);
    if (!served->model ||
        !(served->context = quern_context_new(served->model, &options->context, error)))
        return false;
    served->source = options->source;
    served->info = quern_model_describe(served->model);
    served->tokenizer = quern_model_tokenizer(served->model);
    served->context_size = (size_t)quern_context_limit(served->context);
    served->draft = options->draft;
    return !options->draft_source || open_draft_model(served, options, error);
}

static void defaults_free(struct generation_defaults *defaults) {
    for (size_t i = 0; i < defaults->reply.stop_count; i++)
        free((void *)defaults->reply.stops[i]);
    free((void *)defaults->reply.stops);
    free((void *)defaults->reply.grammar);
    free((void *)defaults->sampling.biases);
    free(defaults->template);
    free(defaults->variables);
}

void served_model_close(struct served_model *served) {
    quern_scheduler_free(served->scheduler);
    quern_chat_free(served->chat);
    quern_context_free(served->draft.context);
    quern_model_free(served->draft_model);
    quern_context_free(served->context);
    quern_model_free(served->model);
    defaults_free(&served->defaults);
}

quern_scheduler_status served_model_status(const struct served_model *served) {
    return quern_scheduler_describe(served->scheduler);
}

bool served_model_render(const struct served_model *served, const quern_conversation *conversation,
                         quern_prompt *prompt, size_t *checkpoint, quern_error *error) {
    /* Finding the border takes a second rendering, which a model that can go back is spared. */
    bool rewinds = served->info->rewinds &&
                   (!served->draft_model || quern_model_describe(served->draft_model)->rewinds);
    *checkpoint = 0;
    return quern_chat_render(served->chat, conversation, prompt, error) &&
           (rewinds || quern_chat_border(served->chat, conversation, prompt, checkpoint, error));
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
