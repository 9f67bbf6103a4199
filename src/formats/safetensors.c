#include "formats/safetensors.h"

#include "base/bytes.h"
#include "base/json.h"
#include "formats/diagnosis.h"

#include <string.h>

#define MAX_HEADER_BYTES 100000000 /* the format's own limit */

/* Fails unless `array` is a list of at most `limit` integers, none negative. */
static bool read_sizes(json_object *array, uint64_t *sizes, size_t limit, size_t *count) {
    if (!array || (*count = json_object_array_length(array)) > limit)
        return false;
    for (size_t i = 0; i < *count; i++) {
        json_object *size = json_object_array_get_idx(array, i);
        if (!json_object_is_type(size, json_type_int) || json_object_get_int64(size) < 0)
            return false;
        sizes[i] = (uint64_t)json_object_get_int64(size);
    }
    return true;
}

static bool add_entry(struct tensor_store *store, struct store_file *file, uint64_t data_start,
                      const char *name, json_object *entry, quern_error *error) {
    uint64_t shape[ARRAY_MAX_RANK], range[2];
    size_t rank, ends, index = store->tensor_count;
    const char *element = json_member_string(entry, "dtype");
    if (!element ||
        !read_sizes(json_member(entry, "shape", json_type_array), shape, ARRAY_MAX_RANK, &rank) ||
        !read_sizes(json_member(entry, "data_offsets", json_type_array), range, 2, &ends) ||
        ends != 2 || range[0] > range[1])
        return fail_damaged(error, "the tensor %.200s lacks a sound dtype, shape or data_offsets",
                            name);
    if (range[1] > file->input.size - data_start)
        return fail_cut_short(&file->input, error, "the tensor %.200s", name);
    if (!store_add_array(store, file, data_start + range[0], name, element, shape, rank, error))
        return false;
    bool fills_bytes = !starts_with(element, "F4") && !starts_with(element, "F6");
    if (index < store->tensor_count && fills_bytes &&
        tensor_bytes(&store->tensors[index]) != range[1] - range[0])
        return fail_damaged(error, "the data_offsets of the tensor %.200s do not fit its shape",
                            name);
    return true;
}

static bool read_header_size(const struct input_file *input, uint64_t *size, quern_error *error) {
    uint8_t head[sizeof *size + 1] = {0};
    if (!input_read(input, 0, head, min_size(sizeof head, input->size), error))
        return false;
    *size = load_le64(head);
    if (head[sizeof *size] != '{' || *size > MAX_HEADER_BYTES)
        return fail_mistaken(input, "safetensors", error);
    return *size <= input->size - sizeof *size || fail_cut_short(input, error, "its header");
}

static json_object *read_header(const struct input_file *input, size_t size, quern_error *error) {
    char *text = mem_alloc(size, 1, error);
    json_object *header = NULL;
    if (text && input_read(input, sizeof(uint64_t), text, size, error)) {
        quern_error fault;
        header = json_parse(text, size, &fault);
        if (!header && may_pass_over(&fault, error))
            explain_damaged(error, "its header, %s", fault.message);
    }
    free(text);
    return header;
}

bool safetensors_read(struct tensor_store *store, struct store_file *file, quern_error *error) {
    uint64_t size;
    if (!read_header_size(&file->input, &size, error))
        return false;
    json_object *header = read_header(&file->input, size, error);
    if (!header)
        return false;
    bool ok = true;
    json_object_object_foreach(header, name, entry) {
        if (ok && strcmp(name, "__metadata__") != 0)
            ok = add_entry(store, file, sizeof size + size, name, entry, error);
    }
    json_object_put(header);
    return ok;
}
