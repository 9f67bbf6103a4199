#include "formats/imatrix_file.h"

#include "formats/diagnosis.h"
#include "formats/gguf/gguf.h"

#include <math.h>

#define SUMS_SUFFIX ".in_sum2"
#define COUNTS_SUFFIX ".counts"
#define DATASETS_KEY "imatrix.datasets"
#define CHUNK_COUNT_KEY "imatrix.chunk_count"
#define CHUNK_SIZE_KEY "imatrix.chunk_size"
#define DAT_NAME_LIMIT 4096

static void entry_free(struct imatrix_entry *entry) {
    free(entry->name);
    free(entry->sums);
    free(entry->counts);
}

void imatrix_keep(struct imatrix *imatrix, bool (*keeps)(const void *context, char *name),
                  const void *context) {
    size_t kept = 0;
    for (size_t i = 0; i < imatrix->count; i++) {
        if (keeps(context, imatrix->entries[i].name))
            imatrix->entries[kept++] = imatrix->entries[i];
        else
            entry_free(&imatrix->entries[i]);
    }
    imatrix->count = kept;
}

void imatrix_free(struct imatrix *imatrix) {
    for (size_t i = 0; i < imatrix->count; i++)
        entry_free(&imatrix->entries[i]);
    free(imatrix->entries);
    free(imatrix->dataset);
    *imatrix = (struct imatrix){0};
}

struct imatrix_entry *imatrix_find(const struct imatrix *imatrix, const char *name) {
    for (size_t i = 0; i < imatrix->count; i++)
        if (strcmp(imatrix->entries[i].name, name) == 0)
            return &imatrix->entries[i];
    return NULL;
}

struct imatrix_entry *imatrix_add(struct imatrix *imatrix, const char *name, size_t columns,
                                  size_t matrices, quern_error *error) {
    if (!mem_reserve(&imatrix->entries, &imatrix->capacity, imatrix->count + 1,
                     sizeof *imatrix->entries, error))
        return NULL;
    struct imatrix_entry *entry = &imatrix->entries[imatrix->count++];
    *entry = (struct imatrix_entry){.name = mem_copy_string(name, strlen(name), error),
                                    .columns = columns,
                                    .matrices = matrices,
                                    .sums = mem_alloc(matrices, columns * sizeof(float), error),
                                    .counts = mem_alloc(matrices, sizeof(float), error)};
    return entry->name && entry->sums && entry->counts ? entry : NULL;
}

static bool are_statistics(const float *values, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (!isfinite(values[i]) || values[i] < 0)
            return false;
    return true;
}

static bool check_values(const struct imatrix *imatrix, quern_error *error) {
    for (size_t i = 0; i < imatrix->count; i++) {
        const struct imatrix_entry *entry = &imatrix->entries[i];
        if (!are_statistics(entry->sums, entry->matrices * entry->columns) ||
            !are_statistics(entry->counts, entry->matrices))
            return FAIL(error, "the importance of %s is negative or not finite", entry->name);
    }
    return imatrix->count > 0 || FAIL(error, "the importance matrix has no entries");
}

/* Reading GGUF */

static bool read_entry(const struct tensor_store *store, const struct tensor *sums,
                       size_t name_size, struct imatrix *imatrix, quern_error *error) {
    char *name = mem_format(error, "%.*s" COUNTS_SUFFIX, (int)name_size, sums->name);
    if (!name)
        return false;
    const struct tensor *counts = tensor_find(store->tensors, store->tensor_count, name);
    name[name_size] = '\0';
    size_t matrices = tensor_rows(sums);
    struct imatrix_entry *entry = NULL;
    if (!counts || tensor_values(counts) != matrices)
        explain_damaged(error, "the sums of %s have no counts that match them", name);
    else
        entry = imatrix_add(imatrix, name, sums->shape[0], matrices, error);
    free(name);
    return entry && tensor_read_floats(sums, 0, matrices, entry->sums, error) &&
           tensor_read_floats(counts, 0, tensor_rows(counts), entry->counts, error);
}

static bool read_contents(const struct metadata *meta, const struct tensor_store *store,
                          struct imatrix *imatrix, quern_error *error) {
    const char *type = "";
    const struct meta_entry *datasets = NULL;
    int64_t chunk_count = 0, chunk_size = 0;
    if (!meta_get_string(meta, "general.type", &type, error) ||
        !meta_get_array(meta, DATASETS_KEY, META_STRING, &datasets, error) ||
        !meta_get_int(meta, CHUNK_COUNT_KEY, &chunk_count, error) ||
        !meta_get_int(meta, CHUNK_SIZE_KEY, &chunk_size, error))
        return false;
    if (strcmp(type, "imatrix") != 0)
        return FAIL(error, "this GGUF file is no importance matrix; 'quern imatrix' makes one");
    imatrix->chunk_count = (uint32_t)chunk_count;
    imatrix->chunk_size = (uint32_t)chunk_size;
    if (datasets && datasets->count > 0) {
        const struct meta_string *first = datasets->values;
        if (!(imatrix->dataset = mem_copy_string(first->data, first->size, error)))
            return false;
    }
    for (size_t i = 0; i < store->tensor_count; i++) {
        const struct tensor *tensor = &store->tensors[i];
        const char *suffix = strrchr(tensor->name, '.');
        if (suffix && strcmp(suffix, SUMS_SUFFIX) == 0 &&
            !read_entry(store, tensor, (size_t)(suffix - tensor->name), imatrix, error))
            return false;
    }
    return true;
}

