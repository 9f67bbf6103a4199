#include "formats/pytorch/pytorch.h"

#include "formats/diagnosis.h"
#include "formats/pytorch/pickle.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <zip.h>

#define MAX_PICKLE_BYTES (16 << 20)
#define REBUILD_TENSOR "torch._utils._rebuild_tensor_v2"
#define REBUILD_PARAMETER "torch._utils._rebuild_parameter"

static const struct storage_class {
    const char *global, *element;
    size_t element_bytes;
} storage_classes[] = {
    {"torch.FloatStorage", "F32", 4},     {"torch.HalfStorage", "F16", 2},
    {"torch.BFloat16Storage", "BF16", 2}, {"torch.DoubleStorage", "F64", 8},
    {"torch.LongStorage", "I64", 8},      {"torch.IntStorage", "I32", 4},
    {"torch.ShortStorage", "I16", 2},     {"torch.CharStorage", "I8", 1},
    {"torch.ByteStorage", "U8", 1},       {"torch.BoolStorage", "BOOL", 1},
};

struct archive {
    struct tensor_store *store;
    struct store_file *file;
    zip_t *zip;
    FILE *stream;     /* that libzip reads, and closes */
    char folder[512]; /* every record's name starts with it */
    quern_error *error;
};

struct array {
    const struct storage_class *storage_class;
    const char *storage_key;
    uint64_t first_element, elements, shape[ARRAY_MAX_RANK];
    size_t rank;
    bool is_contiguous;
};

static const struct storage_class *find_storage_class(const char *global) {
    for (size_t i = 0; i < COUNT_OF(storage_classes); i++)
        if (strcmp(storage_classes[i].global, global) == 0)
            return &storage_classes[i];
    return NULL;
}

static bool allows_global(const char *global) {
    return find_storage_class(global) || !strcmp(global, "collections.OrderedDict") ||
           !strcmp(global, REBUILD_TENSOR) || !strcmp(global, REBUILD_PARAMETER);
}

/* After a failure of libzip, which often reports a lack of memory as a fault of the file. */
static bool had_memory(const struct archive *archive) {
    return errno != ENOMEM || FAIL_FOR_MEMORY(archive->error);
}

static bool open_archive(struct archive *archive) {
    const struct input_file *input = &archive->file->input;
    char magic[4] = {0};
    if (!input_read(input, 0, magic, min_size(sizeof magic, input->size), archive->error))
        return false;
    if (memcmp(magic, "PK\3\4", sizeof magic) != 0)
        return fail_mistaken(input, "PyTorch zip", archive->error);
    archive->stream = os_open(input->path, OS_READ);
    if (!archive->stream)
        return FAIL_FOR_ERRNO(archive->error, "cannot open it");
    zip_source_t *source = zip_source_filep_create(archive->stream, 0, -1, NULL);
    if (!source) {
        fclose(archive->stream);
        return FAIL_FOR_MEMORY(archive->error);
    }
    errno = 0;
    archive->zip = zip_open_from_source(source, ZIP_RDONLY, NULL);
    if (!archive->zip) {
        zip_source_free(source);
        return had_memory(archive) && fail_cut_short(input, archive->error, "its zip directory");
    }
    zip_int64_t index = zip_name_locate(archive->zip, "data.pkl", ZIP_FL_NODIR);
    const char *name = index < 0 ? NULL : zip_get_name(archive->zip, (zip_uint64_t)index, 0);
    if (!name)
        return had_memory(archive) &&
               FAIL(archive->error, "it is a zip archive with no data.pkl, so no PyTorch file");
    snprintf(archive->folder, sizeof archive->folder, "%.*s",
             (int)(strlen(name) - strlen("data.pkl")), name);
    return true;
}

static bool find_record(const struct archive *archive, const char *kind, const char *key,
                        zip_stat_t *record) {
    char name[1024];
    snprintf(name, sizeof name, "%s%s%.200s", archive->folder, kind, key);
    return zip_stat(archive->zip, name, 0, record) == 0;
}

/* Reads up to `size` bytes. Asking for more than the record has makes libzip check its CRC. */
static bool read_record(const struct archive *archive, const zip_stat_t *record, void *data,
                        size_t size) {
    zip_file_t *reader = zip_fopen_index(archive->zip, record->index, 0);
    size_t expected = min_size(size, record->size);
    char past_end;
    bool ok = reader && zip_fread(reader, data, expected) == (zip_int64_t)expected &&
              (size == expected || zip_fread(reader, &past_end, 1) == 0);
    if (reader)
        zip_fclose(reader);
    return ok || (had_memory(archive) &&
                  fail_damaged(archive->error, "its record %.200s cannot be read", record->name));
}

/* libzip does not tell where a record lies, but reading its first byte leaves the stream there.
 * Rows can then be read from many threads, like those of any other file. */
static bool locate_record(const struct archive *archive, const zip_stat_t *record,
                          uint64_t *offset) {
    if (record->comp_method != ZIP_CM_STORE)
        return FAIL(archive->error, "its tensors are compressed, which torch.save never does; save "
                                    "it again, or get the model as safetensors");
    uint8_t first;
    if (!read_record(archive, record, &first, 1))
        return false;
    *offset = os_position(archive->stream) - 1;
    return (record->size == record->comp_size &&
            record->size <= archive->file->input.size - *offset) ||
           fail_damaged(archive->error, "its record %.200s has the wrong size", record->name);
}

