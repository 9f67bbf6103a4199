/* The formats of strings, as patterns of bounded length that match only valid values. */
#include "text/grammar/schema/writer.h"

#define LEAP_YEAR "([1-9]\\d(0[48]|[2468][048]|[13579][26])|([2468][048]|[13579][26])00)"
#define MONTH_AND_DAY                                                                              \
    "((0[1-9]|1[0-2])-(0[1-9]|1\\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)"
#define DATE "([1-9]\\d{3}-" MONTH_AND_DAY "|" LEAP_YEAR "-02-29)"
#define CLOCK "([01]\\d|2[0-3]):[0-5]\\d"
#define TIME CLOCK ":[0-5]\\d(\\.\\d{1,9})?(Z|[+-]" CLOCK ")"
#define COUNT "\\d{1,9}"
#define DAYS "(" COUNT "Y(" COUNT "M(" COUNT "D)?)?|" COUNT "M(" COUNT "D)?|" COUNT "D)"
#define HOURS "T(" COUNT "H(" COUNT "M(" COUNT "S)?)?|" COUNT "M(" COUNT "S)?|" COUNT "S)"
#define HEX "[0-9a-fA-F]"
#define GROUP HEX "{1,4}"
#define OCTET "(25[0-5]|2[0-4]\\d|1\\d\\d|[1-9]?\\d)"
#define IPV4 OCTET "(\\." OCTET "){3}"
#define LABEL "[a-zA-Z0-9]([a-zA-Z0-9-]{0,38}[a-zA-Z0-9])?"
#define URI_PART "([\\w.~!$&'()*+,;=:@/?-]|%" HEX "{2})"

const char *format_pattern(const char *format) {
    static const char *const formats[][2] = {
        {"date", "^" DATE "$"},
        {"time", "^" TIME "$"},
        {"date-time", "^" DATE "T" TIME "$"},
        {"duration", "^P(" DAYS "(" HOURS ")?|" HOURS "|" COUNT "W)$"},
        {"uuid", "^" HEX "{8}(-" HEX "{4}){3}-" HEX "{12}$"},
        {"ipv4", "^" IPV4 "$"},
        {"ipv6", "^(" GROUP "(:" GROUP "){7}|(" GROUP "(:" GROUP "){0,3})?::(" GROUP "(:" GROUP
                 "){0,2})?)$"},
        {"hostname", "^" LABEL "(\\." LABEL "){0,5}$"},
        {"email", "^[\\w+-]{1,26}(\\.[\\w+-]{1,18}){0,2}@(" LABEL "\\.){1,4}[a-zA-Z]{2,24}$"},
        {"uri", "^[a-z][a-z0-9+.-]{0,15}://" LABEL "(\\." LABEL "){0,5}(:\\d{1,4})?([/?]" URI_PART
                "{0,500})?(#" URI_PART "{0,100})?$"}};
    for (size_t i = 0; i < COUNT_OF(formats); i++)
        if (strcmp(format, formats[i][0]) == 0)
            return formats[i][1];
    return NULL;
}
