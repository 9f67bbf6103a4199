/* The two formats of a checkpoint's weights. An input of one part is a whole file. */
#include "base/bytes.h"
#include "formats/pytorch/pytorch.h"
#include "formats/safetensors.h"
#include "fuzz.h"

#include <zip.h>

typedef bool archive_reader(struct tensor_store *store, struct store_file *file,
                            quern_error *error);

/* Every tensor must be bytes of `values`, and not of what describes them. */
static void check_archive(const char *path, archive_reader *read, struct slice values) {
    struct tensor_store store = {0};
    struct store_file *file = store_open_file(&store, path, &fault);
    CHECK(file);
    bool ok = succeeded(read(&store, file, &fault) && store_check_unique_names(&store, &fault));
    for (size_t i = 0; ok && i < store.tensor_count; i++) {
        if (!tensor_is_readable(&store.tensors[i]))
            continue;
        struct buffer bytes = bytes_of_tensor(&store.tensors[i]);
        CHECK(file->big_endian || memmem(values.data, values.size, bytes.data, bytes.size));
        buffer_free(&bytes);
    }
    store_free(&store);
}

/* The parts are the header, without its size, and the values. */
void fuzz_safetensors(struct slice input) {
    struct buffer file = {0};
    if (has_parts(input)) {
        struct slice header = take_part(&input);
        uint8_t size[sizeof(uint64_t)];
        store_le64(size, header.size);
        CHECK(buffer_append(&file, size, sizeof size, &fault) &&
              buffer_append(&file, header.data, header.size, &fault));
    }
    CHECK(buffer_append(&file, input.data, input.size, &fault));
    check_archive(scratch_write("model", (struct slice){file.data, file.size}), safetensors_read,
                  input);
    buffer_free(&file);
}

static void add_record(zip_t *zip, const char *name, struct slice contents) {
    zip_source_t *source = zip_source_buffer(zip, contents.data, contents.size, false);
    zip_int64_t index = zip_file_add(zip, name, source, 0);
    CHECK(index >= 0 && !zip_set_file_compression(zip, (zip_uint64_t)index, ZIP_CM_STORE, 0));
}

/* The parts are the pickle, the byte order and the storage "0". */
void fuzz_pickle(struct slice input) {
    if (!has_parts(input)) {
        check_archive(scratch_write("model", input), pytorch_read, input);
        return;
    }
    const char *path = scratch_path("model");
    zip_t *zip = zip_open(path, ZIP_CREATE, NULL);
    CHECK(zip);
    add_record(zip, "saved/data.pkl", take_part(&input));
    add_record(zip, "saved/byteorder", take_part(&input));
    add_record(zip, "saved/data/0", input);
    CHECK(zip_close(zip) == 0);
    check_archive(path, pytorch_read, input);
}
