/* What a calibration has finished, kept in a folder beside its output, so that it can go on after
 * an interruption. Each record is a file that appears whole or not at all, and whose name is a hash
 * of all that it depends on. A record of other inputs or settings is therefore never found. */
#ifndef QUERN_TOOLS_CALIBRATION_JOURNAL_H
#define QUERN_TOOLS_CALIBRATION_JOURNAL_H

#include "model/checkpoint.h"

struct journal {
    char folder[OS_PATH_SIZE];
    uint64_t key;
};

/* The folder is made when the first record is. */
bool journal_open(struct journal *journal, const char *output, quern_error *error);
/* Makes all records from now on depend on these bytes. */
void journal_depend_on(struct journal *journal, const void *data, size_t size);

bool journal_has(const struct journal *journal, const char *name);
bool journal_write(const struct journal *journal, const char *name, const void *data, size_t size,
                   quern_error *error);
#define ANY_SIZE SIZE_MAX
/* Fails unless it has its checksum, and that size. */
bool journal_read(const struct journal *journal, const char *name, size_t size, struct buffer *data,
                  quern_error *error);
/* Makes a tensor read its rows from the record that has its name. */
bool journal_attach(const struct journal *journal, struct checkpoint *checkpoint,
                    struct tensor *tensor, quern_error *error);
/* Deletes all records, and the folder if it holds nothing else. Warns of any that stay. */
void journal_delete(const struct journal *journal, const quern_reporter *reporter);

#endif
