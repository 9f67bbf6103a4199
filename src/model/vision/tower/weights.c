#include "model/vision/tower/weights.h"

#include "backend/handles.h"

uint64_t tower_weights_bytes(const struct tower_weights *weights) {
    uint64_t bytes = sizeof *weights + weights->binding_count * sizeof *weights->bindings;
    for (size_t i = 0; i < weights->binding_count; i++) {
        const struct tower_view *view = &weights->bindings[i].view;
        /* The back end pads a matrix to whole bands, and may keep a multiplier for each row. */
        if (weights->bindings[i].matrix)
            bytes += round_up(view->tensor.shape[1], 32) * (tensor_row_bytes(&view->tensor) + 2);
        else
            bytes += (tensor_values(view->stored) + 64) * sizeof(float);
    }
    return bytes;
}

static bool load_matrices(struct tower_weights *weights, quern_error *error) {
    size_t count = 0, max = weights->binding_count;
    const struct tensor **tensors = mem_alloc(max, sizeof(void *), error);
    const struct matrix **matrices = tensors ? mem_alloc(max, sizeof(void *), error) : NULL;
    bool ok = matrices != NULL;
    for (struct tower_binding *own = weights->bindings; ok && own < weights->bindings + max; own++)
        if (own->matrix && (ok = view_open(&own->view, error)))
            tensors[count++] = &own->view.tensor;
    ok = ok &&
         weights->backend->load_matrices(weights->backend, tensors, count, matrices, NULL, error);
    for (size_t i = 0, loaded = 0; i < max; i++) {
        view_close(&weights->bindings[i].view);
        if (ok && weights->bindings[i].matrix)
            *weights->bindings[i].matrix = matrices[loaded++];
    }
    free((void *)tensors);
    free((void *)matrices);
    return ok;
}

bool tower_weights_load(struct tower_weights *weights, struct backend *backend,
                        quern_error *error) {
    weights->backend = backend;
    for (size_t i = 0; i < weights->binding_count; i++) {
        const struct tower_binding *own = &weights->bindings[i];
        if (own->values && !(*own->values = view_read_all(own->view.stored, error)))
            return false;
        if (own->values && own->lower_bound && !(**own->lower_bound <= **own->values))
            return FAIL(error, "the projector's %s leaves no range between its bounds",
                        own->view.stored->name);
        if (own->vector &&
            (!(*own->vector = backend->rows_new(backend, 1, own->vector_size, error)) ||
             !view_read_vector(&own->view, own->vector_size, (*own->vector)->data, error)))
            return false;
    }
    return load_matrices(weights, error);
}

void tower_weights_free(struct tower_weights *weights) {
    if (!weights)
        return;
    for (size_t i = 0; weights->backend && i < weights->binding_count; i++) {
        const struct tower_binding *own = &weights->bindings[i];
        if (own->values)
            free((void *)*own->values);
        if (own->vector)
            weights->backend->rows_free((struct rows *)*own->vector);
    }
    free(weights->bindings);
    free(weights);
}
