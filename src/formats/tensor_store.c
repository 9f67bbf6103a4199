#include "formats/tensor_store.h"

#include "formats/diagnosis.h"

#include <math.h>
#include <string.h>
#include <xxhash.h>

/* Far past any real tensor, and far from overflow. */
#define MAX_TENSOR_VALUES ((uint64_t)1 << 48)

void store_free(struct tensor_store *store) {
    for (size_t i = 0; i < store->file_count; i++)
        input_close(&store->files[i]->input);
    for (size_t i = 0; i < store->allocation_count; i++)
        free(store->allocations[i]);
    strips_reset(&store->strips, 0);
    direct_buffers_free(&store->direct_buffers);
    buffer_free(&store->input_paths);
    free(store->tensors);
    free((void *)store->files);
    free((void *)store->allocations);
    *store = (struct tensor_store){0};
}

void *store_alloc(struct tensor_store *store, size_t size, quern_error *error) {
    if (!mem_reserve((void *)&store->allocations, &store->allocation_capacity,
                     store->allocation_count + 1, sizeof(void *), error))
        return NULL;
    return store->allocations[store->allocation_count++] = mem_alloc(1, size, error);
}

static void stamp(struct tensor_store *store, const struct os_file_info *info) {
    uint64_t facts[4] = {info->volume, info->number, info->size};
    memcpy(&facts[3], &info->modified, sizeof *facts);
    store->stamp = XXH3_64bits_withSeed(facts, sizeof facts, store->stamp);
}

struct store_file *store_open_file(struct tensor_store *store, const char *path,
                                   quern_error *error) {
    struct store_file *file = store_alloc(store, sizeof *file, error);
    if (!file ||
        !mem_reserve((void *)&store->files, &store->file_capacity, store->file_count + 1,
                     sizeof(struct store_file *), error) ||
        !store_note_input(store, path, error) || !input_open(&file->input, path, error))
        return NULL;
    stamp(store,
          &(struct os_file_info){.size = file->input.size, .modified = file->input.modified});
    return store->files[store->file_count++] = file;
}

bool store_note_input(struct tensor_store *store, const char *path, quern_error *error) {
    struct os_file_info info;
    if (os_path_info(path, &info))
        stamp(store, &info);
    return buffer_append(&store->input_paths, path, strlen(path) + 1, error);
}

bool store_reads_file(const struct tensor_store *store, const char *path) {
    const struct buffer *paths = &store->input_paths;
    for (size_t at = 0; at < paths->size; at += strlen(paths->data + at) + 1)
        if (paths_are_same_file(paths->data + at, path))
            return true;
    return false;
}

void store_watch(struct tensor_store *store) {
    for (size_t i = 0; i < store->file_count; i++)
        if (!store->files[i]->input.is_watched)
            store->files[i]->input.is_watched = true;
}

bool store_bypass_cache(struct tensor_store *store, size_t readers, size_t size,
                        quern_error *error) {
    if (store->direct_buffers.memory)
        return true;
    if (!direct_buffers_make(&store->direct_buffers, readers, size, error))
        return false;
    for (size_t i = 0; i < store->file_count; i++)
        if (store->files[i]->input.stream)
            input_bypass_cache(&store->files[i]->input, &store->direct_buffers);
    return true;
}

static bool read_stored(const struct tensor *tensor, size_t first, size_t count, uint8_t *rows,
                        quern_error *error) {
    const struct stored_tensor *stored = tensor->source;
    size_t row_bytes = tensor_row_bytes(tensor);
    if (!input_read(&stored->file->input, stored->offset + first * row_bytes, rows,
                    count * row_bytes, error))
        return false;
    if (stored->file->big_endian)
        type_swap(tensor->type, rows, count * tensor->shape[0]);
    return true;
}

static bool check_shape(const struct tensor *tensor, quern_error *error) {
    uint64_t values = 1;
    for (int i = 0; i < TENSOR_MAX_RANK; i++) {
        if (tensor->shape[i] == 0 || tensor->shape[i] > MAX_TENSOR_VALUES / values)
            return fail_damaged(error, "the tensor %.200s has a dimension of %zu", tensor->name,
                                tensor->shape[i]);
        values *= tensor->shape[i];
    }
    if (tensor->shape[0] % tensor->type->block_values != 0)
        return fail_damaged(error, "rows of %zu in the tensor %.200s are not whole %s blocks",
                            tensor->shape[0], tensor->name, tensor->type->name);
    return true;
}

