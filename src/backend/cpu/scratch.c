#include "backend/cpu/state.h"

void scratch_free(const struct scratch *scratch) {
    pages_free(scratch->data, scratch->size);
}

bool scratch_reserve(struct scratch *scratch, size_t size, quern_error *error) {
    if (scratch->data && size <= scratch->size)
        return true;
    scratch_free(scratch);
    scratch->data = pages_alloc(size, error);
    scratch->size = scratch->data ? size : 0;
    return scratch->data != NULL;
}
