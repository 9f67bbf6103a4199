#include "cli/args/words.h"

#include "base/file.h"
#include "base/memory.h"

#include <stdio.h>
#include <string.h>

bool words_next(const char **words, char word[WORD_SIZE]) {
    if (!*words || !**words)
        return false;
    size_t size = strcspn(*words, " |");
    snprintf(word, WORD_SIZE, "%.*s", (int)size, *words);
    *words += size + strspn(*words + size, " |");
    return true;
}

bool paths_next(const char **paths, char path[OS_PATH_SIZE]) {
    if (!*paths)
        return false;
    size_t size = path_exists(*paths) ? strlen(*paths) : strcspn(*paths, ",");
    snprintf(path, OS_PATH_SIZE, "%.*s", (int)size, *paths);
    *paths = (*paths)[size] ? *paths + size + 1 : NULL;
    return true;
}

int word_number(const char *words, const char *word) {
    char candidate[WORD_SIZE];
    for (int number = 1; word && words_next(&words, candidate); number++)
        if (strcmp(candidate, word) == 0)
            return number;
    return 0;
}

bool words_contain(const char *words, const char *word) {
    return word_number(words, word) != 0;
}

/* Counts insertions, deletions, changes and swaps of neighbours. */
static size_t edit_distance(const char *a, const char *b) {
    size_t rows = strnlen(a, WORD_SIZE - 1), columns = strnlen(b, WORD_SIZE - 1);
    size_t cost[WORD_SIZE][WORD_SIZE] = {{0}};
    for (size_t i = 0; i <= rows; i++) {
        for (size_t j = 0; j <= columns; j++) {
            size_t best = i + j;
            if (i > 0 && j > 0)
                best = min_size(min_size(cost[i - 1][j], cost[i][j - 1]) + 1,
                                cost[i - 1][j - 1] + (a[i - 1] != b[j - 1]));
            if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
                best = min_size(best, cost[i - 2][j - 2] + 1);
            cost[i][j] = best;
        }
    }
    return cost[rows][columns];
}

void suggestion_offer(struct suggestion *suggestion, const char *words) {
    for (char word[WORD_SIZE]; words_next(&words, word);) {
        size_t distance = edit_distance(suggestion->typed, word);
        if (!suggestion->nearest[0] || distance < suggestion->distance) {
            suggestion->distance = distance;
            memcpy(suggestion->nearest, word, sizeof word);
        }
    }
}
