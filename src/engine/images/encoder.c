#include "engine/images/encoder.h"

#include "base/memory.h"
#include "model/vision/identity.h"

/* Of rows that nobody uses. The prefix cache serves most repeats, so these need not be many. */
#define MAX_KEPT_BYTES ((uint64_t)256 << 20)

struct crop_encoding {
    struct crop_encoding *next;
    uint8_t digest[MEDIA_DIGEST_BYTES];
    quern_image *image; /* kept, with the crop, until the rows are complete; then NULL */
    const struct crop *crop;
    struct tower_pass *pass;
    float *rows;
    uint64_t row_bytes, pass_bytes;
    size_t users;
    bool is_private;
};

static const struct vision *vision_of(const struct image_encoder *encoder) {
    return encoder->model->vision;
}

static struct tower_options options_of(const struct image_encoder *encoder, struct pool *pool) {
    return (struct tower_options){
        .isa = encoder->model->info.isa, .pool = pool, .exact = encoder->is_exact};
}

static bool holds_tower(const struct image_encoder *encoder) {
    return encoder->is_loading || encoder->tower;
}

/* Loading */

static void load_tower(struct image_encoder *encoder, struct pool *pool) {
    const struct vision *vision = vision_of(encoder);
    const struct tower_options options = options_of(encoder, pool);
    encoder->tower =
        tower_load(vision->projector, &vision->config, &options, &encoder->load_failure);
    if (!vision_is_unchanged(vision, &encoder->load_failure)) {
        tower_free(encoder->tower);
        encoder->tower = NULL;
    }
}

static void *loader_main(void *argument) {
    struct image_encoder *encoder = argument;
    if ((encoder->own_pool = pool_new(encoder->model->info.threads, &encoder->load_failure)))
        load_tower(encoder, encoder->own_pool);
    atomic_store(&encoder->loader_has_ended, true);
    return NULL;
}

static void join_loader(struct image_encoder *encoder) {
    if (!encoder->is_loading)
        return;
    os_thread_join(encoder->loader);
    encoder->is_loading = false;
    if (encoder->own_pool)
        pool_delegate(encoder->own_pool, encoder->model->pool);
}

static void free_tower(struct image_encoder *encoder) {
    join_loader(encoder);
    tower_free(encoder->tower);
    pool_free(encoder->own_pool);
    encoder->tower = NULL;
    encoder->own_pool = NULL;
}

static bool is_still_loading(const struct image_encoder *encoder) {
    return encoder->is_loading && !atomic_load(&encoder->loader_has_ended);
}

static bool seek_tower(struct image_encoder *encoder, bool may_wait, quern_error *error) {
    if (!holds_tower(encoder) && !may_wait) {
        atomic_store(&encoder->loader_has_ended, false);
        int status = os_thread_start(&encoder->loader, loader_main, encoder);
        encoder->is_loading = status == 0;
        return status == 0 || FAIL(error, "cannot start a thread: %s", strerror(status));
    }
    if (!holds_tower(encoder))
        load_tower(encoder, encoder->model->pool);
    if (!may_wait && is_still_loading(encoder))
        return true;
    join_loader(encoder);
    if (encoder->tower)
        return true;
    free_tower(encoder);
    error_copy(error, &encoder->load_failure);
    return FAIL_IN(error, "cannot load the vision tower");
}

/* Memory */

static uint64_t held_by(const struct crop_encoding *encoding) {
    return (encoding->rows ? encoding->row_bytes : 0) + (encoding->pass ? encoding->pass_bytes : 0);
}

static struct crop_encoding sized_for(const struct image_encoder *encoder,
                                      const struct media_span *span) {
    const struct vision_config *config = &vision_of(encoder)->config;
    const struct tower_options options = options_of(encoder, encoder->model->pool);
    return (struct crop_encoding){.row_bytes = (uint64_t)span->count * vision_row_width(config) *
                                               sizeof(float),
                                  .pass_bytes = tower_pass_bytes(config, span->crop, &options)};
}

uint64_t encoder_span_bytes(const struct image_encoder *encoder, const struct media_span *span) {
    const struct crop_encoding sizes = sized_for(encoder, span);
    return sizes.row_bytes + sizes.pass_bytes;
}

uint64_t encoder_tower_bytes(const struct image_encoder *encoder) {
    return vision_of(encoder)->tower_bytes;
}

uint64_t encoder_bytes(const struct image_encoder *encoder) {
    uint64_t bytes = holds_tower(encoder) ? encoder_tower_bytes(encoder) : 0;
    for (const struct crop_encoding *own = encoder->encodings; own; own = own->next)
        bytes += held_by(own);
    return bytes;
}

uint64_t encoding_growth(const struct image_encoder *encoder,
                         const struct crop_encoding *encoding) {
    return (holds_tower(encoder) ? 0 : encoder_tower_bytes(encoder)) + encoding->row_bytes +
           encoding->pass_bytes - held_by(encoding);
}

