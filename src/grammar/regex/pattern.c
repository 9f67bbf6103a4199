/* Parses regular expressions in ECMAScript's dialect. */
#include "base/c_locale.h"
#include "grammar/regex/regex.h"

#include <ctype.h>
#include <utf8proc.h>

enum { MAX_GROUP_DEPTH = 64, A_CLASS = -1 };

struct pattern {
    const char *at;
    struct regexes *pool;
    struct character_set set;
    const char *problem;
    bool negates_anchor;
    int groups, atoms; /* that are open, and that wait for the rest of their sequence */
};

/* What it matches at the start of the text and anywhere later, which differ if it has a ^. */
struct subpattern {
    regex first, later;
};

static struct subpattern anywhere(regex a) {
    return (struct subpattern){.first = a, .later = a};
}

static bool refuse(struct pattern *pattern, const char *problem) {
    if (!pattern->problem)
        pattern->problem = problem;
    return false;
}

static bool skip(struct pattern *pattern, const char *text) {
    bool found = *pattern->at == *text && starts_with(pattern->at, text);
    pattern->at += found ? strlen(text) : 0;
    return found;
}

/* Characters */

static void add(struct pattern *pattern, struct character_set *set, int32_t low, int32_t high) {
    *pattern->pool->failed |= !characters_add(set, low, high, pattern->pool->error);
}

static void invert(struct pattern *pattern, struct character_set *set) {
    *pattern->pool->failed |= !characters_invert(set, pattern->pool->error);
}

/* Takes over `named`. */
static int32_t add_class(struct pattern *pattern, struct character_set *named, bool negated) {
    if (negated)
        invert(pattern, named);
    for (size_t i = 0; i < named->count; i++)
        add(pattern, &pattern->set, named->ranges[i].low, named->ranges[i].high);
    free(named->ranges);
    return A_CLASS;
}

/* \d, \w and \s, their capitals, and the dot. */
static int32_t add_named_class(struct pattern *pattern, char letter) {
    static const int32_t digits[] = {'0', '9', 0};
    static const int32_t word[] = {'0', '9', 'A', 'Z', '_', '_', 'a', 'z', 0};
    static const int32_t line_ends[] = {'\n', '\n', '\r', '\r', 0x2028, 0x2029, 0};
    static const int32_t spaces[] = {'\t',   '\r',   ' ',    ' ',    0xa0,   0xa0,   0x1680,
                                     0x1680, 0x2000, 0x200a, 0x2028, 0x2029, 0x202f, 0x202f,
                                     0x205f, 0x205f, 0x3000, 0x3000, 0xfeff, 0xfeff, 0};
    int lower = ascii_lower(letter);
    const int32_t *ends = letter == '.'  ? line_ends
                          : lower == 'd' ? digits
                          : lower == 'w' ? word
                                         : spaces;
    struct character_set named = {0};
    for (; *ends; ends += 2)
        add(pattern, &named, ends[0], ends[1]);
    return add_class(pattern, &named, letter == '.' || letter != lower);
}

/* A general category, such as \p{L} or \p{Lu}. */
static int32_t read_category(struct pattern *pattern, bool negated) {
    size_t size = skip(pattern, "{") ? strcspn(pattern->at, "}") : 0;
    struct character_set named = {0};
    bool is_short = size && size <= 2 && pattern->at[size];
    if (is_short && regexes_spend(pattern->pool, LAST_CHARACTER / 2))
        for (int32_t code = 0; code <= LAST_CHARACTER; code++) {
            const char *category = utf8proc_category_string(code);
            if (category[0] != pattern->at[0] || (size == 2 && category[1] != pattern->at[1]))
                continue;
            if (named.count && named.ranges[named.count - 1].high == code - 1)
                named.ranges[named.count - 1].high = code;
            else
                add(pattern, &named, code, code);
        }
    if (!named.count)
        return refuse(pattern, "it has a Unicode property that is no general category");
    pattern->at += size + 1;
    return add_class(pattern, &named, negated);
}

static int32_t read_code(struct pattern *pattern, char letter) {
    bool braces = skip(pattern, "{");
    size_t digits = braces ? strcspn(pattern->at, "}") : letter == 'x' ? 2 : 4;
    int32_t code = hex_character(pattern->at, digits);
    pattern->at += code >= 0 ? digits : 0;
    if (code < 0 || (braces && !skip(pattern, "}")))
        return refuse(pattern, "an escape is wrong");
    int32_t low = starts_with(pattern->at, "\\u") ? hex_character(pattern->at + 2, 4) : 0;
    if ((code & ~0x3ff) != 0xd800 || (low & ~0x3ff) != 0xdc00)
        return code;
    pattern->at += 6;
    return 0x10000 + ((code & 0x3ff) << 10 | (low & 0x3ff));
}

