#include "cli/commands/run/generator.h"

#include "engine/context.h"
#include "engine/images/spans.h"
#include "engine/scheduler/scheduler.h"
#include "os/clock.h"
#include "os/signal.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

/* One prompt and its reply. */
struct generator_turn {
    uint64_t seed; /* a random one is new for each reply, or all would draw the same numbers */
    struct generator *generator;
    const quern_prompt *prompt;
    quern_reply *reply;
    /* The --prompt-cache is written once `save_at` tokens are read, if that is more than the
     * `saved` that it has of this prompt. */
    size_t save_at, saved;
    size_t read, generated;
    quern_sequence *sequence; /* as scheduler_run takes and lends it */
    quern_event last;
    quern_token end; /* that ended the reply, or QUERN_NO_TOKEN */
    double start, prompt_end, reply_end;
    bool is_reasoning, has_failed;
    quern_error *error;
};

static atomic_bool interrupted;

static void note_interrupt(int number) {
    (void)number;
    interrupted = true;
}

static bool saves_cache(const struct generator_settings *settings) {
    return settings->cache_path && !settings->cache_read_only;
}

/* A file that is no state of this model is an error, so it is never written over. */
static bool restore_cache(struct generator *generator, quern_error *error) {
    const char *path = generator->settings->cache_path;
    struct os_file_info file;
    return (generator->restored = quern_sequence_new(generator->served.context, error)) &&
           quern_sequence_set_adapter(generator->restored, generator->adapter, error) &&
           (!path || !os_path_info(path, &file) || (file.is_regular && file.size == 0) ||
            quern_sequence_restore(generator->restored, path, error));
}

static bool save_cache(const struct generator_settings *settings, const quern_sequence *sequence,
                       quern_error *error) {
    return !saves_cache(settings) || quern_sequence_save(sequence, settings->cache_path, error);
}

bool generator_open(struct generator *generator, quern_error *error) {
    const struct serving_settings *settings = &generator->settings->serving;
    struct served_model *served = &generator->served;
    bool ok = read_defaults(settings, &served->defaults, error) &&
              (!saves_cache(generator->settings) ||
               check_can_write(generator->settings->cache_path, error)) &&
              open_served_model(settings, true, served, error) &&
              (generator->adapter = adapter_list_combine(&served->adapters, NULL, error)) &&
              restore_cache(generator, error);
    generator->images.model = served->model;
    if (!ok)
        return false;
    quern_scheduler_options options = {.draft = served->draft};
    /* The pipeline of several ranks empties after each step. */
    struct scheduler_setting setting = {.single_chunk = settings->model.options.ranks
                                                            ? (size_t)settings->context.batch
                                                            : served->context->micro_batch,
                                        .max_job_bytes = served->model->allowance.job_bytes};
    return (served->scheduler = scheduler_new(served->context, &options, setting, error)) != NULL;
}

void generator_close(struct generator *generator) {
    buffer_free(&generator->content);
    buffer_free(&generator->reasoning);
    image_list_free(&generator->images);
    quern_sequence_free(generator->restored);
    quern_adapter_free(generator->adapter);
    served_model_close(&generator->served);
}

bool generator_admits(const struct generator *generator, size_t count, quern_error *error) {
    size_t limit = generator->served.context_size;
    return count <= limit ||
           FAIL(error, "the prompt of %zu tokens exceeds the available context size of %zu (-c)",
                count, limit);
}

static bool on_prompt(void *user, const quern_sequence *sequence) {
    struct generator_turn *turn = user;
    size_t count = turn->prompt->count;
    bool stops = interrupted;
    quern_sequence_tokens(sequence, &turn->read);
    report_progress(&terminal_reporter, "reading the prompt", stops ? count : turn->read, count);
    double now = clock_seconds();
    if (turn->read > turn->saved && turn->read <= turn->save_at &&
        (turn->read == turn->save_at || stops))
        turn->has_failed = !save_cache(turn->generator->settings, sequence, turn->error);
    turn->prompt_end = clock_seconds();
    turn->start += turn->prompt_end - now; /* saving is no part of the prompt's time */
    return !turn->has_failed && !stops;
}