static void detach(struct image_encoder *encoder, const struct crop_encoding *encoding) {
    struct crop_encoding **link = &encoder->encodings;
    while (*link != encoding)
        link = &(*link)->next;
    *link = encoding->next;
}

static void move_to_front(struct image_encoder *encoder, struct crop_encoding *encoding) {
    detach(encoder, encoding);
    encoding->next = encoder->encodings;
    encoder->encodings = encoding;
}

static void end_pass(struct crop_encoding *encoding) {
    tower_pass_free(encoding->pass);
    encoding->pass = NULL;
}

static void discard(struct image_encoder *encoder, struct crop_encoding *encoding) {
    detach(encoder, encoding);
    end_pass(encoding);
    quern_image_free(encoding->image);
    pages_free(encoding->rows, (size_t)encoding->row_bytes);
    free(encoding);
}

static struct crop_encoding *oldest_unused(const struct image_encoder *encoder,
                                           uint64_t *kept_bytes) {
    struct crop_encoding *oldest = NULL;
    *kept_bytes = 0;
    for (struct crop_encoding *own = encoder->encodings; own; own = own->next) {
        oldest = own->users ? oldest : own;
        *kept_bytes += own->users ? 0 : own->row_bytes;
    }
    return oldest;
}

bool encoder_can_evict(const struct image_encoder *encoder, bool tower_too) {
    uint64_t kept;
    return oldest_unused(encoder, &kept) ||
           (tower_too && !encoder->encodings && holds_tower(encoder) && !is_still_loading(encoder));
}

void encoder_evict(struct image_encoder *encoder) {
    uint64_t kept;
    struct crop_encoding *oldest = oldest_unused(encoder, &kept);
    if (oldest)
        discard(encoder, oldest);
    else
        free_tower(encoder);
}

void encoder_clear(struct image_encoder *encoder) {
    while (encoder->encodings)
        discard(encoder, encoder->encodings);
    free_tower(encoder);
}

bool encoder_identify(struct image_encoder *encoder, quern_error *error) {
    return encoder->identity || vision_identify(encoder->model, &encoder->identity, error);
}

/* Encodings */

struct crop_encoding *encoding_take(struct image_encoder *encoder, const struct media_span *span,
                                    enum quern_caching caching, quern_error *error) {
    struct crop_encoding *own = caching == QUERN_CACHE_SHARED ? encoder->encodings : NULL;
    while (own && (own->is_private || memcmp(own->digest, span->digest, sizeof own->digest) != 0))
        own = own->next;
    if (!own) {
        if (!(own = mem_alloc(1, sizeof *own, error)))
            return NULL;
        *own = sized_for(encoder, span);
        memcpy(own->digest, span->digest, sizeof own->digest);
        own->image = image_keep(span->image);
        own->crop = span->crop;
        own->is_private = caching == QUERN_CACHE_PRIVATE;
        own->next = encoder->encodings;
        encoder->encodings = own;
    }
    own->users++;
    return own;
}

void encoding_release(struct image_encoder *encoder, struct crop_encoding *encoding) {
    if (!encoding || --encoding->users)
        return;
    if (encoding->is_private || !encoding_rows(encoding))
        discard(encoder, encoding);
    else
        move_to_front(encoder, encoding);
    uint64_t kept;
    for (struct crop_encoding *oldest;
         (oldest = oldest_unused(encoder, &kept)) && kept > MAX_KEPT_BYTES;)
        discard(encoder, oldest);
}

const float *encoding_rows(const struct crop_encoding *encoding) {
    return encoding->image ? NULL : encoding->rows;
}

uint64_t encoding_work_left(const struct crop_encoding *encoding) {
    return encoding->pass ? tower_pass_left(encoding->pass) : 0;
}

static bool begin_pass(struct image_encoder *encoder, struct crop_encoding *encoding,
                       quern_error *error) {
    if (!encoding->rows)
        encoding->rows = pages_alloc((size_t)encoding->row_bytes, error);
    return encoding->rows &&
           (encoding->pass = tower_pass_new(encoder->tower, encoding->crop, encoding->rows, error));
}

bool encoding_advance(struct image_encoder *encoder, struct crop_encoding *encoding, uint64_t work,
                      bool may_wait, quern_error *error) {
    if (encoding_rows(encoding))
        return true;
    if (!seek_tower(encoder, may_wait, error))
        return false;
    if (encoder->is_loading)
        return true;
    if ((!encoding->pass && !begin_pass(encoder, encoding, error)) ||
        !tower_pass_advance(encoding->pass, work, error)) {
        end_pass(encoding);
        return false;
    }
    if (!tower_pass_left(encoding->pass)) {
        end_pass(encoding);
        quern_image_free(encoding->image);
        encoding->image = NULL;
    }
    return true;
}