static bool read_layout(const struct pickle_value *sizes, const struct pickle_value *strides,
                        struct array *array) {
    if (!sizes || sizes->count > ARRAY_MAX_RANK)
        return false;
    array->rank = sizes->count;
    array->elements = 1;
    array->is_contiguous = true;
    for (size_t i = array->rank; i-- > 0;) {
        const struct pickle_value *size = pickle_item(sizes, i, PICKLE_INTEGER);
        const struct pickle_value *stride = pickle_item(strides, i, PICKLE_INTEGER);
        if (!size || !stride || size->integer < 0)
            return false;
        array->shape[i] = (uint64_t)size->integer;
        array->is_contiguous &= size->integer == 1 || (uint64_t)stride->integer == array->elements;
        if (__builtin_mul_overflow(array->elements, array->shape[i], &array->elements))
            return false;
    }
    return true;
}

/* The arguments are (storage, first element, sizes, strides, ...), and the storage refers to
 * ("storage", class, key, ...). */
static bool read_array(const struct pickle_value *arguments, struct array *array) {
    const struct pickle_value *storage = pickle_item(arguments, 0, PICKLE_PERSISTENT);
    const struct pickle_value *first = pickle_item(arguments, 1, PICKLE_INTEGER);
    if (!storage || !first || first->integer < 0)
        return false;
    const struct pickle_value *class = pickle_item(storage->argument, 1, PICKLE_GLOBAL);
    const struct pickle_value *key = pickle_item(storage->argument, 2, PICKLE_STRING);
    if (!class || !key)
        return false;
    array->storage_class = find_storage_class(class->text);
    array->storage_key = key->text;
    array->first_element = (uint64_t)first->integer;
    return array->storage_class && read_layout(pickle_item(arguments, 2, PICKLE_SEQUENCE),
                                               pickle_item(arguments, 3, PICKLE_SEQUENCE), array);
}

static bool add_tensor(const struct archive *archive, const char *name,
                       const struct pickle_value *arguments) {
    quern_error *error = archive->error;
    struct array array;
    zip_stat_t record;
    if (!read_array(arguments, &array) ||
        !find_record(archive, "data/", array.storage_key, &record))
        return fail_damaged(error, "the tensor %.200s lacks a sound storage or shape", name);
    if (array.elements == 0)
        return true;
    if (!array.is_contiguous)
        return FAIL(error, "the tensor %.200s is not contiguous; save the model as safetensors",
                    name);
    size_t element_bytes = array.storage_class->element_bytes;
    uint64_t stored = record.size / element_bytes, offset;
    if (array.first_element > stored || array.elements > stored - array.first_element)
        return fail_damaged(error, "the tensor %.200s is larger than its storage", name);
    return locate_record(archive, &record, &offset) &&
           store_add_array(archive->store, archive->file,
                           offset + array.first_element * element_bytes, name,
                           array.storage_class->element, array.shape, array.rank, error);
}

static bool is_call(const struct pickle_value *value, const char *global) {
    return value && value->kind == PICKLE_CALL && strcmp(value->text, global) == 0;
}

static bool add_tensors(const struct archive *archive, const struct pickle_value *dict) {
    for (size_t i = 0; i + 1 < dict->count; i += 2) {
        const struct pickle_value *key = dict->items[i], *value = dict->items[i + 1];
        if (is_call(value, REBUILD_PARAMETER))
            value = pickle_item(value->argument, 0, PICKLE_CALL);
        if (key->kind == PICKLE_STRING && is_call(value, REBUILD_TENSOR) &&
            !add_tensor(archive, key->text, value->argument))
            return false;
    }
    return archive->file->tensor_count > 0 ||
           FAIL(archive->error, "it holds no tensors by name, as a saved state_dict would");
}

static bool read_byte_order(const struct archive *archive) {
    zip_stat_t record;
    char order[8] = "";
    if (find_record(archive, "byteorder", "", &record) &&
        !read_record(archive, &record, order, sizeof order - 1))
        return false;
    archive->file->big_endian = strcmp(order, "big") == 0;
    return true;
}

static bool read_pickle(const struct archive *archive, struct pickle *pickle) {
    zip_stat_t record;
    if (!find_record(archive, "data.pkl", "", &record) || record.size > MAX_PICKLE_BYTES)
        return FAIL(archive->error, "its data.pkl is past the limit of 16 MiB");
    uint8_t *bytes = mem_alloc(record.size, 1, archive->error);
    bool ok = bytes && read_record(archive, &record, bytes, record.size + 1) &&
              pickle_read(pickle, bytes, record.size, allows_global, archive->error);
    free(bytes);
    return ok;
}

bool pytorch_read(struct tensor_store *store, struct store_file *file, quern_error *error) {
    struct archive archive = {.store = store, .file = file, .error = error};
    struct pickle pickle = {0};
    bool ok = open_archive(&archive) && read_byte_order(&archive) &&
              read_pickle(&archive, &pickle) && add_tensors(&archive, pickle.root);
    pickle_free(&pickle);
    if (archive.zip)
        zip_discard(archive.zip);
    return ok;
}
