#include "cli/args/help.h"

#include "cli/args/words.h"

#include <string.h>

enum { HELP_COLUMN = 32, LINE_WIDTH = 100 };

void help_list_commands(FILE *out) {
    fputs("usage: quern COMMAND [OPTIONS]\n\nRuns language models.\n\n", out);
    for (size_t i = 0; commands[i]; i++)
        fprintf(out, "  %-12s%s\n", commands[i]->name, commands[i]->summary);
    fputs("\n'quern COMMAND --help' lists a command's options.\n", out);
}

void help_print_usage(const struct command *command, const struct option_parser *parser) {
    printf("quern %s [OPTIONS]", command->name);
    for (size_t i = 0; i < parser->count; i++) {
        const struct option *option = &parser->rows[i].option;
        if (option_is_operand(option))
            printf(option->required ? " %.*s%s" : " [%.*s%s]", (int)strcspn(option->names, " "),
                   option->names, option->set == add_text ? "..." : "");
    }
    putchar('\n');
}

/* Returns the column reached. */
static int print_names(const char *names, int column) {
    for (char name[WORD_SIZE]; words_next(&names, name);)
        column += printf("%s%s", column ? ", " : "  ", name);
    return column;
}

static int print_wrapped(const char *text, int indent, int column) {
    while (*text) {
        int size = (int)strcspn(text, " ");
        if (column + 1 + size > LINE_WIDTH) {
            putchar('\n');
            column = 0;
        }
        column += printf("%*s%.*s", column < indent ? indent - column : 1, "", size, text);
        text += size + (text[size] == ' ');
    }
    return column;
}

static void print_option(const struct option *option) {
    int column = print_names(option->negations, print_names(option->names, 0));
    if (option->value && option_flags(option))
        column += printf(" %s", option->value);
    column =
        print_wrapped(option->help, HELP_COLUMN, column < HELP_COLUMN - 1 ? column : LINE_WIDTH);
    char note[2 * WORD_SIZE];
    if (option->initial) {
        snprintf(note, sizeof note, "(default %s)", option->initial);
        column = print_wrapped(note, HELP_COLUMN, column);
    }
    const char *variables = option->variables;
    for (char variable[WORD_SIZE]; words_next(&variables, variable);) {
        snprintf(note, sizeof note, "[" VARIABLE_PREFIX "%s]", variable);
        column = print_wrapped(note, HELP_COLUMN, column);
    }
    putchar('\n');
}

void help_describe_command(const struct command *command, const struct option_parser *parser) {
    fputs("usage: ", stdout);
    help_print_usage(command, parser);
    printf("\n%s\n", command->summary);
    if (command->aliases)
        printf("also answers to: %s\n", command->aliases);
    putchar('\n');
    for (size_t i = 0; i < parser->count; i++)
        if (parser->rows[i].option.help)
            print_option(&parser->rows[i].option);
}

bool help_for_each_command(command_printer *print, quern_error *error) {
    bool ok = true;
    for (size_t i = 0; ok && commands[i]; i++) {
        struct option_parser parser;
        ok = parser_init(&parser, commands[i], error);
        if (ok)
            print(commands[i], &parser);
        parser_free(&parser);
    }
    return ok;
}
