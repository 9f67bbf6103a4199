/* The functions of Go's templates, and those that Ollama adds, as Jinja. */
#include "catalog/ollama/go_syntax.h"

#define COMPACT_JSON " | tojson(separators=(',', ':'))"

/* Ollama prints tools, arguments and properties as JSON, and Go prints other lists as [a b]. */
static const char show_macro[] =
    "{% macro show(x) %}\n"
    "{% if x is string %}{{ x -}}\n"
    "{% elif x is sequence and x is not mapping and x[0] is not mapping %}"
    "[{% for item in x %}{{ ' ' if not loop.first }}{{ show(item) }}{% endfor %}]"
    "{% else %}{{ x" COMPACT_JSON " }}{% endif %}\n"
    "{% endmacro %}\n";

static const char print_macro[] =
    "{% macro print(all, gap='') %}\n"
    "{% for x in all %}\n"
    "{{ '' if loop.first else gap if x is string or loop.previtem is string else ' ' }}"
    "{{ show(x) -}}\n"
    "{% endfor %}\n"
    "{% endmacro %}\n";

static const char yesterday_macro[] =
    "{% macro yesterday() %}\n"
    "{% set y, m, d = strftime_now('%Y %m %d').split() | map('int') %}\n"
    "{% set leap = y % 4 == 0 and (y % 100 != 0 or y % 400 == 0) %}\n"
    "{% set days = [31, 29 if leap else 28, 31, 30, 31, 30, 31, 31, 30, 31, 30] %}\n"
    "{{ '%d-%02d-%02d' % ((y, m, d - 1) if d > 1 else (y, m - 1, days[m - 2]) if m > 1\n"
    "                     else (y - 1, 12, 31)) -}}\n"
    "{% endmacro %}\n";

static const char typescript_macro[] =
    "{% macro typescript(x) %}\n"
    "{% set names = {'string': 'string', 'number': 'number', 'integer': 'number', 'null': 'null',\n"
    "                'boolean': 'boolean', 'array': 'any[]', 'object': 'Record<string, any>'} %}\n"
    "{% for one in x.anyOf or ([x.type] if x.type is string else x.type) or [''] %}\n"
    "{{ ' | ' if not loop.first }}{{ typescript(one) if x.anyOf else names.get(one, 'any') -}}\n"
    "{% endfor %}\n"
    "{% endmacro %}\n";

void go_write_macros(struct text_writer *out, unsigned uses) {
    write_string(out, show_macro);
    write_string(out, uses & GO_PRINT ? print_macro : "");
    write_string(out, uses & GO_YESTERDAY ? yesterday_macro : "");
    write_string(out, uses & GO_TYPESCRIPT ? typescript_macro : "");
}

const char *go_shown(struct go_translator *translator, struct go_expression value) {
    return value.literal ? value.code : GO_JOIN(translator, "show(", value.code, ")");
}

const char *go_collection(struct go_translator *translator, struct go_expression value) {
    if (!value.is_type)
        return value.code;
    return GO_JOIN(translator, "([", value.code, "] if ", value.code, " is string and ", value.code,
                   " else ", value.code, ")");
}

enum { ANY_COUNT = 1000 };

