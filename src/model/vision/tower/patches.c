/* Turns pixels into the first layer's input, and finds each patch's RoPE. */
#include "model/vision/tower/piece.h"

#include "base/portable_math.h"

struct patch_job {
    const struct piece *piece;
    struct rows pixels;
};

struct patch_place {
    size_t row, column;
};

static struct patch_place place_of(const struct piece *piece, size_t patch) {
    size_t side = piece->tower->config->token_side, within = patch % (side * side);
    const struct token_place *token =
        &piece->pass->places[piece->first_token + patch / (side * side)];
    return (struct patch_place){.row = token->row * side + within / side,
                                .column = token->column * side + within % side};
}

/* As [colour][y][x], and then zeros. */
static void cut_patch(void *argument, size_t patch, int thread) {
    (void)thread;
    const struct patch_job *job = argument;
    const struct tower *tower = job->piece->tower;
    const struct pixels *pixels = &job->piece->pass->crop->pixels;
    struct patch_place place = place_of(job->piece, patch);
    size_t side = tower->config->patch_side, count = 3 * side * side;
    const uint8_t *corner = pixels->rgb + 3 * side * (place.row * pixels->width + place.column);
    float *out = floats_at(&job->pixels, patch);
    for (size_t colour = 0; colour < 3; colour++)
        for (size_t y = 0; y < side; y++)
            for (size_t x = 0; x < side; x++)
                *out++ = tower->levels[colour][corner[3 * (y * pixels->width + x) + colour]];
    memset(out, 0, (round_up(count, FAST_COLUMNS) - count) * sizeof *out);
}

static void add_position(const struct tower *tower, size_t index, float weight, float *hidden) {
    size_t width = tower->config->width;
    const float *position = tower->weights->positions + index * width;
    for (size_t i = 0; i < width; i++)
        hidden[i] += weight * position[i];
}

/* The two lines of a grid of `side` that one of `count` lies between. */
struct neighbours {
    size_t lines[2];
    float weights[2];
};

static struct neighbours neighbours_of(size_t index, size_t count, size_t side) {
    float place = (float)(index * (side - 1)) / (float)max_size(count - 1, 1);
    size_t first = min_size((size_t)place, side - 1);
    float past = place - (float)first;
    return (struct neighbours){.lines = {first, min_size(first + 1, side - 1)},
                               .weights = {1 - past, past}};
}

static void add_stretched_position(const struct piece *piece, struct patch_place place,
                                   float *hidden) {
    size_t side = piece->tower->config->positions, merge = piece->tower->config->token_side;
    struct neighbours rows = neighbours_of(place.row, piece->pass->rows * merge, side);
    struct neighbours columns = neighbours_of(place.column, piece->pass->columns * merge, side);
    for (size_t y = 0; y < 2; y++)
        for (size_t x = 0; x < 2; x++)
            add_position(piece->tower, rows.lines[y] * side + columns.lines[x],
                         rows.weights[y] * columns.weights[x], hidden);
}

static void write_rope(const struct tower *tower, struct patch_place place, float *cosines) {
    size_t size = tower->config->head_size;
    enum patch_rope rope = tower->family->rope;
    float *sines = cosines + size;
    for (size_t pair = 0; pair < size / 2; pair++) {
        bool is_by_row = (pair < size / 4) != (rope == PATCH_ROPE_GEMMA);
        size_t first = rope == PATCH_ROPE_PIXTRAL ? 2 * pair : pair;
        size_t second = rope == PATCH_ROPE_PIXTRAL ? first + 1 : first + size / 2;
        double sine, cosine;
        portable_sincos((float)(is_by_row ? place.row : place.column) * tower->frequencies[pair],
                        &sine, &cosine);
        cosines[first] = cosines[second] = (float)cosine;
        sines[first] = (float)-sine;
        sines[second] = (float)sine;
    }
}

static void place_patch(void *argument, size_t patch, int thread) {
    (void)thread;
    const struct piece *piece = argument;
    const struct tower *tower = piece->tower;
    struct patch_place place = place_of(piece, patch);
    size_t side = tower->config->positions;
    float *hidden = floats_at(&piece->hidden, patch);
    if (tower->family->positions == POSITIONS_GRID) {
        add_position(tower, place.row * side + place.column, 1, hidden);
    } else if (tower->family->positions == POSITIONS_STRETCHED) {
        add_stretched_position(piece, place, hidden);
    } else if (tower->family->positions == POSITIONS_AXES) {
        add_position(tower, place.column, 1, hidden);
        add_position(tower, side + place.row, 1, hidden);
    }
    if (tower->family->rope)
        write_rope(tower, place, floats_at(&piece->rope_cos_sin, patch));
}

void embed_patches(struct piece *piece) {
    const struct tower *tower = piece->tower;
    const struct tower_weights *weights = tower->weights;
    struct patch_job job = {
        .piece = piece,
        .pixels = workspace(piece, FIRST_SPACE, piece->patches, patch_values(tower->config))};
    pool_run(tower->options.pool, cut_patch, &job, piece->patches);
    piece_multiply(piece, &job.pixels, weights->pixel_norm,
                   &(struct tower_matmul){.linear = &weights->patch, .out = &piece->hidden}, 1);
    piece_normalize(piece, &piece->hidden, weights->patch_norm, false, &piece->hidden);
    pool_run(tower->options.pool, place_patch, piece, piece->patches);
    piece_normalize(piece, &piece->hidden, weights->first_norm, false, &piece->hidden);
}
