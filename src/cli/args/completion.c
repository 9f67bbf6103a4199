/* Shell completion. Both shells get one function, which sets `choices` from the command, the word
 * before and the word being typed. With no choice that matches, they complete files' names. */
#include "cli/args/help.h"
#include "cli/args/words.h"

static void print_words(const char *words, const char *before) {
    for (char word[WORD_SIZE]; words_next(&words, word);)
        printf("%s%s", before, word);
}

/* A value that may be left out is a toggle, and a flag may follow in its place. */
static void print_values(const struct option *option) {
    if (!option->value || !strchr(option->value, '|'))
        return;
    const char *flags = option_flags(option);
    char flag[WORD_SIZE];
    for (const char *before = "    "; words_next(&flags, flag); before = " | ")
        printf("%s%s", before, flag);
    fputs(") choices='", stdout);
    print_words(option->value[0] == '[' ? "on off auto" : option->value, " ");
    puts("' ;;");
}

static void print_command(const struct command *command, const struct option_parser *parser) {
    const struct parsed_option *end = parser->rows + parser->count;
    printf("  %s", command->name);
    print_words(command->aliases, " | ");
    fputs(")\n    flags='--help", stdout);
    for (const struct parsed_option *row = parser->rows; row < end; row++) {
        if (row->option.help) {
            print_words(option_flags(&row->option), " ");
            print_words(row->option.negations, " ");
        }
    }
    puts("'\n    case $2 in");
    for (const struct parsed_option *row = parser->rows; row < end; row++)
        if (row->option.help)
            print_values(&row->option);
    puts("    esac\n    ;;");
}

static bool print_script(const char *opening, const char *closing, quern_error *error) {
    printf("%s_quern_choices() {\n  local flags='--help --version'\n  case $1 in\n", opening);
    if (!help_for_each_command(print_command, error))
        return false;
    fputs("  *) choices='help", stdout);
    for (size_t i = 0; commands[i]; i++)
        printf(" %s", commands[i]->name);
    printf("' ;;\n  esac\n  [[ $3 != -* ]] || choices=$flags\n}\n\n%s", closing);
    return true;
}

bool print_bash_completion(quern_error *error) {
    return print_script("",
                        "_quern() {\n"
                        "  local choices='' command=''\n"
                        "  ((COMP_CWORD < 2)) || command=${COMP_WORDS[1]}\n"
                        "  _quern_choices \"$command\" \"$3\" \"$2\"\n"
                        "  mapfile -t COMPREPLY < <(compgen -W \"$choices\" -- \"$2\")\n"
                        "}\n\n"
                        "complete -o default -F _quern quern\n",
                        error);
}

bool print_zsh_completion(quern_error *error) {
    return print_script("#compdef quern\n\n",
                        "local choices='' command=''\n"
                        "((CURRENT < 3)) || command=${words[2]}\n"
                        "_quern_choices \"$command\" \"${words[CURRENT - 1]}\" \"$PREFIX\"\n"
                        "compadd -- ${=choices} || _files\n",
                        error);
}
