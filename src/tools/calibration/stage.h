/* Calibration takes a text through a model one stage at a time, so that only that stage's weights
 * are in memory: the embedding, then each layer, then the output matrix. */
#ifndef QUERN_TOOLS_CALIBRATION_STAGE_H
#define QUERN_TOOLS_CALIBRATION_STAGE_H

#include "engine/runner.h"
#include "tools/corpus.h"

/* What all the steps of a calibration share. */
struct calibration {
    struct checkpoint *checkpoint; /* its tensors become those to write */
    struct model_config config;
    struct corpus text, held_out; /* the first chunks of each are a fair sample of it */
    struct pool *pool;
    const quern_reporter *reporter;
};

/* A copy of the checkpoint's tensors as they are now, to be freed. */
struct tensor *calibration_snapshot(const struct calibration *calibration, quern_error *error);

enum stage_kind { STAGE_EMBEDDING, STAGE_LAYERS, STAGE_OUTPUT, NO_STAGE };

/* Layers that share a KV cache are one stage. The first stage is {0}. */
struct stage_span {
    enum stage_kind kind;
    size_t first, end; /* layers */
};

/* An encoder has no STAGE_OUTPUT. */
struct stage_span next_span(const struct model_config *config, struct stage_span span);
/* Reports that `fraction` of a stage is done. */
void report_stage(const struct calibration *calibration, const char *task, struct stage_span span,
                  double fraction);

/* The activations of some of a text's chunks, between two stages. */
struct activations {
    const struct corpus *text;
    size_t chunk_count, length; /* of the start of each chunk that is used */
    uint8_t *rows;
    size_t chunk_bytes;
};

/* Takes no more chunks or tokens than the text has. */
bool activations_new(struct activations *activations, const struct model_config *config,
                     const struct corpus *text, size_t chunk_count, size_t length,
                     quern_error *error);
bool activations_copy(struct activations *copy, const struct activations *from, quern_error *error);
/* Accepts {0}, and leaves that. */
void activations_free(struct activations *activations);

/* It must stay where it is while it is open. */
struct stage {
    const struct calibration *calibration;
    struct stage_span span;
    struct checkpoint checkpoint; /* the calibration's, with other tensors */
    struct blueprint blueprint;
    quern_model *model;
    struct runner runner;
    int32_t *ids;
    uint32_t *numbers; /* 0, 1, 2... */
    uint8_t *rows;
};

/* Reads a config and finds the tensors, as loading would. Close the stage whatever the result. */
bool stage_outline(struct stage *stage, const struct calibration *calibration,
                   const struct tensor *tensors, quern_error *error);
/* Also loads the span, from a snapshot. */
bool stage_open(struct stage *stage, const struct calibration *calibration,
                const struct tensor *tensors, struct stage_span span, quern_error *error);
/* Accepts {0}, and leaves that. */
void stage_close(struct stage *stage);
/* The index, among the checkpoint's tensors, of what one of the blueprint's uses is part of. */
size_t stage_tensor_index(const struct stage *stage, const struct model_tensor *use);

/* Runs one chunk. If it `advances`, the stage's results take the place of its inputs. */
bool stage_run(struct stage *stage, const struct activations *activations, size_t chunk,
               bool advances, quern_error *error);
bool stage_advance_all(struct stage *stage, const struct activations *activations,
                       quern_error *error);
/* In STAGE_OUTPUT, makes the logits of some of a chunk's tokens, for runner_result. */
bool stage_logits(struct stage *stage, const struct activations *activations, size_t chunk,
                  size_t first, size_t count, quern_error *error);

#endif
