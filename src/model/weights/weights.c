#include "model/weights/weights.h"

#include "backend/cpu/paging/paging.h"
#include "base/memory.h"
#include "base/portable_math.h"
#include "model/weights/tensor_parts.h"

#include <math.h>
#include <xxhash.h>

/* `values` has room for the whole tensor, and then for a row. */
static bool fill_rows(struct device_weights *device, const struct tensor *tensor,
                      const struct model_tensor *use, float *values, quern_error *error) {
    size_t count = tensor_values(tensor);
    if (!tensor_read_floats(tensor, 0, tensor_rows(tensor), values, error))
        return false;
    for (size_t i = 0; i < count; i++)
        if (!isfinite(values[i]))
            return FAIL(error, "the tensor %s is damaged: it holds %g", tensor->name, values[i]);

    /* A file has a convolution's weights by channel, and the back end by time step. */
    bool transpose = role_traits[use->role].is_convolution;
    size_t height = use->rows, width = use->columns;
    struct weights *weights = weights_for(device, use->layer, use->role);
    struct rows *rows = device->backend->rows_new(device->backend, height, width, error);
    (use->use == USE_BIAS ? weights->bias : weights->vector)[use->role] = rows;
    for (size_t row = 0; rows && row < height; row++) {
        size_t first = row * tensor->shape[0] + use->first_output;
        for (size_t i = 0; i < width; i++)
            values[count + i] = values[transpose ? i * height + row : first + i * use->output_step];
        device->backend->rows_write(rows, row, values + count);
    }
    if (use->role == ROLE_LAYER_SCALE)
        weights->scale = values[0];
    return rows != NULL;
}

static bool load_floats(struct device_weights *device, const struct tensor *tensor,
                        const struct model_tensor *use, quern_error *error) {
    float *values = mem_alloc(tensor_values(tensor), 2 * sizeof(float), error);
    bool ok = values && fill_rows(device, tensor, use, values, error);
    free(values);
    return ok;
}

/* Slopes fall by equal ratios to 2^-8 over the largest power of two of the heads. Further heads
 * take the values in between. */
static bool make_slopes(struct device_weights *device, size_t heads, quern_error *error) {
    size_t power = 1;
    while (2 * power <= heads)
        power *= 2;
    float slopes[MAX_HEADS];
    for (size_t head = 0; head < heads; head++) {
        double steps = head < power ? (double)head + 1 : (double)(head - power) + 0.5;
        slopes[head] = (float)portable_exp(-8 * steps / (double)power * portable_log(2));
    }
    device->slopes = device->backend->rows_new(device->backend, 1, heads, error);
    if (device->slopes)
        device->backend->rows_write(device->slopes, 0, slopes);
    return device->slopes != NULL;
}

static uint64_t mix_word(uint64_t digest, size_t number) {
    uint8_t bytes[4];
    store_le32(bytes, (uint32_t)number);
    return XXH3_64bits_withSeed(bytes, sizeof bytes, digest);
}

uint64_t extras_digest(const struct tensor *matrix) {
    const struct rotation *rotation = matrix->rotation;
    uint64_t digest = 0;
    for (size_t i = 0; matrix->scales && i < matrix->shape[2]; i++)
        digest = mix_word(digest, float_to_bits(tensor_scale(matrix, i * matrix->shape[1])));
    if (!rotation)
        return digest;
    digest =
        mix_word(mix_word(mix_word(digest, rotation->block), rotation->heads), rotation->groups);
    return XXH3_64bits_withSeed(rotation->signs, matrix->shape[0], digest);
}

bool weights_page(struct device_weights *host, const struct checkpoint *checkpoint,
                  enum residence *residences, struct paging_sizes sizes, quern_error *error) {
    host->paging = (struct weights_paging){
        .checkpoint = checkpoint_keep(checkpoint), .residences = residences, .sizes = sizes};
    store_watch(checkpoint->storage);
    return store_bypass_cache(checkpoint->storage, sizes.readers, sizes.piece_bytes, error);
}

#define SWAP_WITH_NEXT(items, index)                                                               \
    do {                                                                                           \
        __typeof__(*(items)) first = (items)[index];                                               \
        (items)[index] = (items)[(index) + 1];                                                     \
        (items)[(index) + 1] = first;                                                              \
    } while (0)

