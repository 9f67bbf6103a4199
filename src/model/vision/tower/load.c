/* Loads a tower. */
#include "model/vision/tower/piece.h"

#include "backend/cpu/cpu.h"
#include "base/portable_math.h"

static size_t widest_patch(const struct vision_config *config) {
    return max_size(max_size(patch_values(config), config->ffn_width),
                    max_size(config->width, config->heads * config->head_size));
}

static size_t widest_token(const struct vision_config *config) {
    return max_size(config->width * patches_in_token(config), config->text_width);
}

static size_t workspace_bytes(const struct vision_config *config) {
    return max_piece_tokens(config) * sizeof(float) *
           max_size(patches_in_token(config) * workspace_stride(widest_patch(config)),
                    workspace_stride(widest_token(config)));
}

static size_t workspace_count(const struct vision_config *config) {
    return tower_families[config->type].has_gemma_layers ? WORKSPACES : CLIPPED_INPUT;
}

uint64_t tower_bytes(const struct vision_config *config) {
    /* The back end keeps room for a piece's rounded inputs, at the widest matrix's width. */
    size_t inputs = MAX_PIECE_PATCHES * max_size(widest_patch(config), widest_token(config));
    return sizeof(struct tower) + config->weight_bytes + inputs * sizeof(float) +
           workspace_count(config) * workspace_bytes(config);
}

static void fill_tables(struct tower *tower) {
    const struct vision_config *config = tower->config;
    for (size_t colour = 0; colour < 3; colour++) {
        for (size_t byte = 0; byte < 256; byte++) {
            float level = ((float)byte / 255 - config->mean[colour]) / config->deviation[colour];
            tower->levels[colour][byte] = tower->family->signs_pixels ? 2 * level - 1 : level;
        }
    }
    size_t quarter = tower->family->rope ? config->head_size / 4 : 0;
    for (size_t pair = 0; pair < 2 * quarter; pair++) {
        bool is_between = tower->family->rope == PATCH_ROPE_PIXTRAL && pair >= quarter;
        double share = ((double)(pair % quarter) + (is_between ? 0.5 : 0)) / (double)quarter;
        tower->frequencies[pair] =
            (float)portable_exp(-share * portable_log(tower->family->rope_base));
    }
}

struct tower *tower_load(const struct checkpoint *projector, const struct vision_config *config,
                         const struct tower_options *options, quern_error *error) {
    struct tower *tower = mem_alloc(1, sizeof *tower, error);
    if (!tower)
        return NULL;
    tower->config = config;
    tower->family = &tower_families[config->type];
    tower->options = *options;
    fill_tables(tower);
    bool ok = (tower->backend = cpu_backend_new(options->pool, options->isa, error)) &&
              (tower->weights = tower_weights_find(projector, config, error)) &&
              tower_weights_load(tower->weights, tower->backend, error);
    for (size_t i = 0; ok && i < workspace_count(config); i++)
        ok = (tower->workspaces[i] = pages_alloc(workspace_bytes(config), error));
    if (ok)
        return tower;
    tower_free(tower);
    return NULL;
}

void tower_free(struct tower *tower) {
    if (!tower)
        return;
    for (size_t i = 0; i < WORKSPACES; i++)
        pages_free(tower->workspaces[i], workspace_bytes(tower->config));
    tower_weights_free(tower->weights);
    if (tower->backend)
        tower->backend->free(tower->backend);
    free(tower);
}
