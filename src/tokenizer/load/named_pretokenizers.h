/* The patterns from which the tables of named pre-tokenizers are made. */
#ifndef QUERN_TOKENIZER_LOAD_NAMED_PRETOKENIZERS_H
#define QUERN_TOKENIZER_LOAD_NAMED_PRETOKENIZERS_H

#include "tokenizer/spec.h"

#define BYTES                                                                                      \
    { .kind = STEP_BYTE_LEVEL }

#define FOLDED_CONTRACTION "(?i:'s|'t|'re|'ve|'m|'ll|'d)"
#define LEAD "[^\\r\\n\\p{L}\\p{N}]?"
#define SIGNS " ?[^\\s\\p{L}\\p{N}]+"
#define SPACES "\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"
#define THREE_DIGITS "\\p{N}{1,3}"
#define PLAIN_WORDS(contraction, digits)                                                           \
    contraction "|" LEAD "\\p{L}+|" digits "|" SIGNS "[\\r\\n]*|" SPACES
#define MARKED_WORDS(contraction)                                                                  \
    contraction "|" LEAD "[\\p{L}\\p{M}]+|\\p{N}| ?[^\\s\\p{L}\\p{M}\\p{N}]+[\\r\\n]*|" SPACES
#define CASED_WORDS(upper, lower, ending, digits)                                                  \
    LEAD upper "*" lower "+" ending "|" LEAD upper "+" lower "*" ending "|" digits "|" SIGNS       \
               "[\\r\\n/]*|" SPACES

/* The cased letters of DeepSeek's first models. */
extern const char deepseek_letters[];

#endif
