#include "model/load/random_weights.h"

#include "base/bytes.h"
#include "base/memory.h"
#include "model/load/outline.h"
#include "model/model.h"
#include "model/quantize/recipe.h"
#include "model/quantize/recipe_rules.h"
#include "os/text.h"

#include <math.h>
#include <string.h>

/* Encoding every weight would take minutes, so a tensor draws its blocks from this many values. */
#define STOCK_VALUES ((size_t)32 * MAX_BLOCK_VALUES)

struct stock {
    uint64_t seed;
    float mean, spread;
    uint8_t *blocks;
};

static uint64_t scramble(uint64_t bits) {
    bits = (bits ^ bits >> 31) * 0x9e3779b97f4a7c15u;
    bits = (bits ^ bits >> 29) * 0xbf58476d1ce4e5b9u;
    return bits ^ bits >> 32;
}

/* Each piece of a row starts anywhere in the stock, so that no two rows are alike. */
static bool read_stock(const struct tensor *tensor, size_t first, size_t count, uint8_t *rows,
                       quern_error *error) {
    (void)error;
    const struct stock *stock = tensor->source;
    const struct weight_type *type = tensor->type;
    size_t piece =
        min_size(MAX_BLOCK_VALUES, round_up(tensor->shape[0] / 4 + 1, type->block_values));
    for (size_t row = first; row < first + count; row++) {
        for (size_t column = 0; column < tensor->shape[0]; column += piece) {
            uint64_t start = scramble(stock->seed + row * tensor->shape[0] + column);
            size_t size = type_bytes(type, min_size(piece, tensor->shape[0] - column));
            memcpy(rows, stock->blocks + type_bytes(type, start % (STOCK_VALUES - piece)), size);
            rows += size;
        }
    }
    return true;
}

/* A table of each token's experts, which are different ones. */
static bool read_experts(const struct tensor *tensor, size_t first, size_t count, uint8_t *rows,
                         quern_error *error) {
    (void)error;
    size_t experts = *(const size_t *)tensor->source, used = tensor->shape[0];
    for (size_t i = 0; i < count * used; i++)
        store_le32(rows + 4 * i,
                   (uint32_t)((scramble(first + i / used) % experts + i % used) % experts));
    return true;
}

static bool fill_experts(struct checkpoint *checkpoint, struct tensor *tensor, quern_error *error) {
    size_t *experts = checkpoint_alloc(checkpoint, sizeof *experts, error);
    if (experts)
        *experts = recipe_model_count(checkpoint, "expert_count");
    tensor->read = read_experts;
    tensor->source = experts;
    return experts != NULL;
}

/* Sizes that keep activations near 1, since infinities and denormals would change the time. */
static struct stock stock_for(const struct tensor *tensor, size_t index) {
    struct stock stock = {.seed = scramble(index + 1), .mean = 1, .spread = 0.1f};
    if (tensor->rank > 1)
        stock = (struct stock){.seed = stock.seed, .spread = sqrtf(3 / (float)tensor->shape[0])};
    if (os_matches("*.ssm_a", tensor->name)) /* a recurrent state's decay */
        stock = (struct stock){.seed = stock.seed, .mean = -0.2f, .spread = 0.1f};
    return stock;
}

static bool fill_stock(struct checkpoint *checkpoint, size_t index, quern_error *error) {
    struct tensor *tensor = &checkpoint->tensors[index];
    struct stock *stock =
        checkpoint_alloc(checkpoint, sizeof *stock + type_bytes(tensor->type, STOCK_VALUES), error);
    if (!stock)
        return false;
    *stock = stock_for(tensor, index);
    stock->blocks = (uint8_t *)(stock + 1);
    float values[STOCK_VALUES];
    for (size_t i = 0; i < STOCK_VALUES; i++)
        values[i] = stock->mean +
                    stock->spread * ((float)(scramble(~stock->seed + i) >> 40) * 0x1p-23f - 1);
    type_encode(tensor->type, values, NULL, STOCK_VALUES, stock->blocks);
    tensor->read = read_stock;
    tensor->source = stock;
    return true;
}

static bool make_checkpoint(struct checkpoint *checkpoint, const char *path,
                            const quern_model_options *options, quern_error *error) {
    const struct recipe_options recipe = {.name = options->quant ? options->quant : "F16",
                                          .allow_requantize = true,
                                          .types_only = true,
                                          .reporter = &options->reporter};
    bool ok =
        outline_read_config(checkpoint, path, error) && recipe_apply(checkpoint, &recipe, error);
    for (size_t i = 0; ok && i < checkpoint->tensor_count; i++)
        ok = checkpoint->tensors[i].type->id == TYPE_I32
                 ? fill_experts(checkpoint, &checkpoint->tensors[i], error)
                 : fill_stock(checkpoint, i, error);
    return ok;
}

quern_model *random_model_open(const char *config_path, const quern_model_options *options,
                               quern_error *error) {
    if (options->ranks) {
        error_set(error, "several ranks need a model with weights, and not a config.json");
        return NULL;
    }
    struct checkpoint *checkpoint = checkpoint_new(error);
    /* Weights with no file are never paged, since that would time no disk. */
    quern_model *model = checkpoint && make_checkpoint(checkpoint, config_path, options, error)
                             ? model_load_within(checkpoint, options, UINT64_MAX, error)
                             : NULL;
    checkpoint_free(checkpoint);
    if (!model || !model->config.is_encoder)
        return model;
    error_set(error, "%s describes an encoder, which predicts no tokens", config_path);
    model_free(model);
    return NULL;
}
