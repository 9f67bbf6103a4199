/* Finds the tokenizer.ggml.pre by which llama.cpp knows a tokenizer.json's pre-tokenizer. */
#include "tokenizer/pattern.h"
#include "tokenizer/spec.h"
#include "tokenizer/split_patterns.h"

#define WORDS(digits) PLAIN_WORDS(FOLDED_CONTRACTION, digits)
#define UPPER_BUT_HAN "[\\p{Lu}\\p{Lt}\\p{Lm}\\p{Lo}\\p{M}&&[^\\p{Han}]]"
#define LOWER_BUT_HAN "[\\p{Ll}\\p{Lm}\\p{Lo}\\p{M}&&[^\\p{Han}]]"
#define KIMI_WORDS                                                                                 \
    "[\\p{Han}]+|" LEAD UPPER_BUT_HAN "*" LOWER_BUT_HAN "+" FOLDED_CONTRACTION                     \
    "?|" LEAD UPPER_BUT_HAN "+" LOWER_BUT_HAN "*" FOLDED_CONTRACTION "?|" THREE_DIGITS "|" SIGNS   \
    "[\\r\\n]*|" SPACES
#define DEEPSEEK_WORDS                                                                             \
    "[!\"#$%&'()*+,\\-./"                                                                          \
    ":;<=>?@\\[\\\\\\]^_`{|}~][A-Za-z]+|[^\\r\\n\\p{L}\\p{P}\\p{S}]?[\\p{L}\\p{M}]+|" SYMBOLS      \
    "[\\r\\n]*|" SPACES
#define EXAONE_WORDS                                                                               \
    FOLDED_CONTRACTION "|" LEAD "(?:\\p{L}\\p{M}*(?: \\p{L}\\p{M}*)*)+|\\p{N}|" SIGNS              \
                       "[\\r\\n/]?|" SPACES
#define DEEPSEEK_SCRIPTS "[\u4e00-\u9fa5\u0800-\u4e00\uac00-\ud7ff]+"
#define DEEPSEEK_PUNCTUATION "\\s?[!-/:-~\uff01-\uff0f\uff1a-\uff5e\u2018-\u201f\u3000-\u3002]+"

/* As the models of these names publish them. */
static const struct published_pretokenizer {
    const char *name;
    bool nfc, ignore_merges;
    struct text_step steps[8];
} table[] = {
    {.name = "gpt-2", .steps = {SPLIT(GPT2_PATTERN), BYTES}},
    {.name = "mpt", .nfc = true, .steps = {SPLIT(GPT2_PATTERN), BYTES}},
    {.name = "smollm", .steps = {SPLIT(DIGIT_PATTERN), SPLIT(GPT2_PATTERN), BYTES}},
    {.name = "llama-bpe", .ignore_merges = true, .steps = {SPLIT(WORDS(THREE_DIGITS)), BYTES}},
    {.name = "dbrx", .steps = {SPLIT(WORDS(THREE_DIGITS)), BYTES}},
    {.name = "qwen2", .nfc = true, .steps = {SPLIT(WORDS(DIGIT_PATTERN)), BYTES}},
    {.name = "stablelm2", .steps = {SPLIT(WORDS(DIGIT_PATTERN)), BYTES}},
    {.name = "qwen35", .nfc = true, .steps = {SPLIT(MARKED_WORDS(FOLDED_CONTRACTION)), BYTES}},
    {.name = "gpt-4o",
     .steps = {SPLIT(CASED_WORDS(UPPER, LOWER, FOLDED_CONTRACTION "?", THREE_DIGITS)), BYTES}},
    {.name = "tekken",
     .ignore_merges = true,
     .steps = {SPLIT(CASED_WORDS(UPPER, LOWER, "", DIGIT_PATTERN)), BYTES}},
    {.name = "tekken-num3", .ignore_merges = true, .steps = {TEKKEN_THOUSANDS_STEPS, BYTES}},
    {.name = "kimi-k2", .steps = {SPLIT(KIMI_WORDS), BYTES}},
    {.name = "exaone-moe", .steps = {SPLIT(EXAONE_WORDS), BYTES}},
    {.name = "minicpm5",
     .ignore_merges = true,
     .steps = {SPLIT(THREE_DIGITS), SPLIT(WORDS("\\p{N}+")), BYTES}},
    {.name = "deepseek-v3",
     .steps = {SPLIT(THREE_DIGITS), SPLIT(KANJI_AND_KANA), SPLIT(DEEPSEEK_WORDS), BYTES}},
    {.name = "deepseek-coder",
     .steps = {SPLIT("[\\r\\n]"), SPLIT("\\s?\\p{L}+"), SPLIT("\\s?\\p{P}+"),
               SPLIT(DEEPSEEK_SCRIPTS), SPLIT(DIGIT_PATTERN), BYTES}},
    {.name = "deepseek-llm",
     .steps = {SPLIT("[\\r\\n]"), SPLIT(deepseek_letters), SPLIT(DEEPSEEK_PUNCTUATION),
               SPLIT("\\s+$"), SPLIT(DEEPSEEK_SCRIPTS), SPLIT(DIGIT_PATTERN), BYTES}},
    {.name = "falcon",
     .steps = {SPLIT_AS(SPLIT_CONTIGUOUS, PUNCTUATION_PATTERN), SPLIT(GPT2_PATTERN), BYTES,
               SPLIT_AS(SPLIT_CONTIGUOUS, DIGIT_PATTERN), SPLIT("[0-9][0-9][0-9]")}},
};

