#include "model/load/key_balance.h"

#include "base/memory.h"

#include <math.h>

/* Enough of a row to tell its size. */
#define SAMPLED_COLUMNS ((size_t)512)
#define MAX_HALVINGS 12
#define MAX_ENERGY 16.0f /* of a channel, beside its head's median */

struct balance_job {
    const struct device_weights *device;
    const struct model_config *config;
    const struct model_tensors *tensors;
    float **factors; /* for each layer, NULL if all are 1 */
};

static float *copy_of(const struct balance_job *job, const struct rows *rows, size_t count,
                      float absent, float *out) {
    const float *values = rows ? job->device->backend->rows_read(rows, 0) : NULL;
    for (size_t i = 0; i < count; i++)
        out[i] = values ? values[i] : absent;
    return out;
}

/* NULL unless the device holds it. */
static const struct tensor *key_matrix(const struct balance_job *job, size_t layer) {
    const struct model_tensors *tensors = job->tensors;
    for (size_t i = 0; job->device->layers[layer].matrix[ROLE_KEY] && i < tensors->matrix_count;
         i++)
        if (tensors->uses[i].layer == layer && tensors->uses[i].role == ROLE_KEY)
            return tensors->sources[i];
    return NULL;
}

/* The mean square of each key channel, for inputs that are independent and of unit size. */
static bool estimate_energies(const struct balance_job *job, size_t layer,
                              const struct tensor *matrix, float *energies, quern_error *error) {
    enum { ROWS_AT_ONCE = 16 };
    const struct weights *weights = &job->device->layers[layer];
    size_t columns = matrix->shape[0], rows = matrix->shape[1],
           row_bytes = tensor_row_bytes(matrix);
    size_t count = min_size(columns, SAMPLED_COLUMNS);
    size_t size = job->config->layers[layer].state.key_size;
    float gains[SAMPLED_COLUMNS], row[SAMPLED_COLUMNS], norm[MAX_HEAD_SIZE];
    uint8_t *blocks = mem_alloc(ROWS_AT_ONCE, row_bytes, error);
    bool ok = blocks != NULL;
    copy_of(job, weights->vector[ROLE_ATTENTION_NORM], count, 1, gains);
    copy_of(job, weights->vector[ROLE_KEY_NORM], size, 1, norm);
    copy_of(job, weights->bias[ROLE_KEY], rows, 0, energies);
    for (size_t channel = 0; ok && channel < rows; channel++) {
        if (channel % ROWS_AT_ONCE == 0)
            ok = matrix->read(matrix, channel, min_size(ROWS_AT_ONCE, rows - channel), blocks,
                              error);
        type_decode(matrix->type, blocks + channel % ROWS_AT_ONCE * row_bytes, count, row);
        float squares = 0, bias = fabsf(energies[channel]), gain = norm[channel % size];
        for (size_t i = 0; i < count; i++)
            squares += row[i] * gains[i] * (row[i] * gains[i]);
        float scale = tensor_scale(matrix, channel);
        squares *= (float)columns / (float)count * scale * scale;
        /* Queries do not make up for a large bias, so the two sides share it. */
        float energy = (squares + bias * fminf(bias, MAX_ENERGY * sqrtf(squares))) * gain * gain;
        energies[channel] = isfinite(energy) ? energy : 0;
    }
    free(blocks);
    return ok;
}

static int ascending(const void *a, const void *b) {
    return (*(const float *)a > *(const float *)b) - (*(const float *)a < *(const float *)b);
}

/* Turns a head's energies into factors that bring each within MAX_ENERGY. Returns
 * whether any is not 1. */
static bool balance_head(float *channels, size_t size, size_t rotated, bool adjacent_pairs) {
    for (size_t pair = 0; pair < rotated / 2; pair++) {
        size_t i = adjacent_pairs ? 2 * pair : pair, j = adjacent_pairs ? i + 1 : i + rotated / 2;
        channels[i] = channels[j] = channels[i] / 2 + channels[j] / 2;
    }
    float sorted[MAX_HEAD_SIZE];
    qsort(memcpy(sorted, channels, size * sizeof *sorted), size, sizeof *sorted, ascending);
    /* A head that is mostly zeros has no usual size to go by. */
    float limit = sorted[size / 2] > 0 ? MAX_ENERGY * sorted[size / 2] : INFINITY;
    for (size_t i = 0; i < size; i++) {
        float factor = 1;
        for (int n = 0; n < MAX_HALVINGS && channels[i] * factor * factor > limit; n++)
            factor /= 2;
        channels[i] = factor;
    }
    return sorted[size - 1] > limit;
}

static bool balance_layer(void *argument, size_t index, int thread, quern_error *error) {
    (void)thread;
    const struct balance_job *job = argument;
    const struct layer_config *layer = &job->config->layers[index];
    const struct tensor *matrix = key_matrix(job, index);
    if (!matrix || layer->state.shares_kv)
        return true;
    float *factors = mem_alloc(matrix->shape[1], sizeof *factors, error);
    bool ok = factors && estimate_energies(job, index, matrix, factors, error), is_needed = false;
    size_t rotated =
        layer->attention.rope == NO_ROPE ? 0 : job->config->ropes[layer->attention.rope].size;
    for (size_t first = 0; ok && first < matrix->shape[1]; first += layer->state.key_size)
        is_needed |= balance_head(factors + first, layer->state.key_size, rotated,
                                  job->config->family->rope_adjacent_pairs);
    if (is_needed)
        job->factors[index] = factors;
    else
        free(factors);
    return ok;
}

static bool store_balance(struct device_weights *device, const struct layer_config *layer,
                          const float *factors, quern_error *error) {
    size_t width = layer->state.kv_heads * layer->state.key_size;
    float *inverses = mem_alloc(width, sizeof *inverses, error);
    struct rows *rows =
        inverses ? device->backend->rows_new(device->backend, BALANCE_ROWS, width, error) : NULL;
    for (size_t i = 0; rows && i < width; i++)
        inverses[i] = 1 / factors[i];
    if (rows) {
        device->backend->rows_write(rows, BALANCE_KEYS, factors);
        device->backend->rows_write(rows, BALANCE_QUERIES, inverses);
    }
    free(inverses);
    return (device->layers[layer->index].balance = rows) != NULL;
}

bool balance_keys(struct device_weights *device, const struct model_config *config,
                  const struct model_tensors *tensors, struct pool *pool, quern_error *error) {
    size_t count = config->layer_count;
    struct balance_job job = {device, config, tensors, mem_alloc(count, sizeof(float *), error)};
    bool ok = job.factors && pool_try(pool, balance_layer, &job, count, error);
    for (const struct layer_config *layer = config->layers; ok && layer < config->layers + count;
         layer++) {
        struct cache_slot place = layer->caches[MAIN_CACHE];
        const struct layer_config *owner =
            layer->state.shares_kv ? kv_owner(config, place.cache, place.slot) : layer;
        if (job.factors[owner->index])
            ok = store_balance(device, layer, job.factors[owner->index], error);
    }
    for (size_t i = 0; job.factors && i < count; i++)
        free(job.factors[i]);
    free((void *)job.factors);
    return ok;
}