static bool load_paged(struct device_weights *host, struct model_tensors *tensors,
                       const struct matrix **loaded, const quern_reporter *reporter,
                       quern_error *error) {
    struct weights_paging *paging = &host->paging;
    size_t count = tensors->matrix_count;
    if (!(paging->parts = mem_alloc(count, sizeof *paging->parts, error)))
        return false;
    for (size_t i = 0; i < count; i++) {
        /* Reading ahead follows this order, and an FFN multiplies by UP first. */
        enum tensor_role role = tensors->uses[i].role;
        enum tensor_role next = i + 1 < count ? tensors->uses[i + 1].role : NO_ROLE;
        if ((role == ROLE_GATE && next == ROLE_UP) ||
            (role == ROLE_SHARED_GATE && next == ROLE_SHARED_UP)) {
            SWAP_WITH_NEXT(tensors->uses, i);
            SWAP_WITH_NEXT(tensors->sources, i);
            SWAP_WITH_NEXT(paging->residences, i);
        }
        const struct model_tensor *use = &tensors->uses[i];
        if (paging->residences[i] != RESIDENT)
            weights_for(host, use->layer, use->role)->in_file[use->role] = tensors->sources[i] =
                part_keep(&paging->parts[i], tensors->sources[i]);
    }
    return cpu_load_paged(host->backend, tensors->sources, paging->residences, count,
                          &paging->sizes, loaded, reporter, error);
}

static bool load_matrices(struct device_weights *device, struct model_tensors *tensors,
                          const quern_reporter *reporter, quern_error *error) {
    size_t count = tensors->matrix_count;
    const struct matrix **loaded = mem_alloc(count, sizeof(const struct matrix *), error);
    bool ok = loaded && (device->paging.checkpoint
                             ? load_paged(device, tensors, loaded, reporter, error)
                             : device->backend->load_matrices(device->backend, tensors->sources,
                                                              count, loaded, reporter, error));
    for (size_t i = 0; ok && i < count; i++) {
        const struct model_tensor *use = &tensors->uses[i];
        struct weights *weights = weights_for(device, use->layer, use->role);
        weights->matrix[use->role] = loaded[i];
        weights->stored_role[use->role] = use->stored_role;
        weights->extras[use->role] = extras_digest(tensors->sources[i]);
    }
    if (!device->shared->matrix[ROLE_OUTPUT]) {
        device->shared->matrix[ROLE_OUTPUT] = device->shared->matrix[ROLE_EMBEDDING];
        device->shared->in_file[ROLE_OUTPUT] = device->shared->in_file[ROLE_EMBEDDING];
        device->shared->stored_role[ROLE_OUTPUT] = ROLE_OUTPUT;
    }
    free(loaded);
    return ok;
}

bool weights_load(struct device_weights *device, const struct model_config *config,
                  const struct model_tensors *all, const struct placement *placement,
                  enum side side, const quern_reporter *reporter, quern_error *error) {
    for (size_t kind = 0; kind < SLOT_KINDS; kind++)
        device->slots[kind] = placed_slots(config, placement, side, kind);
    device->layers = mem_alloc(config->layer_count + 1, sizeof *device->layers, error);
    if (!device->layers)
        return false;
    device->shared = &device->layers[config->layer_count];
    struct model_tensors held;
    bool ok = placed_tensors(all, placement, side, &held, error);
    for (size_t i = held.matrix_count; ok && i < held.count; i++)
        ok = load_floats(device, held.sources[i], &held.uses[i], error);
    ok = ok && (!config->alibi || make_slopes(device, config->heads, error)) &&
         load_matrices(device, &held, reporter, error);
    device->tensors = held.uses;
    device->tensor_count = held.count;
    held.uses = NULL;
    model_tensors_free(&held);
    return ok;
}

void weights_release(struct device_weights *device) {
    if (!device->backend)
        return;
    for (const struct weights *weights = device->layers; weights && weights <= device->shared;
         weights++) {
        for (int role = 0; role < ROLE_COUNT; role++) {
            device->backend->rows_free(weights->vector[role]);
            device->backend->rows_free(weights->bias[role]);
        }
        device->backend->rows_free(weights->balance);
    }
    device->backend->rows_free(device->slopes);
    device->backend->free(device->backend);
    free(device->layers);
    free(device->tensors);
    checkpoint_free(device->paging.checkpoint);
    free(device->paging.residences);
    free(device->paging.parts);
}

bool weights_read_rows(const struct device_weights *device, const struct weights *weights,
                       enum tensor_role role, size_t first, size_t count, size_t row_bytes,
                       uint8_t *blocks, quern_error *error) {
    const struct tensor *tensor = weights->in_file[role];
    if (tensor)
        return tensor->read(tensor, first, count, blocks, error);
    for (size_t i = 0; i < count; i++)
        device->backend->matrix_read(weights->matrix[role], first + i, blocks + i * row_bytes);
    return true;
}
