/* The special tokens around one text and around a pair, as a post-processor places them. */
#ifndef QUERN_TOKENIZER_POST_PROCESSOR_H
#define QUERN_TOKENIZER_POST_PROCESSOR_H

#include "base/json.h"
#include "quern.h"

enum { MAX_TEMPLATE_ITEMS = 16, FIRST_TEXT = -2, SECOND_TEXT = -3 };

struct token_template {
    quern_token items[MAX_TEMPLATE_ITEMS]; /* tokens, and the places of the texts */
    size_t count;
    size_t second_type; /* the first item of token type 1, or `count` */
};

/* Both are empty if the post-processor adds no tokens. */
struct post_processor {
    struct token_template single, pair;
};

/* `root` is a tokenizer.json. A single text has at most two tokens before it, and one after. */
bool post_processor_from_json(json_object *root, size_t token_count,
                              struct post_processor *templates, quern_error *error);

/* BOS first EOS SEP second EOS, less those that are QUERN_NO_TOKEN. */
struct token_template pair_template(quern_token bos, quern_token eos, quern_token separator,
                                    bool has_types);

#endif
