/* The state shared by the parts of tokenizer_new. */
#ifndef QUERN_TEXT_LOADER_H
#define QUERN_TEXT_LOADER_H

#include "text/encoder.h"

/* A value of tokenizer.ggml.model, and what it implies where other keys are absent. */
struct tokenizer_kind {
    const char *name;
    enum algorithm algorithm;
    quern_token bos, eos, unknown;
    bool byte_level, add_bos, add_eos, add_space_prefix;
};

struct loader {
    quern_tokenizer *tokenizer;
    const struct metadata *meta;
    const struct tokenizer_kind *kind;
    json_object *stored_model; /* "model" in the stored rules, if they are a tokenizer.json's */
    const char *pretokenizer;
    const quern_reporter *reporter;
    quern_error *error;
};

/* `usual` is the id if the key is absent from a file that another program wrote. */
bool load_id(const struct loader *loader, const char *key, quern_token usual, quern_token *token);

/* BOS and EOS, the frame of a pair, the ends of a reply, and the added tokens. */
bool load_special_tokens(const struct loader *loader);

#endif