/* Returns a character, or adds a class to the set and returns A_CLASS. */
static int32_t read_character(struct pattern *pattern, bool in_class) {
    static const char letters[] = "nrtfv0", meanings[] = "\n\r\t\f\v";
    bool escaped = skip(pattern, "\\");
    if (!*pattern->at)
        return refuse(pattern, "it is cut short");
    char letter = *pattern->at;
    struct character character =
        character_at((struct slice){.data = pattern->at, .size = strnlen(pattern->at, 4)}, 0);
    pattern->at += character.size;
    if (!escaped || !is_ascii_alphanumeric(letter))
        return character.code >= 0 ? character.code : refuse(pattern, "it is not UTF-8");
    if (strchr(letters, letter))
        return (unsigned char)meanings[strchr(letters, letter) - letters];
    if (letter == 'b' && in_class)
        return '\b';
    if (letter == 'c' && is_ascii_letter(*pattern->at))
        return *pattern->at++ % 32;
    if (strchr("dDwWsS", letter))
        return add_named_class(pattern, letter);
    if (letter == 'p' || letter == 'P')
        return read_category(pattern, letter == 'P');
    if (letter == 'x' || letter == 'u')
        return read_code(pattern, letter);
    return refuse(pattern, "it has a back reference, a boundary or an unknown escape");
}

/* Empties the set into an expression. */
static regex take_set(struct pattern *pattern, bool negated) {
    struct character_set *set = &pattern->set;
    size_t start = pattern->pool->stack.count;
    invert(pattern, set);
    if (!negated)
        invert(pattern, set);
    for (size_t i = 0; i < set->count; i++) {
        regexes_push(pattern->pool, (uint32_t)set->ranges[i].low);
        regexes_push(pattern->pool, (uint32_t)set->ranges[i].high);
    }
    set->count = 0;
    return regex_set(pattern->pool, start);
}

static regex read_class(struct pattern *pattern) {
    bool negated = skip(pattern, "^");
    while (!pattern->problem && !skip(pattern, "]")) {
        int32_t low = read_character(pattern, true), high = low;
        if (low != A_CLASS && !starts_with(pattern->at, "-]") && skip(pattern, "-"))
            high = read_character(pattern, true);
        if (low != A_CLASS && high == A_CLASS) { /* the hyphen of [a-\d] is itself */
            add(pattern, &pattern->set, '-', '-');
            high = low;
        }
        if (high < low)
            refuse(pattern, "a range runs backward");
        else if (low != A_CLASS)
            add(pattern, &pattern->set, low, high);
    }
    return take_set(pattern, negated);
}

/* Structure */

static size_t read_count(struct pattern *pattern) {
    char *end;
    size_t count = strtoull(pattern->at, &end, 10);
    pattern->at = end;
    return count <= MAX_REPEATS ? count : refuse(pattern, "a count is too large");
}

static struct subpattern read_quantifier(struct pattern *pattern, struct subpattern operand) {
    struct regexes *pool = pattern->pool;
    const char *at = pattern->at;
    size_t min = *at == '+', max = *at == '?' ? 1 : UNBOUNDED;
    if (at[0] == '{' && (isdigit((unsigned char)at[1]) || at[1] == ',')) {
        pattern->at++;
        min = read_count(pattern);
        if (!skip(pattern, ","))
            max = min;
        else if (isdigit((unsigned char)*pattern->at))
            max = read_count(pattern);
        if (!skip(pattern, "}") || min > max)
            refuse(pattern, "a count is wrong");
    } else if (!skip(pattern, "*") && !skip(pattern, "+") && !skip(pattern, "?")) {
        return operand;
    }
    skip(pattern, "?"); /* laziness does not change what matches */
    struct subpattern whole = anywhere(regex_repeat(pool, operand.later, min, max));
    if (operand.first == operand.later || !max)
        return whole;
    if ((min > 1 || (max > 1 && pattern->negates_anchor)) && !pool->nodes[operand.first].shortest)
        refuse(pattern, "an anchor is out of place");
    regex rest = regex_repeat(pool, operand.later, min - !!min, max - (max != UNBOUNDED));
    whole.first =
        regex_or(pool, regex_then(pool, operand.first, rest), min ? REGEX_NOTHING : REGEX_EMPTY);
    return whole;
}

static struct subpattern read_alternatives(struct pattern *pattern, int levels);