static bool print_part(struct generator_turn *turn, quern_part part) {
    struct generator *generator = turn->generator;
    bool is_reasoning = part.kind == QUERN_PART_REASONING;
    if (is_reasoning != turn->is_reasoning)
        fputs(is_reasoning ? "<think>\n" : "\n</think>\n\n", stdout);
    turn->is_reasoning = is_reasoning;
    size_t dropped = generator->starts_text && part.text[0] == ' ';
    generator->starts_text = false;
    fwrite(part.text + dropped, 1, part.size - dropped, stdout);
    return buffer_append(is_reasoning ? &generator->reasoning : &generator->content,
                         part.text + dropped, part.size - dropped, turn->error);
}

/* With QUERN_NO_TOKEN, prints what was held back, and the stop string. */
static bool print_token(struct generator_turn *turn, quern_token token) {
    bool ok = quern_reply_add(turn->reply, token, turn->error);
    for (quern_part part; ok && quern_reply_next(turn->reply, &part);)
        ok = print_part(turn, part);
    const char *stop = quern_reply_stop(turn->reply);
    enum quern_part_kind kind = turn->is_reasoning ? QUERN_PART_REASONING : QUERN_PART_CONTENT;
    if (ok && stop && *stop && token == QUERN_NO_TOKEN)
        ok = print_part(turn, (quern_part){kind, stop, strlen(stop)});
    return ok && flush_partial_line(turn->error);
}

static bool on_token(void *user, quern_token token) {
    struct generator_turn *turn = user;
    if (interrupted)
        return false;
    turn->generated++;
    turn->reply_end = clock_seconds();
    if (quern_token_ends_reply(turn->generator->served.tokenizer, token))
        turn->end = token;
    else
        turn->has_failed = !print_token(turn, token);
    return !turn->has_failed && !quern_reply_stop(turn->reply);
}

/* Keeps as much of the --prompt-cache as the first prompt starts with. */
static bool resume_from_cache(struct generator_turn *turn, const quern_request *request) {
    struct generator *generator = turn->generator;
    bool rewinds = generator->served.info->rewinds;
    struct sequence_content content =
        adapted_content(request->prompt, request->count, generator->adapter);
    struct image_spans spans = {0};
    bool ok = image_spans_find(&spans, generator->served.model, content, request->images,
                               request->image_count, turn->error);
    content.count -= !rewinds;
    content.spans = spans.items;
    content.span_count = spans.count;
    if ((ok = ok && sequence_follow(generator->restored, content, turn->error))) {
        sequence_forget_pending_media(generator->restored);
        quern_sequence_tokens(generator->restored, &turn->saved);
        turn->save_at = rewinds ? request->count : (size_t)request->checkpoint;
        turn->sequence = generator->restored;
        generator->restored = NULL;
    }
    image_spans_free(&spans);
    return ok;
}

static bool run_turn(struct generator_turn *turn, size_t checkpoint) {
    struct generator *generator = turn->generator;
    const struct served_model *served = &generator->served;
    const quern_prompt *prompt = turn->prompt;
    /* The last token is evaluated even if it is cached, for its logits. */
    quern_request request = {.prompt = prompt->tokens,
                             .count = prompt->count,
                             .max_tokens = (size_t)served->defaults.max_tokens,
                             .sampling = served->defaults.sampling,
                             .grammar = quern_reply_grammar(turn->reply),
                             .checkpoint = checkpoint ? checkpoint : prompt->count - 1,
                             .adapter = generator->adapter,
                             .images = generator->images.placed,
                             .image_count = generator->images.count};
    request.sampling.seed = turn->seed = resolve_seed(request.sampling.seed);
    if (generator->restored && !resume_from_cache(turn, &request))
        return false;
    struct job_listener listener = {.on_prompt = on_prompt, .on_token = on_token, .user = turn};
    turn->start = clock_seconds();
    turn->last =
        scheduler_run(served->scheduler, &request, &listener, &turn->sequence, turn->error);
    if (turn->last.kind == QUERN_EVENT_FAILURE || turn->has_failed ||
        !print_token(turn, QUERN_NO_TOKEN))
        return false;
    if (served->defaults.reply.show_control_tokens) /* here, so that it stays out of the history */
        fputs(quern_token_text(served->tokenizer, turn->end, NULL), stdout);
    end_partial_line();
    return flush_results(turn->error);
}

