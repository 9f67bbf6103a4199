/* Errors that say what is wrong with a weight file, and what to do about it. */
#ifndef QUERN_FORMATS_DIAGNOSIS_H
#define QUERN_FORMATS_DIAGNOSIS_H

#include "base/file.h"

/* For a file that is not in the `expected` format: says what its first bytes show it to be. */
void explain_mistaken(const struct input_file *file, const char *expected, quern_error *error);
/* Replaces the error if the file's name is that of a raw piece of a larger file. */
void explain_raw_piece(const char *path, quern_error *error);
/* The format names the part of the file that is missing. */
PRINTF_LIKE(3)
void explain_cut_short(const struct input_file *file, quern_error *error, const char *format, ...);
PRINTF_LIKE(2) void explain_damaged(quern_error *error, const char *format, ...);

#define fail_mistaken(...) (explain_mistaken(__VA_ARGS__), false)
#define fail_cut_short(...) (explain_cut_short(__VA_ARGS__), false)
#define fail_damaged(...) (explain_damaged(__VA_ARGS__), false)

#endif
