/* The patterns from which the tables of named pre-tokenizers are made. */
#ifndef QUERN_TOKENIZER_SPLIT_PATTERNS_H
#define QUERN_TOKENIZER_SPLIT_PATTERNS_H

#define BYTES                                                                                      \
    { .kind = STEP_BYTE_LEVEL }

#define FOLDED_CONTRACTION "(?i:'s|'t|'re|'ve|'m|'ll|'d)"
#define LEAD "[^\\r\\n\\p{L}\\p{N}]?"
#define SIGNS " ?[^\\s\\p{L}\\p{N}]+"
#define SPACES "\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"
#define THREE_DIGITS "\\p{N}{1,3}"
#define SYMBOLS " ?[\\p{P}\\p{S}]+"
#define KANJI_AND_KANA "[\u4e00-\u9fa5\u3040-\u30ff]+"
#define UPPER "[\\p{Lu}\\p{Lt}\\p{Lm}\\p{Lo}\\p{M}]"
#define LOWER "[\\p{Ll}\\p{Lm}\\p{Lo}\\p{M}]"
#define PLAIN_WORDS(contraction, digits)                                                           \
    contraction "|" LEAD "\\p{L}+|" digits "|" SIGNS "[\\r\\n]*|" SPACES
#define MARKED_WORDS(contraction)                                                                  \
    contraction "|" LEAD "[\\p{L}\\p{M}]+|\\p{N}| ?[^\\s\\p{L}\\p{M}\\p{N}]+[\\r\\n]*|" SPACES
#define CASED_WORDS(upper, lower, ending, digits)                                                  \
    LEAD upper "*" lower "+" ending "|" LEAD upper "+" lower "*" ending "|" digits "|" SIGNS       \
               "[\\r\\n/]*|" SPACES

/* Cuts after each three digits, counted from a number's end. In one pattern that is quadratic. */
#define THOUSANDS                                                                                  \
    SPLIT_AS(SPLIT_MERGED_WITH_PREVIOUS, "\\p{N}+"),                                               \
        SPLIT_AS(SPLIT_MERGED_WITH_PREVIOUS, "(?<!\\p{N})\\p{N}{1,2}(?=(?:\\p{N}{3})++\\z)"),      \
        SPLIT_AS(SPLIT_MERGED_WITH_PREVIOUS, "\\p{N}{3}")

/* The pattern of Mistral's newer models, and steps that cut as it does in linear time. */
#define TEKKEN_THOUSANDS_PATTERN                                                                   \
    CASED_WORDS(UPPER, LOWER, "", "\\p{N}{1,3}(?=(?:\\p{N}{3})*(?!\\p{N}))|\\p{N}{1,2}")
#define TEKKEN_THOUSANDS_STEPS SPLIT(CASED_WORDS(UPPER, LOWER, "", "\\p{N}+")), THOUSANDS

/* The cased letters of DeepSeek's first models. */
extern const char deepseek_letters[];

#endif
