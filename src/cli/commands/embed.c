#include "cli/args/words.h"
#include "cli/commands/embed/output.h"
#include "cli/options/adapters.h"
#include "cli/options/groups.h"
#include "cli/terminal/piped_input.h"
#include "engine/context.h"
#include "os/clock.h"

#include <stdio.h>

/* Results are printed after about this many micro-batches, so memory does not grow with them. */
/* A round also ends once it has a micro-batch's worth of results. */
enum { BATCHES_IN_A_ROUND = 16 };

/* In the order of their enums, after the default. */
#define POOLINGS "none|mean|cls|last|rank"
#define FORMATS "array|json|json+|raw"

struct embed_settings {
    struct source_settings model;
    struct adapter_settings adapters;
    struct context_settings context;
    struct prompt_settings prompt;
    const char *pooling, *format, *attention, *separator, *pair_separator;
    int32_t normalize;
    bool truncate, no_parse_special, show_tokens, show_timings;
};

#define SETTING(field) FIELD(struct embed_settings, field)

static const struct option options[] = {
    {GROUP(prompt_options, struct embed_settings, prompt)},
    {OPTION("--pooling", POOLINGS, "how tokens become one embedding, in place of the model's way"),
     SETTING(pooling), .variables = "POOLING"},
    {OPTION("--embd-normalize", "N",
            "divide by the N-norm; 0 for the range of int16, -1 for nothing"),
     SETTING(normalize), .initial = "2", .min = NORMALIZE_NONE},
    {OPTION("--embd-output-format", FORMATS,
            "print every value in this form, in place of a summary"),
     SETTING(format)},
    {OPTION("--embd-separator", "TEXT", "what parts one text from the next"), SETTING(separator),
     .initial = "\\n"},
    {OPTION("--cls-separator", "TEXT", "what parts a query from its document, when ranking"),
     SETTING(pair_separator), .initial = "\\t"},
    {OPTION("--truncate", NULL, "cut a text that is longer than -c, in place of refusing it"),
     SETTING(truncate)},
    {OPTION("--no-parse-special", NULL, "read the names of control tokens as plain text"),
     SETTING(no_parse_special)},
    {OPTION("--verbose-prompt", NULL, "list each text's tokens"), SETTING(show_tokens)},
    {OPTION("--show-timings --perf", NULL, "print the speed"), SETTING(show_timings),
     .negations = "--no-show-timings --no-perf", .initial = "on", .variables = "PERF"},
    {OPTION("--attention", "causal|non-causal", NULL), SETTING(attention)},
    {IGNORED("--embedding --embeddings", NULL), .variables = "EMBEDDINGS"},
    {INSTEAD("--chunks", "N", "every text is embedded"), .initial = "-1"},
    {GROUP(adapter_options, struct embed_settings, adapters)},
    {GROUP(model_options, struct embed_settings, model)},
    {GROUP(context_options, struct embed_settings, context)},
    {.group = idle_options},
    {0}};

struct embed_state {
    const struct embed_settings *settings;
    struct buffer contents, separator, pair_separator;
    quern_model *model;
    quern_adapter *adapter;
    quern_context *context;
    struct embedding_input input;
    struct embedding_output output;
};

static bool read_separator(const char *text, struct buffer *separator, quern_error *error) {
    return read_prompt(&(struct prompt_settings){.text = text, .escape = true}, true, separator,
                       error);
}

static bool plan_output(struct embed_state *state, quern_error *error) {
    const struct embed_settings *settings = state->settings;
    const quern_model_info *info = quern_model_describe(state->model);
    const char *attention = info->is_encoder ? "non-causal" : "causal";
    if (settings->attention && strcmp(settings->attention, attention) != 0)
        return FAIL(error, "--attention: a %s model's is always %s", info->architecture, attention);
    enum quern_pooling pooling = (enum quern_pooling)word_number(POOLINGS, settings->pooling);
    if (pooling == QUERN_POOLING_DEFAULT)
        pooling = info->pooling;
    if (pooling == QUERN_POOLING_DEFAULT) {
        print_warning("the model names no pooling, so each token gets an embedding; for one a "
                      "text, give --pooling mean, cls or last");
        pooling = QUERN_POOLING_NONE;
    }
    bool ranks = pooling == QUERN_POOLING_RANK;
    state->output = (struct embedding_output){
        .format = (enum embedding_format)word_number(FORMATS, settings->format),
        .pooling = pooling,
        .normalize = ranks ? NORMALIZE_NONE : settings->normalize,
        .width = (size_t)(ranks ? info->labels : info->width),
        .input = &state->input};
    /* With no texts, this only checks the pooling. */
    return quern_embed(state->context, NULL, 0, pooling, NULL, error) ||
           FAIL_IN(error, "%s", settings->model.source);
}

