/* KL divergence from a base model, whose predictions are kept in llama.cpp's file format. */
#ifndef QUERN_TOOLS_DIVERGENCE_H
#define QUERN_TOOLS_DIVERGENCE_H

#include "base/file.h"
#include "tools/perplexity.h"

/* Start from {0}, and close it even after a failure. */
struct base_writer {
    struct output_file *file;
    uint8_t *record;
};

/* Replaces no file but an earlier base file. */
bool base_writer_open(struct base_writer *writer, const char *path, const struct corpus *corpus,
                      size_t vocabulary, quern_error *error);
bool base_writer_add(struct base_writer *writer, const struct prediction *prediction,
                     quern_error *error);
bool base_writer_commit(struct base_writer *writer, quern_error *error);
void base_writer_close(struct base_writer *writer);

/* Start from {0}, and close it even after a failure. */
struct comparison {
    /* Over the positions so far. A change is in the probability of the token that came. */
    struct moments base_loss, extra_loss, divergence, change, squared_change, same_top;
    float *divergences, *changes;
    size_t clipped; /* positions at which the file holds only a lower bound on the base's loss */

    struct input_file file;
    uint64_t offset;
    uint8_t *record;
    float *base_logs, *logits, *probabilities; /* of the tokens that the base finds likely */
};

/* A base file's chunk size, or 0 if comparison_open will refuse it. */
int32_t comparison_chunk_size(const char *path);
/* Opens a base file for a model with that vocabulary, and fills `corpus` with its tokens. */
bool comparison_open(struct comparison *comparison, const char *path, size_t vocabulary,
                     struct corpus *corpus, quern_error *error);
/* Compares a prediction with the base's next one. */
bool comparison_add(struct comparison *comparison, const struct prediction *prediction,
                    quern_error *error);
/* Sorts `divergences` and `changes`, for percentile(). */
void comparison_sort(struct comparison *comparison);
void comparison_close(struct comparison *comparison);

double percentile(const float *sorted, size_t count, double fraction);

#endif
