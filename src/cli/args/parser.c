#include "cli/args/parser.h"

#include "cli/args/words.h"
#include "cli/terminal/report.h"
#include "os/process.h"

#include <float.h>
#include <stdio.h>
#include <string.h>

/* Every command accepts these. */
static const struct option logging_options[] = {
    {IGNORED("-v --verbose --log-verbose --log-disable --log-prefix --no-log-prefix "
             "--log-timestamps --no-log-timestamps",
             NULL),
     .variables = "LOG_PREFIX LOG_TIMESTAMPS"},
    {IGNORED("-lv --verbosity --log-verbosity --log-colors", "N"),
     .variables = "LOG_VERBOSITY LOG_COLORS"},
    {INSTEAD("--log-file", "FILE", "messages go to standard error"), .variables = "LOG_FILE"},
    {0}};

struct option_parser *command_parser;

static bool is_end(const struct option *row) {
    return !row->names && !row->group;
}

static bool spread(struct option_parser *parser, const struct option *table, size_t offset,
                   bool optional, quern_error *error) {
    for (const struct option *row = table; !is_end(row); row++) {
        if (row->group) {
            size_t first = parser->count;
            if (!spread(parser, row->group, offset + row->offset, optional || row->optional, error))
                return false;
            for (size_t i = first; row->ignored && i < parser->count; i++) {
                struct option *inner = &parser->rows[i].option;
                *inner = (struct option){IGNORED(inner->names, inner->value),
                                         .negations = inner->negations};
            }
            continue;
        }
        if (!mem_reserve((void *)&parser->rows, &parser->capacity, parser->count + 1,
                         sizeof *parser->rows, error))
            return false;
        struct option option = *row;
        option.offset += offset;
        option.required = row->required && !optional;
        /* The first row with these names is the one that counts, and that the help shows. */
        for (size_t i = 0; option.help && i < parser->count; i++)
            if (parser->rows[i].option.help &&
                strcmp(parser->rows[i].option.names, row->names) == 0)
                option.help = NULL;
        parser->rows[parser->count++] = (struct parsed_option){.option = option};
    }
    return true;
}

bool parser_init(struct option_parser *parser, const struct command *command, quern_error *error) {
    *parser = (struct option_parser){.settings = mem_alloc(1, command->settings_size, error),
                                     .settings_size = command->settings_size};
    return parser->settings && spread(parser, command->options, 0, false, error) &&
           spread(parser, logging_options, 0, false, error);
}

static void *field_of(const struct option_parser *parser, const struct option *option) {
    return (char *)parser->settings + option->offset;
}

void parser_free(struct option_parser *parser) {
    for (size_t i = 0; i < parser->count; i++) {
        if (parser->rows[i].option.set == add_text) {
            struct text_list *list = field_of(parser, &parser->rows[i].option);
            free((void *)list->items);
            list->items = NULL;
        }
    }
    free(parser->rows);
    free(parser->settings);
}

/* Several rows may add to one list. */
static bool is_first_row_of_list(const struct option_parser *parser, size_t index) {
    const struct option *option = &parser->rows[index].option;
    for (size_t i = 0; i < index; i++)
        if (parser->rows[i].option.set == add_text &&
            parser->rows[i].option.offset == option->offset)
            return false;
    return option->set == add_text;
}

bool parser_copy(struct option_parser *copy, const struct option_parser *parser,
                 quern_error *error) {
    *copy = (struct option_parser){.rows = mem_alloc(parser->count, sizeof *parser->rows, error),
                                   .settings = mem_alloc(1, parser->settings_size, error),
                                   .settings_size = parser->settings_size};
    bool ok = copy->rows && copy->settings;
    if (!ok)
        return false;
    memcpy(copy->rows, parser->rows, parser->count * sizeof *parser->rows);
    memcpy(copy->settings, parser->settings, parser->settings_size);
    copy->count = copy->capacity = parser->count;
    for (size_t i = 0; i < parser->count; i++) {
        if (!is_first_row_of_list(parser, i))
            continue;
        const struct text_list *list = field_of(parser, &parser->rows[i].option);
        struct text_list *own = field_of(copy, &copy->rows[i].option);
        *own = (struct text_list){0};
        for (size_t j = 0; ok && j < list->count; j++)
            ok = add_text(NULL, list->items[j], own, error);
    }
    return ok;
}

static bool turns_feature_off(const struct option *option, const char *text) {
    double number;
    if (option->initial && parse_real(text, -DBL_MAX, DBL_MAX, &number, NULL))
        return number == strtod(option->initial, NULL);
    bool is_on;
    if (!option->value && set_bool(option, text, &is_on, NULL))
        text = is_on ? "on" : "off";
    return strcmp(text, option->initial ? option->initial : "off") == 0;
}

