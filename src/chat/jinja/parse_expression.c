#include "chat/jinja/syntax.h"

struct jinja_node *node_new(struct lexer *lexer, enum jinja_node_kind kind, struct jinja_node *a,
                            struct jinja_node *b) {
    struct jinja_node *node = jinja_alloc(lexer->jinja, sizeof *node);
    *node = (struct jinja_node){.kind = kind, .line = lexer->jinja->line, .a = a, .b = b};
    return node;
}

struct jinja_node *node_with(struct lexer *lexer, enum jinja_node_kind kind, struct jinja_node *a,
                             struct value value) {
    struct jinja_node *node = node_new(lexer, kind, a, NULL);
    node->value = value;
    return node;
}

static struct jinja_node *constant(struct lexer *lexer, struct value value) {
    return node_with(lexer, NODE_CONSTANT, NULL, value);
}

static struct jinja_node *operation(struct lexer *lexer, enum operation which, struct jinja_node *a,
                                    struct jinja_node *b) {
    struct jinja_node *node = node_new(lexer, NODE_OPERATION, a, b);
    node->operation = which;
    return node;
}

static struct jinja_node *container(struct lexer *lexer, enum value_kind kind,
                                    struct jinja_node *items) {
    return node_with(lexer, NODE_CONTAINER, items, (struct value){.kind = kind});
}

/* Every recursion passes through here. */
static struct jinja_node *nested(struct lexer *lexer, node_parser *parse) {
    jinja_descend(lexer->jinja);
    struct jinja_node *node = parse(lexer);
    jinja_ascend(lexer->jinja);
    return node;
}

/* Lists of things */

static struct jinja_node *parse_chain(struct lexer *lexer, node_parser *parse_item,
                                      const char *closer) {
    struct jinja_node *first = NULL, **end = &first;
    while (!lexer_sees(lexer, closer)) {
        for (*end = parse_item(lexer); *end;)
            end = &(*end)->next;
        if (!lexer_accept(lexer, ","))
            break;
    }
    lexer_expect(lexer, closer);
    return first;
}

static struct jinja_node *parse_pair(struct lexer *lexer) {
    struct jinja_node *key = parse_expression(lexer);
    lexer_expect(lexer, ":");
    key->next = parse_expression(lexer);
    return key;
}

static struct jinja_node *parse_argument(struct lexer *lexer) {
    struct jinja_node *node = parse_expression(lexer);
    if (node->kind == NODE_NAME && lexer_accept(lexer, "="))
        return node_with(lexer, NODE_KEYWORD, parse_expression(lexer), node->value);
    return node;
}

struct jinja_node *parse_arguments(struct lexer *lexer) {
    return parse_chain(lexer, parse_argument, ")");
}

struct jinja_node *parse_tuple(struct lexer *lexer, node_parser *parse_item) {
    struct jinja_node *first = parse_item(lexer), *last = first;
    if (!lexer_sees(lexer, ","))
        return first;
    while (lexer_accept(lexer, ",") && lexer->closer && !lexer_sees(lexer, ")"))
        last = last->next = parse_item(lexer);
    return container(lexer, VALUE_TUPLE, first);
}

/* From the tightest binding to the loosest */

static struct jinja_node *parse_literal(struct lexer *lexer) {
    struct value value = lexer->value;
    lexer_advance(lexer);
    while (value.kind == VALUE_STRING && lexer->lexeme == LEXEME_LITERAL &&
           lexer->value.kind == VALUE_STRING) {
        value.text = text_join(lexer->jinja, value.text, lexer->value.text);
        lexer_advance(lexer);
    }
    if (value.kind == VALUE_STRING)
        value.text.writer = NULL; /* threads share the tree, so none may write on */
    return constant(lexer, value);
}