static struct subpattern read_group(struct pattern *pattern) {
    struct regexes *pool = pattern->pool;
    bool negated = skip(pattern, "?!"), looks = negated || skip(pattern, "?=");
    if (skip(pattern, "?P<") || (starts_with(pattern->at, "?<") && is_ascii_letter(pattern->at[2])))
        pattern->at += strcspn(pattern->at, ">") + (strchr(pattern->at, '>') != NULL);
    else if (!skip(pattern, "?:") && *pattern->at == '?')
        refuse(pattern, "it has a lookbehind or a flag");
    if (pattern->groups == MAX_GROUP_DEPTH)
        return anywhere(refuse(pattern, "its groups nest too deep"));
    pattern->groups++;
    struct subpattern operand = read_alternatives(pattern, 0);
    pattern->groups--;
    if (!skip(pattern, ")"))
        refuse(pattern, "a group is not closed");
    pattern->negates_anchor |= negated && operand.first != operand.later;
    if (!looks)
        return operand;
    return (struct subpattern){
        .first = regex_look(pool, regex_then(pool, operand.first, REGEX_ALL), negated),
        .later = regex_look(pool, regex_then(pool, operand.later, REGEX_ALL), negated)};
}

static struct subpattern read_atom(struct pattern *pattern) {
    if (skip(pattern, "("))
        return read_group(pattern);
    if (skip(pattern, "^") || skip(pattern, "\\A"))
        return (struct subpattern){.first = REGEX_EMPTY, .later = REGEX_NOTHING};
    if (skip(pattern, "$") || skip(pattern, "\\Z") || skip(pattern, "\\z"))
        return anywhere(regex_look(pattern->pool, REGEX_EMPTY, false));
    if (skip(pattern, "["))
        return anywhere(read_class(pattern));
    if (strchr("*+?", *pattern->at))
        return anywhere(refuse(pattern, "a quantifier is out of place"));
    int32_t code =
        skip(pattern, ".") ? add_named_class(pattern, '.') : read_character(pattern, false);
    return anywhere(utf8proc_codepoint_valid(code) ? regex_range(pattern->pool, code, code)
                                                   : take_set(pattern, false));
}

static struct subpattern read_sequence(struct pattern *pattern) {
    struct regexes *pool = pattern->pool;
    if (pattern->problem || strchr("|)", *pattern->at))
        return anywhere(REGEX_EMPTY);
    if (pattern->atoms == MAX_REGEX_DEPTH)
        return anywhere(refuse(pattern, "it is too long"));
    pattern->atoms++;
    struct subpattern head = read_quantifier(pattern, read_atom(pattern)),
                      rest = read_sequence(pattern);
    pattern->atoms--;
    struct subpattern whole = anywhere(regex_then(pool, head.later, rest.later));
    struct regex_node node = pool->nodes[head.first];
    if (head.first == head.later && rest.first == rest.later)
        return whole;
    if (rest.first == rest.later || node.shortest)
        whole.first = regex_then(pool, head.first, rest.later);
    else if (!node.longest)
        whole.first = regex_then(pool, head.first, rest.first);
    else if (node.plain && rest.later == REGEX_NOTHING)
        whole.first = rest.first;
    else
        refuse(pattern, "an anchor is out of place");
    return whole;
}

/* Joins halves, since adding one alternative at a time would copy the list each time. With
 * `levels` of 0 it reads them all, and otherwise at most 2^(levels - 1). */
static struct subpattern read_alternatives(struct pattern *pattern, int levels) {
    struct subpattern all = read_sequence(pattern);
    for (int level = 1; level != levels && !pattern->problem && skip(pattern, "|"); level++) {
        struct subpattern more = read_alternatives(pattern, level);
        all = (struct subpattern){.first = regex_or(pattern->pool, all.first, more.first),
                                  .later = regex_or(pattern->pool, all.later, more.later)};
    }
    return all;
}

regex regex_parse(struct regexes *pool, const char *text, const char **problem) {
    struct pattern pattern = {.at = text, .pool = pool};
    struct subpattern operand = read_alternatives(&pattern, 0);
    free(pattern.set.ranges);
    if (*pattern.at)
        refuse(&pattern, "a group is not opened");
    /* A pattern may match anywhere in the text. */
    regex first = regex_whole(pool, regex_then(pool, operand.first, REGEX_ALL));
    regex later = regex_whole(pool, regex_then(pool, operand.later, REGEX_ALL));
    regex some = regex_repeat(pool, REGEX_ANY, 1, UNBOUNDED);
    regex whole = first == later ? regex_then(pool, REGEX_ALL, first)
                                 : regex_or(pool, first, regex_then(pool, some, later));
    if (!whole)
        refuse(&pattern, "it is too complex");
    *problem = pattern.problem;
    return pattern.problem ? REGEX_UNKNOWN : whole;
}
