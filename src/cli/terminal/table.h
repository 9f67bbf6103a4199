/* Results in columns, on standard output. */
#ifndef QUERN_CLI_TERMINAL_TABLE_H
#define QUERN_CLI_TERMINAL_TABLE_H

#include "base/memory.h"

enum { TABLE_MAX_COLUMNS = 4 };

/* Start with only the headings. */
struct table {
    const char *headings[TABLE_MAX_COLUMNS + 1];
    struct buffer cells; /* row by row, each with its NUL */
};

/* These add the next cell. Control characters are escaped, since names come from files. */
bool table_add(struct table *table, const char *text, quern_error *error);
/* Such as "4.9 GB", or "-" for 0. */
bool table_add_size(struct table *table, uint64_t bytes, quern_error *error);
void table_print(const struct table *table);
void table_free(struct table *table);

struct size_text {
    char text[32];
};

struct size_text describe_size(uint64_t bytes);

#endif
