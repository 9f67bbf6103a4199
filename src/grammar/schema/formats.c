/* Regular expressions for `pattern`, and for each `format` from the grammar in its RFC. */
#include "grammar/schema/schema.h"

#include <stdio.h>

/* RFC 3339 */
#define LEAP_YEAR "(\\d\\d(0[48]|[2468][048]|[13579][26])|([02468][048]|[13579][26])00)"
#define MONTH_AND_DAY                                                                              \
    "((0[1-9]|1[0-2])-(0[1-9]|1\\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)"
#define DATE "(\\d{4}-" MONTH_AND_DAY "|" LEAP_YEAR "-02-29)"
#define CLOCK "([01]\\d|2[0-3]):[0-5]\\d"
#define FRACTION "(\\.\\d+)?"
#define TIME CLOCK ":[0-5]\\d" FRACTION "([Zz]|[+-]" CLOCK ")|23:59:60" FRACTION "[Zz]"
#define DAYS "(\\d+Y(\\d+M(\\d+D)?)?|\\d+M(\\d+D)?|\\d+D)"
#define HOURS "T(\\d+H(\\d+M(\\d+S)?)?|\\d+M(\\d+S)?|\\d+S)"

/* RFC 3986, and RFC 3987 where `more` adds characters */
#define HEX "[0-9a-fA-F]"
#define OCTET "(25[0-5]|2[0-4]\\d|1\\d\\d|[1-9]?\\d)"
#define IPV4 OCTET "(\\." OCTET "){3}"
#define GROUP HEX "{1,4}"
#define GROUPS(max) "(" GROUP "(:" GROUP "){0," #max "})?::"
#define THEN(count) "(" GROUP ":){" #count "}"
#define IPV6                                                                                       \
    "((" THEN(6) "|::" THEN(5) "|" GROUPS(0) THEN(4) "|" GROUPS(1) THEN(3) "|" GROUPS(2)           \
        THEN(2) "|" GROUPS(3) THEN(1) "|" GROUPS(4) ")(" GROUP ":" GROUP "|" IPV4 ")|" GROUPS(5)   \
            GROUP "|" GROUPS(6) ")"
#define UCS                                                                                        \
    "\\xa0-\\ud7ff\\uf900-\\ufdcf\\ufdf0-\\uffef\\u{10000}-\\u{1fffd}\\u{20000}-\\u{2fffd}"        \
    "\\u{30000}-\\u{dfffd}\\u{e1000}-\\u{efffd}"
#define PRIVATE "\\ue000-\\uf8ff\\u{f0000}-\\u{ffffd}\\u{100000}-\\u{10fffd}"
#define ENCODED "%" HEX HEX
#define PART(more) "([-\\w.~!$&'()*+,;=" more "]|" ENCODED ")"
#define IP_LITERAL "\\[(" IPV6 "|[vV]" HEX "+\\.[-\\w.~!$&'()*+,;=:]+)\\]"
#define AUTHORITY(more) "//(" PART(":" more) "*@)?(" IP_LITERAL "|" PART(more) "*)(:\\d*)?"
#define PATH(more) "(/" PART(":@/" more) "*)?"
#define ROOTED(more) AUTHORITY(more) PATH(more) "|/(" PART(":@" more) PART(":@/" more) "*)?"
#define ABSOLUTE(more)                                                                             \
    "[a-zA-Z][-a-zA-Z0-9+.]*:(" ROOTED(more) "|" PART(":@" more) PART(":@/" more) "*)?"
#define RELATIVE(more) "(" ROOTED(more) "|" PART("@" more) "+" PATH(more) ")?"
#define ENDING(more, private) "(\\?" PART(":@/?" more private) "*)?(#" PART(":@/?" more) "*)?"

/* RFC 1123, RFC 5321, and RFC 6531 where `more` adds characters */
#define LABEL(more, count) "[a-zA-Z0-9" more "]([-a-zA-Z0-9" more "]" count "[a-zA-Z0-9" more "])?"
#define ATOM(more) "[-\\w!#$%&'*+/=?^`{|}~" more "]+"
#define MAILBOX(more)                                                                              \
    "(" ATOM(more) "(\\." ATOM(more) ")*|\"([ !#-[\\]-~" more "]|\\\\[ -~])*\")@(" LABEL(          \
        more, "*") "(\\." LABEL(more, "*") ")*|\\[(" IPV4 "|[Ii][Pp][Vv]6:" IPV6 ")\\])"

/* RFC 6570 and RFC 6901 */
#define VARIABLE "(\\w|" ENCODED ")(\\.?(\\w|" ENCODED "))*(:[1-9]\\d{0,3}|\\*)?"
#define TEMPLATE                                                                                   \
    "([!#$&-;=?-[\\]_a-z~" UCS PRIVATE "]|" ENCODED "|\\{[+#./;?&]?" VARIABLE "(," VARIABLE        \
    ")*\\})*"
#define POINTER "(/([^/~]|~[01])*)*"