/* A call is `open`, the first argument, `first_gap`, the others with `gap` between, and `close`. */
static const struct go_function {
    const char *name;
    size_t min, max;
    const char *open, *first_gap, *gap, *close;
    bool takes_collection;
    unsigned use;
} functions[] = {
    {"and", 1, ANY_COUNT, "(", " and ", " and ", ")", false, 0},
    {"or", 1, ANY_COUNT, "(", " or ", " or ", ")", false, 0},
    {"not", 1, 1, "(not ", "", "", ")", false, 0},
    {"eq", 2, ANY_COUNT, "(", " in [", ", ", "])", false, 0},
    {"ne", 2, 2, "(", " != ", "", ")", false, 0},
    {"lt", 2, 2, "(", " < ", "", ")", false, 0},
    {"le", 2, 2, "(", " <= ", "", ")", false, 0},
    {"gt", 2, 2, "(", " > ", "", ")", false, 0},
    {"ge", 2, 2, "(", " >= ", "", ")", false, 0},
    {"len", 1, 1, "((", "", "", " or '') | length)", true, 0},
    {"index", 2, ANY_COUNT, "(", "[", "][", "] | default(''))", true, 0},
    {"slice", 2, 2, "", "[", "", ":]", true, 0},
    {"slice", 3, 3, "", "[", ":", "]", true, 0},
    {"print", 0, ANY_COUNT, "print([", ", ", ", ", "])", false, GO_PRINT},
    {"println", 0, ANY_COUNT, "(print([", ", ", ", ", "], ' ') ~ '\\n')", false, GO_PRINT},
    {"json", 1, 1, "(", "", "", COMPACT_JSON ")", false, 0},
    {"toTypeScriptType", 1, 1, "typescript(", "", "", ")", false, GO_TYPESCRIPT},
    {"currentDate", 0, 0, "strftime_now('%Y-%m-%d')", "", "", "", false, 0},
    {"yesterdayDate", 0, 0, "yesterday()", "", "", "", false, GO_YESTERDAY}};

/* Templates count with %*s, since Go's have no arithmetic. */
static const char *translate_printf(struct go_translator *translator,
                                    const struct go_expression *arguments, size_t count) {
    struct jinja *jinja = translator->jinja;
    if (!count || !arguments->literal)
        jinja_fail(jinja, "printf is supported only with a constant format");
    const struct go_expression *next = arguments + 1, *end = arguments + count;
    const char *code = "(", *at = arguments->literal;
    for (;;) {
        struct text plain = {.data = at, .size = strcspn(at, "%")};
        code = GO_JOIN(translator, code, go_quoted(translator, plain));
        at += plain.size;
        if (!*at)
            break;
        bool pads = starts_with(at, "%*s");
        if (!pads && !(at[1] && strchr("%svdq", at[1])))
            jinja_fail(jinja, "printf's verb %.2s is not supported", at);
        size_t taken = at[1] == '%' ? 0 : 1 + (size_t)pads;
        if (taken > (size_t)(end - next))
            jinja_fail(jinja, "printf has too few arguments");
        const char *value = taken ? go_shown(translator, next[pads]) : "'%'";
        if (pads)
            value =
                GO_JOIN(translator, "(' ' * (", next->code, " - ", value, " | length)) ~ ", value);
        code = GO_JOIN(translator, code, " ~ ", value, at[1] == 'q' ? " | tojson" : "", " ~ ");
        next += taken;
        at += 2 + pads;
    }
    if (next < end)
        jinja_fail(jinja, "printf has too many arguments");
    return GO_JOIN(translator, code, ")");
}

struct go_expression go_call(struct go_translator *translator, struct text name,
                             const struct go_expression *arguments, size_t count) {
    if (text_is(name, "printf"))
        return (struct go_expression){.code = translate_printf(translator, arguments, count)};
    bool is_known = false;
    for (const struct go_function *each = functions; each < functions + COUNT_OF(functions);
         each++) {
        is_known |= text_is(name, each->name);
        if (!text_is(name, each->name) || count < each->min || count > each->max)
            continue;
        translator->uses |= each->use;
        const char *code = each->open;
        for (size_t i = 0; i < count; i++)
            code = GO_JOIN(translator, code,
                           i > 1 ? each->gap
                           : i   ? each->first_gap
                                 : "",
                           !i && each->takes_collection ? go_collection(translator, *arguments)
                                                        : arguments[i].code);
        return (struct go_expression){.code = GO_JOIN(translator, code, each->close)};
    }
    if (is_known)
        jinja_fail(translator->jinja, "%.*s is not supported with %zu arguments", SHOWN(name),
                   count);
    jinja_fail(translator->jinja, "'%.*s' is not supported", SHOWN(name));
}
