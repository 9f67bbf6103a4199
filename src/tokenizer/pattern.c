#include "tokenizer/pattern.h"

/* A pattern that backtracks more than this for one match is stopped. */
enum { BASE_STEPS = 10000000, STEPS_PER_BYTE = 64 };

static bool fail_with_code(int code, quern_error *error) {
    if (code == PCRE2_ERROR_HEAP_FAILED || code == PCRE2_ERROR_NOMEMORY)
        return FAIL_FOR_MEMORY(error);
    PCRE2_UCHAR message[256];
    pcre2_get_error_message(code, message, sizeof message);
    return FAIL(error, "%s", (const char *)message);
}

static pcre2_code *compile(const char *source, uint32_t options, quern_error *error) {
    int code;
    PCRE2_SIZE offset;
    pcre2_code *pattern = pcre2_compile((PCRE2_SPTR)source, PCRE2_ZERO_TERMINATED,
                                        PCRE2_UTF | options, &code, &offset, NULL);
    if (pattern)
        pcre2_jit_compile(pattern, PCRE2_JIT_COMPLETE); /* without JIT it is only slower */
    else
        fail_with_code(code, error);
    return pattern;
}

pcre2_code *pattern_compile(const char *source, bool literal, quern_error *error) {
    struct buffer translated = {0};
    pcre2_code *pattern = NULL;
    if (literal)
        pattern = compile(source, PCRE2_LITERAL, error);
    else if (pattern_translate(source, &translated, error))
        pattern = compile(translated.data, PCRE2_UCP | PCRE2_MULTILINE, error);
    if (!pattern)
        error_prefix(error, "the tokenizer's pattern \"%.300s\"", source);
    buffer_free(&translated);
    return pattern;
}

void matcher_free(struct matcher *matcher) {
    pcre2_match_data_free(matcher->match);
    pcre2_match_context_free(matcher->limits);
}

static int find(const pcre2_code *pattern, struct matcher *matcher, struct slice text,
                size_t from) {
    size_t steps = min_size(BASE_STEPS + STEPS_PER_BYTE * text.size, UINT32_MAX);
    pcre2_set_match_limit(matcher->limits, (uint32_t)steps);
    int result = pcre2_match(pattern, (PCRE2_SPTR)text.data, text.size, from, PCRE2_NO_UTF_CHECK,
                             matcher->match, matcher->limits);
    if (result == PCRE2_ERROR_JIT_STACKLIMIT) /* the interpreter backtracks on the heap */
        result = pcre2_match(pattern, (PCRE2_SPTR)text.data, text.size, from,
                             PCRE2_NO_UTF_CHECK | PCRE2_NO_JIT, matcher->match, matcher->limits);
    return result;
}

static bool scan_valid(const pcre2_code *pattern, struct matcher *matcher, struct slice text,
                       segment_visitor *visit, void *user, quern_error *error) {
    size_t done = 0, from = 0;
    for (bool first = true;; first = false) {
        int result = find(pattern, matcher, text, from);
        if (result == PCRE2_ERROR_NOMATCH)
            break;
        if (result < 0)
            return fail_with_code(result, error) ||
                   FAIL_IN(error, "the tokenizer's pattern gave up on this text");
        const PCRE2_SIZE *bounds = pcre2_get_ovector_pointer(matcher->match);
        size_t start = bounds[0], end = bounds[1];
        if (start > done && !visit(user, slice_range(text, done, start), SEGMENT_GAP))
            return false;
        /* An empty match does not count where the last match ended. */
        if ((first || end > done) && !visit(user, slice_range(text, start, end), SEGMENT_MATCH))
            return false;
        done = from = end;
        if (end == text.size)
            break;
        if (start == end)
            from += character_at(text, from).size;
    }
    return done == text.size || visit(user, slice_range(text, done, text.size), SEGMENT_GAP);
}

bool pattern_scan(const pcre2_code *pattern, struct matcher *matcher, struct slice text,
                  segment_visitor *visit, void *user, quern_error *error) {
    if (!matcher->match)
        matcher->match = pcre2_match_data_create(1, NULL);
    if (!matcher->limits)
        matcher->limits = pcre2_match_context_create(NULL);
    if (!matcher->match || !matcher->limits)
        return FAIL_FOR_MEMORY(error);
    for (size_t start = 0, end; start < text.size; start = end) {
        bool valid;
        end = utf8_run_end(text, start, &valid);
        struct slice run = slice_range(text, start, end);
        if (!(valid ? scan_valid(pattern, matcher, run, visit, user, error)
                    : visit(user, run, SEGMENT_INVALID)))
            return false;
    }
    return true;
}
