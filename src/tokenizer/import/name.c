/* Finds the tokenizer.ggml.pre by which llama.cpp knows the rules of a tokenizer.json. */
#include "tokenizer/load/named_rules.h"
#include "tokenizer/pattern.h"

#define WORDS(digits) PLAIN_WORDS(FOLDED_CONTRACTION, digits)
#define UPPER "[\\p{Lu}\\p{Lt}\\p{Lm}\\p{Lo}\\p{M}]"
#define LOWER "[\\p{Ll}\\p{Lm}\\p{Lo}\\p{M}]"
#define DEEPSEEK_SCRIPTS "[\u4e00-\u9fa5\u0800-\u4e00\uac00-\ud7ff]+"
#define DEEPSEEK_PUNCTUATION "\\s?[!-/:-~\uff01-\uff0f\uff1a-\uff5e\u2018-\u201f\u3000-\u3002]+"

/* As the models of these names publish them. */
static const struct published_rules {
    const char *name;
    bool nfc, ignore_merges;
    struct rule items[8];
} table[] = {
    {.name = "gpt-2", .items = {SPLIT(GPT2_PATTERN), BYTES}},
    {.name = "mpt", .nfc = true, .items = {SPLIT(GPT2_PATTERN), BYTES}},
    {.name = "smollm", .items = {SPLIT(DIGIT_PATTERN), SPLIT(GPT2_PATTERN), BYTES}},
    {.name = "llama-bpe", .ignore_merges = true, .items = {SPLIT(WORDS(THREE_DIGITS)), BYTES}},
    {.name = "dbrx", .items = {SPLIT(WORDS(THREE_DIGITS)), BYTES}},
    {.name = "qwen2", .nfc = true, .items = {SPLIT(WORDS(DIGIT_PATTERN)), BYTES}},
    {.name = "stablelm2", .items = {SPLIT(WORDS(DIGIT_PATTERN)), BYTES}},
    {.name = "qwen35", .nfc = true, .items = {SPLIT(MARKED_WORDS(FOLDED_CONTRACTION)), BYTES}},
    {.name = "gpt-4o",
     .items = {SPLIT(CASED_WORDS(UPPER, LOWER, FOLDED_CONTRACTION "?", THREE_DIGITS)), BYTES}},
    {.name = "tekken",
     .ignore_merges = true,
     .items = {SPLIT(CASED_WORDS(UPPER, LOWER, "", DIGIT_PATTERN)), BYTES}},
    {.name = "deepseek-coder",
     .items = {SPLIT("[\\r\\n]"), SPLIT("\\s?\\p{L}+"), SPLIT("\\s?\\p{P}+"),
               SPLIT(DEEPSEEK_SCRIPTS), SPLIT(DIGIT_PATTERN), BYTES}},
    {.name = "deepseek-llm",
     .items = {SPLIT("[\\r\\n]"), SPLIT(deepseek_letters), SPLIT(DEEPSEEK_PUNCTUATION),
               SPLIT("\\s+$"), SPLIT(DEEPSEEK_SCRIPTS), SPLIT(DIGIT_PATTERN), BYTES}},
    {.name = "falcon",
     .items = {SPLIT_AS(SPLIT_CONTIGUOUS, PUNCTUATION_PATTERN), SPLIT(GPT2_PATTERN), BYTES,
               SPLIT_AS(SPLIT_CONTIGUOUS, DIGIT_PATTERN), SPLIT("[0-9][0-9][0-9]")}},
};

const char *rules_published_pattern(const char *name) {
    const struct published_rules *row = table;
    while (strcmp(row->name, name) != 0)
        row++;
    return row->items[0].pattern;
}

/* These three leave in `cause` why a pattern could not be read. */

static bool same_pattern(const char *a, const char *b, quern_error *cause) {
    struct buffer left = {0}, right = {0};
    bool same = pattern_translate(a, &left, cause) && pattern_translate(b, &right, cause) &&
                strcmp(left.data, right.data) == 0;
    buffer_free(&left);
    buffer_free(&right);
    return same;
}

static bool same_rule(const struct rule *rule, const struct rule *known, bool is_only_split,
                      quern_error *cause) {
    if (rule->kind != RULE_SPLIT || known->kind != RULE_SPLIT)
        return rule->kind == known->kind;
    /* A row's only pattern leaves no gaps, so to remove the gaps is to isolate the matches. */
    bool same_cuts = rule->invert ? is_only_split && rule->behavior == SPLIT_REMOVED
                                  : rule->behavior == known->behavior;
    return same_cuts && !rule->literal && same_pattern(rule->pattern, known->pattern, cause);
}

static bool splits_alike(const struct rules *rules, const struct published_rules *row,
                         quern_error *cause) {
    size_t count = rules->count - rules->normalizer_count;
    for (size_t i = 0; i < count; i++)
        if (!same_rule(&rules->items[rules->normalizer_count + i], &row->items[i], count == 2,
                       cause))
            return false;
    return row->items[count].kind == RULE_END;
}

bool rules_name(const struct rules *rules, struct slice *name, quern_error *error) {
    *name = (struct slice){0};
    int best = -1;
    for (const struct published_rules *row = table; row < table + COUNT_OF(table); row++) {
        int fit = 2 * (row->ignore_merges == rules->ignore_merges) +
                  (row->nfc == rules_have(rules, RULE_NORMAL_FORM));
        quern_error cause = {0};
        if (fit > best && splits_alike(rules, row, &cause)) {
            best = fit;
            *name = slice_of(row->name);
        }
        if (!may_pass_over(&cause, error))
            return false;
    }
    return true;
}
