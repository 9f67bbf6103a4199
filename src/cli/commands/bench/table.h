/* A benchmark's results, a row at a time, under llama-bench's field names. */
#ifndef QUERN_CLI_COMMANDS_BENCH_TABLE_H
#define QUERN_CLI_COMMANDS_BENCH_TABLE_H

#include "cli/commands/bench/trial.h"

struct bench_table {
    const char *format;     /* md, csv, json or jsonl */
    const char *columns[8]; /* fields that Markdown adds to its usual ones, ended by NULL */
    bool shows_reads;       /* in Markdown, as it also does if its first model is paged */
    size_t rows;
};

bool bench_table_add(struct bench_table *table, const struct bench_trial *trial,
                     const double *seconds, quern_error *error);
/* Leaves the rows so far well formed, even after a failure. */
void bench_table_end(const struct bench_table *table);

#endif
