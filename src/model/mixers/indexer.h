/* A sparse indexer: a few small heads choose the entries that a layer's attention then reads. */
#ifndef QUERN_MODEL_MIXERS_INDEXER_H
#define QUERN_MODEL_MIXERS_INDEXER_H

#include "model/mixers/parts.h"

/* Fills ENTRY_LIST, if the layer has an indexer of its own. */
void run_indexer(struct layer layer);

#endif
