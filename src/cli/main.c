#include "base/file.h"
#include "cli/args/help.h"
#include "cli/args/words.h"
#include "cli/ranks.h"
#include "cli/terminal/report.h"
#include "os/signal.h"
#include "quern.h"

#include <string.h>

static const struct command *find_command(const char *name) {
    for (size_t i = 0; commands[i]; i++)
        if (strcmp(commands[i]->name, name) == 0 || words_contain(commands[i]->aliases, name))
            return commands[i];
    return NULL;
}

/* A link called llama-perplexity stands for `quern perplexity`. */
static const char *linked_command(const char *program) {
    static const char prefix[] = "llama-";
    const char *name = path_name(program);
    return starts_with(name, prefix) ? name + strlen(prefix) : NULL;
}

static enum status execute(const struct command *command, char *const *arguments,
                           quern_error *error) {
    quern_ranks *ranks;
    if (!ranks_join_if_asked(command, arguments, &ranks, error))
        return STATUS_FAILED;
    struct option_parser parser;
    command_parser = &parser;
    enum status status = STATUS_OK;
    if (!parser_init(&parser, command, error))
        status = STATUS_FAILED;
    else if (!parser_read(&parser, arguments, error))
        status = STATUS_USAGE;
    else if (parser.wants_help)
        help_describe_command(command, &parser);
    else if (parser.answer)
        parser.answer();
    else if (ranks)
        status = ranks_run_command(ranks, command, &parser, error);
    else
        status = command->run(parser.settings, error);
    command_parser = NULL;
    parser_free(&parser);
    quern_ranks_free(ranks);
    return status;
}

static bool is_help(const char *argument) {
    return words_contain("help -h --help --usage", argument);
}

static enum status dispatch(const char *name, char *const *arguments, quern_error *error) {
    static char *const help_arguments[] = {"--help", NULL};
    if (is_help(name) && arguments[0]) {
        name = arguments[0];
        arguments = help_arguments;
    }
    if (is_help(name)) {
        help_list_commands(stdout);
        return STATUS_OK;
    }
    if (words_contain("version --version", name) ||
        (arguments[0] && strcmp(arguments[0], "--version") == 0)) {
        puts("quern " QUERN_VERSION);
        return STATUS_OK;
    }
    if (strcmp(name, "--man") == 0)
        return status_of(print_man_page(error));
    if (strcmp(name, "--completion-bash") == 0 ||
        (arguments[0] && strcmp(arguments[0], "--completion-bash") == 0))
        return status_of(print_bash_completion(error));
    if (strcmp(name, "--completion-zsh") == 0)
        return status_of(print_zsh_completion(error));
    const struct command *command = find_command(name);
    if (command)
        return execute(command, arguments, error);
    if (name[0] == '-')
        return WRONG_USAGE(error, "a command must come first, as in 'quern run %s'", name);
    struct suggestion suggestion = {.typed = name};
    for (size_t i = 0; commands[i]; i++)
        suggestion_offer(&suggestion, commands[i]->name);
    return WRONG_USAGE(error, "unknown command '%s'; the nearest is '%s'", name,
                       suggestion.nearest);
}

int main(int argc, char **argv) {
    const char *linked = argc > 0 ? linked_command(argv[0]) : NULL;
    if (!linked && argc < 2) {
        help_list_commands(stderr);
        return STATUS_USAGE;
    }
    os_survive_file_size_limit();
    quern_error error = {0};
    enum status status =
        linked ? dispatch(linked, argv + 1, &error) : dispatch(argv[1], argv + 2, &error);
    if (status == STATUS_OK)
        status = status_of(flush_results(&error));
    if (status != STATUS_OK)
        print_error(error.message);
    return (int)status;
}
