/* The two formats of a checkpoint's weights. An input of one part is a whole file. */
#include "base/bytes.h"
#include "formats/pytorch/pytorch.h"
#include "formats/safetensors.h"
#include "fuzz.h"
#include "model/hf/quantized/join.h"
#include "model/vision/hf/import.h"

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

/* The parts are the header, without its size, and the values, which are left in *input. */
static const char *write_safetensors(const char *name, struct slice *input) {
    struct buffer file = {0};
    if (has_parts(*input)) {
        struct slice header = take_part(input);
        uint8_t size[sizeof(uint64_t)];
        store_le64(size, header.size);
        CHECK(buffer_append(&file, size, sizeof size, &fault) &&
              buffer_append(&file, header.data, header.size, &fault));
    }
    CHECK(buffer_append(&file, input->data, input->size, &fault));
    const char *path = scratch_write(name, (struct slice){file.data, file.size});
    buffer_free(&file);
    return path;
}

void fuzz_safetensors(struct slice input) {
    const char *path = write_safetensors("model", &input);
    check_archive(path, safetensors_read, input);
}

static void check_rows_alone(const struct tensor *tensor) {
    size_t size = tensor_row_bytes(tensor), count = tensor_rows(tensor);
    uint8_t *rows = mem_alloc(count + 1, size, &fault);
    CHECK(rows);
    bool ok = succeeded(tensor->read(tensor, 0, count, rows, &fault));
    for (size_t row = 0; ok && row < count; row++)
        CHECK(tensor->read(tensor, row, 1, rows + count * size, &fault) &&
              memcmp(rows + row * size, rows + count * size, size) == 0);
    free(rows);
}

/* The first part is config.json, and the rest are as above. */
void fuzz_quantized(struct slice input) {
    scratch_write("config.json", take_part(&input));
    struct checkpoint *checkpoint = checkpoint_new(&fault);
    CHECK(checkpoint);
    struct tensor_store *store = checkpoint->storage;
    struct store_file *file = store_open_file(store, write_safetensors("model", &input), &fault);
    CHECK(file);
    struct quant_scheme scheme;
    bool ok = succeeded(scheme_read(scratch_folder(), &scheme, &fault) &&
                        safetensors_read(store, file, &fault) &&
                        quantized_join(checkpoint, &scheme, &fault));
    for (size_t i = 0; ok && i < store->tensor_count; i++)
        if (store->tensors[i].from_quantized_folder)
            check_rows_alone(&store->tensors[i]);
    checkpoint_free(checkpoint);
}

/* The parts are those of fuzz_quantized. */
void fuzz_tower_folder(struct slice input) {
    scratch_write("config.json", take_part(&input));
    scratch_write("preprocessor_config.json", slice_of("{}"));
    write_safetensors("model.safetensors", &input);
    struct checkpoint *projector = hf_open_tower(scratch_folder(), &fault);
    for (size_t i = 0; succeeded(projector) && i < projector->tensor_count; i++)
        check_rows_alone(&projector->tensors[i]);
    checkpoint_free(projector);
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
