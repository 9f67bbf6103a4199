/* Parses GBNF. Functions that return a node return 0 after a failure. */
#include "base/c_locale.h"
#include "base/json.h"
#include "base/text_file.h"
#include "grammar/characters.h"
#include "grammar/syntax.h"

#include <ctype.h>
#include <utf8proc.h>

enum { MAX_NESTING = 256, MAX_NODES = 1 << 22 };

struct gbnf_parser {
    struct syntax *syntax;
    const struct vocabulary *vocabulary;
    const char *text, *at;
    json_object *rules; /* the node of each name */
    struct character_set set;
    quern_error *error;
};

static uint32_t add_node(struct gbnf_parser *parser, struct grammar_node node) {
    struct syntax *syntax = parser->syntax;
    if (syntax->count == MAX_NODES)
        return FAIL(parser->error, "the grammar has more than %d parts", MAX_NODES);
    if (!mem_reserve(&syntax->nodes, &syntax->capacity, syntax->count + 1, sizeof node,
                     parser->error))
        return 0;
    node.next = NODE_RETURN;
    syntax->nodes[syntax->count] = node;
    return (uint32_t)syntax->count++;
}

static uint32_t add_leaf(struct gbnf_parser *parser, enum node_kind kind, uint32_t low,
                         uint32_t high) {
    return add_node(parser, (struct grammar_node){.kind = kind, .low = low, .high = high});
}

/* Adds an operand to a sequence or a union, which is 0 until it has one. */
static bool join(struct gbnf_parser *parser, enum node_kind kind, uint32_t *whole,
                 uint32_t operand) {
    *whole = *whole && operand
                 ? add_node(parser,
                            (struct grammar_node){.kind = kind, .first = *whole, .second = operand})
                 : operand;
    return *whole != 0;
}

static void skip_space(struct gbnf_parser *parser) {
    while (*(parser->at += strspn(parser->at, " \t\r\n")) == '#')
        parser->at += strcspn(parser->at, "\r\n");
}

static bool take(struct gbnf_parser *parser, const char *text) {
    bool found = starts_with(parser->at, text);
    parser->at += found ? strlen(text) : 0;
    return found;
}

static bool expected(const struct gbnf_parser *parser, const char *what) {
    if (!*parser->at)
        return FAIL(parser->error, "expected %s, but the grammar ends", what);
    struct slice rest = {parser->at, strcspn(parser->at, "\r\n")};
    size_t size = 0;
    while (size < min_size(rest.size, 24) && character_at(rest, size).code >= 0)
        size += character_at(rest, size).size;
    return FAIL(parser->error, "expected %s at '%.*s'", what, (int)size, rest.data);
}

static bool expect(struct gbnf_parser *parser, const char *text) {
    return take(parser, text) || expected(parser, text);
}

/* Characters */

static bool parse_character(struct gbnf_parser *parser, const char *closer, int32_t *code) {
    static const char letters[] = "nrt", meanings[] = "\n\r\t";
    const char *at = parser->at;
    if (!*at)
        return expected(parser, closer);
    if (*at != '\\') {
        struct character character = character_at((struct slice){at, strnlen(at, 4)}, 0);
        parser->at += character.size;
        return (*code = character.code) >= 0 || FAIL(parser->error, "the text is not UTF-8");
    }
    size_t digits = at[1] == 'x' ? 2 : at[1] == 'u' ? 4 : at[1] == 'U' ? 8 : 0;
    if (digits)
        *code = hex_character(at + 2, digits);
    else if (at[1] && strchr(letters, at[1]))
        *code = (unsigned char)meanings[strchr(letters, at[1]) - letters];
    else
        *code = is_ascii_punctuation(at[1]) ? (unsigned char)at[1] : -1;
    if (*code < 0)
        return expected(parser, "an escape such as \\n, \\x41 or \\u00e9");
    parser->at += 2 + digits;
    return true;
}

