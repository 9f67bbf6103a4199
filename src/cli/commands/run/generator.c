#include "cli/commands/run/generator.h"

#include "base/file.h"
#include "cli/turn.h"

#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#define SETTING(field) FIELD(struct generator_settings, field)

enum { UNTIL_CONTEXT_IS_FULL = -2 };

const struct option generator_options[] = {
    {"-n --predict --n-predict", "N", "the most tokens in a reply; -1 for no limit",
     SETTING(max_tokens), .initial = "-1", .min = UNTIL_CONTEXT_IS_FULL, .variables = "N_PREDICT"},
    {"-r --reverse-prompt", "TEXT", "end a reply after this text; may be repeated", SETTING(stops)},
    {"--prompt-cache", "FILE", "start from the state in FILE, and save the prompt's state there",
     SETTING(cache_path)},
    {"--prompt-cache-all", NULL, "save the state after each reply too", SETTING(cache_all)},
    {"--prompt-cache-ro", NULL, "never write that file", SETTING(cache_read_only)},
    {"-sp --special", NULL, "print control tokens", SETTING(show_special)},
    {"--verbose-prompt", NULL, "list the prompt's tokens", SETTING(show_tokens)},
    {"--show-timings --perf", NULL, "print the speed and the seed after each reply",
     SETTING(show_timings), .negations = "--no-show-timings --no-perf", .initial = "on",
     .variables = "SHOW_TIMINGS PERF"},
    {GROUP(model_options, struct generator_settings, model)},
    {GROUP(context_options, struct generator_settings, context)},
    {GROUP(sampling_options, struct generator_settings, sampling)},
    {GROUP(draft_options, struct generator_settings, draft)},
    {GROUP(grammar_options, struct generator_settings, grammar)},
    {0}};

static atomic_bool interrupted;

static void note_interrupt(int number) {
    (void)number;
    interrupted = true;
}

/* A file that is no state of this model is an error, so it is never written over. */
static bool restore_cache(struct generator *generator, quern_error *error) {
    const char *path = generator->settings->cache_path;
    struct stat file;
    return !path || stat(path, &file) != 0 || (S_ISREG(file.st_mode) && file.st_size == 0) ||
           quern_sequence_restore(generator->sequence, path, error);
}

static bool saves_cache(const struct generator_settings *settings) {
    return settings->cache_path && !settings->cache_read_only;
}

/* So that a bad path is known before a long prompt is evaluated. */
static bool check_cache_path(const struct generator_settings *settings, quern_error *error) {
    if (!saves_cache(settings))
        return true;
    struct output_file *file = output_open(settings->cache_path, error);
    bool ok = file != NULL;
    output_close(file);
    return ok;
}

bool generator_save_cache(const struct generator *generator, quern_error *error) {
    const struct generator_settings *settings = generator->settings;
    return !saves_cache(settings) ||
           quern_sequence_save(generator->sequence, settings->cache_path, error);
}

/* Most replies have the grammar of the one before. */
static bool set_grammar(struct generator *generator, const char *gbnf, quern_error *error) {
    if (gbnf && generator->grammar && strcmp(gbnf, generator->rules) == 0)
        return quern_grammar_restart(generator->grammar, error);
    quern_grammar_free(generator->grammar);
    generator->grammar = NULL;
    free(generator->rules);
    generator->rules = NULL;
    return !gbnf || ((generator->rules = mem_copy_string(gbnf, strlen(gbnf), error)) &&
                     (generator->grammar = open_grammar(&generator->settings->grammar, gbnf,
                                                        generator->tokenizer, error)));
}

static const char *own_gbnf(const struct generator *generator) {
    return generator->gbnf.size ? generator->gbnf.data : NULL;
}

static bool open_drafter(struct generator *generator, quern_error *error) {
    const struct generator_settings *settings = generator->settings;
    quern_context_options options = context_options_of(&settings->context);
    options.context = quern_context_limit(generator->context);
    return drafting_open(&generator->drafting, &settings->draft, &settings->model, options,
                         error) &&
           (generator->drafter =
                quern_drafter_new(generator->context, &generator->drafting.options, error));
}

