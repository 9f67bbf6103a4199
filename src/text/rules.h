/* What happens to text before the vocabulary sees it, as plain data. */
#ifndef QUERN_TEXT_RULES_H
#define QUERN_TEXT_RULES_H

#include "formats/json.h"
#include "text/unicode.h"

#define MAX_RULES 32

enum rule_kind {
    RULE_END,
    RULE_NORMAL_FORM, /* to the Unicode form named by `text` */
    RULE_PREPEND,     /* `text` */
    RULE_REPLACE,     /* `pattern` by `text` */
    RULE_SPLIT,       /* at `pattern` */
    RULE_SPELL_BYTES  /* in the byte-level alphabet */
};

/* What becomes of the matches of a split. */
enum split_behavior {
    SPLIT_ISOLATED,
    SPLIT_REMOVED,
    SPLIT_MERGED_WITH_PREVIOUS,
    SPLIT_MERGED_WITH_NEXT,
    SPLIT_CONTIGUOUS
};

struct rule {
    enum rule_kind kind;
    enum split_behavior behavior;
    const char *pattern, *text;
    bool literal;    /* the pattern is a plain string */
    bool invert;     /* matches and gaps change places */
    bool if_missing; /* prepend only to a piece that does not start with the text */
    bool if_first;   /* prepend only at the start of the whole text */
};

struct rules {
    struct rule items[MAX_RULES];
    size_t count;
    size_t normalizer_count; /* the first rules, which never split */
    bool ignore_merges;      /* a word that is a token is taken whole */
    bool byte_fallback;      /* an unknown character becomes tokens such as <0x0A> */
    bool fuse_unknown;       /* a run of unknown characters is one unknown token */
};

/* Reads the normalizer, pre_tokenizer and model of a tokenizer.json, which must outlive them. */
bool rules_from_json(json_object *root, struct rules *rules, quern_error *error);
bool rules_have(const struct rules *rules, enum rule_kind kind);
/* Whether `key` is true, or `fallback` if it is not a boolean. */
bool json_flag(json_object *object, const char *key, bool fallback);

/* The rules that a GGUF file implies: by tokenizer.ggml.pre, or by being SentencePiece. */
bool rules_from_name(const char *name, struct rules *rules, quern_error *error);
void rules_for_sentencepiece(bool add_space_prefix, struct rules *rules);
/* The tokenizer.ggml.pre that splits as these rules do; empty if there is none. */
struct slice rules_name(const struct rules *rules);

/* The patterns behind the ByteLevel, Digits and Punctuation rules. */
#define GPT2_PATTERN                                                                               \
    "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+| ?[^\\s\\p{L}\\p{N}]+|\\s+(?!\\S)|\\s+"
#define DIGIT_PATTERN "\\p{N}"
#define PUNCTUATION_PATTERN "[\\p{P}$+<=>^`|~]"

#endif
