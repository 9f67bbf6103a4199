/* Rewrites what Oniguruma and PCRE2 read differently, and refuses what has no rewriting here. */
#include "base/c_locale.h"
#include "tokenizer/pattern.h"

#include <stdio.h>

enum { MAX_CLASS_DEPTH = 8 };

#define WORD_MEMBERS "\\p{Alphabetic}\\p{M}\\p{Nd}\\p{Pc}"
/* Outside a class, Oniguruma also counts Latin-1's superscripts and fractions. */
#define WORD_SET WORD_MEMBERS "\\xb2\\xb3\\xb9\\xbc-\\xbe"
#define WORD "[" WORD_SET "]"

static const struct {
    char letter;
    const char *alone, *in_class; /* NULL if it is refused there */
} escapes[] = {
    {'s', "\\p{White_Space}", "\\p{White_Space}"}, /* PCRE2's \s takes in U+180E */
    {'S', "\\P{White_Space}", "\\P{White_Space}"},
    {'w', WORD, WORD_MEMBERS},
    {'W', "[^" WORD_SET "]", NULL},
    {'b', "(?:(?<=" WORD ")(?!" WORD ")|(?<!" WORD ")(?=" WORD "))", "\\x08"},
    {'B', "(?:(?<=" WORD ")(?=" WORD ")|(?<!" WORD ")(?!" WORD "))", NULL},
    {'h', "[0-9A-Fa-f]", "0-9A-Fa-f"},
    {'v', "\\x0b", "\\x0b"},
};

struct translator {
    const char *at;
    struct buffer *out;
    quern_error *error;
};

static bool put(struct translator *t, const char *text) {
    return buffer_append_string(t->out, text, t->error);
}

static bool copy(struct translator *t, size_t size) {
    t->at += size;
    return buffer_append(t->out, t->at - size, size, t->error);
}

static bool replace(struct translator *t, size_t size, const char *text) {
    t->at += size;
    return put(t, text);
}

static bool sees(const struct translator *t, const char *text) {
    return starts_with(t->at, text);
}

static bool refuse(const struct translator *t, size_t size) {
    return FAIL(t->error, "\"%.*s\" is not supported", (int)size, t->at);
}

/* A bare script name means the script in Oniguruma, but the script's extensions in PCRE2. */
static bool translate_property(struct translator *t) {
    size_t size = strcspn(t->at, "}") + 1;
    if (t->at[2] != '{' || !t->at[size - 1])
        return refuse(t, 2);
    int head = t->at[3] == '^' ? 4 : 3, code;
    char script[64];
    snprintf(script, sizeof script, "%.*ssc:%.*s", head, t->at, (int)size - head, t->at + head);
    PCRE2_SIZE offset;
    pcre2_code *trial =
        pcre2_compile((PCRE2_SPTR)script, PCRE2_ZERO_TERMINATED, PCRE2_UTF, &code, &offset, NULL);
    bool is_script = trial != NULL;
    pcre2_code_free(trial);
    if (!is_script && code == PCRE2_ERROR_HEAP_FAILED)
        return FAIL_FOR_MEMORY(t->error);
    return is_script ? replace(t, size, script) : copy(t, size);
}

static bool translate_escape(struct translator *t, bool in_class) {
    char letter = t->at[1];
    for (size_t i = 0; i < COUNT_OF(escapes); i++) {
        const char *text = in_class ? escapes[i].in_class : escapes[i].alone;
        if (escapes[i].letter == letter && text)
            return replace(t, 2, text);
    }
    if (letter == 'p' || letter == 'P')
        return translate_property(t);
    if (letter == 'u' && strspn(t->at + 2, "0123456789abcdefABCDEF") >= 4)
        return replace(t, 2, "\\x{") && copy(t, 4) && put(t, "}");
    if (sees(t, "\\x{") && strchr(t->at, '}'))
        return copy(t, strcspn(t->at, "}") + 1);
    return !letter || (is_ascii_letter(letter) && !strchr("adefnrtxzADZ", letter)) ? refuse(t, 2)
                                                                                   : copy(t, 2);
}

/* Line ends get one spelling, so that equal patterns have equal translations. */
static bool translate_character(struct translator *t, bool in_class) {
    switch (*t->at) {
    case '\\':
        return translate_escape(t, in_class);
    case '\n':
        return replace(t, 1, "\\n");
    case '\r':
        return replace(t, 1, "\\r");
    default:
        return in_class && strchr("^:.=", *t->at) ? put(t, "\\") && copy(t, 1) : copy(t, 1);
    }
}

static bool ends_members(const char *at) {
    return !*at || *at == '[' || *at == ']' || (at[0] == '&' && at[1] == '&');
}

static bool is_plain_class(const char *members) {
    while (!ends_members(members))
        members += members[0] == '\\' && members[1] ? 2 : 1;
    return *members == ']';
}

static bool translate_members(struct translator *t, bool negated) {
    bool ok = put(t, negated ? "[^" : "[");
    while (ok && !ends_members(t->at))
        ok = translate_character(t, true);
    return ok && put(t, "]");
}

/* PCRE2 has neither nested classes nor &&, so [ab[c]&&d] looks ahead for (ab or c) and for d. */
static bool translate_class(struct translator *t, int depth) {
    if (depth > MAX_CLASS_DEPTH || (depth && sees(t, "[:")) || sees(t, "[]") || sees(t, "[^]"))
        return refuse(t, 12);
    bool negated = sees(t, "[^");
    t->at += negated ? 2 : 1;
    if (is_plain_class(t->at))
        return translate_members(t, negated) && replace(t, 1, "");
    bool ok = put(t, negated ? "(?:(?!(?=(?!)" : "(?:(?=(?=(?!)");
    while (ok && *t->at != ']') {
        if (!*t->at)
            return FAIL(t->error, "a class has no closing bracket");
        if (sees(t, "&&"))
            ok = replace(t, 2, ")(?=(?!)");
        else
            ok = put(t, "|") &&
                 (*t->at == '[' ? translate_class(t, depth + 1) : translate_members(t, false));
    }
    return ok && replace(t, 1, "))(?s:.))");
}

static bool translate_group(struct translator *t) {
    static const char *const shared[] = {"(?:", "(?i:", "(?=", "(?!", "(?<", "(?>"};
    for (size_t i = 0; i < COUNT_OF(shared); i++)
        if (sees(t, shared[i]))
            return copy(t, strlen(shared[i]));
    return sees(t, "(?") || sees(t, "(*") ? refuse(t, 4) : copy(t, 1);
}

/* In Oniguruma, {n,m}+ and {n}? repeat a repeat, and {,m} counts from 0. */
static bool translate_count(struct translator *t) {
    size_t size = strspn(t->at + 1, "0123456789,") + 2;
    if (t->at[size - 1] != '}' || size == 2)
        return copy(t, 1);
    if (t->at[size] == '+' || (t->at[size] == '?' && !memchr(t->at, ',', size)))
        return refuse(t, size + 1);
    return sees(t, "{,") ? replace(t, 1, "{0") : copy(t, 1);
}

bool pattern_translate(const char *source, struct buffer *out, quern_error *error) {
    struct translator t = {source, out, error};
    bool ok = put(&t, "");
    while (ok && *t.at) {
        if (*t.at == '[')
            ok = translate_class(&t, 0);
        else if (*t.at == '(')
            ok = translate_group(&t);
        else if (*t.at == '{')
            ok = translate_count(&t);
        else
            ok = translate_character(&t, false);
    }
    return ok;
}
