/* The texts that `quern embed` reads, as tokens. */
#ifndef QUERN_CLI_COMMANDS_EMBED_INPUT_H
#define QUERN_CLI_COMMANDS_EMBED_INPUT_H

#include "base/memory.h"
#include "tools/embedding.h"

struct embedding_rules {
    const quern_tokenizer *tokenizer;
    struct slice separator;
    struct slice pair_separator; /* empty if no text is a pair */
    size_t limit;                /* on a text's tokens */
    bool truncate, parse_special;
};

/* Start from {0}. */
struct embedding_input {
    quern_text *texts;
    struct slice *sources; /* each text, within the contents that it was read from */
    size_t count, text_capacity, source_capacity;
    size_t tokens, pairs, truncated;
};

/* Blank lines at the end are dropped. Others stay, so that results keep their lines' numbers. */
bool embedding_input_read(struct embedding_input *input, struct slice contents,
                          const struct embedding_rules *rules, quern_error *error);
void embedding_input_free(struct embedding_input *input);

#endif