static bool read_input(struct embed_state *state, quern_error *error) {
    const struct embed_settings *settings = state->settings;
    struct embedding_input *input = &state->input;
    bool ranks = state->output.pooling == QUERN_POOLING_RANK;
    /* Some spreadsheets end each line with a CR alone. */
    if (settings->prompt.file && strcmp(state->separator.data, "\n") == 0 &&
        !memchr(state->contents.data, '\n', state->contents.size) &&
        strchr(state->contents.data, '\r'))
        state->separator.data[0] = '\r';
    const struct embedding_rules rules = {
        .tokenizer = quern_model_tokenizer(state->model),
        .separator = slice_of_buffer(&state->separator),
        .pair_separator = ranks ? slice_of_buffer(&state->pair_separator) : slice_of(""),
        .limit = (size_t)quern_context_limit(state->context),
        .truncate = settings->truncate,
        .parse_special = !settings->no_parse_special};
    if (!embedding_input_read(input, slice_of_buffer(&state->contents), &rules, error))
        return prompt_file(&settings->prompt) &&
               FAIL_IN(error, "%s", prompt_file(&settings->prompt));
    if (input->truncated)
        print_note("cut %zu of %zu texts to %zu tokens", input->truncated, input->count,
                   rules.limit);
    /* A classifier of single texts is an encoder with several labels. */
    bool wants_pairs = state->output.width == 1 || !quern_model_describe(state->model)->is_encoder;
    if (ranks && wants_pairs && input->pairs < input->count)
        print_warning("%zu of %zu texts have no '%s' between a query and a document",
                      input->count - input->pairs, input->count, settings->pair_separator);
    for (size_t i = 0; settings->show_tokens && i < input->count; i++) {
        print_note("text %zu has %zu tokens", i, input->texts[i].count);
        list_tokens(rules.tokenizer, input->texts[i].tokens, input->texts[i].count);
    }
    return true;
}

static bool embed_round(struct embed_state *state, const quern_text *texts, size_t count,
                        size_t tokens, quern_error *error) {
    struct embedding_output *output = &state->output;
    size_t row_count = output->pooling == QUERN_POOLING_NONE ? tokens : count;
    float *rows = mem_alloc(row_count, output->width * sizeof *rows, error);
    bool ok = rows && quern_embed_adapted(state->context, state->adapter, texts, count,
                                          output->pooling, rows, error);
    erase_progress();
    ok =
        ok && embedding_output_add(output, rows, row_count, error) &&
        (output->format == FORMAT_TEXT || output->format == FORMAT_RAW ? flush_results
                                                                       : flush_partial_line)(error);
    free(rows);
    return ok;
}

static bool embed_all(struct embed_state *state, size_t micro_batch, quern_error *error) {
    const struct embedding_input *input = &state->input;
    double start = clock_seconds();
    for (size_t first = 0, end = 0, done = 0; first < input->count; first = end) {
        report_progress(&terminal_reporter, "embedding", done, input->tokens);
        size_t tokens = 0;
        while (end < input->count && tokens < BATCHES_IN_A_ROUND * micro_batch &&
               (state->output.pooling == QUERN_POOLING_NONE ? tokens : end - first) < micro_batch)
            tokens += input->texts[end++].count;
        if (!embed_round(state, input->texts + first, end - first, tokens, error))
            return false;
        done += tokens;
    }
    embedding_output_finish(&state->output);
    double seconds = clock_seconds() - start;
    if (state->settings->show_timings && flush_results(NULL))
        fprintf(stderr, "embedded %zu tokens in %.2f s: %.1f tokens/s\n", input->tokens, seconds,
                (double)input->tokens / seconds);
    return true;
}

static enum status run(void *parsed, quern_error *error) {
    const struct embed_settings *settings = parsed;
    if (!has_prompt(&settings->prompt))
        return WRONG_USAGE(error, "give the texts with -p or -f, one to a line");
    quern_context_options context = context_options_of(&settings->context);
    struct model_opening opening = opening_for(&settings->context);
    opening.embeds = true;
    opening.request.may_cut_context = !settings->model.options.memory_bytes;
    struct embed_state state = {.settings = settings};
    bool ok = read_prompt(&settings->prompt, false, &state.contents, error) &&
              read_separator(settings->separator, &state.separator, error) &&
              read_separator(settings->pair_separator, &state.pair_separator, error) &&
              count_adapters(&settings->adapters, &opening, error) &&
              (state.model = open_model(&settings->model, opening, error)) &&
              (state.adapter = open_adapters(&settings->adapters, state.model, error)) &&
              (state.context = quern_context_new(state.model, &context, error)) &&
              plan_output(&state, error) && read_input(&state, error) &&
              embed_all(&state, state.context->micro_batch, error);
    if (ok)
        warn_of_unread_input();
    free(state.output.directions);
    embedding_input_free(&state.input);
    quern_context_free(state.context);
    quern_adapter_free(state.adapter);
    quern_model_free(state.model);
    buffer_free(&state.contents);
    buffer_free(&state.separator);
    buffer_free(&state.pair_separator);
    return status_of(ok);
}

COMMAND(embed, "embedding", "embed texts, or score query and document pairs");
