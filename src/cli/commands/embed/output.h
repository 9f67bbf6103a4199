/* Embeddings and scores, in llama-embedding's formats. */
#ifndef QUERN_CLI_COMMANDS_EMBED_OUTPUT_H
#define QUERN_CLI_COMMANDS_EMBED_OUTPUT_H

#include "cli/commands/embed/input.h"

enum embedding_format { FORMAT_TEXT, FORMAT_ARRAY, FORMAT_JSON, FORMAT_JSON_PLUS, FORMAT_RAW };

struct embedding_output {
    enum embedding_format format;
    enum quern_pooling pooling;
    int32_t normalize;
    size_t width;
    const struct embedding_input *input;

    size_t printed;
    float *directions; /* every row so far, of length 1, if their cosines are to follow */
    size_t capacity;
};

/* Normalises the next rows, and prints them. */
bool embedding_output_add(struct embedding_output *output, float *rows, size_t count,
                          quern_error *error);
void embedding_output_finish(const struct embedding_output *output);

#endif
