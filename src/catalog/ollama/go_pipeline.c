/* A Go template's pipelines, as Jinja expressions. */
#include "catalog/ollama/go_syntax.h"

enum { MAX_ARGUMENTS = 64, MAX_DIGITS = 18 };

/* The fields that Ollama offers, with their keys in JSON and Go's zero values. */
static const struct go_field {
    const char *name, *key, *zero;
    unsigned use;
} fields[] = {
    /* Of the template's data. Ollama no longer sets .First, which old templates still test. */
    {"First", "first", "''", 0},
    {"IsThinkSet", "is_think_set", "false", 0},
    {"Messages", "turns", "[]", GO_MESSAGES},
    {"Prompt", "prompt", "''", 0},
    {"Response", "response", "''", GO_RESPONSE},
    {"Suffix", "suffix", "''", GO_SUFFIX},
    {"System", "system", "''", 0},
    {"Think", "think", "false", 0},
    {"ThinkLevel", "think_level", "''", 0},
    {"Tools", "tools", "none", GO_TOOLS},
    /* Of messages and calls. */
    {"Arguments", "arguments", "{}", 0},
    {"Content", "content", "''", 0},
    {"Function", "function", "{}", 0},
    {"ID", "id", "''", 0},
    {"Images", "images", "[]", 0},
    {"Name", "name", "''", 0},
    {"Role", "role", "''", 0},
    {"Thinking", "reasoning_content", "''", GO_THINKING},
    {"ToolCallID", "tool_call_id", "''", 0},
    {"ToolCalls", "tool_calls", "[]", 0},
    {"ToolName", "tool_name", "''", 0},
    /* Of tools. */
    {"AnyOf", "anyOf", "[]", 0},
    {"Defs", "$defs", "none", 0},
    {"Description", "description", "''", 0},
    {"Enum", "enum", "[]", 0},
    {"Items", "items", "none", 0},
    {"Parameters", "parameters", "{}", 0},
    {"Properties", "properties", "{}", 0},
    {"Required", "required", "[]", 0},
    {"Type", "type", "''", 0}};

const char *go_member(const struct go_translator *translator, struct text name) {
    for (const struct go_variable *each = translator->scope; each; each = each->outer) {
        jinja_spend(translator->jinja, 1);
        if (slice_equals(text_slice(each->name), text_slice(name)))
            return each->member;
    }
    jinja_fail(translator->jinja, "the variable %.*s is not defined", SHOWN(name));
}

/* A name that starts in lower case can only be a key of a map, such as a call's arguments. */
static struct go_expression select_field(struct go_translator *translator, const char *owner,
                                         struct text name) {
    const struct go_field *field = fields;
    while (field < fields + COUNT_OF(fields) && !text_is(name, field->name))
        field++;
    if (!name.size ||
        (field == fields + COUNT_OF(fields) && (*name.data < 'a' || *name.data > 'z')))
        jinja_fail(translator->jinja, "the field .%.*s is not supported", SHOWN(name));
    if (field == fields + COUNT_OF(fields))
        return (struct go_expression){
            .code = GO_JOIN(translator, owner, ".get(", go_quoted(translator, name), ", '')")};
    translator->uses |= field->use;
    return (struct go_expression){
        .code = GO_JOIN(translator, owner, ".get('", field->key, "', ", field->zero, ")"),
        .is_type = text_is(name, "Type")};
}

static const char *read_integer(struct go_translator *translator) {
    const char *start = translator->at, *digits = start + (*start == '-' || *start == '+');
    size_t count = strspn(digits, "0123456789");
    if (!count || count > MAX_DIGITS || (*digits == '0' && count > 1) ||
        !strchr(GO_SPACES ")|}", digits[count]))
        go_refuse_token(translator);
    translator->at = digits + count;
    return GO_JOIN(translator, *start == '-' ? "(-" : "(",
                   text_terminated(translator->jinja, (struct text){.data = digits, .size = count}),
                   ")");
}

static const char *read_keyword(struct go_translator *translator) {
    return go_accept(translator, "true")    ? "true"
           : go_accept(translator, "false") ? "false"
           : go_accept(translator, "nil")   ? "none"
                                            : NULL;
}

/* Empty unless a function's name comes next. */
static struct text read_function(struct go_translator *translator) {
    const char *start = translator->at += strspn(translator->at, GO_SPACES);
    if (!(*start >= '0' && *start <= '9') && !read_keyword(translator))
        return go_name(translator);
    translator->at = start;
    return text_of("");
}

/* An operand without the fields that follow it. */
static struct go_expression read_term(struct go_translator *translator) {
    struct text function = read_function(translator);
    if (function.size)
        return go_call(translator, function, NULL, 0);
    const char *start = translator->at;
    struct go_expression term = {.code = read_keyword(translator)};
    if (term.code)
        return term;
    if ((term.literal = go_string(translator))) {
        term.code = go_quoted(translator, text_of(term.literal));
    } else if (go_accept(translator, "(")) {
        term = go_pipeline(translator);
        if (!go_accept(translator, ")"))
            go_refuse_token(translator);
    } else if (go_accept(translator, "$")) {
        struct text name = {.data = start, .size = 1 + go_name(translator).size};
        term.code = go_member(translator, name);
    } else if (go_accept(translator, ".")) {
        struct text name = go_name(translator);
        term.code = go_member(translator, text_of("."));
        translator->action_has_response |= text_is(name, "Response");
        if (name.size)
            term = select_field(translator, term.code, name);
    } else {
        term.code = read_integer(translator);
    }
    return term;
}

static struct go_expression read_operand(struct go_translator *translator) {
    struct go_expression operand = read_term(translator);
    while (*translator->at == '.') {
        translator->at++;
        operand = select_field(translator, operand.code, go_name(translator));
    }
    return operand;
}

static bool sees_end_of_command(const struct go_translator *translator) {
    return go_sees_close(translator) ||
           strchr("|)", translator->at[strspn(translator->at, GO_SPACES)]);
}

/* `piped` is the result of the command before, or NULL. */
static struct go_expression read_command(struct go_translator *translator,
                                         const struct go_expression *piped) {
    struct text function = read_function(translator);
    if (!function.size && piped)
        go_refuse_token(translator);
    if (!function.size)
        return read_operand(translator);
    struct go_expression *arguments =
        jinja_alloc(translator->jinja, (MAX_ARGUMENTS + 1) * sizeof *arguments);
    size_t count = 0;
    while (!sees_end_of_command(translator)) {
        if (count == MAX_ARGUMENTS)
            jinja_fail(translator->jinja, "%.*s has more than the limit of %d arguments",
                       SHOWN(function), MAX_ARGUMENTS);
        arguments[count++] = read_operand(translator);
    }
    if (piped)
        arguments[count++] = *piped;
    return go_call(translator, function, arguments, count);
}

struct go_expression go_pipeline(struct go_translator *translator) {
    jinja_descend(translator->jinja);
    struct go_expression value = read_command(translator, NULL);
    while (go_accept(translator, "|"))
        value = read_command(translator, &value);
    jinja_ascend(translator->jinja);
    return value;
}
