/* What the files of a pass share. A pass goes through its stages in turn, and through each in
 * pieces of whole tokens. Patches are numbered token by token, and tokens window by window, so a
 * token's patches and a window's are consecutive rows. */
#ifndef QUERN_MODEL_VISION_TOWER_PIECE_H
#define QUERN_MODEL_VISION_TOWER_PIECE_H

#include "backend/handles.h"
#include "model/vision/tower/families.h"
#include "model/vision/tower/tower.h"
#include "model/vision/tower/weights.h"

/* A longer piece leaves the processor's cache, and a shorter one reads the weights more often. */
#define MAX_PIECE_PATCHES ((size_t)528)

/* Nothing stays in these from one piece to the next. The last two are for piece_multiply alone. */
enum workspace { FIRST_SPACE, SECOND_SPACE, CLIPPED_INPUT, CLIPPED_OUTPUT, WORKSPACES };

struct tower {
    const struct vision_config *config;
    const struct tower_family *family;
    struct tower_options options;
    struct backend *backend;
    struct tower_weights *weights;
    float *workspaces[WORKSPACES];
    float levels[3][256];                 /* what each byte of each colour becomes */
    float frequencies[MAX_HEAD_SIZE / 2]; /* of RoPE's pairs */
};

struct token_place {
    uint32_t row, column;
    uint32_t window_begin, window_end; /* in tokens */
};

struct tower_pass {
    struct tower *tower;
    const struct crop *crop;
    float *result;
    size_t rows, columns; /* of tokens */
    struct token_place *places;
    struct rows *hidden, *rope_cos_sin; /* for each patch */
    struct kv_cache *cache;             /* of the layer in hand */
    uint32_t *pages;
    struct segment *segments;

    size_t stage, next_token;
    uint64_t left;
};

struct piece {
    const struct tower *tower;
    const struct tower_pass *pass;
    size_t first_token, tokens, patches;
    struct rows hidden, rope_cos_sin; /* its own patches' */
};

static inline size_t patches_in_token(const struct vision_config *config) {
    return config->token_side * config->token_side;
}

static inline size_t max_piece_tokens(const struct vision_config *config) {
    return MAX_PIECE_PATCHES / patches_in_token(config);
}

static inline size_t patch_values(const struct vision_config *config) {
    return 3 * config->patch_side * config->patch_side;
}

/* The CPU back end's rows are in the host's memory. */
static inline float *floats_at(const struct rows *rows, size_t row) {
    return rows->data + row * rows->stride;
}

/* Matmuls store whole bands of 32. An odd number of cache lines spreads a column over the cache. */
static inline size_t workspace_stride(size_t width) {
    return round_up(width, 32) + 16;
}

/* As many rows as the piece has patches, or tokens. */
static inline struct rows workspace(const struct piece *piece, enum workspace which, size_t count,
                                    size_t width) {
    return (struct rows){.data = piece->tower->workspaces[which],
                         .count = count,
                         .width = width,
                         .stride = workspace_stride(width)};
}

/* operations.c. Each works on all the rows of `in`. */
void piece_normalize(const struct piece *piece, const struct rows *in, struct norm norm, bool adds,
                     struct rows *out);

struct tower_matmul {
    const struct tower_linear *linear;
    struct rows *out;
    enum activation activation;
    enum combine combine;
};

void piece_multiply(const struct piece *piece, const struct rows *in, struct norm norm,
                    const struct tower_matmul *matmuls, size_t count);

/* patches.c */
void embed_patches(struct piece *piece);

/* layer.c. All of a pass's keys must be stored before any piece goes through the layer. */
void store_patch_keys(struct piece *piece, const struct tower_layer *layer);
void run_tower_layer(struct piece *piece, const struct tower_layer *layer);

/* merger.c. Fills the result's columns from `first_column` on. False if any is not finite. */
bool merge_patches(struct piece *piece, const struct merger *merger, size_t first_column);

#endif
