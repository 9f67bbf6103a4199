/* A loaded model. */
#ifndef QUERN_MODEL_MODEL_H
#define QUERN_MODEL_MODEL_H

#include "backend/cpu/paging/counts.h"
#include "base/pool.h"
#include "model/residual/ngram_table.h"
#include "model/weights/allowance.h"
#include "model/weights/paging_plan.h"
#include "model/weights/weights.h"

/* All that is known of a model before a weight is read. It refers to the checkpoint. */
struct blueprint {
    const struct checkpoint *checkpoint;
    struct model_config config;
    struct model_tensors tensors;
    /* What the host's weights may take. With 0, as blueprint_read leaves it, loading takes
     * paging_default_limit. */
    uint64_t host_limit;
};

struct quern_model {
    quern_model_info info;
    struct model_config config;
    quern_tokenizer *tokenizer; /* NULL in a process that has only layers */
    quern_sampler_options sampling;
    struct pool *pool;
    struct placement placement;
    struct device_weights weights[SIDES];
    struct paging_plan paging; /* of the host's weights */
    struct allowance allowance;
    struct ngram_table ngram_table;
    struct vision *vision;     /* NULL unless quern_model_open opened it */
    quern_model *mtp;          /* its next-token head, or NULL */
    const quern_model *target; /* of such a head, which borrows its thread pool */
    size_t deepstack_layers;   /* as in its vision_config */
    bool is_rescaled;          /* see RESCALED_KEY */
    quern_ranks *ranks;        /* which hold the rest of the layers, or NULL */
    char *name, *device_description;
};

/* Turns the tensors that a file has into those that a model runs: scales and rotations join their
 * matrices. */
bool checkpoint_repair(struct checkpoint *checkpoint, quern_error *error);
/* The checkpoint that `source` and the options describe, quantized if they say so. */
struct checkpoint *model_open_checkpoint(const char *source, const quern_model_options *options,
                                         quern_error *error);
struct hub_preview;
/* The same for a source that lacks weights, to learn only shapes and types. */
struct checkpoint *model_preview_checkpoint(const char *source, const quern_model_options *options,
                                            struct hub_preview *preview, quern_error *error);
/* Release it whatever the result. */
bool blueprint_read(struct blueprint *blueprint, const struct checkpoint *checkpoint,
                    const quern_model_options *options, quern_error *error);
void blueprint_release(struct blueprint *blueprint);

struct device;
typedef struct backend *device_opener(const struct device *device, struct pool *pool,
                                      quern_error *error);

/* Loads a range of layers. It all goes to the CPU if `device` is NULL, or if that does not open. */
quern_model *model_build(const struct blueprint *blueprint, const quern_model_options *options,
                         struct layer_range range, const struct device *device, device_opener *open,
                         quern_error *error);
/* The same, with the device that the options ask for. */
quern_model *model_load_range(const struct blueprint *blueprint, const quern_model_options *options,
                              struct layer_range range, quern_error *error);
quern_model *model_load(const struct checkpoint *checkpoint, const quern_model_options *options,
                        quern_error *error);
/* The same, with a blueprint's host_limit. */
quern_model *model_load_within(const struct checkpoint *checkpoint,
                               const quern_model_options *options, uint64_t host_limit,
                               quern_error *error);
/* All 0 for a resident model. Safe from any thread. */
struct paging_counts model_paging_counts(const quern_model *model);
void model_free(quern_model *model);

#endif
