/* The state shared by the files of tokenizer_new. */
#ifndef QUERN_TOKENIZER_LOAD_LOADER_H
#define QUERN_TOKENIZER_LOAD_LOADER_H

#include "tokenizer/encoder.h"

struct loader {
    quern_tokenizer *tokenizer;
    const struct metadata *meta;
    enum algorithm algorithm;  /* by tokenizer.ggml.model, which the stored JSON may overrule */
    json_object *stored_model; /* "model" in the stored JSON, if that is a tokenizer.json */
    /* general.architecture, tokenizer.ggml.model and tokenizer.ggml.pre; "" if absent. */
    const char *architecture, *model, *pretokenizer;
    const quern_reporter *reporter;
    quern_error *error;
};

/* spec.c */

/* Reads the three names, and puts llama.cpp's in place of those that Ollama's files have. */
bool load_names(struct loader *loader);
/* `chosen`, if not NULL, replaces tokenizer.ggml.pre. */
bool load_spec(struct loader *loader, const char *chosen);

/* special_tokens.c */

/* BOS, EOS and the unknown token, a pair's template, the ends of a reply, and the added tokens. */
bool load_special_tokens(const struct loader *loader);

/* markers.c */

/* Lists the tokens that end a reply and those that are suppressed, and corrects the types of
 * well-known markers. */
bool load_markers(const struct loader *loader);
/* Whether llama.cpp finds this token in text by name, though its type says that it is text. */
bool is_marker_in_text(const struct loader *loader, quern_token token);

#endif
