/* The process's environment, its dynamic libraries, and random numbers. */
#ifndef QUERN_OS_PROCESS_H
#define QUERN_OS_PROCESS_H

#include "os/file.h"
#include "os/types.h"

/* Each is NAME=VALUE, and a NULL follows them. */
char *const *os_environment(void);
/* Fails only for lack of memory. */
bool os_set_variable(const char *name, const char *value);

/* The folder of libquern.so, or of the program if this code is linked into it. Empty if unknown. */
void os_own_folder(char folder[OS_PATH_SIZE]);
/* Loads a library for good, and returns whether it could. Later ones see its symbols if it
 * `is_global`. Where the library or the symbol is missing, *symbol is NULL and *fault says why. */
bool os_load_symbol(const char *path, bool is_global, const char *name, void **symbol,
                    const char **fault);

/* Bytes that nobody can predict. */
void os_random(void *bytes, size_t size);

#endif