bool store_add(struct tensor_store *store, struct store_file *file, uint64_t offset,
               const struct tensor *description, quern_error *error) {
    if (store->tensor_count == STORE_MAX_TENSORS)
        return FAIL(error, "a model may have at most %d tensors", STORE_MAX_TENSORS);
    if (!check_shape(description, error))
        return false;
    if (offset > file->input.size || tensor_bytes(description) > file->input.size - offset)
        return fail_cut_short(&file->input, error, "the tensor %.200s", description->name);

    size_t name_size = strlen(description->name) + 1;
    struct stored_tensor *stored = store_alloc(store, sizeof *stored + name_size, error);
    if (!stored || !mem_reserve(&store->tensors, &store->tensor_capacity, store->tensor_count + 1,
                                sizeof *store->tensors, error))
        return false;
    stored->file = file;
    stored->offset = offset;
    struct tensor *tensor = &store->tensors[store->tensor_count++];
    *tensor = *description;
    tensor->name = memcpy(stored->name, description->name, name_size);
    tensor->read = read_stored;
    tensor->source = stored;
    file->tensor_count++;
    return true;
}

/* Names such as I32 and F64 end in their bits. Any other is taken for a byte. */
static uint16_t element_bytes(const char *name) {
    const char *bits = name + strcspn(name, "0123456789");
    return !strcmp(bits, "64") ? 8 : !strcmp(bits, "32") ? 4 : !strcmp(bits, "16") ? 2 : 1;
}

static const struct weight_type *element_type(struct tensor_store *store, const char *name,
                                              quern_error *error) {
    const struct weight_type *known = type_by_name(name);
    if (known && known->block_values == 1)
        return known;
    struct weight_type *foreign = store_alloc(store, sizeof *foreign + strlen(name) + 1, error);
    if (foreign)
        *foreign = (struct weight_type){.name = memcpy(foreign + 1, name, strlen(name)),
                                        .block_values = 1,
                                        .block_bytes = element_bytes(name)};
    return foreign;
}

bool tensor_is_readable(const struct tensor *tensor) {
    return tensor->type == type_by_id(tensor->type->id);
}

bool store_add_array(struct tensor_store *store, struct store_file *file, uint64_t offset,
                     const char *name, const char *element, const uint64_t *shape, size_t rank,
                     quern_error *error) {
    struct tensor tensor = {.name = name,
                            .type = element_type(store, element, error),
                            .rank = (int)min_size(rank, TENSOR_MAX_RANK),
                            .shape = {1, 1, 1, 1}};
    for (size_t i = 0; i < rank; i++) {
        if (shape[i] == 0)
            return true;
        size_t *size = &tensor.shape[min_size(rank - 1 - i, TENSOR_MAX_RANK - 1)];
        if (__builtin_mul_overflow(*size, shape[i], size))
            return fail_damaged(error, "the shape of the tensor %.200s overflows", name);
    }
    return tensor.type && store_add(store, file, offset, &tensor, error);
}

static int compare_names(const void *a, const void *b) {
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

bool store_check_unique_names(const struct tensor_store *store, quern_error *error) {
    const char **names = (const char **)mem_alloc(store->tensor_count, sizeof *names, error);
    if (!names)
        return false;
    for (size_t i = 0; i < store->tensor_count; i++)
        names[i] = store->tensors[i].name;
    qsort((void *)names, store->tensor_count, sizeof *names, compare_names);
    bool ok = true;
    for (size_t i = 1; ok && i < store->tensor_count; i++)
        if (strcmp(names[i - 1], names[i]) == 0)
            ok = fail_damaged(error, "the tensor %.200s appears twice", names[i]);
    free((void *)names);
    return ok;
}

const struct tensor *tensor_find(const struct tensor *tensors, size_t count, const char *name) {
    for (size_t i = 0; i < count; i++)
        if (strcmp(tensors[i].name, name) == 0)
            return &tensors[i];
    return NULL;
}

static bool rows_differ(const struct tensor *a, const struct tensor *b, bool *differ,
                        quern_error *error) {
    if ((*differ = a->shape[0] != b->shape[0] || tensor_rows(a) != tensor_rows(b)))
        return true;
    size_t count = a->shape[0], row = tensor_rows(a) / 2;
    float *left = mem_alloc(count, 2 * sizeof(float), error), *right = left ? left + count : NULL;
    bool ok = left && tensor_read_floats(a, row, 1, left, error) &&
              tensor_read_floats(b, row, 1, right, error);
    for (size_t i = 0; ok && i < count; i++) {
        /* BF16 keeps 8 bits, and F16's smallest step is 2^-24. */
        float rounding = a->type == b->type ? 0 : fabsf(left[i]) * 0x1p-7f + 0x1p-24f;
        *differ |= fabsf(left[i] - right[i]) > rounding;
    }
    free(left);
    return ok;
}

bool stores_differ(const struct tensor_store *a, const struct tensor_store *b, bool *differ,
                   quern_error *error) {
    /* Each search is linear, and a model with experts has tens of thousands of tensors. */
    enum { MAX_COMPARED = 1024 };
    *differ = false;
    for (size_t i = 0; !*differ && i < a->tensor_count; i += 1 + a->tensor_count / MAX_COMPARED) {
        const struct tensor *own = &a->tensors[i];
        const struct tensor *twin = tensor_find(b->tensors, b->tensor_count, own->name);
        if (twin && tensor_is_readable(own) && tensor_is_readable(twin) &&
            !rows_differ(own, twin, differ, error))
            return false;
    }
    return true;
}
