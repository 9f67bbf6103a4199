/* Groups of options that several commands share, each with the settings that it fills. */
#ifndef QUERN_CLI_OPTIONS_GROUPS_H
#define QUERN_CLI_OPTIONS_GROUPS_H

#include "base/file.h"
#include "cli/args/command.h"
#include "cli/terminal/report.h"
#include "service/served_model.h"

/* Models */

struct source_settings {
    const char *source; /* NULL only if the group was marked .optional */
    quern_model_options options;
    struct text_list overrides;
};

/* Each of these three includes the one before it. */
extern const struct option source_options[];    /* MODEL, -m, -hf, --hf-file, --offline */
extern const struct option tokenizer_options[]; /* --pretokenizer, and override_options */
extern const struct option model_options[];     /* -t, and loading_options */
/* These two are parts of those, and fill a quern_model_options. */
extern const struct option hub_options[];     /* --hf-file, --hf-token, --offline */
extern const struct option loading_options[]; /* --quant, --isa, RoPE and hardware */
/* --mmproj and its kin, which fill a quern_model_options. A command that shows images lists them
 * before loading_options, where they only warn. */
extern const struct option projector_options[];
extern const struct option fetch_projector_options[]; /* a part of those: --no-mmproj */
/* --override-kv, which fills a struct text_list. */
extern const struct option override_options[];
/* A part of loading_options: -ngl, --mpi and their kin. */
extern const struct option placement_options[];

/* The options, with the overrides, and with the terminal as their reporter. */
quern_model_options model_options_of(const struct source_settings *settings);

/* For text alone, and so with no vision tower. */
static inline quern_model *open_model(const struct source_settings *settings,
                                      struct model_opening opening, quern_error *error) {
    quern_model_options options = model_options_of(settings);
    options.no_mmproj = true;
    return model_open(settings->source, &options, &opening, error);
}

/* The same, but refuses a model that predicts no tokens. */
quern_model *open_language_model(const struct source_settings *settings,
                                 struct model_opening opening, quern_error *error);

/* For a uint64_t of bytes. */
option_setter set_megabytes;
/* For an int32_t. Both -1 and 0 mean every core. */
option_setter set_threads;
/* For an int32_t, from a number, "all" or "auto". */
option_setter set_gpu_layers;
/* For a const char *, the name of a type or recipe that can be written. */
option_setter set_mix;

extern const struct option shard_options[]; /* fills a struct gguf_write_options */

/* So that a bad path is known before long work. */
static inline bool check_can_write(const char *path, quern_error *error) {
    struct output_file *file = output_open(path, error);
    bool ok = file != NULL;
    output_close(file);
    return ok;
}

/* Contexts */

struct context_settings {
    quern_context_options options;
    int32_t batch;
};

extern const struct option cache_options[];   /* -b, -ub, -ctk, -ctv */
extern const struct option context_options[]; /* those, and -c */

#define CACHE_TYPES "i16 q8_0 f16 f32"
/* For a const char *. Stores one of those. */
option_setter set_cache_type;

quern_context_options context_options_of(const struct context_settings *settings);
/* For a model that will have such a context. */
struct model_opening opening_for(const struct context_settings *settings);
/* Warns of a -c, `asked`, that is more than the model has, or than it was trained for. */
void warn_of_long_context(const struct source_settings *settings, const quern_model *model,
                          const quern_context *context, int32_t asked);

/* For a command that generates nothing: accepts llama.cpp's common options that have no part in it.
 * It fills nothing, and goes last, so that the command's own rows count. */
extern const struct option idle_options[];
/* Likewise, for llama-server's options that Quern lacks. */
extern const struct option server_idle_options[];

/* Prompts */

#define PROMPT_LIMIT ((size_t)1 << 30)

struct prompt_settings {
    const char *text, *file, *binary_file;
    bool escape;
    bool is_corpus; /* whose figures must be llama.cpp's, so it loses only a final newline */
};

extern const struct option text_options[];   /* -p, -f, -bf */
extern const struct option prompt_options[]; /* those, and --no-escape */

static inline const char *prompt_file(const struct prompt_settings *settings) {
    return settings->binary_file ? settings->binary_file : settings->file;
}

static inline bool has_prompt(const struct prompt_settings *settings) {
    return settings->text || prompt_file(settings);
}

/* Fills an empty buffer with the text of -p, with its escapes expanded, and then with each file's
 * on a new line. Unless it is -bf or `exact`, a file loses its byte order mark, the CR of each CRLF
 * and a final newline. */
bool read_prompt(const struct prompt_settings *settings, bool exact, struct buffer *prompt,
                 quern_error *error);
/* Appends what came on standard input likewise, and changes it. */
bool append_piped_text(struct buffer *prompt, struct buffer *text, quern_error *error);
/* Reads a grammar or a template. Its file replaces its text, and may neither be empty nor hold a
 * NUL. */
bool read_source(const struct prompt_settings *settings, struct buffer *source, quern_error *error);
void expand_escapes(struct buffer *text);

/* Lists tokens on standard error, for --verbose-prompt. */
void list_tokens(const quern_tokenizer *tokenizer, const quern_token *tokens, size_t count);

/* Sampling */

/* A setting that is the model's own unless a flag gives it. */
struct sampling_number {
    bool is_given;
    double value;
};

struct sampling_settings {
    /* Each is at the place of its 32-bit member in quern_sampler_options. */
    struct sampling_number numbers[sizeof(quern_sampler_options) / sizeof(float)];
    const char *sampler_names, *sampler_letters;
    bool ignore_eos;
    int64_t seed;
    struct text_list biases, breakers;
};

extern const struct option sampling_options[];

/* Tells wrong usage from other failures, so call it before loading a model. */
bool check_sampling(const struct sampling_settings *settings, quern_error *error);
/* The model's settings, replaced by the flags that were given. The biases and the breakers are
 * the caller's, one allocation each, even after a failure. */
bool sampler_options_of(const quern_model *model, const struct sampling_settings *settings,
                        quern_sampler_options *options, quern_error *error);

/* Structured output */

struct grammar_settings {
    struct prompt_settings gbnf, schema;
};

extern const struct option grammar_options[];

/* Fills an empty buffer with the GBNF of the grammar or the schema; with "" if there is neither. */
bool read_grammar(const struct grammar_settings *settings, struct buffer *gbnf, quern_error *error);

#endif
