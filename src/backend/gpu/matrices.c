/* Packs matrices into panels on the way to the device, and reads rows back. */
#include "backend/gpu/state.h"

#include "backend/cpu/panel.h"
#include "quant/codebooks.h"

/* About how much of a matrix one copy to or from the device takes. */
#define BAND_BYTES ((size_t)1 << 20)
#define MATRIX_ALIGNMENT ((size_t)256)

/* Floats are packed as if they came in blocks, so that a thread loads whole words of them. */
static struct weight_type packed_type(const struct weight_type *type) {
    struct weight_type packed = *type;
    if (type->block_values == 1) {
        packed.block_values = CHUNK;
        packed.block_bytes = (uint16_t)(CHUNK * type->block_bytes);
    }
    return packed;
}

static struct gpu_weights describe(struct gpu *gpu, const struct tensor *tensor) {
    struct weight_type packed = packed_type(tensor->type);
    size_t panel_bytes =
        PANEL_ROWS * divide_up(tensor->shape[0], packed.block_values) * packed.block_bytes;
    size_t panels = divide_up(tensor->shape[1], PANEL_ROWS);
    struct gpu_matrix on_device = {.panel_bytes = panel_bytes,
                                   .expert_bytes = panels * panel_bytes,
                                   .type = (int)packed.id,
                                   .rows = (int)tensor->shape[1],
                                   .block_bytes = packed.block_bytes,
                                   .block_shift = __builtin_ctz(packed.block_values / CHUNK),
                                   .has_halves = packed.group_values == CHUNK / 2,
                                   .has_mins = packed.has_mins};
    return (struct gpu_weights){.matrix = matrix_for(tensor),
                                .gpu = gpu,
                                .on_device = on_device,
                                .panel_count = tensor->shape[2] * panels};
}

static size_t panels_in_expert(const struct gpu_weights *weights) {
    return weights->on_device.expert_bytes / weights->on_device.panel_bytes;
}

static size_t band_panels(const struct gpu_weights *weights) {
    return divide_up(BAND_BYTES, weights->on_device.panel_bytes);
}

static size_t panels_bytes(const struct gpu_weights *weights) {
    return round_up(weights->panel_count * weights->on_device.panel_bytes, MATRIX_ALIGNMENT);
}

static size_t scales_bytes(const struct tensor *tensor) {
    return tensor->scales ? tensor->shape[2] * sizeof(float) : 0;
}

/* The panels are followed by any scales, and then by any signs. */
static size_t device_bytes(const struct gpu_weights *weights, const struct tensor *tensor) {
    size_t signs = tensor->rotation ? tensor->shape[0] : 0;
    return panels_bytes(weights) + round_up(scales_bytes(tensor) + signs, MATRIX_ALIGNMENT);
}

static bool upload_sides(struct gpu_weights *weights, const struct tensor *tensor, uint8_t *target,
                         quern_error *error) {
    if (tensor->rotation) {
        weights->rotation = *tensor->rotation;
        weights->rotation.signs = (const int8_t *)target + scales_bytes(tensor);
        gpu_write(weights->gpu, target + scales_bytes(tensor), tensor->rotation->signs,
                  tensor->shape[0]);
    }
    if (!tensor->scales)
        return true;
    float *scales = mem_alloc(scales_bytes(tensor), 1, error);
    if (!scales)
        return false;
    for (size_t expert = 0; expert < tensor->shape[2]; expert++)
        scales[expert] = tensor_scale(tensor, expert * tensor->shape[1]);
    gpu_write(weights->gpu, target, scales, scales_bytes(tensor));
    weights->on_device.scales = (const void *)target;
    free(scales);
    return true;
}

struct upload {
    const struct gpu_weights *weights;
    const struct tensor *tensor;
    uint8_t *target;
};

/* `rows` has room for a panel. */
static bool pack_panel(const struct upload *upload, size_t panel, uint8_t *rows, uint8_t *out,
                       quern_error *error) {
    const struct gpu_weights *weights = upload->weights;
    size_t height = weights->matrix.rows, first = panel % panels_in_expert(weights) * PANEL_ROWS;
    size_t count = min_size(PANEL_ROWS, height - first), stored = weights->matrix.row_bytes;
    size_t padded = weights->on_device.panel_bytes / PANEL_ROWS;
    if (!upload->tensor->read(upload->tensor, panel / panels_in_expert(weights) * height + first,
                              count, rows, error))
        return false;
    for (size_t row = count; padded != stored && row-- > 0;) {
        memmove(rows + row * padded, rows + row * stored, stored);
        memset(rows + row * padded + stored, 0, padded - stored);
    }
    memset(rows + count * padded, 0, (PANEL_ROWS - count) * padded);
    struct weight_type packed = packed_type(weights->matrix.type);
    panel_interleave(&packed, rows, padded / packed.block_bytes, out);
    return true;
}

