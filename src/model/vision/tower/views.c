#include "model/vision/tower/views.h"

#include "base/memory.h"

static size_t stored_row(const struct tower_view *view, size_t row) {
    size_t quarter = view->swapped_head / 4, which = quarter ? row / quarter % 4 : 0;
    return view->first_row + (which == 1 ? row + quarter : which == 2 ? row - quarter : row);
}

static bool read_rows(const struct tensor *tensor, size_t first, size_t count, uint8_t *rows,
                      quern_error *error) {
    const struct tower_view *view = tensor->source;
    size_t size = tensor_row_bytes(tensor), stored_size = tensor_row_bytes(view->stored);
    size_t quarter = view->swapped_head / 4;
    for (size_t done = 0, run; done < count; done += run) {
        run = quarter ? min_size(count - done, quarter - (first + done) % quarter) : count;
        if (!view->stored->read(view->stored, stored_row(view, first + done), run,
                                rows + done * stored_size, error))
            return false;
    }
    for (size_t row = count; size > stored_size && row-- > 0;) {
        memmove(rows + row * size, rows + row * stored_size, stored_size);
        memset(rows + row * size + stored_size, 0, size - stored_size);
    }
    return true;
}

static bool read_rearranged(const struct tensor *tensor, size_t first, size_t count, uint8_t *rows,
                            quern_error *error) {
    const struct tower_view *view = tensor->source;
    size_t columns = tensor_values(view->stored) / tensor->shape[1];
    bool transposes = view->form == VIEW_TRANSPOSED;
    size_t row_step = transposes ? 1 : columns, column_step = transposes ? tensor->shape[1] : 1;
    float *values = mem_alloc(tensor->shape[0], sizeof *values, error);
    if (!values)
        return false;
    for (size_t row = first; row < first + count; row++, rows += tensor_row_bytes(tensor)) {
        for (size_t i = 0; i < columns; i++)
            values[i] = view->values[row * row_step + i * column_step];
        type_encode(tensor->type, values, NULL, tensor->shape[0], rows);
    }
    free(values);
    return true;
}

void view_as_matrix(struct tower_view *view, const struct weight_type *type, size_t columns,
                    size_t rows) {
    bool is_stored = view->form == VIEW_ROWS;
    view->tensor = (struct tensor){.name = view->stored->name,
                                   .type = type,
                                   .rank = 2,
                                   .shape = {columns, rows, 1, 1},
                                   .read = is_stored ? read_rows : read_rearranged,
                                   .source = view,
                                   .scales = is_stored ? view->stored->scales : NULL,
                                   .scale_count = is_stored ? view->stored->scale_count : 0};
}

float *view_read_all(const struct tensor *tensor, quern_error *error) {
    float *values = mem_alloc(tensor_values(tensor), sizeof *values, error);
    if (values && tensor_read_floats(tensor, 0, tensor_rows(tensor), values, error))
        return values;
    free(values);
    return NULL;
}

bool view_open(struct tower_view *view, quern_error *error) {
    if (view->form == VIEW_ROWS)
        return true;
    if (!(view->values = view_read_all(view->stored, error)))
        return false;
    float *addends = view->addend ? view_read_all(view->addend, error) : NULL;
    if (view->addend && !addends)
        return false;
    size_t count = tensor_values(view->stored);
    for (size_t i = 0; addends && i < count; i++)
        view->values[i] += addends[i];
    free(addends);
    /* Encoding would hide what a pass must report. */
    return largest_magnitude(view->values, count) < 65504 ||
           FAIL(error, "the tensor %s has a value that is not finite, or is far too large",
                view->stored->name);
}

void view_close(struct tower_view *view) {
    free(view->values);
    view->values = NULL;
}

bool view_read_vector(const struct tower_view *view, size_t count, float *values,
                      quern_error *error) {
    float *stored = view_read_all(view->stored, error);
    if (!stored)
        return false;
    for (size_t i = 0; i < count; i++)
        values[i] = stored[stored_row(view, i)];
    free(stored);
    return true;
}