const char *published_pattern(const char *name) {
    const struct published_pretokenizer *row = table;
    while (strcmp(row->name, name) != 0)
        row++;
    return row->steps[0].pattern;
}

/* Other spellings of parts of those patterns, which cut every text at the same places. */
static const struct synonym {
    const char *other, *usual;
} synonyms[] = {
    {.other = "'(?i:[sdmt]|ll|ve|re)", .usual = FOLDED_CONTRACTION},
    {.other = "|" LEAD "+\\p{L}+", .usual = "|" LEAD "\\p{L}+"},
    {.other = "|" SIGNS "+[\\r\\n]*", .usual = "|" SIGNS "[\\r\\n]*"},
    {.other = "|\\s*[\\r\\n]+", .usual = "|\\s*[\\r\\n]"},
    {.other = "|\\s*[\r\n]+", .usual = "|\\s*[\\r\\n]"},
    {.other = "|\\s+(?!\\S)|\\s+", .usual = "|\\s+(?!\\S)|\\s"},
    {.other = "\u3040-\u309f\u30a0-\u30ff]", .usual = "\u3040-\u30ff]"},
};

/* These four leave in `cause` why a pattern could not be read. */

/* A spelling that equal patterns share. */
static bool respell(const char *pattern, struct buffer *out, quern_error *cause) {
    struct buffer usual = {0};
    bool ok = buffer_append(&usual, "", 0, cause);
    while (ok && *pattern) {
        const struct synonym *row = synonyms, *end = synonyms + COUNT_OF(synonyms);
        while (row < end && !starts_with(pattern, row->other))
            row++;
        ok = row < end ? buffer_append_string(&usual, row->usual, cause)
                       : buffer_append(&usual, pattern, 1, cause);
        pattern += row < end ? strlen(row->other) : 1;
    }
    ok = ok && pattern_translate(usual.data, out, cause);
    buffer_free(&usual);
    return ok;
}

static bool same_pattern(const char *a, const char *b, quern_error *cause) {
    struct buffer left = {0}, right = {0};
    bool same =
        respell(a, &left, cause) && respell(b, &right, cause) && strcmp(left.data, right.data) == 0;
    buffer_free(&left);
    buffer_free(&right);
    return same;
}

static bool same_step(const struct text_step *step, const struct text_step *known,
                      bool is_only_split, quern_error *cause) {
    if (step->kind != STEP_SPLIT || known->kind != STEP_SPLIT)
        return step->kind == known->kind;
    /* A row's only pattern leaves no gaps, so to remove the gaps is to isolate the matches. */
    bool same_cuts = step->invert ? is_only_split && step->behavior == SPLIT_REMOVED
                                  : step->behavior == known->behavior;
    return same_cuts && !step->literal && same_pattern(step->pattern, known->pattern, cause);
}

static bool splits_alike(const struct tokenizer_spec *spec,
                         const struct published_pretokenizer *row, quern_error *cause) {
    size_t count = spec->count - spec->normalizer_count;
    for (size_t i = 0; i < count; i++)
        if (!same_step(&spec->steps[spec->normalizer_count + i], &row->steps[i], count == 2, cause))
            return false;
    return row->steps[count].kind == STEP_END;
}

bool pretokenizer_name(const struct tokenizer_spec *spec, const char **name, quern_error *error) {
    int best = -1;
    for (const struct published_pretokenizer *row = table; row < table + COUNT_OF(table); row++) {
        int fit = 2 * (row->ignore_merges == spec->ignore_merges) +
                  (row->nfc == spec_has(spec, STEP_NORMAL_FORM));
        quern_error cause = {0};
        if (fit > best && splits_alike(spec, row, &cause)) {
            best = fit;
            *name = row->name;
        }
        if (!may_pass_over(&cause, error))
            return false;
    }
    return true;
}