static struct jinja_node *parse_primary(struct lexer *lexer) {
    if (lexer->lexeme == LEXEME_LITERAL)
        return parse_literal(lexer);
    if (lexer_accept(lexer, "true") || lexer_accept(lexer, "True"))
        return constant(lexer, bool_value(true));
    if (lexer_accept(lexer, "false") || lexer_accept(lexer, "False"))
        return constant(lexer, bool_value(false));
    if (lexer_accept(lexer, "none") || lexer_accept(lexer, "None"))
        return constant(lexer, NONE);
    if (lexer->lexeme == LEXEME_WORD)
        return node_with(lexer, NODE_NAME, NULL, lexer_name(lexer));
    if (lexer_accept(lexer, "["))
        return container(lexer, VALUE_LIST, parse_chain(lexer, parse_expression, "]"));
    if (lexer_accept(lexer, "{"))
        return container(lexer, VALUE_DICT, parse_chain(lexer, parse_pair, "}"));
    if (!lexer_accept(lexer, "("))
        lexer_refuse(lexer, "an expression");
    struct jinja_node *node = lexer_sees(lexer, ")") ? container(lexer, VALUE_TUPLE, NULL)
                                                     : parse_tuple(lexer, parse_expression);
    lexer_expect(lexer, ")");
    return node;
}

static struct jinja_node *parse_bound(struct lexer *lexer) {
    bool is_empty = lexer_sees(lexer, ":") || lexer_sees(lexer, "]");
    return is_empty ? constant(lexer, NONE) : parse_expression(lexer);
}

static struct jinja_node *parse_subscript(struct lexer *lexer, struct jinja_node *operand) {
    struct jinja_node *node = node_new(lexer, NODE_ITEM, operand, parse_bound(lexer));
    if (lexer_accept(lexer, ":")) {
        struct jinja_node *stop = node->b->next = parse_bound(lexer);
        stop->next = lexer_accept(lexer, ":") ? parse_bound(lexer) : constant(lexer, NONE);
        node->kind = NODE_SLICE;
    }
    lexer_expect(lexer, "]");
    return node;
}

struct jinja_node *parse_postfix(struct lexer *lexer) {
    for (struct jinja_node *node = nested(lexer, parse_primary);;) {
        if (lexer_accept(lexer, "["))
            node = parse_subscript(lexer, node);
        else if (lexer_accept(lexer, "("))
            node = node_new(lexer, NODE_CALL, node, parse_arguments(lexer));
        else if (!lexer_accept(lexer, "."))
            return node;
        else if (lexer->value.kind == VALUE_INT)
            node = node_new(lexer, NODE_ITEM, node, parse_literal(lexer));
        else
            node = node_with(lexer, NODE_ATTRIBUTE, node, lexer_name(lexer));
    }
}

static struct jinja_node *parse_signed(struct lexer *lexer) {
    bool is_minus = lexer_accept(lexer, "-");
    if (!is_minus && !lexer_accept(lexer, "+"))
        return parse_postfix(lexer);
    /* Subtracting 0 refuses what is no number. */
    struct jinja_node *number =
        operation(lexer, OP_SUBTRACT, nested(lexer, parse_signed), constant(lexer, int_value(0)));
    return is_minus ? operation(lexer, OP_MULTIPLY, number, constant(lexer, int_value(-1)))
                    : number;
}

struct jinja_node *parse_filter(struct lexer *lexer, struct jinja_node *operand) {
    struct jinja_node *node = node_with(lexer, NODE_FILTER, operand, lexer_name(lexer));
    node->builtin = builtin_find(jinja_filters, node->value.text);
    if (lexer_accept(lexer, "("))
        node->b = parse_arguments(lexer);
    return node;
}

static bool sees_bare_argument(const struct lexer *lexer) {
    if (lexer->lexeme == LEXEME_WORD)
        return !lexer_sees(lexer, "and") && !lexer_sees(lexer, "or") &&
               !lexer_sees(lexer, "else") && !lexer_sees(lexer, "if");
    return lexer->lexeme == LEXEME_LITERAL || lexer_sees(lexer, "[") || lexer_sees(lexer, "{");
}

static struct jinja_node *parse_test(struct lexer *lexer, struct jinja_node *operand) {
    bool is_negated = lexer_accept(lexer, "not");
    struct jinja_node *node = node_with(lexer, NODE_TEST, operand, lexer_name(lexer));
    node->builtin = builtin_find(jinja_tests, node->value.text);
    if (lexer_accept(lexer, "("))
        node->b = parse_arguments(lexer);
    else if (sees_bare_argument(lexer))
        node->b = parse_postfix(lexer);
    return is_negated ? node_new(lexer, NODE_NOT, node, NULL) : node;
}

