/* The patterns of tokenizer.json, which are written for Oniguruma, run by PCRE2. */
#ifndef QUERN_TOKENIZER_PATTERN_H
#define QUERN_TOKENIZER_PATTERN_H

#include "base/unicode.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

/* Appends a PCRE2 pattern with the same meaning, or fails and names the construct. */
bool pattern_translate(const char *source, struct buffer *out, quern_error *error);

/* Release the result with pcre2_code_free. */
pcre2_code *pattern_compile(const char *source, bool literal, quern_error *error);

/* One thread's working memory. Start from {0}. */
struct matcher {
    pcre2_match_data *match;
    pcre2_match_context *limits;
};

void matcher_free(struct matcher *matcher);

enum segment_kind { SEGMENT_GAP, SEGMENT_MATCH, SEGMENT_INVALID };

typedef bool segment_visitor(void *user, struct slice segment, enum segment_kind kind);

/* Visits all of `text` in order: matches, the gaps between them, and runs of bytes that are not
 * UTF-8. Only a match can be empty. The visitor may use the same matcher. */
bool pattern_scan(const pcre2_code *pattern, struct matcher *matcher, struct slice text,
                  segment_visitor *visit, void *user, quern_error *error);

#endif
