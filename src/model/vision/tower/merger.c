/* Makes the text model's rows from the tower's patches. */
#include "model/vision/tower/piece.h"

#include <math.h>

struct merge_job {
    const struct piece *piece;
    const struct merger *merger;
    struct rows patches, tokens;
    size_t first_column;
    atomic_bool is_damaged;
};

static void take_mean(const struct merge_job *job, size_t first_patch, size_t count, float *out) {
    size_t width = job->patches.width;
    memset(out, 0, width * sizeof *out);
    for (size_t patch = first_patch; patch < first_patch + count; patch++) {
        const float *in = floats_at(&job->patches, patch);
        for (size_t i = 0; i < width; i++)
            out[i] += in[i];
    }
    float gain = job->piece->tower->family->has_gemma_layers ? sqrtf((float)width) : 1;
    for (size_t i = 0; i < width; i++)
        out[i] *= gain / (float)count;
    for (size_t i = 0; job->merger->centres && i < width; i++)
        out[i] = (out[i] - job->merger->centres[i]) * job->merger->scales[i];
}

static void gather_token(void *argument, size_t token, int thread) {
    (void)thread;
    const struct merge_job *job = argument;
    enum patch_merging merging = job->piece->tower->family->merging;
    size_t count = patches_in_token(job->piece->tower->config), width = job->patches.width;
    float *out = floats_at(&job->tokens, token);
    if (merging == MERGING_MEAN) {
        take_mean(job, token * count, count, out);
        return;
    }
    for (size_t patch = 0; patch < count; patch++) {
        const float *in = floats_at(&job->patches, token * count + patch);
        if (merging == MERGING_CONCATENATED)
            memcpy(out + patch * width, in, width * sizeof *in);
        else
            for (size_t i = 0; i < width; i++)
                out[i * count + patch] = in[i];
    }
}

static void deliver_token(void *argument, size_t token, int thread) {
    (void)thread;
    struct merge_job *job = argument;
    const struct tower_pass *pass = job->piece->pass;
    const struct token_place *place = &pass->places[job->piece->first_token + token];
    const float *row_break = pass->tower->weights->row_break;
    size_t index = place->row * (pass->columns + (row_break != NULL)) + place->column;
    size_t size = job->tokens.width, step = vision_row_width(pass->tower->config);
    float *out = pass->result + index * step + job->first_column;
    memcpy(out, floats_at(&job->tokens, token), size * sizeof *out);
    if (row_break && place->column + 1 == pass->columns && index + 1 < pass->crop->count) {
        memcpy(out + size, row_break, size * sizeof *out);
        size *= 2;
    }
    if (!isfinite(largest_magnitude(out, size)))
        job->is_damaged = true;
}

/* From one of the two workspaces to the other. */
static struct rows transform(const struct piece *piece, struct rows in,
                             const struct tower_linear *linear, enum activation activation) {
    if (!linear->matrix)
        return in;
    bool is_in_first = in.data == piece->tower->workspaces[FIRST_SPACE];
    struct rows out =
        workspace(piece, is_in_first ? SECOND_SPACE : FIRST_SPACE, in.count, linear->matrix->rows);
    piece_multiply(piece, &in, (struct norm){0},
                   &(struct tower_matmul){.linear = linear, .out = &out, .activation = activation},
                   1);
    return out;
}

bool merge_patches(struct piece *piece, const struct merger *merger, size_t first_column) {
    const struct tower *tower = piece->tower;
    size_t width = tower->config->width;
    size_t parts = tower->family->merging == MERGING_MEAN ? 1 : patches_in_token(tower->config);
    struct merge_job job = {.piece = piece,
                            .merger = merger,
                            .patches = piece->hidden,
                            .tokens = workspace(piece, SECOND_SPACE, piece->tokens, parts * width),
                            .first_column = first_column};
    if (merger->patch_norm.weights) {
        job.patches = workspace(piece, FIRST_SPACE, piece->patches, width);
        piece_normalize(piece, &piece->hidden, merger->patch_norm, false, &job.patches);
    }
    pool_run(tower->options.pool, gather_token, &job, piece->tokens);
    piece_normalize(piece, &job.tokens, merger->token_norm, false, &job.tokens);
    job.tokens = transform(piece, job.tokens, &merger->merge, ACTIVATION_NONE);
    job.tokens = transform(piece, job.tokens, &merger->up, ACTIVATION_GELU);
    job.tokens = transform(piece, job.tokens, &merger->down, ACTIVATION_NONE);
    pool_run(tower->options.pool, deliver_token, &job, piece->tokens);
    return !job.is_damaged;
}
