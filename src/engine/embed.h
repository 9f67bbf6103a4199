/* Embedding a list of texts, a piece at a time. The rows do not depend on the pieces. */
#ifndef QUERN_ENGINE_EMBED_H
#define QUERN_ENGINE_EMBED_H

#include "engine/context.h"

/* Start from the first five fields, once embed_admits has accepted them. */
struct embedding_run {
    const quern_text *texts; /* those that are left */
    size_t count;
    enum quern_pooling pooling;
    float *out;                   /* for the first of those */
    const quern_adapter *adapter; /* may be NULL */
    quern_sequence *partial;      /* what a decoder has read of it, or NULL */
};

/* What quern_embed would refuse. It also resolves the default pooling. */
bool embed_admits(const quern_context *context, const quern_text *texts, size_t count,
                  enum quern_pooling *pooling, quern_error *error);
size_t embedding_width(const quern_context *context, enum quern_pooling pooling);

/* The next piece has at most `max` tokens, unless it is one text that an encoder must take whole.
 * This is the most by which the context's footprint grows for it. */
uint64_t embed_growth(const quern_context *context, const struct embedding_run *run, size_t max);
/* Evaluates that piece, and returns its tokens; 0 after a failure. */
size_t embed_advance(quern_context *context, struct embedding_run *run, size_t max,
                     quern_error *error);
/* Frees the text in hand, which the run then starts again. */
void embed_pause(struct embedding_run *run);

#endif
