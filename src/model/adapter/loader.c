#include "model/adapter/loader.h"

#include "base/bytes.h"
#include "base/memory.h"
#include "model/adapter/pairs.h"
#include "model/model.h"
#include "model/weights/tensor_parts.h"

#include <math.h>
#include <xxhash.h>

struct update_loader {
    const struct checkpoint *adapter;
    const quern_model *model;
    struct adapter_updates *updates;
    float alpha;
    bool *seen; /* for each of the adapter's tensors */
    size_t layer;
    quern_error *error;
};

/* NULL too if another role has taken it. */
static const struct tensor *find(const struct update_loader *loader, const char *name) {
    const struct tensor *tensor = checkpoint_find(loader->adapter, name);
    return tensor && !loader->seen[tensor - loader->adapter->tensors] ? tensor : NULL;
}

static void take(const struct update_loader *loader, const struct tensor *tensor) {
    loader->seen[tensor - loader->adapter->tensors] = true;
}

/* The device that uses a role's tensor; NULL if the model lacks it. */
static const struct device_weights *home_of(const struct update_loader *loader,
                                            enum tensor_role role) {
    const quern_model *model = loader->model;
    if (role == ROLE_EMBEDDING)
        return &model->weights[model->placement.embedder];
    for (size_t side = SIDES; side-- > HOST;) {
        const struct device_weights *device = &model->weights[side];
        const struct weights *own =
            device->backend ? weights_for(device, loader->layer, role) : NULL;
        if (own && (own->matrix[role] || own->vector[role]))
            return device;
    }
    return NULL;
}

static bool fail_stray(const struct update_loader *loader, const struct tensor *tensor) {
    return FAIL(loader->error, "the tensor %.200s has no place in this %s model, " OTHER_BASE_MODEL,
                tensor->name, loader->model->config.family->name);
}

static void count_update(const struct update_loader *loader, enum tensor_role role,
                         const char *name, const struct low_rank *update) {
    struct adapter_updates *updates = loader->updates;
    const struct low_rank_factor *a = &update->a, *b = &update->b;
    /* Saved states depend on the digest, so it has the tensor's name and not the role's number. */
    uint8_t header[12];
    store_le32(header, float_to_bits(update->scale));
    store_le32(header + 4, a->type->id);
    store_le32(header + 8, b->type->id);
    uint64_t digest = XXH3_64bits_withSeed(name, strlen(name), updates->digest);
    digest = XXH3_64bits_withSeed(header, sizeof header, digest);
    digest = XXH3_64bits_withSeed(a->panels, a->bytes, digest);
    updates->digest = XXH3_64bits_withSeed(b->panels, b->bytes, digest);
    updates->bytes += a->bytes + b->bytes;
    updates->max_ranks = max_size(updates->max_ranks, a->outputs);
    if (!role_traits[role].is_table)
        updates->max_columns = max_size(updates->max_columns, a->inputs);
}

static bool add_update(const struct update_loader *loader, enum tensor_role role,
                       const struct tensor *a, const struct tensor *b) {
    const struct device_weights *home = home_of(loader, role);
    struct low_rank **update = update_at(loader->updates, loader->layer, role);
    if (!home || *update)
        return fail_stray(loader, a);
    if (home != &loader->model->weights[HOST])
        return FAIL(loader->error,
                    "%.200s adapts a matrix on the GPU, and adapters run only on the CPU; use "
                    "-ngl 0, or merge the adapter into its model",
                    a->name);
    *update = low_rank_new(a, b, role_traits[role].is_table,
                           (float)pair_scale(loader->alpha, b->shape[0]), loader->error);
    if (*update)
        count_update(loader, role, a->name, *update);
    return *update != NULL;
}

/* A fused matrix runs as its slices, each of which gets all of A and its own rows of B. */
static bool add_slices(const struct update_loader *loader, const struct tensor_spec *spec,
                       const struct tensor *a, const struct tensor *b) {
    const struct model_config *config = &loader->model->config;
    const struct role_traits *traits = &role_traits[spec->role];
    bool alternates = spec->flags & TENSOR_ALTERNATING;
    for (size_t i = 0, first = 0; i < traits->slice_count; i++) {
        enum tensor_role role = traits->slices[i].role;
        size_t rows = config_dimension(config, loader->layer, traits->slices[i].rows);
        struct tensor_part part;
        if (spec->flags & TENSOR_BY_KEY_HEAD)
            part_by_key_head(&part, b, &config->layers[loader->layer].delta, role, rows);
        else
            part_of_rows(&part, b, first, alternates ? traits->slice_count : 1, rows);
        if (rows && !add_update(loader, role, a, &part.tensor))
            return false;
        first += alternates ? 1 : rows;
    }
    return traits->slice_count || add_update(loader, spec->role, a, b);
}

