#include "cli/options/scoring.h"

#include "base/file.h"
#include "cli/terminal/piped_input.h"
#include "model/load/source.h"

#include <stdio.h>

#define SCORING(field) FIELD(struct scoring_settings, field)

const struct option scoring_options[] = {
    {GROUP(text_options, struct scoring_settings, text)},
    {OPTION("-c --ctx-size", "N", "tokens in a chunk; 0 for the model's context"),
     SCORING(context.options.context), .initial = "512", .variables = "CTX_SIZE"},
    {OPTION("--chunks", "N", "the most chunks to evaluate; -1 for all"), SCORING(chunks),
     .initial = "-1", .min = -1},
    {GROUP(adapter_options, struct scoring_settings, adapters)},
    {GROUP(model_options, struct scoring_settings, model)},
    {GROUP(cache_options, struct scoring_settings, context)},
    {.group = idle_options},
    {0}};

bool scoring_open(struct scoring *scoring, const struct scoring_settings *settings,
                  quern_error *error) {
    struct model_opening opening = opening_for(&settings->context);
    opening.logit_rows = STEP_MIN_ROWS;
    opening.request.extra_bytes = STEP_LOGIT_BYTES;
    opening.fills_context = true;
    opening.sequences = scoring->sequences;
    opening.sums_inputs = scoring->sums_inputs;
    return count_adapters(&settings->adapters, &opening, error) &&
           (scoring->model = open_language_model(&settings->model, opening, error));
}

bool scoring_load(struct scoring *scoring, const struct scoring_settings *settings,
                  quern_error *error) {
    struct buffer text = {0};
    struct prompt_settings corpus = settings->text;
    corpus.is_corpus = true;
    bool ok = read_prompt(&corpus, false, &text, error) && scoring_open(scoring, settings, error);
    int32_t chunk_size = settings->context.options.context;
    if (ok && chunk_size == 0)
        chunk_size = quern_model_describe(scoring->model)->context;
    ok = ok && corpus_from_text(&scoring->corpus, quern_model_tokenizer(scoring->model), &text,
                                settings->parse_special, (size_t)chunk_size, error);
    if (ok)
        warn_of_unread_input();
    buffer_free(&text);
    return ok;
}

static bool print_running(void *user, size_t chunk, struct moments losses, quern_error *error) {
    (void)user;
    erase_progress();
    printf("[%zu]%.4f,", chunk, moments_exp_of_mean(losses).value);
    return flush_partial_line(error);
}

bool scoring_prepare(struct scoring *scoring, const struct scoring_settings *settings,
                     quern_error *error) {
    struct corpus *corpus = &scoring->corpus;
    if (!corpus_select(corpus, (size_t)settings->first_chunk, settings->chunks, error) ||
        !(scoring->adapter = open_adapters(&settings->adapters, scoring->model, error)))
        return false;
    quern_context_options options = context_options_of(&settings->context);
    options.context = (int32_t)corpus->chunk_size;
    scoring->run =
        (struct perplexity_run){.model = scoring->model,
                                .context = quern_context_new(scoring->model, &options, error),
                                .adapter = scoring->adapter,
                                .corpus = corpus,
                                .reporter = &terminal_reporter,
                                .on_chunk = print_running};
    const quern_context *context = scoring->run.context;
    if (!context)
        return false;
    if (options.context > quern_context_limit(context))
        return FAIL(error, "chunks of %d tokens (-c) exceed the model's %d positions",
                    options.context, quern_context_limit(context));
    warn_of_long_context(&settings->model, scoring->model, context, options.context);
    print_note("%zu chunks of %zu tokens", corpus->chunk_count, corpus->chunk_size);
    return true;
}

void scoring_close(struct scoring *scoring) {
    quern_context_free(scoring->run.context);
    quern_adapter_free(scoring->adapter);
    quern_model_free(scoring->model);
    free(scoring->corpus.tokens);
}

bool scoring_check_output(const struct scoring_settings *settings, const char *path,
                          quern_error *error) {
    if (!path_exists(path))
        return true;
    const char *text = prompt_file(&settings->text);
    bool is_input =
        (text && paths_are_same_file(path, text)) || is_adapter_file(&settings->adapters, path);
    if (!is_input && settings->model.source) {
        struct checkpoint_options options = {.hub_file = settings->model.options.hub_file};
        struct checkpoint *checkpoint = checkpoint_open(settings->model.source, &options, error);
        if (!checkpoint)
            return false;
        is_input = store_reads_file(checkpoint->storage, path);
        checkpoint_free(checkpoint);
    }
    return !is_input || refuse_to_write_over(path, error);
}

void print_final_perplexity(struct moments losses) {
    struct estimate perplexity = moments_exp_of_mean(losses);
    end_partial_line();
    printf("Final estimate: PPL = %.4f +/- %.5f\n", perplexity.value, perplexity.error);
}
