/* Parsing one GGUF file. */
#include "formats/diagnosis.h"
#include "formats/gguf/gguf.h"

#include <inttypes.h>
#include <string.h>

#define MAX_KEYS 10000
#define MAX_NAME_BYTES 65535
#define MAX_HEADER_BYTES ((uint64_t)1 << 30)

/* Reads through the header of a file, a window at a time. */
struct gguf_parser {
    struct store_file *file;
    const char *part; /* what is being read, for errors */
    quern_error *error;
    uint64_t position, window_start, window_end;
    uint8_t window[1 << 16];
};

struct listed_tensor {
    struct tensor tensor;
    char *name;
    uint64_t offset;
};

/* Whether `count` items of `size` bytes can lie ahead. */
static bool check_room(const struct gguf_parser *parser, uint64_t count, size_t size) {
    if (count > (MAX_HEADER_BYTES - parser->position) / size)
        return fail_damaged(parser->error, "a length of %" PRIu64 " in %s is past the 1 GiB limit",
                            count, parser->part);
    if (count * size > parser->file->input.size - parser->position)
        return fail_cut_short(&parser->file->input, parser->error, "%s", parser->part);
    return true;
}

static bool take(struct gguf_parser *parser, void *data, size_t size) {
    const struct input_file *input = &parser->file->input;
    if (!check_room(parser, size, 1))
        return false;
    uint64_t start = parser->position;
    parser->position += size;
    if (size > sizeof parser->window)
        return input_read(input, start, data, size, parser->error);
    if (parser->position > parser->window_end) {
        size_t filled = min_size(sizeof parser->window, input->size - start);
        if (!input_read(input, start, parser->window, filled, parser->error))
            return false;
        parser->window_start = start;
        parser->window_end = start + filled;
    }
    memcpy(data, parser->window + (start - parser->window_start), size);
    return true;
}

static bool take_numbers(struct gguf_parser *parser, void *numbers, size_t size, size_t count) {
    if (!take(parser, numbers, size * count))
        return false;
    gguf_order_bytes(numbers, size, count, parser->file->big_endian);
    return true;
}

static bool take_u32(struct gguf_parser *parser, uint32_t *value) {
    return take_numbers(parser, value, sizeof *value, 1);
}

static bool take_u64(struct gguf_parser *parser, uint64_t *value) {
    return take_numbers(parser, value, sizeof *value, 1);
}

/* *name is the caller's, even after a failure. */
static bool take_name(struct gguf_parser *parser, char **name) {
    uint64_t size;
    if (!take_u64(parser, &size))
        return false;
    if (size == 0 || size > MAX_NAME_BYTES)
        return fail_damaged(parser->error, "a name in %s has %" PRIu64 " bytes", parser->part,
                            size);
    *name = mem_alloc(size + 1, 1, parser->error);
    if (!*name || !take(parser, *name, size))
        return false;
    return strlen(*name) == size ||
           fail_damaged(parser->error, "a name in %s holds a NUL", parser->part);
}

/* Leaves the table of strings, and then their bytes, in one allocation. */
static bool take_strings(struct gguf_parser *parser, struct meta_entry *entry) {
    size_t capacity = 0, used = entry->count * sizeof(struct meta_string);
    if (!mem_reserve((void *)&entry->values, &capacity, used + 1, 1, parser->error))
        return false;
    for (size_t i = 0; i < entry->count; i++) {
        uint64_t size;
        if (!take_u64(parser, &size) || !check_room(parser, size, 1) ||
            !mem_reserve((void *)&entry->values, &capacity, used + size + 1, 1, parser->error) ||
            !take(parser, (char *)entry->values + used, size))
            return false;
        ((struct meta_string *)entry->values)[i].size = size;
        ((char *)entry->values)[used + size] = '\0';
        used += size + 1;
    }
    struct meta_string *strings = entry->values;
    const char *text = (const char *)(strings + entry->count);
    for (size_t i = 0; i < entry->count; text += strings[i++].size + 1)
        strings[i].data = text;
    return true;
}

static bool take_value(struct gguf_parser *parser, struct meta_entry *entry) {
    uint32_t tag;
    uint64_t count = 1;
    if (!take_u32(parser, &tag))
        return false;
    entry->is_array = tag == META_ARRAY;
    if (entry->is_array && !(take_u32(parser, &tag) && take_u64(parser, &count)))
        return false;
    if (tag == META_ARRAY)
        return FAIL(parser->error, "the key %.200s is an array of arrays, which is not supported",
                    entry->key);
    if (tag >= META_TYPE_COUNT)
        return fail_damaged(parser->error, "the key %.200s has the unknown type %" PRIu32,
                            entry->key, tag);
    entry->type = (enum meta_type)tag;
    entry->count = count;
    if (tag == META_STRING)
        return check_room(parser, count, sizeof(uint64_t)) && take_strings(parser, entry);
    size_t size = meta_type_size(entry->type);
    if (!check_room(parser, count, size))
        return false;
    entry->values = mem_alloc(count, size, parser->error);
    return entry->values && take_numbers(parser, entry->values, size, count);
}

static bool take_keys(struct gguf_parser *parser, uint64_t count, struct metadata *meta) {
    parser->part = "its metadata";
    for (uint64_t i = 0; i < count; i++) {
        struct meta_entry entry = {0};
        bool ok = take_name(parser, &entry.key) && take_value(parser, &entry);
        if (ok && meta_find(meta, entry.key))
            ok = fail_damaged(parser->error, "the key %.200s appears twice", entry.key);
        if (!ok) {
            free(entry.key);
            free(entry.values);
            return false;
        }
        if (!meta_adopt(meta, entry, parser->error))
            return false;
    }
    return true;
}

