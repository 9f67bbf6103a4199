/* What the files of the Go template translator share. It reads the source once, and writes Jinja as
 * it goes. Go's structs are OpenAI's JSON objects there, and each declaration of a variable, or new
 * value of the dot, is a member of its own in the namespace `go`. */
#ifndef QUERN_CATALOG_OLLAMA_GO_SYNTAX_H
#define QUERN_CATALOG_OLLAMA_GO_SYNTAX_H

#include "chat/jinja/text.h"

#define GO_SPACES " \t\r\n"

/* The fields and functions that change what must come before the template's own text. */
enum go_use {
    GO_MESSAGES = 1 << 0,
    GO_RESPONSE = 1 << 1,
    GO_TOOLS = 1 << 2,
    GO_THINKING = 1 << 3,
    GO_SUFFIX = 1 << 4,
    GO_PRINT = 1 << 5,
    GO_YESTERDAY = 1 << 6,
    GO_TYPESCRIPT = 1 << 7
};

/* A scope is a chain of these. The dot is among them, under its own name. */
struct go_variable {
    const struct go_variable *outer;
    struct text name;
    const char *member;
};

struct go_translator {
    struct jinja *jinja; /* holds all the memory, and takes the failures */
    const char *at;
    struct text_writer *out;
    const struct go_variable *scope;
    size_t members;
    int loops;
    unsigned uses;
    bool action_has_response, is_past_response;
};

struct go_expression {
    const char *code;    /* Jinja that needs no parentheses around it */
    const char *literal; /* the text, if it is a string constant */
    bool is_type;        /* a schema's type, which is a list to Go even where JSON has a string */
};

/* go_tokens.c. Each skips the spaces before its token. */

/* Joins strings. */
#define GO_JOIN(translator, ...) go_join(translator, (const char *const[]){__VA_ARGS__, NULL})
const char *go_join(struct go_translator *translator, const char *const *parts);
/* As a Jinja string. */
const char *go_quoted(struct go_translator *translator, struct text text);
/* Whether the action's closing braces come next, with or without their minus. */
bool go_sees_close(const struct go_translator *translator);
bool go_accept(struct go_translator *translator, const char *word_or_sign);
/* The name that starts right here, which may be empty. */
struct text go_name(struct go_translator *translator);
const char *go_string(struct go_translator *translator);
_Noreturn void go_refuse_token(const struct go_translator *translator);

/* go_pipeline.c */

/* `name` includes its $. */
const char *go_member(const struct go_translator *translator, struct text name);
struct go_expression go_pipeline(struct go_translator *translator);

/* go_functions.c */

struct go_expression go_call(struct go_translator *translator, struct text name,
                             const struct go_expression *arguments, size_t count);
/* The value as a string, and as a collection. */
const char *go_shown(struct go_translator *translator, struct go_expression value);
const char *go_collection(struct go_translator *translator, struct go_expression value);
/* The Jinja macros behind the functions that were called. */
void go_write_macros(struct text_writer *out, unsigned uses);

#endif
