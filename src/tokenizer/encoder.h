/* The inside of a tokenizer, and the path from text to tokens:
 * added tokens, the normalizer, normalized added tokens, the pre-tokenizer, and the model. */
#ifndef QUERN_TOKENIZER_ENCODER_H
#define QUERN_TOKENIZER_ENCODER_H

#include "tokenizer/added_tokens.h"
#include "tokenizer/charsmap.h"
#include "tokenizer/models/models.h"
#include "tokenizer/pattern.h"
#include "tokenizer/post_processor.h"
#include "tokenizer/tokenizer.h"

struct quern_tokenizer {
    struct vocabulary vocabulary;
    struct word_model model;
    struct charsmap charsmap;
    json_object *stored_json; /* if the model has it; `spec` may point into it */
    struct tokenizer_spec spec;
    pcre2_code *patterns[MAX_TEXT_STEPS];
    struct added_tokens raw_tokens, normalized_tokens;
    quern_token bos, eos;
    quern_token after_bos; /* GLM-4 starts a text with two tokens; or QUERN_NO_TOKEN */
    quern_token infill_markers[INFILL_ROLES];
    bool add_bos, add_eos;
    struct token_template pair;
    struct token_list reply_ends, suppressed;
    struct token_trie *_Atomic trie; /* made for the first grammar */
    char *chat_template, *tool_template, *rerank_template;
};

/* Text in which only some bytes may be read as control tokens. */
struct marked_text {
    struct slice text;
    bool parse_control;
    const char *is_markup; /* if not NULL, control tokens count only on bytes where this is not 0 */
    struct token_list more_control; /* added tokens to treat as control tokens too */
    bool follows_token;             /* so it is not the start of a text */
};

/* Appends the tokens of `input`, with no BOS or EOS. */
bool encode_text(const quern_tokenizer *tokenizer, struct marked_text input,
                 struct token_list *tokens, quern_error *error);

/* Adds a token to the set, under its name as the normalizer rewrites it. */
bool add_normalized_token(quern_tokenizer *tokenizer, struct added_token token, struct slice name,
                          quern_error *error);

#endif
