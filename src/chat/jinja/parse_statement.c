#include "chat/jinja/syntax.h"

enum { MAX_SOURCE = 1 << 20 };

static struct jinja_node *parse_statements(struct lexer *lexer);

/* From the end of one tag to the word of the tag that ends the statements after it. */
static struct jinja_node *parse_body(struct lexer *lexer) {
    lexer_accept(lexer, ":");
    lexer_expect(lexer, "%}");
    jinja_descend(lexer->jinja);
    struct jinja_node *body = parse_statements(lexer);
    jinja_ascend(lexer->jinja);
    return body;
}

/* Statements whose output is a value, and which therefore cannot leave a loop around them. */
static struct jinja_node *parse_closed_body(struct lexer *lexer, const char *end) {
    int loops = lexer->loops;
    lexer->loops = 0;
    struct jinja_node *body = parse_body(lexer);
    lexer->loops = loops;
    lexer_expect(lexer, end);
    return body;
}

static struct jinja_node *parse_if(struct lexer *lexer) {
    struct jinja_node *first = NULL, **otherwise = &first;
    do {
        struct jinja_node *branch =
            node_new(lexer, NODE_IF, parse_tuple(lexer, parse_expression), NULL);
        branch->b = parse_body(lexer);
        *otherwise = branch;
        otherwise = &branch->c;
    } while (lexer_accept(lexer, "elif"));
    if (lexer_accept(lexer, "else"))
        *otherwise = parse_body(lexer);
    lexer_expect(lexer, "endif");
    return first;
}

static struct jinja_node *parse_for(struct lexer *lexer) {
    struct jinja_node *each = node_new(lexer, NODE_EACH, parse_tuple(lexer, parse_postfix), NULL);
    lexer_expect(lexer, "in");
    each->b = parse_tuple(lexer, parse_or);
    if (lexer_accept(lexer, "if"))
        each->c = parse_expression(lexer);
    struct jinja_node *node = node_new(lexer, NODE_FOR, each, NULL);
    lexer->loops++;
    node->b = parse_body(lexer);
    lexer->loops--;
    if (lexer_accept(lexer, "else"))
        node->c = parse_body(lexer);
    lexer_expect(lexer, "endfor");
    return node;
}

static struct jinja_node *parse_capture(struct lexer *lexer, bool has_filter, const char *end) {
    struct jinja_node *capture = node_new(lexer, NODE_CAPTURE, NULL, NULL), *node = capture;
    for (; has_filter; has_filter = lexer_accept(lexer, "|"))
        node = parse_filter(lexer, node);
    capture->a = parse_closed_body(lexer, end);
    return node;
}

static struct jinja_node *parse_set(struct lexer *lexer) {
    struct jinja_node *node = node_new(lexer, NODE_SET, parse_tuple(lexer, parse_postfix), NULL);
    node->b = lexer_accept(lexer, "=") ? parse_tuple(lexer, parse_expression)
                                       : parse_capture(lexer, lexer_accept(lexer, "|"), "endset");
    return node;
}

static struct jinja_node *parse_filter_block(struct lexer *lexer) {
    return node_new(lexer, NODE_OUTPUT, parse_capture(lexer, true, "endfilter"), NULL);
}

/* It marks the assistant's text for training, and changes nothing. */
static struct jinja_node *parse_generation(struct lexer *lexer) {
    return node_new(lexer, NODE_OUTPUT, parse_capture(lexer, false, "endgeneration"), NULL);
}

static struct jinja_node *parse_with(struct lexer *lexer) {
    struct jinja_node *node = node_new(lexer, NODE_WITH, NULL, NULL);
    for (struct jinja_node **end = &node->a; lexer->closer; end = &(*end)->next) {
        *end = node_new(lexer, NODE_SET, parse_postfix(lexer), NULL);
        lexer_expect(lexer, "=");
        (*end)->b = parse_expression(lexer);
        lexer_accept(lexer, ",");
    }
    node->b = parse_body(lexer);
    lexer_expect(lexer, "endwith");
    return node;
}

static struct jinja_node *parse_signature(struct lexer *lexer, struct value name) {
    struct jinja_node *macro = node_with(lexer, NODE_MACRO, NULL, name);
    macro->a = lexer_accept(lexer, "(") ? parse_arguments(lexer) : NULL;
    for (const struct jinja_node *parameter = macro->a; parameter; parameter = parameter->next)
        if (parameter->kind != NODE_NAME && parameter->kind != NODE_KEYWORD)
            jinja_fail(lexer->jinja, "a parameter must be a name");
    return macro;
}

