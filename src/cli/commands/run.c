#include "cli/commands/run/conversation.h"
#include "cli/options/entry.h"
#include "cli/terminal/piped_input.h"
#include "os/terminal.h"

#include <signal.h>
#include <stdio.h>
#include <string.h>

#define SETTING(field) FIELD(struct run_settings, field)
#define SERVING(field) SETTING(generator.serving.field)

struct run_settings {
    struct generator_settings generator;
    struct prompt_settings prompt, system;
    struct conversation_settings conversation;
    struct text_list images;
    enum toggle chat, color;
    bool show_prompt;
};

static const struct option options[] = {
    {GROUP(prompt_options, struct run_settings, prompt)},
    {OPTION("--image", "FILE", "a JPEG, PNG, WebP or GIF to show with the text; may be repeated"),
     SETTING(images)},
    {OPTION("-cnv --conversation", NULL,
            "chat, or only continue the text; by default a model with a chat template chats"),
     SETTING(chat), .negations = "-no-cnv --no-conversation"},
    {OPTION("-st --single-turn", NULL,
            "end the chat after one reply; all that is piped in is its message"),
     SETTING(conversation.single_turn)},
    {OPTION("-sys --system-prompt", "TEXT", "the chat's system message"), SETTING(system.text)},
    {OPTION("-sysf --system-prompt-file", "FILE", "a file that holds it"), SETTING(system.file)},
    {GROUP(chat_options, struct run_settings, generator.serving.chat)},
    {OPTION("-mli --multiline-input", NULL, "a message goes on until a line ends with \\"),
     SETTING(conversation.input.multiline)},
    {OPTION("--simple-io", NULL, "no line editing"), SETTING(conversation.input.plain)},
    {OPTION("--display-prompt", NULL, "print a text before its continuation"), SETTING(show_prompt),
     .negations = "--no-display-prompt", .initial = "on"},
    {OPTION("-co --color", "[on|off|auto]", "colour that text, and the chat's >"), SETTING(color),
     .initial = "auto"},
    {OPTION("-n --predict --n-predict", "N", "the most tokens in a reply; -1 for no limit"),
     SERVING(max_tokens), .initial = "-1", .min = UNTIL_CONTEXT_IS_FULL, .variables = "N_PREDICT"},
    {OPTION("-r --reverse-prompt", "TEXT", "end a reply after this text; may be repeated"),
     SERVING(stops)},
    {OPTION("--prompt-cache", "FILE",
            "start from the state in FILE, and save the prompt's state there"),
     SETTING(generator.cache_path)},
    {OPTION("--prompt-cache-all", NULL, "save the state after each reply too"),
     SETTING(generator.cache_all)},
    {OPTION("--prompt-cache-ro", NULL, "never write that file"),
     SETTING(generator.cache_read_only)},
    {OPTION("-sp --special", NULL, "print control tokens"), SERVING(show_control_tokens)},
    {OPTION("--verbose-prompt", NULL, "list the prompt's tokens"), SETTING(generator.show_tokens)},
    {OPTION("--show-timings --perf", NULL, "print the speed and the seed after each reply"),
     SETTING(generator.show_timings), .negations = "--no-show-timings --no-perf", .initial = "on",
     .variables = "SHOW_TIMINGS PERF"},
    {GROUP(adapter_options, struct run_settings, generator.serving.adapters)},
    {GROUP(projector_options, struct run_settings, generator.serving.model.options)},
    {GROUP(model_options, struct run_settings, generator.serving.model)},
    {GROUP(context_options, struct run_settings, generator.serving.context)},
    {GROUP(sampling_options, struct run_settings, generator.serving.sampling)},
    {GROUP(draft_options, struct run_settings, generator.serving.draft)},
    {GROUP(grammar_options, struct run_settings, generator.serving.grammar)},
    /* llama.cpp's options for what Quern does in one way, or does not do. */
    {IGNORED("--keep -np --parallel -ptc --print-token-count --chunks", "N")},
    {INSTEAD("--skip-chat-parsing", NULL, "--reasoning-format none leaves reasoning in the text"),
     .negations = "--no-skip-chat-parsing", .variables = "SKIP_CHAT_PARSING"},
    {INSTEAD("-i --interactive -if --interactive-first", NULL,
             "a chat reads messages, and -no-cnv only continues its prompt")},
    {INSTEAD("--in-prefix --in-suffix", "TEXT", "the chat template frames each message")},
    {INSTEAD("--in-prefix-bos", NULL, "the chat template frames each message")},
    {INSTEAD("-gan --grp-attn-n", "N", "--rope-scaling stretches the context"), .initial = "1",
     .variables = "GRP_ATTN_N"},
    {IGNORED("-gaw --grp-attn-w", "N"), .variables = "GRP_ATTN_W"},
    {REFUSED("--audio --video -o --output --output-file --server-base", "VALUE")},
    {0}};

struct run_texts {
    struct buffer prompt, system;
    bool is_piped;   /* known before a file can take the place of a closed standard input */
    bool left_input; /* since it was silent */
};

/* One of Ollama's models brings settings of its own, whose texts have no escapes. */
static bool follow_entry(struct run_settings *settings, struct catalog_entry *entry,
                         quern_error *error) {
    struct serving_settings *serving = &settings->generator.serving;
    bool has_system = has_prompt(&settings->system);
    struct prompt_settings system = settings->system;
    system.escape = settings->prompt.escape;
    serving->escape = settings->prompt.escape && serving->stops.count;
    if (!find_ollama_model(serving->model.source, entry, error) ||
        !apply_entry(command_parser, entry, 0, error))
        return false;
    settings->system = has_system ? system : settings->system;
    serving->model.source = entry->source ? entry->source : serving->model.source;
    use_found_sidecars(entry, &serving->model.options);
    return true;
}

