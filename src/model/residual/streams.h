/* Several residual streams, which lie side by side in STREAMS. Each sublayer reads a mix of them
 * into HIDDEN, and writes its result back to all. */
#ifndef QUERN_MODEL_RESIDUAL_STREAMS_H
#define QUERN_MODEL_RESIDUAL_STREAMS_H

#include "model/keys.h"
#include "model/layer.h"

/* The reader or writer in hand. */
enum stream_user { FOR_MIXER, FOR_FFN, FOR_OUTPUT };

/* Reads the hyper_connection keys. With a low rank, the streams are gated, and otherwise joined by
 * manifold-constrained hyper-connections (mHC). */
void streams_configure(struct key_reader *reader, struct model_config *config, bool is_gated);

/* Starts each stream as a copy of HIDDEN. */
void streams_open(struct layer layer);
void streams_read(struct layer layer, enum stream_user user);
void streams_write(struct layer layer, enum buffer_id result);
/* Makes HIDDEN their mean. */
void streams_average(struct layer layer);

/* Runs `mix` with the model's sizes. */
void mix_streams(struct layer layer, struct stream_mix mix);
/* A norm of each stream by itself. */
void normalize_streams(struct layer layer, enum buffer_id in, struct norm norm, float scale,
                       enum buffer_id out);

#endif
