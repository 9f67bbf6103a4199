/* quern(1), in the language of man(7). */
#include "cli/args/help.h"
#include "cli/args/words.h"
#include "quern.h"

static const char opening[] =
    ".TH QUERN 1 \"\" \"quern " QUERN_VERSION "\"\n"
    ".nh\n"
    ".ad l\n"
    ".SH NAME\n"
    "quern \\- run, serve, convert and quantize language models\n"
    ".SH SYNOPSIS\n"
    ".B quern\n"
    "COMMAND [OPTIONS]\n"
    ".br\n"
    ".B quern\n"
    "\\-\\-help | \\-\\-version | \\-\\-man | \\-\\-completion\\-bash | \\-\\-completion\\-zsh\n"
    ".SH DESCRIPTION\n"
    "Quern runs GGUF files and Hugging Face checkpoints, and takes llama.cpp's flags.\n"
    "Those that change nothing here are accepted, but not listed.\n"
    "An option may also be set by the environment variable in brackets.\n"
    ".SH COMMANDS\n";

static const char closing[] =
    ".SH ENVIRONMENT\n"
    "HF_HOME, HF_HUB_CACHE, HF_TOKEN, HF_ENDPOINT and HF_HUB_OFFLINE govern downloads,\n"
    "as for Hugging Face's own tools.\n"
    ".SH EXIT STATUS\n"
    "0 on success, 1 for a failure and 2 for wrong usage.\n"
    ".SH SEE ALSO\n"
    "The manual, in share/doc/quern under the prefix where Quern is installed.\n";

/* Left alone, these would be escapes or typographers' marks, which a shell does not take. A long
 * list may break after a semicolon. */
static void print_text(const char *text) {
    static const char *const escapes[] = {
        ['\\'] = "\\e", ['-'] = "\\-", ['\''] = "\\(aq", ['"'] = "\\(dq", [';'] = ";\\:"};
    for (const unsigned char *c = (const unsigned char *)text; *c; c++) {
        if (*c < COUNT_OF(escapes) && escapes[*c])
            fputs(escapes[*c], stdout);
        else
            putchar(*c);
    }
}

static void print_between(const char *before, const char *text, const char *after) {
    fputs(before, stdout);
    print_text(text);
    fputs(after, stdout);
}

static void print_option(const struct option *option) {
    const char *lists[] = {option->names, option->negations}, *before = ".TP\n\\fB";
    char word[WORD_SIZE];
    for (size_t i = 0; i < COUNT_OF(lists); i++)
        for (; words_next(&lists[i], word); before = ", \\fB")
            print_between(before, word, "\\fR");
    if (option->value && option_flags(option))
        print_between(" \\fI", option->value, "\\fR");
    print_between("\n\\&", option->help, "\n");
    if (option->initial)
        print_between("(default ", option->initial, ")\n");
    for (const char *variables = option->variables; words_next(&variables, word);)
        printf("[" VARIABLE_PREFIX "%s]\n", word);
}

static void print_command(const struct command *command, const struct option_parser *parser) {
    fputs(".SS ", stdout);
    help_print_usage(command, parser);
    print_between("\\&", command->summary, "\n");
    if (command->aliases)
        print_between(".br\nalso answers to: ", command->aliases, "\n");
    for (size_t i = 0; i < parser->count; i++)
        if (parser->rows[i].option.help)
            print_option(&parser->rows[i].option);
}

bool print_man_page(quern_error *error) {
    fputs(opening, stdout);
    if (!help_for_each_command(print_command, error))
        return false;
    fputs(closing, stdout);
    return true;
}