static bool check_pair(const struct update_loader *loader, const struct tensor_spec *spec,
                       const struct tensor *a, const struct tensor *b) {
    struct pair_shape shape = pair_shape_of(&loader->model->config, loader->layer, spec);
    bool is_table = role_traits[spec->role].is_table;
    size_t rank = b->shape[0];
    if (a->shape[!is_table] != rank || a->shape[2] != b->shape[2] || a->rank > 3 || b->rank > 3)
        return FAIL(loader->error, "the tensors %.200s and %.200s cannot be multiplied", a->name,
                    b->name);
    if (rank > ADAPTER_MAX_RANK)
        return FAIL(loader->error, "the tensor %.200s has a rank of %zu, and the most is %zu",
                    a->name, rank, ADAPTER_MAX_RANK);
    if (a->type->id == TYPE_I32 || b->type->id == TYPE_I32)
        return FAIL(loader->error, "the tensor %.200s or its partner holds integers", a->name);
    return (a->shape[is_table] == shape.inputs && b->shape[1] == shape.outputs &&
            b->shape[2] == shape.stack) ||
           FAIL(loader->error,
                "%.200s adapts a matrix of %zu x %zu, and the model's is %zu x %zu, "
                "" OTHER_BASE_MODEL,
                a->name, a->shape[is_table], tensor_rows(b), shape.inputs,
                shape.outputs * shape.stack);
}

static bool load_pair(const struct update_loader *loader, const struct tensor_spec *spec) {
    const struct model_config *config = &loader->model->config;
    char names[2][FACTOR_NAME_SIZE];
    pair_name(spec, loader->layer, 'a', names[0]);
    pair_name(spec, loader->layer, 'b', names[1]);
    const struct tensor *a = find(loader, names[0]), *b = find(loader, names[1]);
    if (!a || !b)
        return !(a || b) || FAIL(loader->error, "the tensor %s is missing", names[a != NULL]);
    bool is_spare = layer_spares_role(config, loader->layer, spec->role);
    /* A family may give UP's name to GATE_UP too, and then the height tells them apart. */
    if ((!is_spare && !layer_has_role(config, loader->layer, spec->role)) ||
        (spec->role == ROLE_GATE_UP && spec->flags & TENSOR_OPTIONAL &&
         b->shape[1] == config_dimension(config, loader->layer, DIM_FFN)))
        return true;
    take(loader, a);
    take(loader, b);
    return is_spare || (pair_is_supported(spec, a->name, loader->error) &&
                        check_pair(loader, spec, a, b) && add_slices(loader, spec, a, b));
}

/* Allows for the rounding of either to its type, which may take tiny values to 0. */
static bool rows_agree(const float *copy, const float *own, size_t count, bool is_quantized) {
    double squares = 0, errors = 0;
    for (size_t i = 0; i < count; i++) {
        squares += (double)copy[i] * copy[i];
        errors += ((double)copy[i] - own[i]) * ((double)copy[i] - own[i]);
    }
    return sqrt(errors) <= (is_quantized ? 0.5 : 0.01) * sqrt(squares) + 1e-5 * sqrt((double)count);
}

/* `rows` has room for three. */
static bool compare_copy(const struct update_loader *loader, const struct device_weights *home,
                         enum tensor_role role, const struct tensor *copy, float *rows) {
    const struct weights *weights = weights_for(home, loader->layer, role);
    const struct matrix *matrix = weights->matrix[role];
    size_t width = copy->shape[0];
    const struct weight_type *type = NULL;
    for (size_t i = 0; matrix && i < home->tensor_count; i++)
        if (weights->matrix[home->tensors[i].role] == matrix)
            type = home->tensors[i].type;
    for (size_t row = 0; row < tensor_rows(copy); row++) {
        if (!tensor_read_floats(copy, row, 1, rows, loader->error))
            return false;
        if (type) {
            if (!weights_read_rows(home, weights, role, row, 1, type_bytes(type, width),
                                   (uint8_t *)(rows + 2 * width), loader->error))
                return false;
            type_decode(type, (uint8_t *)(rows + 2 * width), width, rows + width);
        }
        if (!rows_agree(rows,
                        type ? rows + width : home->backend->rows_read(weights->vector[role], 0),
                        width, type && type->block_values > 1))
            return FAIL(loader->error,
                        "the adapter replaces the model's %s with other values, which is not "
                        "supported; merge the adapter into its model",
                        copy->name);
    }
    return true;
}