/* Adds the UTF-8 of a range to a union, in subranges whose bytes vary independently. */
static bool add_range(struct gbnf_parser *parser, uint32_t *branches, int32_t low, int32_t high) {
    static const int32_t last_of_size[] = {0x7f, 0x7ff, 0xffff};
    int32_t cut = -1;
    for (size_t i = 0; i < COUNT_OF(last_of_size); i++)
        if (low <= last_of_size[i] && high > last_of_size[i])
            cut = last_of_size[i];
    for (int32_t tail = 0x3f; cut < 0 && low > 0x7f && (low | tail) < high; tail = tail << 6 | 0x3f)
        if (low & tail)
            cut = low | tail;
        else if (~high & tail)
            cut = (high & ~tail) - 1;
    if (cut >= 0)
        return add_range(parser, branches, low, cut) && add_range(parser, branches, cut + 1, high);
    uint8_t lows[4], highs[4];
    utf8proc_ssize_t size = utf8proc_encode_char(low, lows);
    utf8proc_encode_char(high, highs);
    uint32_t bytes = 0;
    for (utf8proc_ssize_t i = 0; i < size; i++)
        if (!join(parser, NODE_SEQUENCE, &bytes, add_leaf(parser, NODE_BYTE, lows[i], highs[i])))
            return false;
    return join(parser, NODE_UNION, branches, bytes);
}

/* Any character outside the parser's set, which this empties. */
static uint32_t add_other_characters(struct gbnf_parser *parser) {
    struct character_set *set = &parser->set;
    uint32_t branches = 0;
    if (!characters_invert(set, parser->error))
        return 0;
    for (size_t i = 0; i < set->count; i++)
        if (!add_range(parser, &branches, set->ranges[i].low, set->ranges[i].high))
            return 0;
    set->count = 0;
    return branches ? branches : add_node(parser, (struct grammar_node){.kind = NODE_UNION});
}

static uint32_t parse_class(struct gbnf_parser *parser) {
    bool negated = take(parser, "^");
    while (!take(parser, "]")) {
        int32_t low = 0;
        if (!parse_character(parser, "]", &low))
            return 0;
        int32_t high = low;
        if (strncmp(parser->at, "-]", 2) && take(parser, "-") &&
            !parse_character(parser, "]", &high))
            return 0;
        /* A backward range is empty. Files have them by accident, as in [+-*]. */
        if (low <= high && !characters_add(&parser->set, low, high, parser->error))
            return 0;
    }
    return negated || characters_invert(&parser->set, parser->error) ? add_other_characters(parser)
                                                                     : 0;
}

static uint32_t parse_literal(struct gbnf_parser *parser) {
    uint32_t sequence = 0;
    while (!take(parser, "\"")) {
        int32_t code = 0;
        uint32_t character = 0;
        if (!parse_character(parser, "\"", &code))
            return 0;
        if (!utf8proc_codepoint_valid(code))
            return FAIL(parser->error, "\\u%x is a surrogate: write the character with \\U", code);
        if (!add_range(parser, &character, code, code) ||
            !join(parser, NODE_SEQUENCE, &sequence, character))
            return 0;
    }
    return sequence ? sequence : add_leaf(parser, NODE_EMPTY, 0, 0);
}

/* Tokens, names and repetition */

static bool parse_number(struct gbnf_parser *parser, uint32_t *number) {
    skip_space(parser);
    if (!isdigit((unsigned char)*parser->at))
        return expected(parser, "a number");
    char *end;
    unsigned long long value = strtoull(parser->at, &end, 10);
    parser->at = end;
    skip_space(parser);
    *number = (uint32_t)value;
    return value <= MAX_REPEATS || FAIL(parser->error, "a number is over %d", MAX_REPEATS);
}

static uint32_t parse_token(struct gbnf_parser *parser, enum node_kind kind) {
    uint32_t token = 0;
    if (take(parser, "<[")) {
        if (!parse_number(parser, &token) || !expect(parser, "]>"))
            return 0;
        if (token >= (uint32_t)parser->vocabulary->count)
            return FAIL(parser->error, "the token %u is outside the vocabulary of %d", token,
                        parser->vocabulary->count);
        return add_leaf(parser, kind, token, 0);
    }
    struct slice name = {parser->at, strcspn(parser->at, ">\n") + 1};
    if (name.data[0] != '<' || name.data[name.size - 1] != '>')
        return expected(parser, "a token such as <[7]> or <think>");
    quern_token found = vocabulary_find(parser->vocabulary, name);
    if (found == QUERN_NO_TOKEN)
        return expected(parser, "the name of a token of this model");
    parser->at += name.size;
    return add_leaf(parser, kind, (uint32_t)found, 0);
}

