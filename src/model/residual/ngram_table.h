/* A table of embeddings for hashed n-grams. It has tens of gigabytes, of which a token needs a few
 * rows, so it stays in the file and is read on demand. */
#ifndef QUERN_MODEL_RESIDUAL_NGRAM_TABLE_H
#define QUERN_MODEL_RESIDUAL_NGRAM_TABLE_H

#include "base/pool.h"
#include "model/checkpoint.h"
#include "model/config.h"
#include "model/keys.h"

/* Each layer that reads the table has its own multipliers, and its own rows for each head. */
struct ngram_table {
    struct checkpoint *checkpoint; /* kept open; NULL if the model has no table */
    const struct tensor *tensor;
    const struct meta_entry *multipliers, *offsets, *sizes, *token_map;
    struct pool *pool;
};

/* Reads and checks the ple and engram keys, if there are any. */
void ngrams_configure(struct key_reader *reader, struct model_config *config);
/* Marks a layer that those keys list. Call it once the layer has its mixer. */
void use_ngrams(struct key_reader *reader, const struct model_config *config,
                struct layer_config *layer);

/* The config must have been read from this checkpoint. */
void ngram_table_open(struct ngram_table *table, const struct checkpoint *checkpoint,
                      const struct tensor *tensor, struct pool *pool);
void ngram_table_close(struct ngram_table *table);

/* Gives each of the batch's tokens the rows of all the layer's heads, one after another. */
bool ngram_table_read(const struct ngram_table *table, const struct ngram_config *config,
                      const struct layer_config *layer, const struct batch *batch, float *values,
                      quern_error *error);

#endif
