/* A Go template's text and actions, and the data that Ollama runs it on. */
#include "catalog/ollama/go_template.h"

#include "catalog/ollama/go_syntax.h"

#include <stdio.h>

enum { MAX_SOURCE_KIB = 256, MEMORY_LIMIT = 64 << 20, STEP_LIMIT = 50000000 };

#define EMIT(translator, ...) write_string((translator)->out, GO_JOIN(translator, __VA_ARGS__))

/* The data. The template runs once for each of go.runs. */

/* Ollama joins consecutive messages of one role. Here it never costs one its calls or reasoning. */
static const char turns_code[] =
    "{% set go = namespace(turns=[], texts=[], first=none, calls=[], runs=[]) %}\n"
    "{% for m in messages %}\n"
    "{% set go.first, go.texts = go.first or m, go.texts + [m.content or ''] %}\n"
    "{% set go.calls, next = m.tool_calls or go.calls, loop.nextitem %}\n"
    "{% if not next or next.role != m.role or m.role == 'tool' or m.tool_calls\n"
    "      or next.tool_calls or next.reasoning_content %}\n"
    "{% set called = m.tool_call_id and go.calls | selectattr('id', 'eq', m.tool_call_id) | first "
    "%}\n"
    "{% set name = called.function.name if called else m.name or '' if m.role == 'tool' else '' "
    "%}\n"
    "{% set go.turns = go.turns + [dict(go.first, content=go.texts | join('\\n\\n'), "
    "tool_name=name)] %}\n"
    "{% set go.first, go.texts = none, [] %}\n"
    "{% endif %}\n"
    "{% endfor %}\n";

/* Only a template that shows reasoning is ever asked for it. */
static const char thinking_code[] = "{% set base = dict(is_think_set=true, think=enable_thinking,\n"
                                    "                   think_level=(reasoning_effort or 'medium') "
                                    "if enable_thinking else '') %}\n";
static const char no_thinking_code[] = "{% set base = dict(is_think_set=not enable_thinking) %}\n";

static const char messages_code[] =
    "{% set system = messages | selectattr('role', 'eq', 'system') | join('\\n\\n', 'content') %}\n"
    "{% set go.runs = [dict(base, turns=go.turns, system=system)] %}\n";

/* A template without .Messages gets one exchange at a time. */
static const char exchanges_code[] =
    "{% set keys = {'system': 'system', 'user': 'prompt', 'assistant': 'response'} %}\n"
    "{% set go.run = base %}\n"
    "{% for m in go.turns if m.role in keys %}\n"
    "{% if m.role != 'assistant' and go.run.response or m.role == 'system' and go.run.prompt %}\n"
    "{% set go.runs, go.run = go.runs + [go.run], base %}\n"
    "{% endif %}\n"
    "{% set go.run = dict(go.run.items() | list + [(keys[m.role], m.content)]) %}\n"
    "{% endfor %}\n"
    "{% set is_open = add_generation_prompt or not go.run.response %}\n"
    "{% set go.runs = go.runs + [dict(go.run, is_open=is_open)] %}\n";

static const char suffix_code[] =
    "{% if " GO_SUFFIX_VARIABLE " %}\n"
    "{% set go.runs = [dict(base, prompt=messages[-1].content, suffix=" GO_SUFFIX_VARIABLE ")] %}\n"
    "{% endif %}\n";

static void write_data(struct text_writer *out, unsigned uses) {
    write_string(out, turns_code);
    write_string(out, uses & GO_THINKING ? thinking_code : no_thinking_code);
    if (uses & GO_TOOLS && uses & GO_MESSAGES)
        write_string(out, "{% set base = dict(base, tools=tools) %}\n");
    write_string(out, uses & GO_MESSAGES ? messages_code : exchanges_code);
    write_string(out, uses & GO_SUFFIX ? suffix_code : "");
}

/* Variables */

static const char *set_member(struct go_translator *translator, const char *member,
                              const char *code) {
    EMIT(translator, "{% set ", member, " = ", code, " %}\n");
    return member;
}

static const char *new_member(struct go_translator *translator, const char *code) {
    char number[24];
    snprintf(number, sizeof number, "%zu", ++translator->members);
    return set_member(translator, GO_JOIN(translator, "go.v", number), code);
}