static size_t name_size(const char *text) {
    size_t size = 0;
    while (is_ascii_alphanumeric(text[size]) || text[size] == '-' || text[size] == '_')
        size++;
    return size;
}

static uint32_t parse_name(struct gbnf_parser *parser) {
    size_t size = name_size(parser->at);
    if (!size)
        return expected(parser, "a name, a text or a class");
    char *name = mem_copy_string(parser->at, size, parser->error);
    if (!name)
        return 0;
    uint32_t rule = (uint32_t)json_object_get_int(json_object_object_get(parser->rules, name));
    if (!rule && (rule = add_leaf(parser, NODE_RULE, parser->at - parser->text, size)) &&
        !json_add(parser->rules, name, json_object_new_int((int32_t)rule), parser->error))
        rule = 0;
    free(name);
    parser->at += size;
    return rule;
}

/* What follows an opening brace. */
static bool parse_counts(struct gbnf_parser *parser, struct grammar_node *node) {
    if (!parse_number(parser, &node->low))
        return false;
    if (!take(parser, ","))
        node->high = node->low;
    else if (skip_space(parser), *parser->at != '}' && !parse_number(parser, &node->high))
        return false;
    return expect(parser, "}") &&
           (node->low <= node->high ||
            FAIL(parser->error, "{%u,%u} runs backward", node->low, node->high));
}

static uint32_t parse_budget(struct gbnf_parser *parser) {
    bool is_budget = take(parser, "{");
    uint32_t number = 0;
    if (!parse_number(parser, &number) || (is_budget && !expect(parser, "}")))
        return 0;
    return is_budget ? add_leaf(parser, NODE_BUDGET, 0, number)
                     : add_leaf(parser, NODE_SPEND, max_size(number, 1), 0);
}

static uint32_t parse_repeats(struct gbnf_parser *parser, uint32_t operand) {
    while (operand && (skip_space(parser), *parser->at) && strchr("*+?{", *parser->at)) {
        char sign = *parser->at++;
        struct grammar_node repeat = {.kind = NODE_REPEAT,
                                      .first = operand,
                                      .low = sign == '+',
                                      .high = sign == '?' ? 1 : UNBOUNDED};
        if (sign == '{' && !parse_counts(parser, &repeat))
            return 0;
        operand = add_node(parser, repeat);
    }
    return operand;
}

/* Rules */

static uint32_t parse_alternatives(struct gbnf_parser *parser, int depth);
static uint32_t parse_atom(struct gbnf_parser *parser, int depth);

static uint32_t parse_permutation(struct gbnf_parser *parser, int depth) {
    struct grammar_node whole = {.kind = NODE_PERMUTATION, .high = UNBOUNDED};
    if ((take(parser, "{") && !parse_counts(parser, &whole)) || !expect(parser, "("))
        return 0;
    uint32_t required = 0;
    do {
        skip_space(parser);
        struct grammar_node member = {
            .kind = NODE_MEMBER, .first = parse_atom(parser, depth), .second = whole.first};
        skip_space(parser);
        member.high = take(parser, "*") ? UNBOUNDED : 1;
        required += member.low = member.high == 1 && !take(parser, "?");
        if (!member.first || !(whole.first = add_node(parser, member)))
            return 0;
        skip_space(parser);
    } while (!strchr(";)", *parser->at));
    if (required > whole.high)
        return FAIL(parser->error, "%u members are required, but only %u may come", required,
                    whole.high);
    whole.low = max_size(whole.low, required);
    whole.second =
        take(parser, ";") ? parse_alternatives(parser, depth) : add_leaf(parser, NODE_EMPTY, 0, 0);
    uint32_t index = whole.second && expect(parser, ")") ? add_node(parser, whole) : 0;
    for (uint32_t at = whole.first; index && at; at = parser->syntax->nodes[at].second)
        parser->syntax->nodes[at].next = index;
    return index;
}