/* Files are read before the model is loaded, so that a wrong path fails at once. */
static bool read_texts(struct run_settings *settings, struct run_texts *texts, quern_error *error) {
    texts->is_piped = os_input_is_piped();
    return read_prompt(&settings->prompt, false, &texts->prompt, error) &&
           read_prompt(&settings->system, false, &texts->system, error) &&
           image_list_add_flags(NULL, &settings->images, error);
}

static bool wants_color(const struct run_settings *settings) {
    return settings->color == TOGGLE_AUTO ? os_is_terminal(stdout) && !getenv("NO_COLOR")
                                          : settings->color == TOGGLE_ON;
}

static bool print_prompt(const struct run_settings *settings, const struct buffer *prompt,
                         quern_error *error) {
    bool color = wants_color(settings);
    fputs(color ? "\033[33m" : "", stdout);
    fwrite(prompt->data, 1, prompt->size, stdout);
    fputs(color ? "\033[0m" : "", stdout);
    return flush_partial_line(error);
}

static bool complete(struct generator *generator, const struct run_settings *settings,
                     const struct buffer *prompt, quern_error *error) {
    if (has_prompt(&settings->system))
        print_warning("the system prompt is ignored: this is no chat");
    quern_prompt input = {0};
    struct image_list *images = &generator->images;
    generator->starts_text = prompt->size == 0;
    if (images->count
            ? !image_list_tokenize(images, prompt, &input, error)
            : !served_model_tokenize(&generator->served, prompt->data, prompt->size,
                                     QUERN_ADD_SPECIAL | QUERN_PARSE_SPECIAL, &input, error))
        return false;
    bool ok = (input.count || FAIL(error, "this model needs a text to continue: give -p or -f")) &&
              generator_admits(generator, input.count, error) &&
              (!settings->show_prompt || !prompt->size || print_prompt(settings, prompt, error)) &&
              generator_reply(generator, &input, 0, error);
    prompt_release(&input);
    return ok;
}

static bool chat(struct generator *generator, const struct run_settings *settings,
                 const struct run_texts *texts, quern_error *error) {
    if (strlen(texts->prompt.data) < texts->prompt.size ||
        strlen(texts->system.data) < texts->system.size)
        return FAIL(error, "a chat's message cannot hold a NUL byte");
    struct conversation_settings conversation = settings->conversation;
    conversation.system = has_prompt(&settings->system) ? texts->system.data : NULL;
    conversation.first_message = texts->prompt.size ? texts->prompt.data : NULL;
    conversation.input.color = wants_color(settings);
    return converse(generator, &conversation, error);
}

/* All that is piped in joins the prompt, except in a chat of one message to a line. */
static bool join_piped_input(const struct run_settings *settings, bool is_chat,
                             struct run_texts *texts, struct image_list *images,
                             quern_error *error) {
    bool is_only_text = is_chat && !has_prompt(&settings->prompt);
    if (!texts->is_piped || (is_only_text && !settings->conversation.single_turn))
        return true;
    texts->left_input = !is_only_text && !await_piped_input();
    struct buffer input = {0};
    bool ok = texts->left_input ||
              (read_piped_input(&input, error) &&
               (starts_as_image(&input) ? image_list_add(images, &input, "standard input", error)
                                        : append_piped_text(&texts->prompt, &input, error)));
    buffer_free(&input);
    return ok;
}

static bool talk(struct generator *generator, const struct run_settings *settings,
                 struct run_texts *texts, quern_error *error) {
    bool has_template =
        generator->served.defaults.template || quern_chat_template(generator->served.tokenizer);
    bool is_chat = settings->chat == TOGGLE_ON || (settings->chat == TOGGLE_AUTO && has_template);
    if (!is_chat && settings->chat == TOGGLE_AUTO)
        print_note("the model has no chat template, so it continues the text");
    return image_list_add_flags(&generator->images, &settings->images, error) &&
           join_piped_input(settings, is_chat, texts, &generator->images, error) &&
           (is_chat ? chat(generator, settings, texts, error)
                    : complete(generator, settings, &texts->prompt, error)) &&
           (!texts->left_input || generator->was_interrupted || check_no_late_input(error));
}

static enum status run(void *argument, quern_error *error) {
    struct run_settings *settings = argument;
    if (!check_sampling(&settings->generator.serving.sampling, error))
        return STATUS_USAGE;
    settings->generator.serving.shows_images = settings->images.count > 0;
    struct run_texts texts = {0};
    struct generator generator = {.settings = &settings->generator};
    struct catalog_entry entry = {0};
    bool ok = follow_entry(settings, &entry, error) && read_texts(settings, &texts, error) &&
              generator_open(&generator, error) && talk(&generator, settings, &texts, error);
    generator_close(&generator);
    catalog_entry_free(&entry);
    buffer_free(&texts.prompt);
    buffer_free(&texts.system);
    /* A shell stops a script only if the program dies of the signal. */
    if (ok && generator.was_interrupted)
        raise(SIGINT);
    return status_of(ok);
}

COMMAND(run, "cli completion", "chat with a model, or continue a text");