static bool read_gguf(const char *path, struct imatrix *imatrix, quern_error *error) {
    struct metadata meta = {0};
    struct tensor_store store = {0};
    bool ok = gguf_read(path, false, &meta, &store, error) &&
              (read_contents(&meta, &store, imatrix, error) || FAIL_IN(error, "%s", path));
    meta_free(&meta);
    store_free(&store);
    return ok;
}

/* Reading .dat */

struct cursor {
    const struct input_file *file;
    uint64_t offset;
};

static bool has_left(const struct cursor *cursor, uint64_t size, quern_error *error) {
    return size <= cursor->file->size - cursor->offset ||
           fail_cut_short(cursor->file, error, "the importance matrix");
}

static bool take(struct cursor *cursor, void *data, size_t size, quern_error *error) {
    if (!has_left(cursor, size, error))
        return false;
    cursor->offset += size;
    return input_read(cursor->file, cursor->offset - size, data, size, error);
}

static bool take_words(struct cursor *cursor, void *words, size_t count, quern_error *error) {
    if (!take(cursor, words, count * 4, error))
        return false;
    gguf_order_bytes(words, 4, count, false);
    return true;
}

static bool take_name(struct cursor *cursor, char name[DAT_NAME_LIMIT], quern_error *error) {
    uint32_t size;
    if (!take_words(cursor, &size, 1, error))
        return false;
    if (size >= DAT_NAME_LIMIT)
        return fail_damaged(error, "a name is %u bytes long", (unsigned)size);
    name[size] = '\0';
    return take(cursor, name, size, error);
}

static bool read_dat(const struct input_file *file, struct imatrix *imatrix, quern_error *error) {
    struct cursor cursor = {file, 0};
    char name[DAT_NAME_LIMIT];
    uint32_t entry_count;
    /* The format has no magic, but any other file starts with a far larger number. */
    if (!take_words(&cursor, &entry_count, 1, NULL) || entry_count > GGUF_MAX_TENSORS)
        return FAIL(error, "this file is no importance matrix; 'quern imatrix' makes one");
    for (uint32_t i = 0; i < entry_count; i++) {
        uint32_t calls, columns;
        if (!take_name(&cursor, name, error) || !take_words(&cursor, &calls, 1, error) ||
            !take_words(&cursor, &columns, 1, error) ||
            !has_left(&cursor, (uint64_t)columns * sizeof(float), error))
            return false;
        if (columns == 0)
            return fail_damaged(error, "%s has no values", name);
        struct imatrix_entry *entry = imatrix_add(imatrix, name, columns, 1, error);
        if (!entry || !take_words(&cursor, entry->sums, columns, error))
            return false;
        entry->counts[0] = calls > 0 ? (float)calls : 1;
    }
    if (cursor.offset == file->size)
        return true;
    return take_words(&cursor, &imatrix->chunk_count, 1, error) &&
           take_name(&cursor, name, error) &&
           (imatrix->dataset = mem_copy_string(name, strlen(name), error));
}

bool imatrix_read(const char *path, struct imatrix *imatrix, quern_error *error) {
    struct input_file file = {0};
    if (!input_open(&file, path, error))
        return false;
    char magic[4];
    bool is_gguf = input_read(&file, 0, magic, sizeof magic, NULL) && !memcmp(magic, "GGUF", 4);
    bool ok = is_gguf ? read_gguf(path, imatrix, error)
                      : read_dat(&file, imatrix, error) || FAIL_IN(error, "%s", path);
    input_close(&file);
    return ok && (check_values(imatrix, error) || FAIL_IN(error, "%s", path));
}

/* Writing */

static bool describe_floats(const struct imatrix_entry *entry, const char *suffix,
                            const float *values, size_t columns, struct tensor *tensor,
                            quern_error *error) {
    *tensor = (struct tensor){.name = mem_format(error, "%s%s", entry->name, suffix),
                              .type = type_by_id(TYPE_F32),
                              .rank = entry->matrices > 1 ? 2 : 1,
                              .shape = {columns, entry->matrices, 1, 1},
                              .read = tensor_read_memory,
                              .source = values};
    return tensor->name != NULL;
}

static bool set_keys(const struct imatrix *imatrix, struct metadata *meta, quern_error *error) {
    const char *name = imatrix->dataset ? imatrix->dataset : "";
    struct meta_string dataset = {name, strlen(name)};
    return meta_set_string(meta, "general.type", "imatrix", error) &&
           meta_set_array(meta, DATASETS_KEY, META_STRING, &dataset, 1, error) &&
           meta_set_u32(meta, CHUNK_COUNT_KEY, imatrix->chunk_count, error) &&
           meta_set_u32(meta, CHUNK_SIZE_KEY, imatrix->chunk_size, error);
}

bool imatrix_write(const struct imatrix *imatrix, const char *path, quern_error *error) {
    struct metadata meta = {0};
    struct tensor *tensors = mem_alloc(2 * imatrix->count, sizeof *tensors, error);
    bool ok = tensors && check_values(imatrix, error) && set_keys(imatrix, &meta, error);
    for (size_t i = 0; ok && i < imatrix->count; i++) {
        const struct imatrix_entry *entry = &imatrix->entries[i];
        struct tensor *pair = &tensors[2 * i];
        ok = describe_floats(entry, SUMS_SUFFIX, entry->sums, entry->columns, &pair[0], error) &&
             describe_floats(entry, COUNTS_SUFFIX, entry->counts, 1, &pair[1], error);
    }
    struct gguf_contents contents = {&meta, tensors, 2 * imatrix->count, NULL};
    ok = ok && gguf_write(path, &contents, &(struct gguf_write_options){0}, error);
    for (size_t i = 0; tensors && i < contents.tensor_count; i++)
        free((char *)tensors[i].name);
    free(tensors);
    meta_free(&meta);
    return ok;
}
