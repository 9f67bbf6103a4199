/* Options as tables of data, from which both parsing and help are made. */
#ifndef QUERN_CLI_ARGS_OPTION_H
#define QUERN_CLI_ARGS_OPTION_H

#include "base/memory.h"

enum toggle { TOGGLE_AUTO, TOGGLE_ON, TOGGLE_OFF };

/* Every value of an option that may be repeated. */
struct text_list {
    const char **items;
    size_t count, capacity;
};

struct option;

/* Stores `text`, which outlives the command, in `field`. An option that takes no value gets "on",
 * or "off" by one of its negations. Failure is wrong usage; the parser adds the option's name. */
typedef bool option_setter(const struct option *option, const char *text, void *field,
                           quern_error *error);

/* Settings start as zeros, then take `initial`, then the environment, then the arguments.
 * A table ends with {0}. Where two rows have the same name or variable, the first counts. */
struct option {
    /* Separated by spaces. A first name without a dash makes this an operand; operands are filled
     * in the table's order, and a list takes all that remain. */
    const char *names;
    /* What the value is called, or NULL for none. "a|b" allows only those words, and
     * "[on|off|auto]" is a value that may be left out. */
    const char *value;
    const char *help;   /* NULL leaves the option out of the help */
    option_setter *set; /* NULL, with no help, ignores it */
    size_t offset;      /* of the field in the settings */
    const char *initial;
    const char *negations; /* names that turn it off */
    const char *variables; /* in the environment, without their prefix LLAMA_ARG_ */
    double min, max;       /* of a number; a max of 0 means the type's */
    /* For a feature that we lack and can run without, in place of `set`: the warning, given
     * unless the value is `initial`, or "off" without one, that says what is done instead. */
    const char *instead;
    void (*answer)(
        void); /* in place of `set`: does all that is wanted, and the command is not run */
    /* For a value such as "[FILE]": whether the next word is one. If not, the option gets "". */
    bool (*is_value)(const char *word);
    const struct option *group; /* makes the row stand for another table */
    bool optional;              /* nothing in that group is required */
    bool ignored;               /* that group's flags are accepted, and do nothing */
    bool required;
};

option_setter set_bool, set_toggle, set_int32, set_int64, set_float, set_text, add_text;
/* For a uint64_t, from a size such as 500M. */
option_setter set_bytes;
/* For options of llama.cpp that we lack and need. */
option_setter option_refuse;

/* Each starts a row: of an option in the help, or of one of llama.cpp's that is ignored, refused,
 * or answered with a warning of what is done instead. */
#define OPTION(its_names, its_value, text)                                                         \
    .names = (its_names), .value = (its_value), .help = (text)
#define IGNORED(its_names, its_value) OPTION(its_names, its_value, NULL)
#define REFUSED(its_names, its_value) OPTION(its_names, its_value, NULL), .set = option_refuse
#define INSTEAD(its_names, its_value, text) OPTION(its_names, its_value, NULL), .instead = (text)

/* Binds an option to a member, by the setter for the member's type or by one's own. */
#define FIELD(type, member)                                                                        \
    FIELD_SET_BY(_Generic(((type *)0)->member, bool: set_bool, enum toggle: set_toggle,             \
                          int32_t: set_int32, int64_t: set_int64, float: set_float,                \
                          const char *: set_text, struct text_list: add_text),                     \
                 type, member)
#define FIELD_SET_BY(setter, type, member) .set = (setter), .offset = offsetof(type, member)
#define GROUP(table, type, member) .group = (table), .offset = offsetof(type, member)

/* Both want all of `text` to be a number within the bounds. */
bool parse_integer(const char *text, int64_t min, int64_t max, int64_t *value, quern_error *error);
bool parse_real(const char *text, double min, double max, double *value, quern_error *error);

#endif
