#include "model/weights.h"

#include "base/memory.h"
#include "base/portable_math.h"

#include <math.h>

/* `values` has room for the whole tensor, and then for a row. */
static bool fill_rows(struct part *part, const struct tensor *tensor,
                      const struct model_tensor *use, float *values, quern_error *error) {
    size_t count = tensor_rows(tensor) * tensor->shape[0];
    if (!tensor_read_floats(tensor, 0, tensor_rows(tensor), values, error))
        return false;
    for (size_t i = 0; i < count; i++)
        if (!isfinite(values[i]))
            return FAIL(error, "the tensor %s is damaged: it holds %g", tensor->name, values[i]);

    /* A file has a row of taps for each channel, and the back end a row for each tap. */
    bool transpose = use->role == ROLE_DELTA_TAPS;
    size_t height = use->rows, width = use->columns;
    struct weights *weights = part_weights(part, use->layer, use->role);
    struct rows *rows = part->backend->rows_new(part->backend, height, width, error);
    (use->use == USE_BIAS ? weights->bias : weights->vector)[use->role] = rows;
    for (size_t row = 0; rows && row < height; row++) {
        size_t first = row * tensor->shape[0] + use->first_output;
        for (size_t i = 0; i < width; i++)
            values[count + i] = values[transpose ? i * height + row : first + i * use->output_step];
        part->backend->rows_write(rows, row, values + count);
    }
    if (use->role == ROLE_LAYER_SCALE)
        weights->scale = values[0];
    return rows != NULL;
}

static bool load_floats(struct part *part, const struct tensor *tensor,
                        const struct model_tensor *use, quern_error *error) {
    float *values = mem_alloc(tensor_rows(tensor) * tensor->shape[0], 2 * sizeof(float), error);
    bool ok = values && fill_rows(part, tensor, use, values, error);
    free(values);
    return ok;
}

/* Slopes fall by equal ratios to 2^-8 over the largest power of two of the heads. Further heads
 * take the values in between. */
static bool make_slopes(struct part *part, size_t heads, quern_error *error) {
    size_t power = 1;
    while (2 * power <= heads)
        power *= 2;
    float slopes[MAX_HEADS];
    for (size_t head = 0; head < heads; head++) {
        double steps = head < power ? (double)head + 1 : (double)(head - power) + 0.5;
        slopes[head] = (float)portable_exp(-8 * steps / (double)power * portable_log(2));
    }
    part->slopes = part->backend->rows_new(part->backend, 1, heads, error);
    if (part->slopes)
        part->backend->rows_write(part->slopes, 0, slopes);
    return part->slopes != NULL;
}

static bool load_matrices(struct part *part, const struct model_tensors *tensors,
                          const quern_reporter *reporter, quern_error *error) {
    size_t count = tensors->matrix_count;
    const struct matrix **loaded = mem_alloc(count, sizeof(const struct matrix *), error);
    bool ok = loaded && part->backend->load_matrices(part->backend, tensors->sources, count, loaded,
                                                     reporter, error);
    for (size_t i = 0; ok && i < count; i++) {
        const struct model_tensor *use = &tensors->uses[i];
        struct weights *weights = part_weights(part, use->layer, use->role);
        weights->matrix[use->role] = loaded[i];
        weights->stored_role[use->role] = use->stored_role;
    }
    if (!part->shared->matrix[ROLE_OUTPUT]) {
        part->shared->matrix[ROLE_OUTPUT] = part->shared->matrix[ROLE_EMBEDDING];
        part->shared->stored_role[ROLE_OUTPUT] = ROLE_OUTPUT;
    }
    free(loaded);
    return ok;
}

bool part_load(struct part *part, const struct model_config *settings,
               const struct model_tensors *all, const struct placement *placement, enum side side,
               const quern_reporter *reporter, quern_error *error) {
    for (enum mixer mixer = 0; mixer < MIXERS; mixer++)
        part->slots[mixer] = placed_slots(settings, placement, side, mixer);
    part->layers = mem_alloc(settings->layers + 1, sizeof *part->layers, error);
    if (!part->layers)
        return false;
    part->shared = &part->layers[settings->layers];
    struct model_tensors held;
    bool ok = placed_tensors(all, placement, side, &held, error);
    for (size_t i = held.matrix_count; ok && i < held.count; i++)
        ok = load_floats(part, held.sources[i], &held.uses[i], error);
    ok = ok && (!settings->alibi || make_slopes(part, settings->heads, error)) &&
         load_matrices(part, &held, reporter, error);
    part->tensors = held.uses;
    part->tensor_count = held.count;
    held.uses = NULL;
    model_tensors_free(&held);
    return ok;
}

void part_release(struct part *part) {
    if (!part->backend)
        return;
    for (const struct weights *weights = part->layers; weights && weights <= part->shared;
         weights++) {
        for (int role = 0; role < ROLE_COUNT; role++) {
            part->backend->rows_free(weights->vector[role]);
            part->backend->rows_free(weights->bias[role]);
        }
    }
    part->backend->rows_free(part->slopes);
    part->backend->free(part->backend);
    free(part->layers);
    free(part->tensors);
}
