#include "chat/jinja/syntax.h"

#include <ctype.h>
#include <errno.h>

#define SPACES " \t\n\v\f"
#define DIGITS "0123456789"

static const char *here(const struct lexer *lexer) {
    return lexer->source.data + lexer->at;
}

static void take(struct lexer *lexer, enum lexeme lexeme, size_t size) {
    lexer->lexeme = lexeme;
    lexer->value = text_value(text_range(lexer->source, lexer->at, lexer->at + size));
    lexer->at += size;
}

/* Between tags */

/* Moves past a tag's end, if one is here, and past the white space that it removes. */
static bool skip_closer(struct lexer *lexer, const char *closer) {
    char sign = *here(lexer);
    bool is_output = *closer == '}', has_sign = sign == '-' || (sign == '+' && !is_output);
    if (!starts_with(here(lexer) + has_sign, closer))
        return false;
    lexer->at += has_sign + strlen(closer);
    struct text rest = text_range(lexer->source, lexer->at, lexer->source.size);
    if (sign == '-')
        lexer->at += rest.size - text_strip(lexer->jinja, rest, LEFT_SIDE, NULL).size;
    else if (!has_sign && !is_output)
        lexer->at += *rest.data == '\n';
    return true;
}

/* The size of the tag's start, such as "{%- raw ", or 0 unless it is that statement. */
static size_t match_statement(const char *tag, const char *name) {
    if (!starts_with(tag, "{%"))
        return 0;
    const char *at = tag + 2 + (tag[2] == '-' || tag[2] == '+');
    at += strspn(at, SPACES);
    if (!starts_with(at, name))
        return 0;
    at += strlen(name);
    at += strspn(at, SPACES);
    return starts_with(at + (*at == '-' || *at == '+'), "%}") ? (size_t)(at - tag) : 0;
}

/* Takes the text up to `tag`, less the white space that the tag removes. */
static void take_text(struct lexer *lexer, const char *tag) {
    take(lexer, LEXEME_TEXT, (size_t)(tag - here(lexer)));
    struct text *text = &lexer->value.text;
    if (!*tag || tag[2] == '+' || (tag[1] == '{' && tag[2] != '-'))
        return;
    size_t kept = text_strip(lexer->jinja, *text, RIGHT_SIDE, NULL).size;
    const char *line_end = slice_find_last(slice_range(text_slice(*text), kept, text->size), '\n');
    if (tag[2] == '-')
        text->size = kept;
    else if (line_end)
        text->size = (size_t)(line_end + 1 - text->data);
    else if (!kept && (text->data == lexer->source.data || text->data[-1] == '\n'))
        text->size = 0;
}

static void take_raw(struct lexer *lexer) {
    lexer->at += match_statement(here(lexer), "raw");
    if (*here(lexer) == '%')
        lexer->at += 2; /* this tag keeps its newline */
    else
        skip_closer(lexer, "%}");
    const char *end = here(lexer);
    for (; !match_statement(end, "endraw"); end++)
        if (!*end)
            jinja_fail(lexer->jinja, "raw has no endraw");
    take_text(lexer, end);
    lexer->at += match_statement(end, "endraw");
    skip_closer(lexer, "%}");
}

static void skip_comment(struct lexer *lexer) {
    take(lexer, LEXEME_TEXT, 0);
    lexer->at += 2 + (here(lexer)[2] == '-');
    for (; !skip_closer(lexer, "#}"); lexer->at++)
        if (!*here(lexer))
            jinja_fail(lexer->jinja, "a comment is not closed");
}

static void read_outside(struct lexer *lexer) {
    const char *tag = here(lexer);
    while (*tag && !(*tag == '{' && tag[1] && strchr("{%#", tag[1])))
        tag++;
    if (tag > here(lexer)) {
        take_text(lexer, tag);
    } else if (!*tag) {
        take(lexer, LEXEME_END, 0);
    } else if (tag[1] == '#') {
        skip_comment(lexer);
    } else if (match_statement(tag, "raw")) {
        take_raw(lexer);
    } else {
        take(lexer, LEXEME_SIGN, 2);
        lexer->at += tag[2] == '-' || tag[2] == '+';
        lexer->closer = tag[1] == '{' ? "}}" : "%}";
    }
}

/* In a tag */

static void read_number(struct lexer *lexer) {
    const char *start = here(lexer), *end = start + strspn(start, DIGITS "_");
    bool is_float = false, is_attribute = start[-1] == '.';
    if (!is_attribute && *end == '.' && isdigit((unsigned char)end[1])) {
        end += 1 + strspn(end + 1, DIGITS "_");
        is_float = true;
    }
    if (!is_attribute && (*end == 'e' || *end == 'E')) {
        const char *exponent = end + 1 + (end[1] == '-' || end[1] == '+');
        if (isdigit((unsigned char)*exponent)) {
            end = exponent + strspn(exponent, DIGITS);
            is_float = true;
        }
    }
    take(lexer, LEXEME_LITERAL, (size_t)(end - start));
    char *digits = jinja_alloc(lexer->jinja, (size_t)(end - start) + 1);
    for (char *out = digits; start < end; start++)
        if (*start != '_')
            *out++ = *start;
    errno = 0;
    lexer->value =
        is_float ? float_value(strtod(digits, NULL)) : int_value(strtoll(digits, NULL, 10));
    if (errno && !is_float)
        jinja_fail(lexer->jinja, "an integer passes the limit of 64 bits");
}

