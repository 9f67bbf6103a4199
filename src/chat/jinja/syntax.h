/* A template's tokens, and its tree. */
#ifndef QUERN_CHAT_JINJA_SYNTAX_H
#define QUERN_CHAT_JINJA_SYNTAX_H

#include "chat/jinja/builtin.h"

/* With what the parts a, b and c hold. A "..." is a chain through `next`. */
enum jinja_node_kind {
    NODE_CONSTANT,    /* value */
    NODE_NAME,        /* value */
    NODE_CONTAINER,   /* a..., of value.kind */
    NODE_ATTRIBUTE,   /* a.value */
    NODE_ITEM,        /* a[b] */
    NODE_SLICE,       /* a[b...], always three */
    NODE_CALL,        /* a(b...), and c is the macro that it gets as `caller` */
    NODE_KEYWORD,     /* value=a, among arguments; a parameter's may be NULL */
    NODE_FILTER,      /* a | value(b...) */
    NODE_TEST,        /* a is value(b...) */
    NODE_OPERATION,   /* a operation b */
    NODE_NOT,         /* not a */
    NODE_AND,         /* a and b */
    NODE_OR,          /* a or b */
    NODE_CONDITIONAL, /* b if a else c */
    NODE_CAPTURE,     /* what the statements a... write */
    NODE_MACRO,       /* named value, with the parameters a... and the statements b... */

    NODE_OUTPUT, /* {{ a }} */
    NODE_IF,     /* if a, b..., else c... */
    NODE_FOR,    /* the NODE_EACH a, b..., else c... */
    NODE_EACH,   /* a in b if c */
    NODE_SET,    /* a = b */
    NODE_WITH,   /* the NODE_SETs a..., for b... */
    NODE_BREAK,
    NODE_CONTINUE
};

struct jinja_node {
    enum jinja_node_kind kind;
    enum operation operation;
    int line;
    struct value value;
    const struct builtin *builtin; /* NULL if unknown, which fails only if it is reached */
    struct jinja_node *a, *b, *c, *next;
};

enum lexeme {
    LEXEME_TEXT, /* between tags */
    LEXEME_WORD, /* a name, or a keyword */
    LEXEME_SIGN, /* an operator or a bracket, with "{{" and "{%", and "}}" and "%}" */
    LEXEME_LITERAL,
    LEXEME_END
};

/* Start with `jinja` and `source` set and the jinja at line 1, and advance once. */
struct lexer {
    struct jinja *jinja;
    struct text source; /* all markup, with a NUL after it */
    size_t at, counted; /* newlines before `counted` are in the jinja's line */
    const char *closer; /* of the tag that it is in, or NULL */
    int brackets;       /* that are open */
    int loops;          /* around this place, for the parser */
    enum lexeme lexeme; /* the current token */
    struct value value; /* a literal's, or else its spelling */
};

void lexer_advance(struct lexer *lexer);
/* About the current token, if it is that word or sign. The last two move past it. */
bool lexer_sees(const struct lexer *lexer, const char *spelling);
bool lexer_accept(struct lexer *lexer, const char *spelling);
void lexer_expect(struct lexer *lexer, const char *spelling);
struct value lexer_name(struct lexer *lexer);
_Noreturn void lexer_refuse(const struct lexer *lexer, const char *wanted);

struct jinja_node *node_new(struct lexer *lexer, enum jinja_node_kind kind, struct jinja_node *a,
                            struct jinja_node *b);
struct jinja_node *node_with(struct lexer *lexer, enum jinja_node_kind kind, struct jinja_node *a,
                             struct value value);

typedef struct jinja_node *node_parser(struct lexer *lexer);
/* An expression; one that stops before `if`; and a name or a literal with its attributes. */
node_parser parse_expression, parse_or, parse_postfix;
/* One of those, or a tuple of them without brackets. */
struct jinja_node *parse_tuple(struct lexer *lexer, node_parser *parse_item);
/* After the opening bracket. */
struct jinja_node *parse_arguments(struct lexer *lexer);
/* After the bar. */
struct jinja_node *parse_filter(struct lexer *lexer, struct jinja_node *operand);

#endif
