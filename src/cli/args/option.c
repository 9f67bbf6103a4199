#include "cli/args/option.h"

#include "cli/args/words.h"

#include <ctype.h>
#include <errno.h>
#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <string.h>

bool parse_integer(const char *text, int64_t min, int64_t max, int64_t *value, quern_error *error) {
    char *end;
    errno = 0;
    long long number = strtoll(text, &end, 10);
    if (end == text || *end)
        return FAIL(error, "'%s' is not a whole number", text);
    if (errno || number < min || number > max)
        return FAIL(error, "%s is not between %" PRId64 " and %" PRId64, text, min, max);
    *value = number;
    return true;
}

bool parse_real(const char *text, double min, double max, double *value, quern_error *error) {
    char *end;
    double number = strtod(text, &end);
    if (end == text || *end || isnan(number))
        return FAIL(error, "'%s' is not a number", text);
    if (number < min || number > max)
        return FAIL(error, "%s is not between %g and %g", text, min, max);
    *value = number;
    return true;
}

bool set_toggle(const struct option *option, const char *text, void *field, quern_error *error) {
    (void)option;
    enum toggle *toggle = field;
    if (words_contain("on true enabled 1", text))
        *toggle = TOGGLE_ON;
    else if (words_contain("off false disabled 0", text))
        *toggle = TOGGLE_OFF;
    else if (words_contain("auto -1", text))
        *toggle = TOGGLE_AUTO;
    else
        return FAIL(error, "'%s' is not on, off or auto", text);
    return true;
}

bool set_bool(const struct option *option, const char *text, void *field, quern_error *error) {
    enum toggle toggle;
    if (!set_toggle(option, text, &toggle, NULL) || toggle == TOGGLE_AUTO)
        return FAIL(error, "'%s' is not on or off", text);
    *(bool *)field = toggle == TOGGLE_ON;
    return true;
}

bool set_int64(const struct option *option, const char *text, void *field, quern_error *error) {
    int64_t max = option->max != 0 ? (int64_t)option->max : INT64_MAX;
    return parse_integer(text, (int64_t)option->min, max, field, error);
}

bool set_int32(const struct option *option, const char *text, void *field, quern_error *error) {
    int64_t value, max = option->max != 0 ? (int64_t)option->max : INT32_MAX;
    if (!parse_integer(text, (int64_t)option->min, max, &value, error))
        return false;
    *(int32_t *)field = (int32_t)value;
    return true;
}

bool set_float(const struct option *option, const char *text, void *field, quern_error *error) {
    double value;
    if (!parse_real(text, option->min, option->max != 0 ? option->max : FLT_MAX, &value, error))
        return false;
    *(float *)field = (float)value;
    return true;
}

bool set_text(const struct option *option, const char *text, void *field, quern_error *error) {
    (void)option, (void)error;
    *(const char **)field = text;
    return true;
}

bool add_text(const struct option *option, const char *text, void *field, quern_error *error) {
    (void)option;
    struct text_list *list = field;
    if (!mem_reserve((void *)&list->items, &list->capacity, list->count + 1, sizeof text, error))
        return false;
    list->items[list->count++] = text;
    return true;
}

bool option_refuse(const struct option *option, const char *text, void *field, quern_error *error) {
    (void)option, (void)text, (void)field;
    return FAIL(error, "Quern lacks this feature of llama.cpp");
}

bool set_bytes(const struct option *option, const char *text, void *field, quern_error *error) {
    (void)option;
    static const char units[] = "KMG";
    static const double unit_bytes[] = {1e3, 1e6, 1e9};
    char *end;
    double number = strtod(text, &end);
    const char *unit = strlen(end) == 1 ? strchr(units, toupper((unsigned char)*end)) : NULL;
    double bytes = unit ? number * unit_bytes[unit - units] : 0;
    if (!(bytes >= 1 && bytes <= 1e18))
        return FAIL(error, "'%s' is not a size such as 500M or 4G", text);
    *(uint64_t *)field = (uint64_t)bytes;
    return true;
}