static struct jinja_node *parse_macro(struct lexer *lexer) {
    struct jinja_node *name = node_with(lexer, NODE_NAME, NULL, lexer_name(lexer));
    struct jinja_node *macro = parse_signature(lexer, name->value);
    macro->b = parse_closed_body(lexer, "endmacro");
    return node_new(lexer, NODE_SET, name, macro);
}

static struct jinja_node *parse_call(struct lexer *lexer) {
    struct jinja_node *caller = parse_signature(lexer, string_value("caller"));
    struct jinja_node *call = parse_expression(lexer);
    if (call->kind != NODE_CALL)
        jinja_fail(lexer->jinja, "expected a call");
    call->c = caller;
    caller->b = parse_closed_body(lexer, "endcall");
    return node_new(lexer, NODE_OUTPUT, call, NULL);
}

/* NULL for a tag that belongs to the statement around it. */
static struct jinja_node *parse_tag(struct lexer *lexer) {
    static const struct {
        const char *word;
        node_parser *parse;
    } tags[] = {{"if", parse_if},     {"for", parse_for},
                {"set", parse_set},   {"macro", parse_macro},
                {"call", parse_call}, {"filter", parse_filter_block},
                {"with", parse_with}, {"generation", parse_generation}};
    for (size_t i = 0; i < COUNT_OF(tags); i++)
        if (lexer_accept(lexer, tags[i].word))
            return tags[i].parse(lexer);
    if (lexer->loops && lexer_accept(lexer, "break"))
        return node_new(lexer, NODE_BREAK, NULL, NULL);
    if (lexer->loops && lexer_accept(lexer, "continue"))
        return node_new(lexer, NODE_CONTINUE, NULL, NULL);
    if (lexer->lexeme != LEXEME_WORD)
        lexer_refuse(lexer, "a tag");
    return NULL;
}

static struct jinja_node *parse_statements(struct lexer *lexer) {
    struct jinja_node *first = NULL, **end = &first;
    while (lexer->lexeme != LEXEME_END) {
        if (lexer->lexeme == LEXEME_TEXT) {
            if (lexer->value.text.size)
                *end = node_new(lexer, NODE_OUTPUT,
                                node_with(lexer, NODE_CONSTANT, NULL, lexer->value), NULL);
            lexer_advance(lexer);
        } else if (lexer_accept(lexer, "{{")) {
            *end = node_new(lexer, NODE_OUTPUT, parse_tuple(lexer, parse_expression), NULL);
            lexer_expect(lexer, "}}");
        } else {
            lexer_expect(lexer, "{%");
            if (!(*end = parse_tag(lexer)))
                break;
            lexer_expect(lexer, "%}");
        }
        end = *end ? &(*end)->next : end;
    }
    return first;
}

/* Jinja turns every line end into a newline, and drops a last one. */
static struct text with_plain_newlines(struct jinja *jinja, struct slice source) {
    char *bytes = jinja_alloc(jinja, source.size + 1);
    size_t size = 0;
    for (size_t i = 0; i < source.size; i++)
        if (source.data[i] != '\n' || !i || source.data[i - 1] != '\r')
            bytes[size++] = source.data[i] == '\r' ? '\n' : source.data[i];
    if (size && bytes[size - 1] == '\n')
        bytes[--size] = '\0';
    return (struct text){.data = bytes, .size = size};
}

const struct jinja_node *jinja_compile(struct jinja *jinja, struct slice source) {
    if (source.size > MAX_SOURCE)
        jinja_fail(jinja, "the chat template is larger than the limit of 1 MiB");
    struct lexer lexer = {.jinja = jinja,
                          .source = text_as_markup(jinja, with_plain_newlines(jinja, source))};
    jinja->line = 1;
    lexer_advance(&lexer);
    const struct jinja_node *body = parse_statements(&lexer);
    if (lexer.lexeme != LEXEME_END)
        jinja_fail(jinja, "the tag '%.*s' is unknown or out of place", SHOWN(lexer.value.text));
    jinja->line = 0;
    return body;
}
