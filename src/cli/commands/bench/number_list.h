/* Options whose value is a list of numbers, spelled as llama-bench spells them. */
#ifndef QUERN_CLI_COMMANDS_BENCH_NUMBER_LIST_H
#define QUERN_CLI_COMMANDS_BENCH_NUMBER_LIST_H

#include "cli/args/option.h"

enum { NUMBER_LIST_LIMIT = 256 };

struct number_list {
    int32_t items[NUMBER_LIST_LIMIT];
    size_t count;
    bool is_given; /* until then it holds the option's initial value */
};

/* Reads items such as 8, 1-4, 0-512+128 and 1-64*2, separated by commas, within the option's
 * bounds. They replace the initial value, and a repeated option adds to them. */
option_setter add_numbers;

/* Readies the list for the items of `text`, and adds one of them. */
void number_list_begin(struct number_list *list, const struct option *option, const char *text);
bool number_list_add(struct number_list *list, int32_t number, quern_error *error);

#endif
