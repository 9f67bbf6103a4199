/* Lists of words in one string, separated by spaces or bars. NULL is the empty list. */
#ifndef QUERN_CLI_ARGS_WORDS_H
#define QUERN_CLI_ARGS_WORDS_H

#include "os/file.h"

#include <stdbool.h>

#define WORD_SIZE 64

/* Moves the first word of *words into `word`, if there is one. */
bool words_next(const char **words, char word[WORD_SIZE]);
/* Its place among the words, from 1; or 0 if it is not there, or is NULL. */
int word_number(const char *words, const char *word);
bool words_contain(const char *words, const char *word);

/* Moves the first of some paths that are separated by commas into `path`. Commas stay in the name
 * of a file that exists. */
bool paths_next(const char **paths, char path[OS_PATH_SIZE]);

/* Finds what a mistyped word was meant to be. Start from {.typed = WORD}. */
struct suggestion {
    const char *typed;
    char nearest[WORD_SIZE]; /* empty while nothing has been offered */
    size_t distance;
};

void suggestion_offer(struct suggestion *suggestion, const char *words);

#endif