/* PEFT saves the embeddings beside an adapter that changes them, and mergekit saves the norms. Such
 * a copy is harmless if it is what the model has. */
static bool check_copy(const struct update_loader *loader, const struct tensor_spec *spec) {
    const struct model_config *config = &loader->model->config;
    char name[TENSOR_NAME_SIZE];
    tensor_gguf_name(spec, loader->layer, name);
    const struct tensor *copy = find(loader, name);
    const struct device_weights *home = copy ? home_of(loader, spec->role) : NULL;
    bool is_norm = spec->rows == DIM_ONE && home == &loader->model->weights[HOST];
    if (!home || !(is_norm || spec->role == ROLE_EMBEDDING || spec->role == ROLE_OUTPUT))
        return true;
    take(loader, copy);
    size_t columns = config_dimension(config, loader->layer, spec->columns);
    size_t rows = config_dimension(config, loader->layer, spec->rows);
    if (copy->shape[0] != columns || tensor_rows(copy) != rows || copy->type->id == TYPE_I32)
        return FAIL(loader->error,
                    "the adapter has a %s of %zu x %zu, and the model's is %zu x %zu; if it adds "
                    "tokens, merge it into its model",
                    name, copy->shape[0], tensor_rows(copy), columns, rows);
    float *room = mem_alloc(3 * columns, sizeof *room, loader->error);
    bool ok = room && compare_copy(loader, home, spec->role, copy, room);
    free(room);
    return ok;
}

static bool load_roles(struct update_loader *loader) {
    const struct model_config *config = &loader->model->config;
    for (; loader->layer < config->layer_count; loader->layer++) {
        for (enum tensor_role role = 0; role < ROLE_COUNT; role++) {
            const struct tensor_spec *spec = family_tensor(config->family, role);
            if (spec && (!loader->layer || role_is_per_layer(role)) &&
                !(load_pair(loader, spec) && check_copy(loader, spec)))
                return false;
        }
    }
    for (size_t i = 0; i < loader->adapter->tensor_count; i++)
        if (!loader->seen[i])
            return fail_stray(loader, &loader->adapter->tensors[i]);
    return loader->updates->bytes || FAIL(loader->error, "the adapter changes no matrix");
}

static bool copy_text(const struct update_loader *loader, const char *key, char **copy) {
    const char *text = "";
    return meta_get_string(&loader->adapter->meta, key, &text, loader->error) &&
           (*copy = mem_copy_string(text, strlen(text), loader->error));
}

struct adapter_updates *updates_load(const struct checkpoint *adapter, const quern_model *model,
                                     quern_error *error) {
    struct adapter_updates *updates = mem_alloc(1, sizeof *updates, error);
    if (!updates)
        return NULL;
    updates->layer_count = model->config.layer_count;
    updates->by_role = (struct low_rank **)mem_alloc(updates->layer_count * ROLE_COUNT,
                                                     sizeof(struct low_rank *), error);
    struct update_loader loader = {.adapter = adapter,
                                   .model = model,
                                   .updates = updates,
                                   .seen = mem_alloc(adapter->tensor_count, sizeof(bool), error),
                                   .error = error};
    bool ok = updates->by_role && loader.seen &&
              meta_get_float(&adapter->meta, ADAPTER_ALPHA_KEY, &loader.alpha, error) &&
              (isfinite(loader.alpha) || FAIL(error, ADAPTER_ALPHA_KEY " is %g", loader.alpha)) &&
              copy_text(&loader, "adapter.lora.task_name", &updates->task_name) &&
              copy_text(&loader, "adapter.lora.prompt_prefix", &updates->prompt_prefix) &&
              load_roles(&loader);
    free(loader.seen);
    if (ok)
        return updates;
    updates_free(updates);
    return NULL;
}
