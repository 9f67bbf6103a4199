#include "model/quantize/type_view.h"

#include "base/memory.h"

#include <float.h>
#include <math.h>

/* Encoders take up to 16 blocks at once, so this many rows leave them no tail. */
#define BAND_ROWS 16
#define SMALLEST_SCALE 0x1p-40f

struct type_view {
    struct tensor original;
    float limit;             /* the largest magnitude that the new type holds */
    float scale;             /* that the new type's values are multiplied by */
    const float *importance; /* [matrices][columns], or NULL */
};

static bool check_weights(const struct tensor *tensor, const float *values, size_t count,
                          quern_error *error) {
    const struct type_view *view = tensor->source;
    float peak = largest_magnitude(values, count);
    if (!isfinite(peak))
        return FAIL(error, "tensor %s has a weight that is not finite (%s)", tensor->name,
                    isnan(peak) ? "NaN" : "infinity");
    if (peak > view->limit)
        return FAIL(error, "tensor %s has a weight of size %g, too large for %s (at most %g)",
                    tensor->name, peak, tensor->type->name, view->limit);
    return true;
}

bool type_view_read_floats(const struct tensor *tensor, size_t first, size_t count, float *values,
                           quern_error *error) {
    const struct type_view *view = tensor->source;
    if (!tensor_read_floats(&view->original, first, count, values, error) ||
        !check_weights(tensor, values, count * tensor->shape[0], error))
        return false;
    for (size_t i = 0; view->scale != 1 && i < count * tensor->shape[0]; i++)
        values[i] /= view->scale;
    return true;
}

static void spread_importance(const struct tensor *tensor, size_t first, size_t count,
                              float *importance) {
    const struct type_view *view = tensor->source;
    size_t columns = tensor->shape[0];
    for (size_t row = 0; row < count; row++)
        memcpy(importance + row * columns,
               view->importance + (first + row) / tensor->shape[1] * columns,
               columns * sizeof(float));
}

static bool read_encoded(const struct tensor *tensor, size_t first, size_t count, uint8_t *rows,
                         quern_error *error) {
    const struct type_view *view = tensor->source;
    size_t columns = tensor->shape[0], band_values = min_size(count, BAND_ROWS) * columns;
    float *values = mem_alloc(band_values, (view->importance ? 2 : 1) * sizeof(float), error);
    if (!values)
        return false;
    float *importance = view->importance ? values + band_values : NULL;
    bool ok = true;
    for (size_t done = 0; ok && done < count; done += BAND_ROWS) {
        size_t band = min_size(count - done, BAND_ROWS);
        if (importance)
            spread_importance(tensor, first + done, band, importance);
        ok = type_view_read_floats(tensor, first + done, band, values, error);
        if (ok)
            type_encode(tensor->type, values, importance, band * columns,
                        rows + done * tensor_row_bytes(tensor));
    }
    free(values);
    return ok;
}

/* Encoders saturate, so the limit is what becomes of the lowest float. */
static float type_limit(const struct weight_type *type) {
    float values[MAX_BLOCK_VALUES];
    uint8_t block[MAX_BLOCK_BYTES];
    for (size_t i = 0; i < type->block_values; i++)
        values[i] = -FLT_MAX;
    type_encode(type, values, NULL, type->block_values, block);
    type_decode(type, block, type->block_values, values);
    return fabsf(values[0]);
}

/* NVFP4's own scales are too coarse for small weights. So the tensor gets a power of two that puts
 * its largest weight between a quarter and a half of the type's limit. */
static bool choose_scale(struct tensor *tensor, struct type_view *view, quern_error *error) {
    size_t columns = tensor->shape[0], rows = tensor_rows(tensor);
    float *values = mem_alloc(BAND_ROWS, columns * sizeof(float), error), peak = 0;
    bool ok = values != NULL;
    for (size_t first = 0; ok && first < rows; first += BAND_ROWS) {
        size_t band = min_size(rows - first, BAND_ROWS);
        ok = tensor_read_floats(&view->original, first, band, values, error);
        float own = ok ? largest_magnitude(values, band * columns) : 0;
        peak = isfinite(own) && own > peak ? own : peak;
    }
    free(values);
    view->scale = SMALLEST_SCALE;
    while (view->scale < 1 && view->scale * view->limit < 2 * peak)
        view->scale *= 2;
    view->limit *= view->scale;
    tensor->scales = &view->scale;
    tensor->scale_count = 1;
    return ok;
}

bool type_view_install(struct checkpoint *checkpoint, struct tensor *tensor,
                       const struct weight_type *type, const float *importance,
                       quern_error *error) {
    struct type_view *view = checkpoint_alloc(checkpoint, sizeof *view, error);
    if (!view)
        return false;
    view->original = *tensor;
    view->limit = type_limit(type);
    view->scale = 1;
    view->importance = importance;
    tensor->type = type;
    tensor->read = read_encoded;
    tensor->source = view;
    tensor->scales = NULL;
    return type->id != TYPE_NVFP4 || choose_scale(tensor, view, error);
}

void type_view_remove(struct tensor *tensor) {
    if (tensor->read == read_encoded)
        *tensor = ((const struct type_view *)tensor->source)->original;
}
