/* Cuts a pass into pieces. Its stages are the embedding; for each layer, its keys and values and
 * then the rest; and the merger. */
#include "model/vision/tower/piece.h"

#include "backend/cpu/cpu.h"

/* With fewer, a piece would spend its time on reading the weights. */
#define MIN_PIECE_PATCHES ((size_t)48)

enum stage_kind { STAGE_EMBEDDING, STAGE_KEYS, STAGE_LAYER, STAGE_MERGER };

static size_t stage_count(const struct vision_config *config) {
    return 2 * config->layers + 2;
}

static enum stage_kind kind_of(const struct vision_config *config, size_t stage) {
    return stage == 0                         ? STAGE_EMBEDDING
           : stage + 1 == stage_count(config) ? STAGE_MERGER
           : stage % 2                        ? STAGE_KEYS
                                              : STAGE_LAYER;
}

static const struct tower_layer *layer_of(const struct tower *tower, size_t stage) {
    return &tower->weights->layers[(stage - 1) / 2];
}

static bool has_windows(const struct vision_config *config, size_t stage) {
    return config->window && stage / 2 % config->full_period;
}

static uint64_t cost_of(const struct tower_linear *linear) {
    return linear->matrix ? (uint64_t)linear->matrix->rows * linear->matrix->columns : 0;
}

static uint64_t merger_cost(const struct merger *merger) {
    return cost_of(&merger->merge) + cost_of(&merger->up) + cost_of(&merger->down);
}

/* The multiply-adds of one token. */
static uint64_t token_cost(const struct tower_pass *pass, size_t stage) {
    const struct tower *tower = pass->tower;
    const struct vision_config *config = tower->config;
    uint64_t patches = patches_in_token(config), seen = pass->rows * pass->columns;
    if (kind_of(config, stage) == STAGE_EMBEDDING)
        return patches * cost_of(&tower->weights->patch);
    if (kind_of(config, stage) == STAGE_MERGER)
        return merger_cost(&tower->weights->merger);
    const struct tower_layer *layer = layer_of(tower, stage);
    if (kind_of(config, stage) == STAGE_KEYS)
        return patches * (cost_of(&layer->key) + cost_of(&layer->value));
    if (has_windows(config, stage))
        seen = min_size(seen, config->window * config->window);
    uint64_t attention = 2 * seen * patches * config->heads * config->head_size;
    return patches * (cost_of(&layer->query) + attention + cost_of(&layer->output) +
                      cost_of(&layer->gate) + cost_of(&layer->up) + cost_of(&layer->down)) +
           merger_cost(&layer->deepstack);
}

static struct kv_layout layout_of(const struct vision_config *config, bool exact) {
    return (struct kv_layout){.layers = 1,
                              .heads = config->heads,
                              .kv_heads = config->kv_heads,
                              .key_size = config->head_size,
                              .value_size = config->head_size,
                              .key_type = exact ? KV_F32 : KV_I16,
                              .value_type = exact ? KV_F32 : KV_I16};
}

uint64_t tower_pass_bytes(const struct vision_config *config, const struct crop *crop,
                          const struct tower_options *options) {
    size_t patches =
        crop->pixels.width / config->patch_side * (crop->pixels.height / config->patch_side);
    uint64_t floats = workspace_stride(config->width) + workspace_stride(2 * config->head_size);
    uint64_t bytes = sizeof(struct tower_pass) + max_piece_tokens(config) * sizeof(struct segment) +
                     patches * (floats * sizeof(float) + sizeof(struct token_place));
    if (!config->layers)
        return bytes;
    struct kv_layout layout = layout_of(config, options->exact);
    layout.value_size = round_up(layout.value_size, 16); /* as the pages pad it */
    int threads = options->pool ? pool_size(options->pool) : 1;
    return bytes + (uint64_t)round_up(patches, PAGE_POSITIONS) * kv_position_bytes(&layout) +
           cpu_attention_bytes(&layout, patches, threads) +
           cpu_scratch_bytes(NULL, 0, 0, &(struct batch_needs){0}, &layout, 1, threads);
}