static bool upload_band(void *argument, size_t band, int thread, quern_error *error) {
    (void)thread;
    const struct upload *upload = argument;
    struct gpu *gpu = upload->weights->gpu;
    size_t size = upload->weights->on_device.panel_bytes,
           first = band * band_panels(upload->weights);
    size_t count = min_size(band_panels(upload->weights), upload->weights->panel_count - first);
    uint8_t *panels = mem_alloc(count + 1, size, error);
    bool ok = panels != NULL;
    for (size_t i = 0; ok && i < count; i++)
        ok = pack_panel(upload, first + i, panels + count * size, panels + i * size, error);
    if (ok) {
        os_lock(&gpu->lock);
        gpu_write(gpu, upload->target + first * size, panels, count * size);
        os_unlock(&gpu->lock);
    }
    free(panels);
    return ok;
}

static void write_codebooks(struct gpu *gpu) {
    struct codebooks tables;
    memcpy(tables.iq2_xxs, iq2_xxs_grid, sizeof tables.iq2_xxs);
    memcpy(tables.iq2_xs, iq2_xs_grid, sizeof tables.iq2_xs);
    memcpy(tables.iq2_s, iq2_s_grid, sizeof tables.iq2_s);
    memcpy(tables.iq1, iq1_grid, sizeof tables.iq1);
    memcpy(tables.iq3_xxs, iq3_xxs_grid, sizeof tables.iq3_xxs);
    memcpy(tables.iq3_s, iq3_s_grid, sizeof tables.iq3_s);
    memcpy(tables.iq4, iq4_values, sizeof tables.iq4);
    memcpy(tables.mxfp4, mxfp4_values, sizeof tables.mxfp4);
    for (int byte = 0; byte < 256; byte++) {
        tables.f8q8_scales[byte] = f8q8_scale((uint8_t)byte);
        tables.mxfp4_scales[byte] = mxfp4_scale((uint8_t)byte);
    }
    gpu_write(gpu, gpu->weights, &tables, sizeof tables);
}

bool gpu_load_matrices(struct backend *backend, const struct tensor *const *tensors, size_t count,
                       const struct matrix **matrices, const quern_reporter *reporter,
                       quern_error *error) {
    struct gpu *gpu = gpu_of(backend);
    if (!(gpu->matrices = mem_alloc(count, sizeof *gpu->matrices, error)))
        return false;
    size_t done = round_up(sizeof(struct codebooks), MATRIX_ALIGNMENT), total = done;
    for (size_t i = 0; i < count; i++) {
        struct gpu_weights *weights = &gpu->matrices[i];
        *weights = describe(gpu, tensors[i]);
        matrices[i] = &weights->matrix;
        total += device_bytes(weights, tensors[i]);
        /* A window has a band, and then room for a row. */
        gpu->window_size =
            max_size(gpu->window_size, (min_size(band_panels(weights), weights->panel_count) + 1) *
                                           weights->on_device.panel_bytes);
    }
    gpu->weights = gpu_allocate(gpu, total, "the weights");
    write_codebooks(gpu);
    if (!gpu_report(gpu, error) ||
        !(gpu->window_bytes = mem_alloc(WEIGHT_WINDOWS, gpu->window_size, error)))
        return false;
    for (size_t i = 0; i < count; i++) {
        struct gpu_weights *weights = &gpu->matrices[i];
        struct upload upload = {weights, tensors[i], gpu->weights + done};
        weights->on_device.panels = upload.target;
        weights->on_device.codebooks = (const void *)gpu->weights;
        if (!upload_sides(weights, tensors[i], upload.target + panels_bytes(weights), error) ||
            !pool_try(gpu->pool, upload_band, &upload,
                      divide_up(weights->panel_count, band_panels(weights)), error) ||
            !gpu_finish(backend, error))
            return false;
        report_progress(reporter, "loading", done += device_bytes(weights, tensors[i]), total);
    }
    return true;
}

/* The matrix's window, or else the one that was filled the longest ago. */
static size_t window_for(struct gpu *gpu, const struct gpu_weights *weights) {
    size_t oldest = 0;
    for (size_t i = 0; i < WEIGHT_WINDOWS; i++) {
        if (gpu->windows[i].weights == weights)
            return i;
        oldest = gpu->windows[i].filling < gpu->windows[oldest].filling ? i : oldest;
    }
    return oldest;
}

void gpu_matrix_read(const struct matrix *matrix, size_t row, uint8_t *blocks) {
    const struct gpu_weights *weights = weights_of(matrix);
    struct gpu *gpu = weights->gpu;
    size_t height = matrix->rows, size = weights->on_device.panel_bytes;
    size_t panel = row / height * panels_in_expert(weights) + row % height / PANEL_ROWS;
    os_lock(&gpu->lock);
    size_t index = window_for(gpu, weights);
    struct weight_window *window = &gpu->windows[index];
    uint8_t *bytes = gpu->window_bytes + index * gpu->window_size;
    if (window->weights != weights || panel < window->first || panel >= window->end) {
        *window = (struct weight_window){
            weights, panel, min_size(panel + band_panels(weights), weights->panel_count),
            ++gpu->fillings};
        gpu_read(gpu, bytes, weights->on_device.panels + panel * size,
                 (window->end - panel) * size);
    }
    struct weight_type packed = packed_type(matrix->type);
    uint8_t *padded = bytes + (window->end - window->first) * size;
    panel_separate(&packed, bytes + (panel - window->first) * size, row % height % PANEL_ROWS,
                   size / PANEL_ROWS / packed.block_bytes, padded);
    memcpy(blocks, padded, matrix->row_bytes);
    os_unlock(&gpu->lock);
}
