/* The state shared by the files of tokenizer_import. */
#ifndef QUERN_TOKENIZER_IMPORT_IMPORT_H
#define QUERN_TOKENIZER_IMPORT_IMPORT_H

#include "tokenizer/spec.h"
#include "tokenizer/vocabulary.h"

/* In the order in which transformers adds them. */
enum token_role {
    SPECIAL_BOS,
    SPECIAL_EOS,
    SPECIAL_UNK,
    SPECIAL_SEP,
    SPECIAL_PAD,
    SPECIAL_CLS,
    SPECIAL_MASK,
    SPECIAL_COUNT
};

/* The normalizer and pre-tokenizer that a class builds from tokenizer_config.json. */
enum pipeline {
    PIPELINE_AS_FILES,
    PIPELINE_LLAMA,
    PIPELINE_GEMMA,
    PIPELINE_BYTE_LEVEL,
    PIPELINE_BERT,
    PIPELINE_XLM_R
};

struct tokenizer_class {
    const char *names, *model_types; /* with a space after each; either may be NULL */
    const char *pretokenizer;        /* names a byte-level pattern other than GPT-2's */
    const char *processor;           /* the type of the post-processor, if the class sets one */
    const char *tokens[SPECIAL_COUNT];
    /* The special tokens that follow the vocabulary if there is no tokenizer.json, with a space
     * after each. "+N" skips N ids, and "A#B*N" is N tokens that are numbered from 0. */
    const char *reserved;
    const char *prefix[2]; /* tokens that start each text, in place of BOS */
    enum pipeline pipeline;
    bool overrules_name; /* its model types get it whatever tokenizer_class says */
    bool add_bos, add_eos, nfc;
    bool fairseq_ids; /* its ids are not those of its SentencePiece model */
};

struct imported_token {
    struct slice name;
    float score;
    enum token_type type; /* 0 where there is no token yet */
    bool is_added;
};

struct importer {
    const char *folder;
    const char *source; /* the file that holds the vocabulary */
    size_t rows;        /* of the model's embedding, or 0 */
    /* The folder's files. One that is absent is an empty object. */
    json_object *tokenizer, *tokenizer_config, *generation_config, *config;
    json_object *model; /* part of tokenizer.json; NULL for a SentencePiece model */
    const struct tokenizer_class *class;
    struct buffer file;      /* an older tokenizer's, which names may point into */
    struct buffer spellings; /* of a vocabulary of ranks, end to end; empty for any other */
    char tiktoken_name[256]; /* of the folder's file, or "" */
    struct tokenizer_spec spec;
    struct imported_token *tokens;
    size_t token_count, token_capacity;
    struct metadata *meta;
    const quern_reporter *reporter;
    quern_error *error;
};

/* files.c */

bool importer_has(const struct importer *importer, const char *name);
bool importer_read_json(const struct importer *importer, const char *name, json_object **root);
/* Fills importer->file, and makes that file the source. */
bool importer_read_source(struct importer *importer, const char *name);
/* Sets importer->tiktoken_name, if there is a tiktoken.model or a *.tiktoken. */
bool importer_find_tiktoken(struct importer *importer);

/* class.c */

/* What the folder says that its class is, or NULL. */
const char *importer_class_name(const struct importer *importer);
/* The class that AutoTokenizer would choose. An unknown one leaves everything to the files. */
const struct tokenizer_class *importer_find_class(const struct importer *importer);
/* Whether the class's steps replace those in importer->spec. */
bool importer_class_fits(const struct importer *importer);
/* These rewrite importer->tokenizer. The first two leave importer->spec to be read again. */
bool importer_use_class_steps(const struct importer *importer);
bool importer_use_pattern(const struct importer *importer, const char *pattern);
bool importer_use_class_processor(const struct importer *importer);
/* Where Llama's class puts a space before text: "first", "always" or "never". */
const char *importer_prepend_scheme(const struct importer *importer);

/* spec_keys.c */

bool import_spec_keys(const struct importer *importer);
bool importer_set_kind(const struct importer *importer, const char *kind, const char *pretokenizer);
bool importer_set_spacing(const struct importer *importer, bool add_prefix, bool trim);

/* tokens.c */

/* -1 if the value is no integer. */
int64_t importer_id_of(json_object *number);
/* Grows the table to hold an id. `name` is for the message. */
bool importer_make_room(struct importer *importer, int64_t id, struct slice name);
bool importer_place(struct importer *importer, int64_t id, struct imported_token token);
/* The id of an added or ordinary token, or QUERN_NO_TOKEN. `name` may be NULL. */
quern_token importer_find(const struct importer *importer, const char *name);
quern_token importer_find_slice(const struct importer *importer, struct slice wanted);
bool import_ordinary_tokens(struct importer *importer);
/* Pads the table to at least `count` entries. */
bool importer_grow_table(struct importer *importer, size_t count);
bool store_tokens(const struct importer *importer);
/* Sets a key to strings that have their sizes, and lie end to end in `bytes`. */
bool importer_set_strings(const struct importer *importer, const char *key, const char *bytes,
                          struct meta_string *strings, size_t count);

/* merges.c: also scores the tokens, so that SentencePiece's BPE merges in that order. */
bool import_merges(struct importer *importer);

/* vocab_files.c: makes what tokenizer.json would hold from vocab.txt or vocab.json. */
bool import_vocab_files(struct importer *importer);
/* Fails, saying that the class needs a tokenizer.json. */
bool importer_refuse_class(const struct importer *importer);

/* sentencepiece.c: places the tokens of importer->file, and sets the keys of its spec. */
bool import_sentencepiece(struct importer *importer);

/* ranks.c */

/* Appends a token to the table. */
bool importer_add_rank(struct importer *importer, struct slice base64);
/* Makes the rest of what tokenizer.json would hold. */
bool importer_finish_ranks(struct importer *importer, const char *pattern);
/* Comes after store_tokens. */
bool import_merges_of_ranks(const struct importer *importer);

/* tiktoken.c and tekken.c: each places the tokens, and chooses the class. */

bool is_tiktoken_file(const struct buffer *file);
bool import_tiktoken(struct importer *importer); /* from importer->file */
bool import_tekken(struct importer *importer);
/* Replaces only the pre-tokenizer of the folder's tokenizer.json. */
bool import_tekken_pattern(struct importer *importer);

/* added_tokens.c */

/* The roles' keys in tokenizer_config.json, such as "bos_token". */
extern const char *const token_roles[SPECIAL_COUNT];

/* Merges special_tokens_map.json into the configuration, unless that has superseded it. */
bool import_special_tokens_map(const struct importer *importer);
/* The name that the configuration gives a role, or NULL. */
const char *importer_token_name(const struct importer *importer, enum token_role role);
/* Names a role that the configuration does not mention, if the vocabulary has that token. */
bool importer_name_default(const struct importer *importer, enum token_role role,
                           struct slice name);
bool import_added_tokens(struct importer *importer);

/* special_tokens.c */
bool import_special_tokens(const struct importer *importer);

/* chat_templates.c */
bool import_chat_template(const struct importer *importer);

/* Takes over `value`, which is NULL if it could not be made. A NULL key appends to a list. */
static inline bool importer_put(const struct importer *importer, json_object *parent,
                                const char *key, json_object *value) {
    return json_add(parent, key, value, importer->error);
}

#endif