/* Writes what follows a backslash, and returns how much of `at` that was. */
static size_t read_escape(struct text_writer *out, const char *at) {
    static const char letters[] = "\\'\"abfnrtv", meanings[] = "\\'\"\a\b\f\n\r\t\v";
    const char *letter = memchr(letters, *at, sizeof letters - 1);
    size_t hex = *at == 'x' ? 2 : *at == 'u' ? 4 : *at == 'U' ? 8 : 0, size = 0;
    char digits[9] = {0};
    while (hex ? size < hex && isxdigit((unsigned char)at[size + 1])
               : size < 3 && at[size] >= '0' && at[size] <= '7')
        size++;
    long code = strtol(memcpy(digits, at + (hex > 0), size), NULL, hex ? 16 : 8);
    if (size < hex || code > 0x10ffff)
        jinja_fail(out->jinja, "a string has a bad escape, \\%c%s", *at, digits);
    if (*at != '\n')
        write_character(out, letter ? meanings[letter - letters] : size ? (int32_t)code : '\\');
    return size + (hex || letter || *at == '\n');
}

static void read_string(struct lexer *lexer) {
    struct text_writer *out = writer_new(lexer->jinja);
    const char *at = here(lexer) + 1;
    for (; *at != *here(lexer); at++) {
        if (!*at)
            jinja_fail(lexer->jinja, "a string is not closed");
        if (*at == '\\')
            at += read_escape(out, at + 1);
        else
            write_text(out, (struct text){.data = at, .size = 1});
    }
    take(lexer, LEXEME_LITERAL, (size_t)(at + 1 - here(lexer)));
    lexer->value.text = text_as_markup(lexer->jinja, writer_text(out));
}

static size_t word_size(const struct lexer *lexer) {
    size_t end = lexer->at;
    while (end < lexer->source.size && character_is_word(text_character(lexer->source, end)))
        end += text_character(lexer->source, end).size;
    return end - lexer->at;
}

static void read_inside(struct lexer *lexer) {
    static const char *const pairs[] = {"//", "**", "==", "!=", "<=", ">="};
    const char *at = here(lexer);
    if (!*at) {
        take(lexer, LEXEME_END, 0);
    } else if (!lexer->brackets && skip_closer(lexer, lexer->closer)) {
        lexer->lexeme = LEXEME_SIGN;
        lexer->value = string_value(lexer->closer);
        lexer->closer = NULL;
    } else if (isdigit((unsigned char)*at)) {
        read_number(lexer);
    } else if (*at == '"' || *at == '\'') {
        read_string(lexer);
    } else if (word_size(lexer)) {
        take(lexer, LEXEME_WORD, word_size(lexer));
    } else {
        size_t size = text_character(lexer->source, lexer->at).size;
        for (size_t i = 0; i < COUNT_OF(pairs); i++)
            size += starts_with(at, pairs[i]);
        lexer->brackets += (strchr("([{", *at) != NULL) - (strchr(")]}", *at) != NULL);
        take(lexer, LEXEME_SIGN, size);
    }
}

void lexer_advance(struct lexer *lexer) {
    if (lexer->closer) {
        struct text rest = text_range(lexer->source, lexer->at, lexer->source.size);
        lexer->at += rest.size - text_strip(lexer->jinja, rest, LEFT_SIDE, NULL).size;
    }
    for (; lexer->counted < lexer->at; lexer->counted++)
        lexer->jinja->line += lexer->source.data[lexer->counted] == '\n';
    (lexer->closer ? read_inside : read_outside)(lexer);
}

/* For the parser */

bool lexer_sees(const struct lexer *lexer, const char *spelling) {
    return (lexer->lexeme == LEXEME_WORD || lexer->lexeme == LEXEME_SIGN) &&
           text_is(lexer->value.text, spelling);
}

bool lexer_accept(struct lexer *lexer, const char *spelling) {
    bool sees = lexer_sees(lexer, spelling);
    if (sees)
        lexer_advance(lexer);
    return sees;
}

void lexer_refuse(const struct lexer *lexer, const char *wanted) {
    if (lexer->lexeme == LEXEME_END)
        jinja_fail(lexer->jinja, "expected %s, but the template ends", wanted);
    struct text found = value_str(lexer->jinja, lexer->value);
    jinja_fail(lexer->jinja, "expected %s, not '%.*s'", wanted, SHOWN(found));
}

void lexer_expect(struct lexer *lexer, const char *spelling) {
    if (!lexer_accept(lexer, spelling))
        lexer_refuse(lexer, spelling);
}

struct value lexer_name(struct lexer *lexer) {
    if (lexer->lexeme != LEXEME_WORD)
        lexer_refuse(lexer, "a name");
    struct value name = lexer->value;
    lexer_advance(lexer);
    return name;
}