static double speed(size_t tokens, double seconds) {
    return seconds > 0 ? (double)tokens / seconds : 0;
}

/* Their encoding is part of the prompt's time. */
static size_t images_read(const struct generator_turn *turn) {
    const struct image_list *images = &turn->generator->images;
    size_t read = 0;
    for (size_t i = 0, count; i < images->count; i++) {
        size_t first = images->placed[i].first;
        quern_image_tokens(images->placed[i].image, &count);
        /* The last token only closes the image. */
        read += first < turn->read && first + count - 1 > turn->last.cached_tokens;
    }
    return read;
}

static void report_turn(const struct generator_turn *turn) {
    const struct generator_settings *settings = turn->generator->settings;
    const quern_event *last = &turn->last;
    int32_t max = settings->serving.max_tokens;
    if (last->kind == QUERN_EVENT_LIMIT && (int64_t)turn->generated != max &&
        max != UNTIL_CONTEXT_IS_FULL)
        print_warning("the context of %zu tokens (-c) is full, so the reply ends here",
                      turn->generator->served.context_size);
    char draft[64] = "";
    if (last->guesses.drafted)
        snprintf(draft, sizeof draft, " draft: %zu accepted of %zu;", last->guesses.accepted,
                 last->guesses.drafted);
    char images[48] = "";
    size_t image_count = images_read(turn);
    if (image_count)
        snprintf(images, sizeof images, ", with %zu image%s", image_count,
                 image_count > 1 ? "s" : "");
    size_t read = turn->read - min_size(turn->read, last->cached_tokens);
    /* The first token comes from the prompt's logits, and takes no time. */
    size_t timed = turn->generated - (turn->generated > 0);
    if (settings->show_timings)
        print_note("[prompt: %zu tokens reused, %zu read at %.1f/s%s; reply: %zu tokens at %.1f/s;"
                   "%s seed %" PRIu64 "]",
                   last->cached_tokens, read, speed(read, turn->prompt_end - turn->start), images,
                   turn->generated, speed(timed, turn->reply_end - turn->prompt_end), draft,
                   turn->seed);
}

bool generator_reply(struct generator *generator, const quern_prompt *prompt, size_t checkpoint,
                     quern_error *error) {
    const struct served_model *served = &generator->served;
    if (generator->settings->show_tokens) {
        print_note("the prompt has %zu tokens", prompt->count);
        list_tokens(served->tokenizer, prompt->tokens, prompt->count);
    }
    quern_reply_options options = served->defaults.reply;
    options.chat = served->chat;
    options.prompt = prompt;
    if (served->defaults.stops_thinking)
        options.reasoning_budget = 1;
    buffer_free(&generator->content);
    buffer_free(&generator->reasoning);
    interrupted = false;
    os_catch_interrupt(note_interrupt); /* a second Ctrl-C ends even a slow step */
    struct generator_turn turn = {.generator = generator,
                                  .prompt = prompt,
                                  .reply = quern_reply_new(served->tokenizer, &options, error),
                                  .end = QUERN_NO_TOKEN,
                                  .error = error};
    bool ok = turn.reply && buffer_append(&generator->content, "", 0, error) &&
              run_turn(&turn, checkpoint);
    quern_reply_free(turn.reply);
    os_release_interrupt();
    generator->was_interrupted = interrupted;
    if (!ok)
        return false;
    report_turn(&turn);
    return !generator->settings->cache_all || save_cache(generator->settings, turn.sequence, error);
}
