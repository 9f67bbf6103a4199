#include "cli/options/groups.h"
#include "cli/terminal/piped_input.h"

#include <stdio.h>

struct tokenize_settings {
    struct source_settings model;
    struct prompt_settings prompt;
    bool from_stdin, ids, no_bos, no_parse_special, show_count;
};

#define SETTING(field) FIELD(struct tokenize_settings, field)

static const struct option options[] = {
    {GROUP(tokenizer_options, struct tokenize_settings, model)},
    {GROUP(text_options, struct tokenize_settings, prompt)},
    {OPTION("--stdin", NULL, "read the text from standard input"), SETTING(from_stdin)},
    {OPTION("-e --escape", NULL, "expand \\n, \\t and the like, in all but -bf"),
     SETTING(prompt.escape), .negations = "--no-escape", .initial = "on"},
    {OPTION("--ids", NULL, "print only the ids, as [1, 2, 3]"), SETTING(ids)},
    {OPTION("--no-bos", NULL, "add no BOS or EOS token"), SETTING(no_bos)},
    {OPTION("--no-parse-special", NULL, "read the names of control tokens as plain text"),
     SETTING(no_parse_special)},
    {OPTION("--show-count", NULL, "end with the number of tokens"), SETTING(show_count)},
    /* llama-tokenize takes the flags of the programs that run a model. */
    {IGNORED("-t --threads", "N")},
    {.group = loading_options, .ignored = true},
    {.group = context_options, .ignored = true},
    {.group = idle_options, .ignored = true},
    {0}};

static void print_ids(const quern_token *tokens, size_t count) {
    printf("[");
    for (size_t i = 0; i < count; i++)
        printf("%s%d", i ? ", " : "", tokens[i]);
    printf("]\n");
}

static void print_table(const quern_tokenizer *tokenizer, const quern_token *tokens, size_t count) {
    for (size_t i = 0; i < count; i++) {
        size_t size;
        const char *text = quern_token_text(tokenizer, tokens[i], &size);
        printf("%6d -> '", tokens[i]);
        fwrite(text, 1, size, stdout);
        printf("'\n");
    }
}

static bool print_tokens(const struct tokenize_settings *settings, const quern_tokenizer *tokenizer,
                         const struct buffer *text, quern_error *error) {
    int flags = (settings->no_bos ? 0 : QUERN_ADD_SPECIAL) |
                (settings->no_parse_special ? 0 : QUERN_PARSE_SPECIAL);
    quern_token *tokens;
    size_t count;
    if (!quern_tokenize(tokenizer, text->data, text->size, flags, &tokens, &count, error))
        return false;
    if (settings->ids)
        print_ids(tokens, count);
    else
        print_table(tokenizer, tokens, count);
    if (settings->show_count)
        printf("Total number of tokens: %zu\n", count);
    quern_free(tokens);
    return true;
}

/* As in llama-tokenize, a file is taken whole, and has its escapes expanded too. */
static bool read_text(const struct tokenize_settings *settings, struct buffer *text,
                      quern_error *error) {
    struct prompt_settings prompt = settings->prompt;
    bool expands_all = prompt.escape && !prompt.binary_file;
    prompt.escape &= !expands_all;
    if (!read_prompt(&prompt, true, text, error) ||
        (settings->from_stdin && text->size && !buffer_append_string(text, "\n", error)) ||
        (settings->from_stdin && !read_piped_input(text, error)))
        return false;
    if (expands_all)
        expand_escapes(text);
    return true;
}

static enum status run(void *parsed, quern_error *error) {
    struct tokenize_settings *settings = parsed;
    if (!settings->from_stdin && !has_prompt(&settings->prompt))
        return WRONG_USAGE(error, "give the text with -p, -f or --stdin");
    quern_model_options loading = model_options_of(&settings->model);
    quern_tokenizer *tokenizer = quern_tokenizer_open(settings->model.source, &loading, error);
    struct buffer text = {0};
    bool ok = tokenizer && read_text(settings, &text, error) &&
              print_tokens(settings, tokenizer, &text, error);
    if (ok)
        warn_of_unread_input();
    buffer_free(&text);
    quern_tokenizer_free(tokenizer);
    return status_of(ok);
}

COMMAND(tokenize, NULL, "show the tokens of a text");
