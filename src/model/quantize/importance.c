#include "model/quantize/importance.h"

#include "base/memory.h"
#include "model/mtp/blocks.h"
#include "model/quantize/recipe_rules.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

/* A matrix's columns are judged by this many runs of rows. */
#define SAMPLE_RUNS 4
#define RUN_ROWS 16

static size_t importance_count(const struct tensor *tensor) {
    return tensor->shape[0] * tensor->shape[2] * tensor->shape[3];
}

static bool copy_measured(const struct imatrix_entry *entry, const struct tensor *tensor,
                          float *importance, quern_error *error) {
    /* A matrix whose groups of rows read different inputs has an entry for each group. */
    bool has_groups =
        entry->columns == importance_count(tensor) && strstr(tensor->name, "attn_output_a");
    size_t groups = has_groups ? entry->matrices : 1;
    size_t count = has_groups ? entry->columns : entry->columns * entry->matrices;
    if (count != importance_count(tensor))
        return FAIL(error,
                    "the importance matrix is for another model: it has %zu values for %s, "
                    "which needs %zu",
                    count, tensor->name, importance_count(tensor));
    memset(importance, 0, count * sizeof *importance);
    for (size_t i = 0; i < groups * count; i++)
        importance[i % count] += imatrix_importance(entry, i) / (float)groups;
    return true;
}

/* Training leaves very small weights in the few columns whose inputs are hundreds of times the
 * rest, so those get up to 223 times the importance. Ordinary columns stay about equal. */
static bool guess_from_weights(const struct tensor *tensor, float *importance, quern_error *error) {
    size_t columns = tensor->shape[0];
    float *rows = mem_alloc(RUN_ROWS, columns * sizeof(float), error), *sizes = importance;
    bool ok = rows != NULL;
    memset(sizes, 0, columns * sizeof(float));
    for (size_t run = 0; ok && run < SAMPLE_RUNS; run++) {
        ok =
            tensor_read_floats(tensor, tensor->shape[1] / SAMPLE_RUNS * run, RUN_ROWS, rows, error);
        for (size_t row = 0; row < RUN_ROWS; row++)
            for (size_t i = 0; i < columns; i++)
                sizes[i] += fabsf(rows[row * columns + i]);
    }
    free(rows);
    double mean = 0;
    for (size_t i = 0; i < columns; i++)
        mean += (double)sizes[i] / (double)columns;
    for (size_t i = 0; i < columns; i++) {
        double size = mean > 0 ? sizes[i] / mean : 1, energy = size * size + 0.03;
        importance[i] = (float)(1 + 0.2 / (energy * energy));
    }
    return ok;
}

/* The output matrix is seldom measured, but it reads nearly the same hidden state as the last
 * layer's feed-forward does, through another norm. */
struct last_layer {
    const struct imatrix_entry *input;
    const struct tensor *norm, *output_norm;
};

static bool is_vector(const struct tensor *tensor, size_t size) {
    return tensor && tensor->shape[0] == size && tensor_rows(tensor) == 1;
}

static bool find_last_layer(const struct checkpoint *checkpoint, const struct imatrix *imatrix,
                            size_t columns, struct last_layer *last) {
    char name[64];
    size_t layer = mtp_first_block(checkpoint) - 1;
    snprintf(name, sizeof name, "blk.%zu.ffn_up.weight", layer);
    last->input = imatrix_find(imatrix, name);
    snprintf(name, sizeof name, "blk.%zu.ffn_norm.weight", layer);
    last->norm = checkpoint_find(checkpoint, name);
    last->output_norm = checkpoint_find(checkpoint, "output_norm.weight");
    return last->input && is_vector(last->norm, columns) && is_vector(last->output_norm, columns);
}

static bool infer_from_last_layer(const struct last_layer *last, const struct tensor *tensor,
                                  float *importance, quern_error *error) {
    size_t columns = tensor->shape[0];
    float *norms = mem_alloc(2, columns * sizeof(float), error);
    bool ok = norms && copy_measured(last->input, tensor, importance, error) &&
              tensor_read_floats(last->norm, 0, 1, norms, error) &&
              tensor_read_floats(last->output_norm, 0, 1, norms + columns, error);
    for (size_t i = 0; ok && i < columns; i++) {
        float gain = norms[i] != 0 ? norms[columns + i] / norms[i] : 1;
        importance[i] *= gain * gain;
    }
    free(norms);
    return ok;
}

bool importance_of(struct checkpoint *checkpoint, const struct tensor *tensor,
                   const struct imatrix *imatrix, const float **importance, quern_error *error) {
    /* A tied embedding matters most as the output matrix. */
    bool is_output = recipe_is_output(checkpoint, tensor) && !strstr(tensor->name, "per_layer");
    const struct imatrix_entry *entry =
        imatrix ? imatrix_find(imatrix, is_output ? "output.weight" : tensor->name) : NULL;
    struct last_layer last = {0};
    bool infers =
        imatrix && is_output && find_last_layer(checkpoint, imatrix, tensor->shape[0], &last);
    bool guesses = !strncmp(tensor->name, "blk.", 4) && tensor->shape[1] == tensor_rows(tensor) &&
                   tensor->shape[1] >= (size_t)SAMPLE_RUNS * RUN_ROWS;
    *importance = NULL;
    if (!entry && !infers && !guesses)
        return true;
    float *values = checkpoint_alloc(checkpoint, importance_count(tensor) * sizeof(float), error);
    *importance = values;
    if (!values)
        return false;
    if (entry)
        return copy_measured(entry, tensor, values, error);
    return infers ? infer_from_last_layer(&last, tensor, values, error)
                  : guess_from_weights(tensor, values, error);
}
