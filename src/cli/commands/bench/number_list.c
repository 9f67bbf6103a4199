#include "cli/commands/bench/number_list.h"

#include <string.h>

void number_list_begin(struct number_list *list, const struct option *option, const char *text) {
    if (!list->is_given)
        list->count = 0;
    list->is_given = text != option->initial;
}

bool number_list_add(struct number_list *list, int32_t number, quern_error *error) {
    if (list->count == NUMBER_LIST_LIMIT)
        return FAIL(error, "a list may hold at most %d values", NUMBER_LIST_LIMIT);
    list->items[list->count++] = number;
    return true;
}

/* Ends `text` at the first separator after its first character, which may be a sign. Returns the
 * rest, or NULL if there is no separator. */
static char *cut(char *text, char separator) {
    char *at = *text ? strchr(text + 1, separator) : NULL;
    if (at)
        *at++ = '\0';
    return at;
}

static bool add_range(const struct option *option, char *item, struct number_list *list,
                      quern_error *error) {
    int64_t min = (int64_t)option->min, max = option->max != 0 ? (int64_t)option->max : INT32_MAX;
    char *end = cut(item, '-');
    char *plus = end ? cut(end, '+') : NULL, *times = end ? cut(end, '*') : NULL;
    int64_t first, last, step = 1, factor = 1;
    if (!parse_integer(item, times ? 1 : min, max, &first, error) ||
        !parse_integer(end ? end : item, first, max, &last, error) ||
        (plus && !parse_integer(plus, 1, INT32_MAX, &step, error)) ||
        (times && !parse_integer(times, 2, INT32_MAX, &factor, error)))
        return false;
    for (int64_t number = first; number <= last; number = times ? number * factor : number + step)
        if (!number_list_add(list, (int32_t)number, error))
            return false;
    return true;
}

bool add_numbers(const struct option *option, const char *text, void *field, quern_error *error) {
    number_list_begin(field, option, text);
    char *copy = mem_copy_string(text, strlen(text), error), *rest = copy;
    bool ok = copy != NULL;
    while (ok && rest)
        ok = add_range(option, cut_field(&rest, ','), field, error);
    free(copy);
    return ok;
}