static struct jinja_node *parse_filtered(struct lexer *lexer) {
    for (struct jinja_node *node = parse_signed(lexer);;) {
        if (lexer_accept(lexer, "|"))
            node = parse_filter(lexer, node);
        else if (lexer_accept(lexer, "is"))
            node = parse_test(lexer, node);
        else
            return node;
    }
}

enum level { COMPARISON, SUM, JOINING, PRODUCT, POWER };

static const struct {
    const char *spelling;
    enum level level;
} operators[] = {[OP_EQUAL] = {"==", COMPARISON},     [OP_UNEQUAL] = {"!=", COMPARISON},
                 [OP_LESS] = {"<", COMPARISON},       [OP_AT_MOST] = {"<=", COMPARISON},
                 [OP_GREATER] = {">", COMPARISON},    [OP_AT_LEAST] = {">=", COMPARISON},
                 [OP_IN] = {"in", COMPARISON},        [OP_ADD] = {"+", SUM},
                 [OP_SUBTRACT] = {"-", SUM},          [OP_JOIN] = {"~", JOINING},
                 [OP_MULTIPLY] = {"*", PRODUCT},      [OP_DIVIDE] = {"/", PRODUCT},
                 [OP_FLOOR_DIVIDE] = {"//", PRODUCT}, [OP_REMAINDER] = {"%", PRODUCT},
                 [OP_POWER] = {"**", POWER}};

static bool accept_operator(struct lexer *lexer, enum level level, enum operation *which) {
    for (*which = OP_EQUAL; *which <= OP_POWER; ++*which)
        if (operators[*which].level == level && lexer_accept(lexer, operators[*which].spelling))
            return true;
    return false;
}

static struct jinja_node *parse_arithmetic(struct lexer *lexer, enum level level) {
    if (level > POWER)
        return parse_filtered(lexer);
    struct jinja_node *node = parse_arithmetic(lexer, level + 1);
    for (enum operation which; accept_operator(lexer, level, &which);)
        node = operation(lexer, which, node, parse_arithmetic(lexer, level + 1));
    return node;
}

/* a < b < c is a < b and b < c. */
static struct jinja_node *parse_comparison(struct lexer *lexer) {
    struct jinja_node *left = parse_arithmetic(lexer, SUM), *all = NULL;
    for (;;) {
        enum operation which = OP_IN;
        bool is_negated = lexer_accept(lexer, "not");
        if (is_negated)
            lexer_expect(lexer, "in");
        else if (!accept_operator(lexer, COMPARISON, &which))
            return all ? all : left;
        struct jinja_node *node = operation(lexer, which, left, parse_arithmetic(lexer, SUM));
        left = node->b;
        node = is_negated ? node_new(lexer, NODE_NOT, node, NULL) : node;
        all = all ? node_new(lexer, NODE_AND, all, node) : node;
    }
}

static struct jinja_node *parse_not(struct lexer *lexer) {
    if (lexer_accept(lexer, "not"))
        return node_new(lexer, NODE_NOT, nested(lexer, parse_not), NULL);
    return parse_comparison(lexer);
}

static struct jinja_node *parse_and(struct lexer *lexer) {
    struct jinja_node *node = parse_not(lexer);
    while (lexer_accept(lexer, "and"))
        node = node_new(lexer, NODE_AND, node, parse_not(lexer));
    return node;
}

struct jinja_node *parse_or(struct lexer *lexer) {
    struct jinja_node *node = nested(lexer, parse_and);
    while (lexer_accept(lexer, "or"))
        node = node_new(lexer, NODE_OR, node, parse_and(lexer));
    return node;
}

static struct jinja_node *parse_conditional(struct lexer *lexer) {
    struct jinja_node *node = parse_or(lexer);
    while (lexer_accept(lexer, "if")) {
        node = node_new(lexer, NODE_CONDITIONAL, parse_or(lexer), node);
        node->c =
            lexer_accept(lexer, "else") ? parse_expression(lexer) : constant(lexer, UNDEFINED);
    }
    return node;
}

struct jinja_node *parse_expression(struct lexer *lexer) {
    return nested(lexer, parse_conditional);
}