static void declare(struct go_translator *translator, struct text name, const char *member) {
    struct go_variable *variable = jinja_alloc(translator->jinja, sizeof *variable);
    *variable = (struct go_variable){translator->scope, name, member};
    translator->scope = variable;
}

/* The variables before an action's := or =. */
struct go_targets {
    struct text names[2];
    size_t count;
    bool are_new;
};

static struct go_targets read_targets(struct go_translator *translator, size_t max) {
    const char *start = translator->at;
    struct go_targets targets = {0};
    while (targets.count < max && (!targets.count || go_accept(translator, ",")) &&
           go_accept(translator, "$")) {
        const char *dollar = translator->at - 1;
        targets.names[targets.count++] =
            (struct text){.data = dollar, .size = 1 + go_name(translator).size};
    }
    if (targets.count &&
        ((targets.are_new = go_accept(translator, ":=")) || go_accept(translator, "=")))
        return targets;
    translator->at = start;
    return (struct go_targets){0};
}

static const char *assign(struct go_translator *translator, const struct go_targets *targets,
                          size_t index, const char *code) {
    if (!targets->are_new)
        return set_member(translator, go_member(translator, targets->names[index]), code);
    declare(translator, targets->names[index], new_member(translator, code));
    return translator->scope->member;
}

/* Actions */

static void close_action(struct go_translator *translator) {
    if (!go_sees_close(translator))
        go_refuse_token(translator);
    bool trims = go_accept(translator, "-");
    go_accept(translator, "}}");
    translator->at += trims ? strspn(translator->at, GO_SPACES) : 0;
}

/* The prompt for a reply ends at the template's first .Response. */
static void emit_output(struct go_translator *translator, const char *code) {
    EMIT(translator, "{{ ", code, translator->is_past_response ? " if not run.is_open" : "",
         " -}}\n");
}

enum list_end { END_OF_SOURCE, END_WORD, ELSE_WORD };

static enum list_end translate_list(struct go_translator *translator);

static void expect_end(struct go_translator *translator, enum list_end end) {
    if (end != END_WORD)
        jinja_fail(translator->jinja,
                   end == ELSE_WORD ? "an else is out of place" : "an end is missing");
    close_action(translator);
}

/* `keyword` is "if" or "with". */
static void translate_branch(struct go_translator *translator, const char *keyword) {
    jinja_descend(translator->jinja);
    const struct go_variable *outer = translator->scope;
    struct go_targets targets = read_targets(translator, 1);
    const char *condition = go_pipeline(translator).code;
    close_action(translator);
    if (targets.count)
        condition = assign(translator, &targets, 0, condition);
    const struct go_variable *declared = translator->scope;
    if (strcmp(keyword, "with") == 0)
        declare(translator, text_of("."), condition = new_member(translator, condition));
    EMIT(translator, "{% if ", condition, " %}\n");
    enum list_end end = translate_list(translator);
    translator->scope = declared;
    if (end == ELSE_WORD)
        EMIT(translator, "{% else %}\n");
    if (end == ELSE_WORD && go_accept(translator, keyword)) {
        translate_branch(translator, keyword);
    } else if (end == ELSE_WORD) {
        close_action(translator);
        expect_end(translator, translate_list(translator));
    } else {
        expect_end(translator, end);
    }
    EMIT(translator, "{% endif %}\n");
    translator->scope = outer;
    jinja_ascend(translator->jinja);
}

/* Go visits a map in the order of its keys. */
static void translate_range(struct go_translator *translator) {
    jinja_descend(translator->jinja);
    const struct go_variable *outer = translator->scope;
    struct go_targets targets = read_targets(translator, 2);
    const char *all = new_member(translator, go_collection(translator, go_pipeline(translator)));
    close_action(translator);
    EMIT(translator, "{% for item in (", all, " | dictsort(true) if ", all,
         " is mapping else range(", all, ") if ", all, " is integer else ", all, " or []) %}\n");
    declare(
        translator, text_of("."),
        new_member(translator, GO_JOIN(translator, "item[1] if ", all, " is mapping else item")));
    if (targets.count)
        assign(translator, &targets, targets.count - 1, translator->scope->member);
    if (targets.count == 2)
        assign(translator, &targets, 0,
               GO_JOIN(translator, "item[0] if ", all, " is mapping else loop.index0"));
    translator->loops++;
    enum list_end end = translate_list(translator);
    translator->loops--;
    translator->scope = outer;
    EMIT(translator, "{% endfor %}\n");
    if (end == ELSE_WORD) {
        close_action(translator);
        EMIT(translator, "{% if not ", all, " %}\n");
        end = translate_list(translator);
        EMIT(translator, "{% endif %}\n");
    }
    expect_end(translator, end);
    translator->scope = outer;
    jinja_ascend(translator->jinja);
}

