#include "grammar/characters.h"

bool characters_add(struct character_set *set, int32_t low, int32_t high, quern_error *error) {
    if (!mem_reserve(&set->ranges, &set->capacity, set->count + 1, sizeof *set->ranges, error))
        return false;
    set->ranges[set->count++] = (struct character_range){low, high};
    return true;
}

static int compare_ranges(const void *a, const void *b) {
    return ((const struct character_range *)a)->low - ((const struct character_range *)b)->low;
}

bool characters_invert(struct character_set *set, quern_error *error) {
    if (!characters_add(set, 0xd800, 0xdfff, error) ||
        !characters_add(set, LAST_CHARACTER + 1, LAST_CHARACTER + 1, error))
        return false;
    qsort(set->ranges, set->count, sizeof *set->ranges, compare_ranges);
    size_t gaps = 0;
    int32_t uncovered = 0;
    for (size_t i = 0; i < set->count; i++) {
        struct character_range range = set->ranges[i];
        if (range.low > uncovered)
            set->ranges[gaps++] = (struct character_range){uncovered, range.low - 1};
        if (range.high >= uncovered)
            uncovered = range.high + 1;
    }
    set->count = gaps;
    return true;
}

int32_t hex_character(const char *text, size_t count) {
    char digits[9] = "";
    if (!count || count >= sizeof digits || strspn(text, "0123456789abcdefABCDEF") < count)
        return -1;
    memcpy(digits, text, count);
    unsigned long code = strtoul(digits, NULL, 16);
    return code <= LAST_CHARACTER ? (int32_t)code : -1;
}
