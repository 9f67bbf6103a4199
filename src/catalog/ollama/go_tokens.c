/* The tokens inside a Go template's actions. */
#include "base/c_locale.h"
#include "catalog/ollama/go_syntax.h"

#include <utf8proc.h>

const char *go_join(struct go_translator *translator, const char *const *parts) {
    size_t size = 0;
    for (size_t i = 0; parts[i]; i++)
        size += strlen(parts[i]);
    char *joined = jinja_alloc(translator->jinja, size + 1);
    for (char *end = joined; *parts; parts++)
        end = (char *)memcpy(end, *parts, strlen(*parts)) + strlen(*parts);
    return joined;
}

/* Double quotes and line feeds stay as they are, since reply formats are recognised by the text. */
const char *go_quoted(struct go_translator *translator, struct text text) {
    char *quoted = jinja_alloc(translator->jinja, 2 * text.size + sizeof "''"), *end = quoted;
    *end++ = '\'';
    for (size_t i = 0; i < text.size; i++) {
        if (strchr("\\'\r", text.data[i]))
            *end++ = '\\';
        *end++ = (char)(text.data[i] == '\r' ? 'r' : text.data[i]);
    }
    *end = '\'';
    return quoted;
}

bool go_sees_close(const struct go_translator *translator) {
    const char *next = translator->at + strspn(translator->at, GO_SPACES);
    return starts_with(next, "}}") || (starts_with(next, "-}}") && strchr(GO_SPACES, next[-1]));
}

static bool is_in_name(char byte) {
    return is_ascii_alphanumeric(byte) || byte == '_' || (unsigned char)byte >= 0x80;
}

bool go_accept(struct go_translator *translator, const char *word_or_sign) {
    const char *next = translator->at + strspn(translator->at, GO_SPACES);
    size_t size = strlen(word_or_sign);
    if (!starts_with(next, word_or_sign) || (is_in_name(*word_or_sign) && is_in_name(next[size])))
        return false;
    translator->at = next + size;
    return true;
}

struct text go_name(struct go_translator *translator) {
    struct text name = {.data = translator->at};
    while (is_in_name(name.data[name.size]))
        name.size++;
    translator->at += name.size;
    return name;
}

/* Reads what follows a backslash. */
static void read_escape(struct go_translator *translator, struct text_writer *out) {
    static const char letters[] = "\\\"abfnrtv", meanings[] = "\\\"\a\b\f\n\r\t\v";
    const char *at = translator->at, *letter = memchr(letters, *at, sizeof letters - 1);
    size_t count = *at == 'x' ? 2 : *at == 'u' ? 4 : *at == 'U' ? 8 : 0;
    char digits[9] = {0};
    if (count && strspn(at + 1, "0123456789abcdefABCDEF") >= count)
        memcpy(digits, at + 1, count);
    long code = letter ? meanings[letter - letters] : strtol(digits, NULL, 16);
    if (!code || code > (*at == 'x' ? 0x7f : 0x10ffff) || !utf8proc_codepoint_valid((int32_t)code))
        jinja_fail(out->jinja, "the escape \\%.1s%s is not supported", at, digits);
    write_character(out, (int32_t)code);
    translator->at += 1 + count;
}

const char *go_string(struct go_translator *translator) {
    bool is_raw = go_accept(translator, "`");
    if (!is_raw && !go_accept(translator, "\""))
        return NULL;
    struct text_writer *out = writer_new(translator->jinja);
    for (char byte; (byte = *translator->at) != (is_raw ? '`' : '"');) {
        if (!byte || (byte == '\n' && !is_raw))
            jinja_fail(translator->jinja, "a string is not closed");
        translator->at++;
        if (byte == '\\' && !is_raw)
            read_escape(translator, out);
        else if (byte != '\r' || !is_raw)
            write_text(out, (struct text){.data = &byte, .size = 1});
    }
    translator->at++;
    return text_terminated(translator->jinja, writer_text(out));
}

void go_refuse_token(const struct go_translator *translator) {
    const char *next = translator->at + strspn(translator->at, GO_SPACES);
    if (!*next)
        jinja_fail(translator->jinja, "an action is not closed");
    jinja_fail(translator->jinja, "'%.*s' is not supported here",
               (int)min_size(strcspn(next, GO_SPACES), 40), next);
}