static bool take_tensor(struct gguf_parser *parser, struct listed_tensor *listed) {
    uint32_t rank, type;
    uint64_t shape[TENSOR_MAX_RANK] = {1, 1, 1, 1};
    if (!take_name(parser, &listed->name) || !take_u32(parser, &rank))
        return false;
    if (rank > TENSOR_MAX_RANK)
        return fail_damaged(parser->error, "the tensor %.200s has %" PRIu32 " dimensions",
                            listed->name, rank);
    if (!take_numbers(parser, shape, sizeof *shape, rank) || !take_u32(parser, &type) ||
        !take_u64(parser, &listed->offset))
        return false;
    listed->tensor = (struct tensor){.name = listed->name,
                                     .type = type_require(type, parser->error),
                                     .rank = (int)rank,
                                     .shape = {shape[0], shape[1], shape[2], shape[3]}};
    return listed->tensor.type || FAIL_IN(parser->error, "%.200s", listed->name);
}

static int compare_offsets(const void *a, const void *b) {
    uint64_t left = ((const struct listed_tensor *)a)->offset;
    uint64_t right = ((const struct listed_tensor *)b)->offset;
    return (left > right) - (left < right);
}

/* Adds the tensors to the store, and leaves the list sorted by offset. */
static bool place_tensors(struct gguf_parser *parser, struct listed_tensor *list, size_t count,
                          size_t alignment, struct tensor_store *store) {
    uint64_t data_start = round_up(parser->position, alignment);
    for (size_t i = 0; i < count; i++) {
        if (list[i].offset % alignment != 0 || list[i].offset > INT64_MAX)
            return fail_damaged(parser->error, "the tensor %.200s has the offset %" PRIu64,
                                list[i].name, list[i].offset);
        if (!store_add(store, parser->file, data_start + list[i].offset, &list[i].tensor,
                       parser->error))
            return false;
    }
    qsort(list, count, sizeof *list, compare_offsets);
    for (size_t i = 1; i < count; i++)
        if (list[i - 1].offset + tensor_bytes(&list[i - 1].tensor) > list[i].offset)
            return fail_damaged(parser->error, "the tensors %.200s and %.200s overlap",
                                list[i - 1].name, list[i].name);
    return true;
}

static bool take_tensors(struct gguf_parser *parser, size_t count, const struct metadata *meta,
                         struct tensor_store *store) {
    int64_t alignment = GGUF_DEFAULT_ALIGNMENT;
    if (!meta_get_int(meta, GGUF_ALIGNMENT_KEY, &alignment, parser->error))
        return false;
    if (alignment <= 0 || alignment > UINT32_MAX)
        return fail_damaged(parser->error, GGUF_ALIGNMENT_KEY " is %" PRId64, alignment);
    parser->part = "its list of tensors";
    struct listed_tensor *list = mem_alloc(count, sizeof *list, parser->error);
    if (!list)
        return false;
    bool ok = true;
    for (size_t i = 0; ok && i < count; i++)
        ok = take_tensor(parser, &list[i]);
    ok = ok && place_tensors(parser, list, count, (size_t)alignment, store);
    for (size_t i = 0; i < count; i++)
        free(list[i].name);
    free(list);
    return ok;
}

/* Checks the magic and the version, and learns the byte order from the version. */
static bool take_identity(struct gguf_parser *parser) {
    const struct input_file *input = &parser->file->input;
    uint8_t magic[4];
    uint32_t version;
    size_t size = min_size(sizeof magic, input->size);
    if (!take(parser, magic, size))
        return false;
    if (size == 0 || memcmp(magic, "GGUF", size) != 0)
        return fail_mistaken(input, "GGUF", parser->error);
    if (!take_u32(parser, &version))
        return false;
    parser->file->big_endian = (version & 0xffff) == 0;
    if (parser->file->big_endian)
        version = __builtin_bswap32(version);
    if (version == 1)
        return FAIL(parser->error, "this is GGUF version 1, which is no longer read; get a current "
                                   "GGUF file, or convert the original checkpoint");
    if (version != 2 && version != 3)
        return FAIL(parser->error,
                    "GGUF version %" PRIu32 " is unknown: Quern reads 2 and 3. The file is "
                    "damaged, or needs a newer Quern",
                    version);
    return true;
}

static bool parse(struct gguf_parser *parser, bool keys_only, struct metadata *meta,
                  struct tensor_store *store) {
    uint64_t tensor_count, key_count;
    parser->part = "its header";
    if (!take_identity(parser) || !take_u64(parser, &tensor_count) || !take_u64(parser, &key_count))
        return false;
    if (tensor_count > GGUF_MAX_TENSORS || key_count > MAX_KEYS)
        return fail_damaged(parser->error,
                            "it claims %" PRIu64 " tensors and %" PRIu64
                            " keys, and the limits are %d and %d",
                            tensor_count, key_count, GGUF_MAX_TENSORS, MAX_KEYS);
    return take_keys(parser, key_count, meta) &&
           (keys_only || take_tensors(parser, tensor_count, meta, store));
}

bool gguf_parse(struct store_file *file, bool keys_only, struct metadata *meta,
                struct tensor_store *store, quern_error *error) {
    const char *path = file->input.path;
    struct gguf_parser *parser = mem_alloc(1, sizeof *parser, error);
    if (!parser)
        return false;
    parser->file = file;
    parser->error = error;
    bool ok = parse(parser, keys_only, meta, store);
    free(parser);
    if (!ok)
        explain_raw_piece(path, error);
    return ok || FAIL_IN(error, "%s", path);
}

bool gguf_read_file(const char *path, bool keys_only, struct metadata *meta,
                    struct tensor_store *store, quern_error *error) {
    struct store_file *file = store_open_file(store, path, error);
    return file && gguf_parse(file, keys_only, meta, store, error);
}