static bool check_size(const struct tower_pass *pass, quern_error *error) {
    const struct vision_config *config = pass->tower->config;
    enum patch_positions positions = pass->tower->family->positions;
    size_t longest = max_size(pass->rows, pass->columns) * config->token_side;
    size_t tokens = pass->rows * pass->columns, count = pass->crop->count;
    size_t breaks = pass->tower->weights->row_break ? pass->rows - 1 : 0;
    if (positions == POSITIONS_AXES && longest > config->positions)
        return FAIL(error, "the image has %zu patches along a side, and the projector allows %zu",
                    longest, config->positions);
    return (tokens && count == tokens + breaks &&
            (positions != POSITIONS_GRID ||
             (longest == config->positions && pass->rows == pass->columns))) ||
           FAIL(error, "the projector cannot make %zu tokens of %zu x %zu pixels", count,
                pass->crop->pixels.width, pass->crop->pixels.height);
}

/* Windows at the right and at the bottom may be smaller. */
static void place_tokens(struct tower_pass *pass) {
    size_t window = pass->tower->config->window, count = 0;
    size_t side = window ? window : max_size(pass->rows, pass->columns);
    for (size_t top = 0; top < pass->rows; top += side) {
        for (size_t left = 0; left < pass->columns; left += side) {
            size_t width = min_size(side, pass->columns - left), begin = count;
            size_t size = width * min_size(side, pass->rows - top);
            for (size_t i = 0; i < size; i++)
                pass->places[count++] =
                    (struct token_place){.row = (uint32_t)(top + i / width),
                                         .column = (uint32_t)(left + i % width),
                                         .window_begin = (uint32_t)begin,
                                         .window_end = (uint32_t)(begin + size)};
        }
    }
}

static bool allocate(struct tower_pass *pass, quern_error *error) {
    const struct tower *tower = pass->tower;
    const struct vision_config *config = tower->config;
    struct backend *backend = tower->backend;
    struct kv_layout layout = layout_of(config, tower->options.exact);
    size_t tokens = pass->rows * pass->columns, patches = tokens * patches_in_token(config);
    return (pass->places = mem_alloc(tokens, sizeof *pass->places, error)) &&
           (pass->segments = mem_alloc(max_piece_tokens(config), sizeof *pass->segments, error)) &&
           (pass->pages = mem_alloc(divide_up(patches, PAGE_POSITIONS), sizeof(uint32_t), error)) &&
           (pass->hidden = backend->rows_new(backend, patches, config->width, error)) &&
           (!tower->family->rope || (pass->rope_cos_sin = backend->rows_new(
                                         backend, patches, 2 * config->head_size, error))) &&
           (!config->layers || (pass->cache = backend->kv_cache_new(backend, &layout, error)));
}

struct tower_pass *tower_pass_new(struct tower *tower, const struct crop *crop, float *rows,
                                  quern_error *error) {
    struct tower_pass *pass = mem_alloc(1, sizeof *pass, error);
    if (!pass)
        return NULL;
    size_t side = tower->config->patch_size * tower->config->merge;
    *pass = (struct tower_pass){.tower = tower,
                                .crop = crop,
                                .result = rows,
                                .rows = crop->pixels.height / side,
                                .columns = crop->pixels.width / side};
    if (!check_size(pass, error) || !allocate(pass, error)) {
        tower_pass_free(pass);
        return NULL;
    }
    place_tokens(pass);
    for (size_t stage = 0; stage < stage_count(tower->config); stage++)
        pass->left += pass->rows * pass->columns * token_cost(pass, stage);
    return pass;
}

void tower_pass_free(struct tower_pass *pass) {
    if (!pass)
        return;
    struct backend *backend = pass->tower->backend;
    backend->kv_cache_free(pass->cache);
    backend->rows_free(pass->rope_cos_sin);
    backend->rows_free(pass->hidden);
    free(pass->pages);
    free(pass->segments);
    free(pass->places);
    free(pass);
}

/* Pages come as they are first needed, since clearing them all at once would take long. */
static bool provide_pages(struct tower_pass *pass, size_t first, size_t end, quern_error *error) {
    for (uint32_t page = (uint32_t)(first / PAGE_POSITIONS); page * PAGE_POSITIONS < end; page++) {
        pass->pages[page] = page;
        if (!pass->tower->backend->kv_cache_alloc_page(pass->cache, page, error))
            return false;
    }
    return true;
}