static bool value_is_optional(const struct option *option) {
    return option->value && option->value[0] == '[';
}

static bool assign(const struct option_parser *parser, const struct option *option,
                   const char *name, const char *text, quern_error *error) {
    if (!option->set) {
        if (option->instead && !turns_feature_off(option, text))
            print_warning("%s is ignored: %s", name, option->instead);
        return !option->help || FAIL(error, "%s is in the help, but sets nothing", name);
    }
    bool has_choices = option->value && !value_is_optional(option) && strchr(option->value, '|');
    if (has_choices && !words_contain(option->value, text))
        return FAIL(error, "%s: '%s' is not one of %s", name, text, option->value);
    return option->set(option, text, field_of(parser, option), error) || FAIL_IN(error, "%s", name);
}

static bool is_read_earlier(const struct option_parser *parser, const struct parsed_option *row,
                            const char *variable) {
    for (const struct parsed_option *earlier = parser->rows; earlier < row; earlier++)
        if (words_contain(earlier->option.variables, variable))
            return true;
    return false;
}

/* LLAMA_ARG_NO_X turns off what LLAMA_ARG_X turns on. */
static bool read_variables(const struct option_parser *parser, struct parsed_option *row,
                           quern_error *error) {
    const char *words = row->option.variables;
    for (char word[WORD_SIZE], name[2 * WORD_SIZE]; words_next(&words, word);) {
        snprintf(name, sizeof name, VARIABLE_PREFIX "NO_%s", word);
        const char *text = "off";
        if (!row->option.negations || !getenv(name)) {
            snprintf(name, sizeof name, VARIABLE_PREFIX "%s", word);
            text = getenv(name);
        }
        if (text && !is_read_earlier(parser, row, word) &&
            !assign(parser, &row->option, name, text, error))
            return false;
        row->from_environment |= text != NULL;
    }
    return true;
}

static bool table_reads(const struct option *table, const char *variable) {
    const char *positive = strncmp(variable, "NO_", 3) == 0 ? variable + 3 : variable;
    for (const struct option *row = table; !is_end(row); row++)
        if (words_contain(row->variables, variable) || words_contain(row->variables, positive) ||
            (row->group && table_reads(row->group, variable)))
            return true;
    return false;
}

/* A variable that is meant for another command is no mistake. */
static void warn_of_unknown_variables(void) {
    size_t prefix = strlen(VARIABLE_PREFIX);
    for (char *const *entry = os_environment(); *entry; entry++) {
        if (strncmp(*entry, VARIABLE_PREFIX, prefix) != 0)
            continue;
        char name[WORD_SIZE];
        snprintf(name, sizeof name, "%.*s", (int)strcspn(*entry + prefix, "="), *entry + prefix);
        bool known = table_reads(logging_options, name);
        for (size_t i = 0; commands[i] && !known; i++)
            known = table_reads(commands[i]->options, name);
        if (!known)
            print_warning(VARIABLE_PREFIX "%s is ignored: Quern has no such setting", name);
    }
    /* Whoever set it for llama.cpp does not expect a download from the public hub. */
    if (getenv("MODEL_ENDPOINT") && !getenv("HF_ENDPOINT"))
        print_warning("MODEL_ENDPOINT is ignored: HF_ENDPOINT names the hub");
}

static struct parsed_option *find_flag(const struct option_parser *parser, const char *name,
                                       quern_error *error) {
    for (struct parsed_option *row = parser->rows; row < parser->rows + parser->count; row++)
        if (words_contain(row->option.names, name) || words_contain(row->option.negations, name))
            return row;
    struct suggestion suggestion = {.typed = name};
    for (size_t i = 0; i < parser->count; i++) {
        const struct option *option = &parser->rows[i].option;
        suggestion_offer(&suggestion, option_flags(option));
        suggestion_offer(&suggestion, option->negations);
    }
    suggestion_offer(&suggestion, "--help");
    error_set(error, "unknown option %s; the nearest is %s", name, suggestion.nearest);
    return NULL;
}

