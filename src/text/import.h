/* The state shared by the two halves of tokenizer_import. */
#ifndef QUERN_TEXT_IMPORT_H
#define QUERN_TEXT_IMPORT_H

#include "text/rules.h"
#include "text/vocabulary.h"

struct importer {
    const char *folder;
    /* The folder's files. Only the first must be there. */
    json_object *tokenizer, *tokenizer_config, *special_tokens_map, *generation_config, *config;
    json_object *model, *vocab, *added_tokens; /* parts of tokenizer.json */
    struct rules rules;
    size_t token_count;
    struct metadata *meta;
    quern_error *error;
};

/* The id of an added or ordinary token, or QUERN_NO_TOKEN. `name` may be NULL. */
quern_token importer_find(const struct importer *importer, const char *name);

/* Sets the keys of the special tokens and the chat template. */
bool import_special_tokens(const struct importer *importer);
bool import_chat_template(const struct importer *importer);

#endif
