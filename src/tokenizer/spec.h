/* A tokenizer's spec: the steps of its normalizer and pre-tokenizer, and its model's options. */
#ifndef QUERN_TOKENIZER_SPEC_H
#define QUERN_TOKENIZER_SPEC_H

#include "base/json.h"
#include "base/json_string.h"

#define MAX_TEXT_STEPS 32

enum step_kind {
    STEP_END,
    STEP_NORMAL_FORM, /* to the Unicode form named by `text` */
    STEP_LOWER_CASE,
    STEP_CHARSMAP,    /* by the tokenizer's table of replacements */
    STEP_TRIM_SPACES, /* as SentencePiece does: none at either end, and one for a run */
    STEP_PREPEND,     /* `text` */
    STEP_REPLACE,     /* `pattern` by `text` */
    STEP_SPLIT,       /* at `pattern` */
    STEP_BYTE_LEVEL   /* in the byte-level alphabet */
};

/* What becomes of the matches of a split. */
enum split_behavior {
    SPLIT_ISOLATED,
    SPLIT_REMOVED,
    SPLIT_MERGED_WITH_PREVIOUS,
    SPLIT_MERGED_WITH_NEXT,
    SPLIT_CONTIGUOUS
};

struct text_step {
    enum step_kind kind;
    enum split_behavior behavior;
    const char *pattern, *text;
    bool literal;    /* the pattern is a plain string */
    bool invert;     /* matches and gaps change places */
    bool surround;   /* a replaced match stays, with the text on both sides */
    bool by_cluster; /* the table is used as the tokenizers library uses it */
    bool if_missing; /* prepend only to a fragment that does not start with the text */
    bool if_first;   /* prepend only at the start of the whole text */
};

#define SPLIT_AS(how, source)                                                                      \
    { .kind = STEP_SPLIT, .behavior = (how), .pattern = (source) }
#define SPLIT(source) SPLIT_AS(SPLIT_ISOLATED, source)
#define REPLACE(source, replacement)                                                               \
    { .kind = STEP_REPLACE, .pattern = (source), .text = (replacement) }
#define BERT_SPLITS SPLIT_AS(SPLIT_REMOVED, SPACE_PATTERN), SPLIT(PUNCTUATION_PATTERN)
#define MARK_SPACES(mark)                                                                          \
    { .kind = STEP_REPLACE, .pattern = " ", .literal = true, .text = (mark) }

enum algorithm {
    ALGORITHM_MERGES, /* BPE by a list of merges */
    ALGORITHM_SCORES, /* BPE by SentencePiece's scores */
    ALGORITHM_WORDPIECE,
    ALGORITHM_UNIGRAM
};

/* Whether a text starts with BOS, where tokenizer.ggml.pre has a say in it. */
enum bos_use { BOS_IF_ASKED, BOS_BY_DEFAULT, BOS_ALWAYS };

struct tokenizer_spec {
    enum algorithm algorithm;
    enum bos_use bos;
    struct text_step steps[MAX_TEXT_STEPS];
    size_t count;
    size_t normalizer_count;    /* the first steps, which never split */
    bool ignore_merges;         /* a word that is a token is taken whole */
    bool byte_fallback;         /* an unknown character becomes tokens such as <0x0A> */
    bool fuse_unknown;          /* a run of unknown characters is one unknown token */
    bool drop_unknown;          /* as llama.cpp's BPE does, after the merges */
    bool whole_line_ends;       /* as ignore_merges, but only for a run of line ends */
    const char *continuation;   /* WordPiece's prefix in tokenizer.json */
    size_t longest_word;        /* WordPiece's, in characters */
    json_object *charsmap_node; /* the Precompiled normalizer */
};

/* Reads the normalizer, pre_tokenizer and model of a tokenizer.json, which must outlast it. */
bool spec_from_json(json_object *root, struct tokenizer_spec *spec, quern_error *error);
bool spec_has(const struct tokenizer_spec *spec, enum step_kind kind);
/* Whether `key` is true, or `fallback` if it is not a boolean. */
bool json_flag(json_object *object, const char *key, bool fallback);

struct bert_normalizer {
    bool clean, space_ideographs, strip_accents, lower_case;
};

bool spec_add(struct tokenizer_spec *spec, struct text_step step, quern_error *error);
bool spec_add_bert_normalizer(struct tokenizer_spec *spec, struct bert_normalizer settings,
                              quern_error *error);

/* The spec of the BPE that a tokenizer.ggml.pre stands for. */
bool spec_from_pretokenizer(const char *name, struct tokenizer_spec *spec, quern_error *error);
/* The tokenizer.ggml.pre that splits as this spec does. Leaves *name alone if none does. */
bool pretokenizer_name(const struct tokenizer_spec *spec, const char **name, quern_error *error);
/* The first pattern that the models of a name publish. The name must be one that we write. */
const char *published_pattern(const char *name);
/* `names` has a space after each, or is NULL. */
bool list_has_name(const char *names, struct slice name);

/* llama.cpp's keys for the specs of the other tokenizers. */
#define SPACE_PREFIX_KEY "tokenizer.ggml.add_space_prefix"
#define TRIM_SPACES_KEY "tokenizer.ggml.remove_extra_whitespaces"
#define PREPEND_SCHEME_KEY "tokenizer.ggml.metaspace.prepend_scheme"
#define NFC_KEY "tokenizer.ggml.normalizer.nfc"
#define LOWER_CASE_KEY "tokenizer.ggml.normalizer.lowercase"
#define STRIP_ACCENTS_KEY "tokenizer.ggml.normalizer.strip_accents"

#define USUAL_LONGEST_WORD 100

/* The patterns behind the steps that tokenizer.json only names. */
#define SPACE_PATTERN "\\s+"
#define ACCENT_PATTERN "\\p{Mn}+"
#define MARK_PATTERN "\\p{M}+"
#define GPT2_PATTERN                                                                               \
    "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+| ?[^\\s\\p{L}\\p{N}]+|\\s+(?!\\S)|\\s+"
#define DIGIT_PATTERN "\\p{N}"
#define PUNCTUATION_PATTERN "[\\p{P}$+<=>^`|~]"

#endif