static void translate_simple_action(struct go_translator *translator) {
    translator->action_has_response = false;
    if (translator->loops && go_accept(translator, "break")) {
        EMIT(translator, "{% break %}\n");
    } else if (translator->loops && go_accept(translator, "continue")) {
        EMIT(translator, "{% continue %}\n");
    } else {
        struct go_targets targets = read_targets(translator, 1);
        struct go_expression value = go_pipeline(translator);
        if (targets.count)
            assign(translator, &targets, 0, value.code);
        else
            emit_output(translator, go_shown(translator, value));
    }
    translator->is_past_response |= translator->action_has_response;
    close_action(translator);
}

/* Writes the text before the next action, and returns whether there is one. */
static bool open_action(struct go_translator *translator) {
    const char *braces = strstr(translator->at, "{{");
    struct text text = text_of(braces ? "" : translator->at);
    bool trims = braces && braces[2] == '-' && braces[3] && strchr(GO_SPACES, braces[3]);
    if (braces)
        text = (struct text){.data = translator->at, .size = (size_t)(braces - translator->at)};
    translator->at += text.size + (trims ? strlen("{{- ") : braces ? strlen("{{") : 0);
    while (trims && text.size && strchr(GO_SPACES, text.data[text.size - 1]))
        text.size--;
    if (text.size)
        emit_output(translator, go_quoted(translator, text));
    return braces;
}

static void skip_comment(struct go_translator *translator) {
    const char *end = strstr(translator->at + strlen("/*"), "*/");
    if (!end)
        jinja_fail(translator->jinja, "a comment is not closed");
    translator->at = end + strlen("*/");
    close_action(translator);
}

/* Stops after the word that ends the list. */
static enum list_end translate_list(struct go_translator *translator) {
    while (open_action(translator)) {
        if (go_accept(translator, "end"))
            return END_WORD;
        if (go_accept(translator, "else"))
            return ELSE_WORD;
        if (starts_with(translator->at, "/*"))
            skip_comment(translator);
        else if (go_accept(translator, "if"))
            translate_branch(translator, "if");
        else if (go_accept(translator, "with"))
            translate_branch(translator, "with");
        else if (go_accept(translator, "range"))
            translate_range(translator);
        else
            translate_simple_action(translator);
    }
    return END_OF_SOURCE;
}

static void translate(struct jinja *jinja, void *user) {
    struct go_translator *translator = user;
    translator->out = writer_new(jinja);
    declare(translator, text_of("$"), "run");
    declare(translator, text_of("."), "run");
    enum list_end end = translate_list(translator);
    if (end != END_OF_SOURCE)
        jinja_fail(jinja, "an %s is out of place", end == END_WORD ? "end" : "else");
    if (!(translator->uses & (GO_MESSAGES | GO_RESPONSE)))
        emit_output(translator, "run.response");
    struct text body = writer_text(translator->out);
    translator->out = writer_new(jinja);
    go_write_macros(translator->out, translator->uses);
    write_data(translator->out, translator->uses);
    EMIT(translator, "{% for run in go.runs %}\n", text_terminated(jinja, body), "{% endfor %}");
}

char *go_template_translate(const char *source, quern_error *error) {
    if (strlen(source) > MAX_SOURCE_KIB << 10) {
        error_set(error, "the Go template is larger than the limit of %d KiB", MAX_SOURCE_KIB);
        return NULL;
    }
    struct jinja jinja = {.memory_limit = MEMORY_LIMIT, .step_limit = STEP_LIMIT, .error = error};
    struct go_translator translator = {.jinja = &jinja, .at = source};
    char *result = NULL;
    if (jinja_try(&jinja, translate, &translator)) {
        result = mem_copy_string(translator.out->data, translator.out->size, error);
    } else {
        size_t line = 1;
        for (; source < translator.at; source++)
            line += *source == '\n';
        error_prefix(error, "line %zu of the Go template", line);
    }
    jinja_free(&jinja);
    return result;
}
