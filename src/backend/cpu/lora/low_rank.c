#include "backend/cpu/lora/low_rank.h"

#include "backend/cpu/panel.h"
#include "base/bytes.h"
#include "base/memory.h"

#include <math.h>

static bool choose_type(struct low_rank_factor *factor, const struct tensor *tensor,
                        const float *values, quern_error *error) {
    bool fits_bf16 = true, fits_f16 = true;
    for (size_t i = 0, count = tensor_values(tensor); i < count; i++) {
        if (!isfinite(values[i]))
            return FAIL(error, "the tensor %.200s is damaged: it holds %g", tensor->name,
                        values[i]);
        fits_bf16 = fits_bf16 && bf16_to_float(float_to_bf16(values[i])) == values[i];
        fits_f16 = fits_f16 && f16_to_float(float_to_f16(values[i])) == values[i];
    }
    factor->type = type_by_id(fits_bf16 ? TYPE_BF16 : fits_f16 ? TYPE_F16 : TYPE_F32);
    return true;
}

static bool pack_values(struct low_rank_factor *factor, const struct tensor *tensor,
                        const float *values, bool is_transposed, size_t unit, quern_error *error) {
    size_t inputs = tensor->shape[is_transposed], outputs = tensor->shape[!is_transposed];
    size_t input_step = is_transposed ? outputs : 1, output_step = is_transposed ? 1 : inputs;
    factor->inputs = inputs;
    factor->outputs = round_up(outputs, unit);
    factor->bytes = type_bytes(factor->type, tensor->shape[2] * factor->outputs * inputs);
    uint8_t *next = factor->panels = pages_alloc(factor->bytes, error);
    for (size_t matrix = 0; next && matrix < tensor->shape[2]; matrix++) {
        const float *own = values + matrix * inputs * outputs;
        for (size_t first = 0; first < factor->outputs; first += PANEL_ROWS) {
            for (size_t i = 0; i < inputs; i++, next += type_bytes(factor->type, PANEL_ROWS)) {
                float lanes[PANEL_ROWS] = {0};
                for (size_t row = first; row < min_size(first + PANEL_ROWS, outputs); row++)
                    lanes[row - first] = own[row * output_step + i * input_step];
                type_encode(factor->type, lanes, NULL, PANEL_ROWS, next);
            }
        }
    }
    return next != NULL;
}

static bool pack(struct low_rank_factor *factor, const struct tensor *tensor, bool is_transposed,
                 size_t unit, quern_error *error) {
    float *values = mem_alloc(tensor_values(tensor), sizeof *values, error);
    bool ok = values && tensor_read_floats(tensor, 0, tensor_rows(tensor), values, error) &&
              choose_type(factor, tensor, values, error) &&
              pack_values(factor, tensor, values, is_transposed, unit, error);
    free(values);
    return ok;
}

struct low_rank *low_rank_new(const struct tensor *a, const struct tensor *b, bool is_embedding,
                              float scale, quern_error *error) {
    struct low_rank *update = mem_alloc(1, sizeof *update, error);
    if (update && pack(&update->a, a, is_embedding, PANEL_ROWS, error) &&
        pack(&update->b, b, false, BAND_ROWS, error)) {
        update->scale = scale;
        return update;
    }
    low_rank_free(update);
    return NULL;
}

void low_rank_free(struct low_rank *update) {
    if (!update)
        return;
    pages_free(update->a.panels, update->a.bytes);
    pages_free(update->b.panels, update->b.bytes);
    free(update);
}
