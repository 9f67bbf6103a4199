#include "cli/generator.h"

#include "base/file.h"
#include "base/machine.h"

#include <inttypes.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#define SETTING(member) FIELD(struct generator_settings, member)

enum { UNTIL_CONTEXT_IS_FULL = -2 };

const struct option generator_options[] = {
    {"-n --predict --n-predict", "N", "the most tokens in a reply; -1 for no limit",
     SETTING(most_tokens), .initial = "-1", .min = UNTIL_CONTEXT_IS_FULL, .variables = "N_PREDICT"},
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
    {GROUP(grammar_options, struct generator_settings, grammar)},
    {0}};

static atomic_bool interrupted;

static void note_interrupt(int number) {
    (void)number;
    interrupted = true;
}

static bool read_stops(struct generator *generator, bool escape, quern_error *error) {
    const struct text_list *stops = &generator->settings->stops;
    generator->stops = mem_alloc(stops->count, sizeof *generator->stops, error);
    bool ok = generator->stops != NULL;
    for (size_t i = 0; ok && i < stops->count; i++) {
        struct buffer stop = {0};
        ok =
            read_prompt(&(struct prompt_settings){.text = stops->items[i], .escape = escape}, true,
                        &stop, error) &&
            (strlen(stop.data) == stop.size || FAIL(error, "a stop string cannot hold a NUL byte"));
        generator->stops[i] = stop.data;
    }
    return ok;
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

static bool save_cache(const struct generator *generator, quern_error *error) {
    const struct generator_settings *settings = generator->settings;
    return !saves_cache(settings) ||
           quern_sequence_save(generator->sequence, settings->cache_path, error);
}

static bool set_grammar(struct generator *generator, const char *gbnf, quern_error *error) {
    quern_grammar_free(generator->grammar);
    generator->grammar = NULL;
    return !gbnf || (generator->grammar = quern_grammar_new(generator->tokenizer, gbnf, error));
}

static const char *own_gbnf(const struct generator *generator) {
    return generator->gbnf.size ? generator->gbnf.data : NULL;
}

bool generator_open(struct generator *generator, const struct generator_settings *settings,
                    bool escape, quern_error *error) {
    generator->settings = settings;
    if (!read_stops(generator, escape, error) || !check_cache_path(settings, error) ||
        !read_grammar(&settings->grammar, &generator->gbnf, error) ||
        !(generator->model = open_language_model(&settings->model, error)))
        return false;
    generator->tokenizer = quern_model_tokenizer(generator->model);
    quern_context_options options = context_options_of(&settings->context);
    return (generator->context = quern_context_new(generator->model, &options, error)) &&
           (generator->sequence = quern_sequence_new(generator->context, error)) &&
           (generator->sampler = open_sampler(generator->model, &settings->sampling, error)) &&
           set_grammar(generator, own_gbnf(generator), error) && restore_cache(generator, error);
}

void generator_close(struct generator *generator) {
    for (size_t i = 0; generator->stops && i < generator->settings->stops.count; i++)
        free(generator->stops[i]);
    free(generator->stops);
    buffer_free(&generator->gbnf);
    quern_grammar_free(generator->grammar);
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

/* What was done for one reply. */
struct turn {
    size_t reused, evaluated, generated;
    size_t steps; /* the first token comes from the prompt's logits, and takes none */
    double prompt_seconds, reply_seconds;
    bool filled_context;
    quern_reply *reply;
    struct answer *answer;
    bool is_reasoning;
};

/* Keeps as much of the prompt as the sequence or its checkpoint holds, and says how much. */
static size_t resume(struct generator *generator, const quern_token *prompt, size_t count) {
    quern_sequence *spare = generator->checkpoint;
    size_t held = quern_sequence_keep_prefix(generator->sequence, prompt, count);
    size_t held_by_spare = spare ? quern_sequence_keep_prefix(spare, prompt, count) : 0;
    if (held_by_spare > held) {
        spare = generator->sequence;
        generator->sequence = generator->checkpoint;
    }
    quern_sequence_free(spare);
    generator->checkpoint = NULL;
    return max_size(held, held_by_spare);
}

/* Evaluates a prompt of `count` tokens as far as `end`. */
static bool read_to(struct generator *generator, const quern_token *prompt, size_t end,
                    size_t count, struct turn *turn, quern_error *error) {
    size_t stride = (size_t)context_options_of(&generator->settings->context).micro_batch;
    double start = clock_seconds();
    for (size_t done = turn->reused + turn->evaluated; done < end && !interrupted;) {
        report_progress(&terminal_reporter, "reading the prompt", done, count);
        size_t step = min_size(end - done, stride);
        quern_input input = {generator->sequence, prompt + done, step, done + step == count};
        if (!quern_step(generator->context, &input, 1, error))
            return false;
        done += step;
        turn->evaluated += step;
    }
    report_progress(&terminal_reporter, "reading the prompt", count, count);
    turn->prompt_seconds += clock_seconds() - start;
    return true;
}

/* The last token is evaluated even if it is in the cache, for its logits. A model that cannot go
 * back is therefore saved, and gets its checkpoint, before that token. */
static bool read_in(struct generator *generator, const quern_token *prompt, size_t count,
                    struct turn *turn, quern_error *error) {
    bool rewinds = quern_model_describe(generator->model)->rewinds;
    size_t lasting = rewinds ? count : count - 1;
    size_t held = resume(generator, prompt, lasting);
    turn->reused = quern_sequence_keep_prefix(generator->sequence, prompt, count - 1);
    if (!read_to(generator, prompt, lasting, count, turn, error))
        return false;
    bool is_worth_saving = !generator->has_prompted && turn->reused + turn->evaluated > held;
    generator->has_prompted = true;
    return (!is_worth_saving || save_cache(generator, error)) &&
           (rewinds || (generator->checkpoint = quern_sequence_fork(generator->sequence, error))) &&
           read_to(generator, prompt, count, count, turn, error);
}

static bool print_part(struct generator *generator, struct turn *turn, quern_part part,
                       quern_error *error) {
    bool is_reasoning = part.kind == QUERN_PART_REASONING;
    if (is_reasoning != turn->is_reasoning)
        fputs(is_reasoning ? "<think>\n" : "\n</think>\n\n", stdout);
    turn->is_reasoning = is_reasoning;
    size_t dropped = generator->starts_text && part.text[0] == ' ';
    generator->starts_text = false;
    fwrite(part.text + dropped, 1, part.size - dropped, stdout);
    return buffer_append(is_reasoning ? &turn->answer->reasoning : &turn->answer->content,
                         part.text + dropped, part.size - dropped, error);
}

/* With QUERN_NO_TOKEN, prints what was held back, and the stop string. */
static bool emit(struct generator *generator, quern_token token, struct turn *turn,
                 quern_error *error) {
    bool ok = quern_reply_add(turn->reply, token, error);
    for (quern_part part; ok && quern_reply_next(turn->reply, &part);)
        ok = print_part(generator, turn, part, error);
    const char *stop = quern_reply_stop(turn->reply);
    enum quern_part_kind kind = turn->is_reasoning ? QUERN_PART_REASONING : QUERN_PART_CONTENT;
    if (ok && stop && token == QUERN_NO_TOKEN)
        ok = print_part(generator, turn, (quern_part){kind, stop, strlen(stop)}, error);
    return ok && flush_partial_line(error);
}

static bool generate(struct generator *generator, struct turn *turn, quern_error *error) {
    int32_t most = generator->settings->most_tokens;
    size_t limit = (size_t)quern_context_limit(generator->context), count;
    double start = clock_seconds();
    quern_token end = QUERN_NO_TOKEN;
    for (bool ended = most == 0; !ended && !interrupted;) {
        const quern_token *history = quern_sequence_tokens(generator->sequence, &count);
        if (count == limit) {
            turn->filled_context = true;
            break;
        }
        quern_token token =
            quern_sample_within(generator->sampler, generator->grammar,
                                quern_logits(generator->context, 0), history, count, error);
        if (token == QUERN_NO_TOKEN)
            return false;
        ended = quern_token_ends_reply(generator->tokenizer, token);
        if (ended)
            end = token;
        else if (!emit(generator, token, turn, error))
            return false;
        ended |= (int64_t)++turn->generated == most || quern_reply_stop(turn->reply);
        if (ended)
            break;
        if (!quern_step(generator->context, &(quern_input){generator->sequence, &token, 1, 1}, 1,
                        error))
            return false;
        turn->steps++;
        turn->reply_seconds = clock_seconds() - start;
    }
    if (!emit(generator, QUERN_NO_TOKEN, turn, error))
        return false;
    if (generator->settings->show_special) /* here, so that it stays out of the history */
        fputs(quern_token_text(generator->tokenizer, end, NULL), stdout);
    return flush_partial_line(error);
}

static double speed(size_t tokens, double seconds) {
    return seconds > 0 ? (double)tokens / seconds : 0;
}

static void report_turn(const struct generator *generator, const struct turn *turn) {
    const struct generator_settings *settings = generator->settings;
    if (turn->filled_context && settings->most_tokens != UNTIL_CONTEXT_IS_FULL)
        print_warning("the context of %d tokens (-c) is full, so the reply ends here",
                      quern_context_limit(generator->context));
    if (settings->show_timings)
        print_note("[prompt: %zu tokens reused, %zu read at %.1f/s; reply: %zu tokens at %.1f/s; "
                   "seed %" PRId64 "]",
                   turn->reused, turn->evaluated, speed(turn->evaluated, turn->prompt_seconds),
                   turn->generated, speed(turn->steps, turn->reply_seconds),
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
    struct turn turn = {.reply = quern_reply_new(generator->tokenizer, &options, error),
                        .answer = answer};
    bool ok = turn.reply && set_grammar(generator, quern_reply_grammar(turn.reply), error) &&
              buffer_append(&answer->content, "", 0, error) &&
              read_in(generator, prompt, count, &turn, error) && generate(generator, &turn, error);
    quern_reply_free(turn.reply);
    sigaction(SIGINT, &before, NULL);
    generator->was_interrupted = interrupted;
    if (!ok)
        return false;
    end_partial_line();
    if (!flush_results(error))
        return false;
    report_turn(generator, &turn);
    return !generator->settings->cache_all || save_cache(generator, error);
}

void answer_free(struct answer *answer) {
    buffer_free(&answer->content);
    buffer_free(&answer->reasoning);
}