/* A segment for each window that the piece has a part of, which sees all of that window. */
static size_t cut_segments(struct tower_pass *pass, size_t end_token) {
    const struct vision_config *config = pass->tower->config;
    size_t patches = patches_in_token(config), all = pass->rows * pass->columns, count = 0;
    bool is_windowed = has_windows(config, pass->stage);
    for (size_t token = pass->next_token, end; token < end_token; token = end) {
        end = is_windowed ? pass->places[token].window_end : all;
        pass->segments[count++] = (struct segment){
            .first_row = (token - pass->next_token) * patches,
            .count = (min_size(end, end_token) - token) * patches,
            .position = token * patches,
            .block_begin = is_windowed ? pass->places[token].window_begin * patches : 0,
            .block_end = end * patches,
            .pages = {pass->pages},
            .page_counts = {divide_up(all * patches, PAGE_POSITIONS)}};
    }
    return count;
}

static struct rows some_rows(const struct rows *rows, size_t first, size_t count) {
    return rows ? (struct rows){.data = floats_at(rows, first),
                                .count = count,
                                .width = rows->width,
                                .stride = rows->stride}
                : (struct rows){0};
}

/* Deepstack features follow the embedding in a row, in the order of their layers. */
static bool run_deepstack(struct piece *piece, const struct tower_layer *layer) {
    size_t index = 1;
    for (const struct tower_layer *own = piece->tower->weights->layers; own < layer; own++)
        index += own->has_deepstack;
    return !layer->has_deepstack ||
           merge_patches(piece, &layer->deepstack, index * piece->tower->config->text_width);
}

/* False if a result is not finite. */
static bool run_stage(struct piece *piece, size_t stage) {
    const struct tower *tower = piece->tower;
    switch (kind_of(tower->config, stage)) {
    case STAGE_EMBEDDING:
        embed_patches(piece);
        return true;
    case STAGE_KEYS:
        store_patch_keys(piece, layer_of(tower, stage));
        return true;
    case STAGE_LAYER:
        run_tower_layer(piece, layer_of(tower, stage));
        return run_deepstack(piece, layer_of(tower, stage));
    default:
        return merge_patches(piece, &tower->weights->merger, 0);
    }
}

static bool run_piece(struct tower_pass *pass, size_t tokens, quern_error *error) {
    struct backend *backend = pass->tower->backend;
    size_t each = patches_in_token(pass->tower->config);
    size_t first = pass->next_token * each, patches = tokens * each;
    struct piece piece = {.tower = pass->tower,
                          .pass = pass,
                          .first_token = pass->next_token,
                          .tokens = tokens,
                          .patches = patches,
                          .hidden = some_rows(pass->hidden, first, patches),
                          .rope_cos_sin = some_rows(pass->rope_cos_sin, first, patches)};
    const struct batch batch = {.count = patches,
                                .segments = pass->segments,
                                .segment_count = cut_segments(pass, pass->next_token + tokens)};
    return (!pass->cache || pass->stage || provide_pages(pass, first, first + patches, error)) &&
           backend->begin_batch(backend, &batch, &(struct batch_needs){.caches = {pass->cache}},
                                error) &&
           (run_stage(&piece, pass->stage) ||
            FAIL(error, "the image's embeddings are not finite; the projector may be damaged"));
}

bool tower_pass_advance(struct tower_pass *pass, uint64_t work, quern_error *error) {
    const struct vision_config *config = pass->tower->config;
    size_t all = pass->rows * pass->columns;
    for (bool is_first = true; pass->left; is_first = false) {
        /* What is left of the stage is shared evenly, so that its last piece is not a small one. */
        size_t rest = all - pass->next_token;
        size_t tokens = divide_up(rest, divide_up(rest, max_piece_tokens(config)));
        size_t min = min_size(rest, divide_up(MIN_PIECE_PATCHES, patches_in_token(config)));
        uint64_t cost = token_cost(pass, pass->stage), afforded = cost ? work / cost : rest;
        if (afforded < min && !is_first)
            break;
        if (afforded < tokens)
            tokens = max_size((size_t)afforded, min);
        if (!run_piece(pass, tokens, error))
            return false;
        pass->left -= tokens * cost;
        work -= work < tokens * cost ? work : tokens * cost;
        pass->next_token = (pass->next_token + tokens) % all;
        pass->stage += !pass->next_token;
    }
    return true;
}

uint64_t tower_pass_left(const struct tower_pass *pass) {
    return pass->left;
}