/* Reads the flag at **cursor, and moves on to its value if that is the next argument. */
static bool read_flag(struct option_parser *parser, char *const **cursor, quern_error *error) {
    const char *argument = **cursor, *next = (*cursor)[1];
    bool is_long = argument[1] == '-';
    size_t size = is_long ? strcspn(argument, "=") : strlen(argument);
    char name[WORD_SIZE];
    snprintf(name, sizeof name, "%.*s", (int)size, argument);
    for (char *c = name; is_long && (c = strchr(c, '_'));)
        *c = '-';

    struct parsed_option *row = find_flag(parser, name, error);
    if (!row)
        return false;
    row->from_arguments = true;
    const struct option *option = &row->option;
    enum toggle toggle;
    if (option->answer) {
        parser->answer = option->answer;
        return true;
    }
    if (words_contain(option->negations, name))
        return argument[size] ? FAIL(error, "%s takes no value", name)
                              : assign(parser, option, name, "off", error);
    if (argument[size])
        return assign(parser, option, name, argument + size + 1, error);
    if (option->is_value && !(next && option->is_value(next)))
        return assign(parser, option, name, "", error);
    if (!option->value || (value_is_optional(option) && !option->is_value &&
                           !(next && set_toggle(option, next, &toggle, NULL))))
        return assign(parser, option, name, "on", error);
    if (!next)
        return FAIL(error, "%s needs a value: %s", name, option->value);
    ++*cursor;
    return assign(parser, option, name, next, error);
}

/* *negates says whether the key is a negation's. */
static struct parsed_option *find_key(const struct option_parser *parser, const char *key,
                                      bool *negates) {
    char flag[WORD_SIZE];
    snprintf(flag, sizeof flag, "--%s", key);
    for (char *c = flag; (c = strchr(c, '_'));)
        *c = '-';
    const char *variable = starts_with(key, VARIABLE_PREFIX) ? key + strlen(VARIABLE_PREFIX) : "";
    for (struct parsed_option *row = parser->rows; row < parser->rows + parser->count; row++) {
        const struct option *option = &row->option;
        *negates = words_contain(option->negations, flag) ||
                   words_contain(option->negations, flag + 1) ||
                   (option->negations && starts_with(variable, "NO_") &&
                    words_contain(option->variables, variable + strlen("NO_")));
        if (*negates || words_contain(option->names, flag) ||
            words_contain(option->names, flag + 1) || words_contain(option->variables, variable))
            return row;
    }
    return NULL;
}

const struct parsed_option *parser_set(struct option_parser *parser, const char *key,
                                       const char *value, quern_error *error) {
    bool negates, is_on = true;
    const struct parsed_option *row = find_key(parser, key, &negates);
    if (!row || row->option.answer) {
        error_set(error, "there is no option '%.100s'", key);
        return NULL;
    }
    if ((negates || !row->option.value) && !set_bool(&row->option, value, &is_on, error)) {
        error_prefix(error, "%s", key);
        return NULL;
    }
    if (negates || !row->option.value)
        value = is_on != negates ? "on" : "off";
    return row->from_arguments || assign(parser, &row->option, key, value, error) ? row : NULL;
}

static bool read_operand(const struct option_parser *parser, const char *text, quern_error *error) {
    for (struct parsed_option *row = parser->rows; row < parser->rows + parser->count; row++) {
        const char *names = row->option.names;
        char name[WORD_SIZE];
        if (option_is_operand(&row->option) && words_next(&names, name) &&
            (!row->from_arguments || row->option.set == add_text)) {
            row->from_arguments = true;
            return assign(parser, &row->option, name, text, error);
        }
    }
    return FAIL(error, "unexpected argument '%s'", text);
}

/* Operands wait until the flags are read, since a flag may stand for one. */
static bool read_arguments(struct option_parser *parser, char *const *arguments,
                           quern_error *error) {
    struct text_list operands = {0};
    bool ok = true, flags_ended = false;
    for (char *const *cursor = arguments; ok && *cursor && !parser->wants_help; cursor++) {
        if (flags_ended || (*cursor)[0] != '-' || !(*cursor)[1])
            ok = add_text(NULL, *cursor, &operands, error);
        else if (strcmp(*cursor, "--") == 0)
            flags_ended = true;
        else if (words_contain("-h --help --usage", *cursor))
            parser->wants_help = true;
        else
            ok = read_flag(parser, &cursor, error);
    }
    for (size_t i = 0; ok && i < operands.count && !parser->wants_help; i++)
        ok = read_operand(parser, operands.items[i], error);
    free((void *)operands.items);
    return ok;
}

bool parser_read(struct option_parser *parser, char *const *arguments, quern_error *error) {
    struct parsed_option *end = parser->rows + parser->count;
    for (struct parsed_option *row = parser->rows; row < end; row++) {
        const struct option *option = &row->option;
        if (option->initial && !assign(parser, option, option->names, option->initial, error))
            return false;
        if (!read_variables(parser, row, error))
            return false;
    }
    warn_of_unknown_variables();
    if (!read_arguments(parser, arguments, error))
        return false;
    for (const struct parsed_option *row = parser->rows;
         row < end && !parser->wants_help && !parser->answer; row++)
        if (row->option.required && !row->from_arguments && !row->from_environment)
            return FAIL(error, "%.*s is missing", (int)strcspn(row->option.names, " "),
                        row->option.names);
    return true;
}