static uint32_t parse_atom(struct gbnf_parser *parser, int depth) {
    if (take(parser, "\""))
        return parse_literal(parser);
    if (take(parser, "["))
        return parse_class(parser);
    if (take(parser, "."))
        return add_other_characters(parser);
    if (take(parser, "!"))
        return parse_token(parser, NODE_OTHER_TOKEN);
    if (*parser->at == '<')
        return parse_token(parser, NODE_TOKEN);
    if (take(parser, "~"))
        return parse_budget(parser);
    if (depth == MAX_NESTING && (*parser->at == '(' || *parser->at == '&'))
        return FAIL(parser->error, "parentheses nest more than %d deep", MAX_NESTING);
    if (take(parser, "&"))
        return parse_permutation(parser, depth + 1);
    if (take(parser, "(")) {
        uint32_t group = parse_alternatives(parser, depth + 1);
        return group && expect(parser, ")") ? group : 0;
    }
    uint32_t rule = parse_name(parser);
    return rule ? add_node(parser, (struct grammar_node){.kind = NODE_CALL, .first = rule}) : 0;
}

/* A rule goes on until the next one starts, wherever its lines break. */
static bool sequence_ends(struct gbnf_parser *parser) {
    skip_space(parser);
    struct gbnf_parser ahead = *parser;
    ahead.at += name_size(ahead.at);
    skip_space(&ahead);
    return strchr("|)", *parser->at) || take(&ahead, "::=");
}

static uint32_t parse_alternatives(struct gbnf_parser *parser, int depth) {
    uint32_t branches = 0;
    do {
        uint32_t sequence = 0;
        while (!sequence_ends(parser))
            if (!join(parser, NODE_SEQUENCE, &sequence,
                      parse_repeats(parser, parse_atom(parser, depth))))
                return 0;
        if (!join(parser, NODE_UNION, &branches,
                  sequence ? sequence : add_leaf(parser, NODE_EMPTY, 0, 0)))
            return 0;
    } while (take(parser, "|"));
    return branches;
}

static bool parse_rules(struct gbnf_parser *parser) {
    struct syntax *syntax = parser->syntax;
    for (enum node_kind kind = NODE_NOTHING; kind <= NODE_ACCEPT; kind++)
        add_leaf(parser, kind, 0, 0);
    if (syntax->count <= NODE_ACCEPT)
        return false;
    take(parser, BYTE_ORDER_MARK);
    for (skip_space(parser); *parser->at;) {
        uint32_t rule = name_size(parser->at) ? parse_name(parser) : expected(parser, "a rule");
        skip_space(parser);
        uint32_t body = rule && expect(parser, "::=") ? parse_alternatives(parser, 0) : 0;
        if (!body)
            return false;
        syntax->nodes[rule].first = body;
    }
    for (const struct grammar_node *node = syntax->nodes; node < syntax->nodes + syntax->count;
         node++)
        if (node->kind == NODE_RULE && !node->first) {
            parser->at = parser->text + node->low;
            return FAIL(parser->error, "the rule %.*s is not defined", (int)node->high, parser->at);
        }
    syntax->root = (uint32_t)json_object_get_int(json_object_object_get(parser->rules, "root"));
    return true;
}

bool gbnf_parse(struct syntax *syntax, const char *gbnf, const struct vocabulary *vocabulary,
                quern_error *error) {
    if (strnlen(gbnf, MAX_GRAMMAR_SIZE + 1) > MAX_GRAMMAR_SIZE)
        return FAIL(error, "the grammar is larger than %zu MiB", MAX_GRAMMAR_SIZE >> 20);
    struct gbnf_parser parser = {syntax, vocabulary, gbnf, gbnf, json_object_new_object(),
                                 {0},    error};
    bool ok = parser.rules ? parse_rules(&parser) : FAIL_FOR_MEMORY(error);
    json_object_put(parser.rules);
    free(parser.set.ranges);
    if (ok)
        return syntax->root || FAIL(error, "the grammar has no rule named root");
    size_t line = 1;
    for (const char *at = gbnf; at < parser.at; at++)
        line += *at == '\n';
    return FAIL_IN(error, "line %zu of the grammar", line);
}