bool generator_open(struct generator *generator, const struct generator_settings *settings,
                    bool escape, quern_error *error) {
    generator->settings = settings;
    if (!(generator->stops = read_stop_strings(&settings->stops, escape, error)) ||
        !check_cache_path(settings, error) ||
        !read_grammar(&settings->grammar, &generator->gbnf, error) ||
        !(generator->model = open_language_model(&settings->model, error)))
        return false;
    generator->tokenizer = quern_model_tokenizer(generator->model);
    quern_context_options options = context_options_of(&settings->context);
    return (generator->context = quern_context_new(generator->model, &options, error)) &&
           (generator->sequence = quern_sequence_new(generator->context, error)) &&
           (generator->sampler = open_sampler(generator->model, &settings->sampling, error)) &&
           set_grammar(generator, own_gbnf(generator), error) && restore_cache(generator, error) &&
           open_drafter(generator, error);
}

void generator_close(struct generator *generator) {
    stop_strings_free(generator->stops);
    buffer_free(&generator->gbnf);
    free(generator->rules);
    quern_grammar_free(generator->grammar);
    quern_drafter_free(generator->drafter);
    drafting_close(&generator->drafting);
    quern_sampler_free(generator->sampler);
    quern_sequence_free(generator->sequence);
    quern_sequence_free(generator->checkpoint);
    quern_context_free(generator->context);
    quern_model_free(generator->model);
}

bool generator_admits(const struct generator *generator, size_t count, quern_error *error) {
    int32_t limit = quern_context_limit(generator->context);
    return count <= (size_t)limit ||
           FAIL(error, "the prompt of %zu tokens exceeds the available context size of %d (-c)",
                count, limit);
}

static void list_tokens(const quern_tokenizer *tokenizer, const quern_token *tokens, size_t count) {
    print_note("the prompt has %zu tokens", count);
    for (size_t i = 0, size; i < count; i++) {
        const char *text = quern_token_text(tokenizer, tokens[i], &size);
        print_note("%6d -> '%.*s'", tokens[i], (int)size, text);
    }
}

static double speed(size_t tokens, double seconds) {
    return seconds > 0 ? (double)tokens / seconds : 0;
}

static void report_turn(const struct generator *generator, const struct turn *turn) {
    const struct generator_settings *settings = generator->settings;
    if (turn->filled_context && settings->max_tokens != UNTIL_CONTEXT_IS_FULL)
        print_warning("the context of %d tokens (-c) is full, so the reply ends here",
                      quern_context_limit(generator->context));
    char guesses[64] = "";
    if (turn->guesses.drafted)
        snprintf(guesses, sizeof guesses, " draft: %zu accepted of %zu;", turn->guesses.accepted,
                 turn->guesses.drafted);
    if (settings->show_timings)
        print_note("[prompt: %zu tokens reused, %zu read at %.1f/s; reply: %zu tokens at %.1f/s;"
                   "%s seed %" PRId64 "]",
                   turn->reused, turn->evaluated, speed(turn->evaluated, turn->prompt_seconds),
                   turn->generated, speed(turn->timed, turn->reply_seconds), guesses,
                   settings->sampling.seed);
}

bool generator_reply(struct generator *generator, quern_reply_options options,
                     struct answer *answer, quern_error *error) {
    const quern_token *prompt = options.prompt->tokens;
    size_t count = options.prompt->count;
    if (generator->settings->show_tokens)
        list_tokens(generator->tokenizer, prompt, count);
    options.grammar = own_gbnf(generator);
    options.show_control_tokens = generator->settings->show_special;
    options.stops = (const char *const *)generator->stops;
    options.stop_count = generator->settings->stops.count;
    /* The handler lasts for one signal, so a second Ctrl-C ends even a slow step. */
    struct sigaction once = {.sa_handler = note_interrupt, .sa_flags = SA_RESETHAND | SA_RESTART};
    struct sigaction before;
    interrupted = false;
    sigaction(SIGINT, &once, &before);
    struct turn turn = {&interrupted,
                        .reply = quern_reply_new(generator->tokenizer, &options, error),
                        .answer = answer};
    bool ok = turn.reply && set_grammar(generator, quern_reply_grammar(turn.reply), error) &&
              buffer_append(&answer->content, "", 0, error) &&
              turn_read_prompt(generator, prompt, count, &turn, error) &&
              turn_write_reply(generator, &turn, error);
    quern_reply_free(turn.reply);
    sigaction(SIGINT, &before, NULL);
    generator->was_interrupted = interrupted;
    if (!ok)
        return false;
    end_partial_line();
    if (!flush_results(error))
        return false;
    report_turn(generator, &turn);
    return !generator->settings->cache_all || generator_save_cache(generator, error);
}

void answer_free(struct answer *answer) {
    buffer_free(&answer->content);
    buffer_free(&answer->reasoning);
}
