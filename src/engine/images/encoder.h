/* A context's vision tower, and the rows that it has made of crops. The tower is loaded for the
 * first crop, and rows are kept for prompts that show the same crop again. */
#ifndef QUERN_ENGINE_IMAGES_ENCODER_H
#define QUERN_ENGINE_IMAGES_ENCODER_H

#include "engine/content.h"
#include "os/thread.h"
#include "quern_scheduler.h"

#include <stdatomic.h>

struct crop_encoding;

/* Start from its first two fields. */
struct image_encoder {
    const quern_model *model;
    bool is_exact; /* as in struct tower_options */

    struct tower *tower;
    struct pool *own_pool; /* of a tower that was loaded in the background */
    os_thread loader;
    bool is_loading;
    atomic_bool loader_has_ended; /* until then, the tower and the next are the loader's */
    quern_error load_failure;

    struct crop_encoding *encodings; /* the most recently used first */
    uint64_t identity;               /* 0 until a saved state needs it */
};

/* Frees the tower and all rows. Release every encoding first. */
void encoder_clear(struct image_encoder *encoder);
/* Whether it has rows that nobody uses, or with `tower_too` an idle tower. */
bool encoder_can_evict(const struct image_encoder *encoder, bool tower_too);
/* Frees the oldest of those rows, or else the tower. */
void encoder_evict(struct image_encoder *encoder);
/* Sets the identity, which reads the whole projector the first time. */
bool encoder_identify(struct image_encoder *encoder, quern_error *error);

/* What it holds now; what its tower takes; and what encoding one span takes beside that. */
uint64_t encoder_bytes(const struct image_encoder *encoder);
uint64_t encoder_tower_bytes(const struct image_encoder *encoder);
uint64_t encoder_span_bytes(const struct image_encoder *encoder, const struct media_span *span);

/* The encoding of a span's crop, which may be complete, under way or new. */
struct crop_encoding *encoding_take(struct image_encoder *encoder, const struct media_span *span,
                                    enum quern_caching caching, quern_error *error);
void encoding_release(struct image_encoder *encoder, struct crop_encoding *encoding);
/* NULL until it is complete. */
const float *encoding_rows(const struct crop_encoding *encoding);
/* The multiply-adds that are left, once it has begun. */
uint64_t encoding_work_left(const struct crop_encoding *encoding);
/* How much the next encoding_advance adds to encoder_bytes. */
uint64_t encoding_growth(const struct image_encoder *encoder, const struct crop_encoding *encoding);
/* Does about `work` multiply-adds. If `may_wait` is false, the tower is loaded by another thread,
 * and calls do nothing while is_loading. */
bool encoding_advance(struct image_encoder *encoder, struct crop_encoding *encoding, uint64_t work,
                      bool may_wait, quern_error *error);

#endif