enum { MAX_HOSTNAME = 253 };

regex pattern_regex(struct converter *converter, const char *keyword, const char *pattern) {
    struct regexes *pool = &converter->regexes;
    json_object *patterns = memo_find(converter, "patterns");
    patterns = patterns ? patterns : memo_add(converter, "patterns", json_object_new_object());
    json_object *known = member_of(patterns, pattern);
    converter->work += strlen(pattern) / 64;
    if (known || converter->writer.failed ||
        (!pool->count && !regexes_open(pool, &converter->writer.failed, converter->writer.error)))
        return (regex)json_object_get_int(known);
    const char *problem;
    regex texts = regex_parse(pool, pattern, &problem);
    if (problem)
        cannot_enforce(converter, keyword, problem);
    converter->writer.failed |=
        !json_add(patterns, pattern, json_object_new_int((int32_t)texts), converter->writer.error);
    return texts;
}

/* A leap second comes at 23:59 UTC, which is this time in each zone. Zones are whole quarters of an
 * hour apart. */
static regex leap_seconds(struct regexes *pool) {
    const char *problem;
    regex seconds = regex_parse(pool, "^:60" FRACTION "$", &problem), hours = REGEX_NOTHING;
    for (unsigned hour = 0; hour < 24; hour++) {
        char text[32];
        regex minutes = REGEX_NOTHING;
        for (unsigned minute = 14; minute < 60; minute += 15) {
            unsigned east = (hour * 60 + minute + 1) % (24 * 60);
            snprintf(text, sizeof text, "+%02u:%02u", east / 60, east % 60);
            regex rest = regex_text(pool, slice_of(text));
            snprintf(text, sizeof text, "-%02u:%02u", 23 - hour, 59 - minute);
            rest =
                regex_then(pool, seconds, regex_or(pool, rest, regex_text(pool, slice_of(text))));
            snprintf(text, sizeof text, "%02u", minute);
            minutes =
                regex_or(pool, minutes, regex_then(pool, regex_text(pool, slice_of(text)), rest));
        }
        snprintf(text, sizeof text, "%02u:", hour);
        hours = regex_or(pool, hours, regex_then(pool, regex_text(pool, slice_of(text)), minutes));
    }
    return hours;
}

static regex times(struct converter *converter) {
    json_object *known = memo_find(converter, "times");
    if (known || converter->writer.failed)
        return (regex)json_object_get_int(known);
    regex usual = pattern_regex(converter, "format", "^(" TIME ")$");
    regex all = regex_or(&converter->regexes, usual, leap_seconds(&converter->regexes));
    memo_add(converter, "times", json_object_new_int((int32_t)all));
    return all;
}

struct strings format_strings(struct converter *converter, const char *format) {
    static const char *const formats[][2] = {
        {"date", "^" DATE "$"},
        {"time", "^$"},
        {"date-time", "^" DATE "[Tt]$"},
        {"duration", "^P(" DAYS "(" HOURS ")?|" HOURS "|\\d+W)$"},
        {"uuid", "^" HEX "{8}(-" HEX "{4}){3}-" HEX "{12}$"},
        {"ipv4", "^" IPV4 "$"},
        {"ipv6", "^" IPV6 "$"},
        {"hostname", "^" LABEL("", "{0,61}") "(\\." LABEL("", "{0,61}") ")*$"},
        {"email", "^" MAILBOX("") "$"},
        {"idn-email", "^" MAILBOX("\\x80-\\u{10ffff}") "$"},
        {"uri", "^" ABSOLUTE("") ENDING("", "") "$"},
        {"uri-reference", "^(" ABSOLUTE("") "|" RELATIVE("") ")" ENDING("", "") "$"},
        {"iri", "^" ABSOLUTE(UCS) ENDING(UCS, PRIVATE) "$"},
        {"iri-reference", "^(" ABSOLUTE(UCS) "|" RELATIVE(UCS) ")" ENDING(UCS, PRIVATE) "$"},
        {"uri-template", "^" TEMPLATE "$"},
        {"json-pointer", "^" POINTER "$"},
        {"relative-json-pointer", "^(0|[1-9]\\d*)([+-][1-9]\\d*)?(#|" POINTER ")$"},
        {"idn-hostname", NULL},
        {"regex", NULL}};
    struct strings strings = {
        .texts = REGEX_ALL,
        .length = {.min = 0, .max = strcmp(format, "hostname") ? UNBOUNDED : MAX_HOSTNAME}};
    for (size_t i = 0; i < COUNT_OF(formats); i++) {
        if (strcmp(format, formats[i][0]))
            continue;
        if (!formats[i][1])
            cannot_enforce(converter, "format", "regex and idn-hostname have no grammar");
        strings.texts =
            formats[i][1] ? pattern_regex(converter, "format", formats[i][1]) : REGEX_UNKNOWN;
        if (strstr(format, "time"))
            strings.texts = regex_then(&converter->regexes, strings.texts, times(converter));
    }
    return strings;
}
