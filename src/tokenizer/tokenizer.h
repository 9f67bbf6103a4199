/* Tokenizers. Each is built from GGUF's keys, into which Hugging Face's files are first turned. */
#ifndef QUERN_TOKENIZER_TOKENIZER_H
#define QUERN_TOKENIZER_TOKENIZER_H

#include "base/unicode.h"
#include "formats/metadata.h"
#include "quern.h"

/* Our own keys: tokenizer.json without its vocabulary, merges and decoder, and the ids besides
 * EOS that end a reply. */
#define TOKENIZER_JSON_KEY "tokenizer.quern.rules"
#define TOKENIZER_REPLY_ENDS_KEY "tokenizer.quern.eos_token_ids"

#define SEPARATOR_KEY "tokenizer.ggml.seperator_token_id" /* GGUF's spelling */
#define TYPE_COUNT_KEY "tokenizer.ggml.token_type_count"
#define SUPPRESS_TOKENS_KEY "tokenizer.ggml.suppress_tokens"

/* Sets the tokenizer.* keys from a Hugging Face folder. The vocabulary is padded to the embedding's
 * `rows` with unused tokens, and added tokens past them are left out with a warning. If `rows` is
 * 0, config.json supplies it, or nothing does. */
bool tokenizer_import(const char *folder, size_t rows, struct metadata *meta,
                      const quern_reporter *reporter, quern_error *error);
/* Whether the folder has any file that may hold a vocabulary. */
bool folder_has_tokenizer(const char *folder, bool *has, quern_error *error);

/* Whether a token of this name ends a reply in any GGUF file. */
bool is_named_end(struct slice name);

/* Keeps no pointer into `meta`. `pretokenizer`, if not NULL, replaces tokenizer.ggml.pre. */
quern_tokenizer *tokenizer_new(const struct metadata *meta, const char *pretokenizer,
                               const quern_reporter *reporter, quern_error *error);

enum infill_role {
    INFILL_PREFIX,
    INFILL_SUFFIX,
    INFILL_MIDDLE,
    INFILL_PADDING,
    INFILL_REPOSITORY,
    INFILL_FILE,
    INFILL_ROLES
};

/* A marker for filling in the middle (FIM), or QUERN_NO_TOKEN if the vocabulary lacks it. */
quern_token tokenizer_infill_marker(const quern_tokenizer *tokenizer, enum infill_role role);

/* The tokens that the model must never generate. All are in the vocabulary. The array belongs to
 * the tokenizer, and may be NULL if `count` is 0. */
const quern_token *tokenizer_suppressed(const quern_tokenizer *tokenizer, size_t *count);

#endif
