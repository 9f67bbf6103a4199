#include "model/load/random_weights.h"

#include "base/memory.h"
#include "model/hf/steps.h"
#include "model/load/read_config.h"
#include "model/model.h"
#include "model/quantize/recipe.h"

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

static bool fill_stock(struct checkpoint *checkpoint, struct tensor *tensor, struct stock *stock,
                       quern_error *error) {
    float values[STOCK_VALUES];
    for (size_t i = 0; i < STOCK_VALUES; i++)
        values[i] = stock->mean +
                    stock->spread * ((float)(scramble(~stock->seed + i) >> 40) * 0x1p-23f - 1);
    stock->blocks = checkpoint_alloc(checkpoint, type_bytes(tensor->type, STOCK_VALUES), error);
    if (stock->blocks)
        type_encode(tensor->type, values, NULL, STOCK_VALUES, stock->blocks);
    tensor->read = read_stock;
    tensor->source = stock;
    return stock->blocks != NULL;
}

struct maker {
    struct checkpoint *checkpoint;
    struct hf_config hf;
    struct model_config config;
    struct stock *stocks; /* for each tensor */
};

static bool is_slice_of_required(const struct family *family, enum tensor_role role) {
    for (enum tensor_role fused = 0; fused < role; fused++) {
        const struct tensor_spec *spec = family_tensor(family, fused);
        for (size_t i = 0; spec && i < role_traits[fused].slice_count; i++)
            if (role_traits[fused].slices[i].role == role && !(spec->flags & TENSOR_OPTIONAL))
                return true;
    }
    return false;
}

/* Of the optional tensors: the values' matrix, and those that config.json asks for. */
static bool is_present(const struct maker *maker, const struct tensor_spec *spec, size_t layer) {
    if (!spec || !layer_has_role(&maker->config, layer, spec->role) ||
        is_slice_of_required(maker->hf.family, spec->role))
        return false;
    return !(spec->flags & TENSOR_OPTIONAL) || spec->role == ROLE_VALUE ||
           maker->hf.presence[spec->role] == PRESENT;
}

/* Sizes that keep activations near 1, since infinities and denormals would change the time. */
static struct stock stock_for(const struct tensor_spec *spec, size_t columns, size_t index) {
    struct stock stock = {scramble(index + 1), 1, 0.1f, NULL};
    if (spec->role == ROLE_DELTA_DECAY)
        stock.mean = -0.2f;
    if (spec->rows != DIM_ONE)
        stock = (struct stock){stock.seed, 0, sqrtf(3 / (float)columns), NULL};
    return stock;
}

static bool add_tensor(struct maker *maker, const struct tensor_spec *spec, size_t layer,
                       quern_error *error) {
    struct checkpoint *checkpoint = maker->checkpoint;
    const struct model_config *config = &maker->config;
    char *name = checkpoint_alloc(checkpoint, TENSOR_NAME_SIZE, error);
    if (!name)
        return false;
    tensor_gguf_name(spec, layer, name);
    bool has_experts = spec->flags & TENSOR_PER_EXPERT, is_vector = spec->rows == DIM_ONE;
    size_t columns = config_dimension(config, layer, spec->columns);
    size_t index = checkpoint->tensor_count++;
    maker->stocks[index] = stock_for(spec, columns, index);
    checkpoint->tensors[index] = (struct tensor){
        .name = name,
        .type = type_by_id(is_vector ? TYPE_F32 : TYPE_F16),
        .rank = is_vector ? 1 : 2 + has_experts,
        .shape = {columns, config_dimension(config, layer, spec->rows),
                  has_experts ? config_dimension(config, layer, DIM_EXPERTS) : 1, 1}};
    return fill_stock(checkpoint, &checkpoint->tensors[index], &maker->stocks[index], error);
}

static bool add_tensors(struct maker *maker, quern_error *error) {
    struct checkpoint *checkpoint = maker->checkpoint;
    size_t layers = maker->config.layer_count, max = layers * ROLE_COUNT;
    bool ok =
        (checkpoint->tensors = checkpoint_alloc(checkpoint, max * sizeof(struct tensor), error)) &&
        (maker->stocks = checkpoint_alloc(checkpoint, max * sizeof(struct stock), error));
    for (size_t layer = 0; layer < layers; layer++) {
        for (enum tensor_role role = 0; ok && role < ROLE_COUNT; role++) {
            const struct tensor_spec *spec = family_tensor(maker->hf.family, role);
            ok = (layer && !role_is_per_layer(role)) || !is_present(maker, spec, layer) ||
                 add_tensor(maker, spec, layer, error);
        }
    }
    return ok;
}

static bool read_shapes(struct maker *maker, const char *path, quern_error *error) {
    if (!hf_read_config(path, maker->checkpoint, &maker->hf, error))
        return false;
    if (!config_read_keys(maker->checkpoint, &maker->config, error))
        return FAIL_IN(error, "%s", path);
    if (maker->config.is_encoder)
        return FAIL(error, "%s describes an encoder, which predicts no tokens", path);
    json_object *root = json_read_file(path, error);
    struct hf_reader reader = {.root = root, .failed = !root, .error = error};
    maker->config.vocabulary = hf_get_size(&reader, "vocab_size", 0);
    json_object_put(root);
    return !reader.failed || FAIL_IN(error, "%s", path);
}

static bool make_checkpoint(struct checkpoint *checkpoint, const char *path,
                            const quern_model_options *options, quern_error *error) {
    struct maker maker = {.checkpoint = checkpoint};
    const struct recipe_options recipe = {.name = options->quant ? options->quant : "F16",
                                          .reporter = &options->reporter};
    bool ok = read_shapes(&maker, path, error) && add_tensors(&maker, error) &&
              recipe_apply(checkpoint, &recipe, error);
    /* A new stock takes the place of each view that the recipe has made. */
    for (size_t i = 0; ok && i < checkpoint->tensor_count; i++)
        if (checkpoint->tensors[i].read != read_stock)
            ok = fill_stock(checkpoint, &checkpoint->tensors[i], &maker.stocks[i], error);
    config_release(&maker.config);
    checkpoint->is_random = true;
    return ok;
}

quern_model *random_model_open(const char *config_path, const quern_model_options *options,
                               quern_error *error) {
    if (options->ranks) {
        error_set(error, "several ranks need a model with weights, and not a config.json");
        return NULL;
    }
    struct checkpoint *checkpoint = checkpoint_new(error);
    quern_model *model = checkpoint && make_checkpoint(checkpoint, config_path, options, error)
                             ? model_load(checkpoint, options, error)
                             : NULL;
    checkpoint_free(checkpoint);
    return model;
}
