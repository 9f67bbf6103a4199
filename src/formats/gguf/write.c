/* Dividing a model into files, which appear together or not at all. */
#include "formats/gguf/encode.h"
#include "formats/gguf/scales.h"

#include <string.h>

struct shard {
    size_t first_tensor, tensor_count;
    char *path;
    struct output_file *output;
};

struct gguf_writer {
    const struct gguf_contents *contents;
    struct gguf_write_options options;
    struct shard *shards;
    size_t shard_count, shard_capacity;
    bool is_sharded; /* so that even a single file is named and labelled as a shard */
    struct gguf_progress progress;
};

static bool add_shard(struct gguf_writer *writer, size_t first, size_t count, quern_error *error) {
    if (writer->shard_count == UINT16_MAX)
        return FAIL(error, "a model may have at most %d shards", UINT16_MAX);
    if (!mem_reserve(&writer->shards, &writer->shard_capacity, writer->shard_count + 1,
                     sizeof *writer->shards, error))
        return false;
    writer->shards[writer->shard_count++] = (struct shard){first, count, NULL, NULL};
    return true;
}

/* If some tensors were dropped, each shard keeps its share of the rest. */
static bool divide_as_inputs(struct gguf_writer *writer, quern_error *error) {
    const struct tensor_store *inputs = writer->contents->inputs;
    uint64_t passed = 0;
    for (size_t i = 0, first = 0; i < inputs->file_count; i++) {
        passed += inputs->files[i]->tensor_count;
        size_t end =
            (size_t)(passed * writer->contents->tensor_count / max_size(inputs->tensor_count, 1));
        if (!add_shard(writer, first, end - first, error))
            return false;
        first = end;
    }
    return true;
}

/* A tensor larger than the limit gets a shard to itself. */
static bool divide_by_limits(struct gguf_writer *writer, quern_error *error) {
    const struct gguf_write_options *options = &writer->options;
    const struct gguf_contents *contents = writer->contents;
    if (options->first_shard_empty && contents->tensor_count && !add_shard(writer, 0, 0, error))
        return false;
    size_t first = 0;
    uint64_t bytes = 0;
    for (size_t i = 0; i < contents->tensor_count; i++) {
        size_t size = gguf_padded_bytes(&contents->tensors[i]);
        bool is_full = i - first == options->shard_max_tensors ||
                       (options->shard_max_bytes && bytes + size > options->shard_max_bytes);
        if (is_full && i > first) {
            if (!add_shard(writer, first, i - first, error))
                return false;
            first = i;
            bytes = 0;
        }
        bytes += size;
    }
    return add_shard(writer, first, contents->tensor_count - first, error);
}

static bool divide(struct gguf_writer *writer, quern_error *error) {
    const struct gguf_write_options *options = &writer->options;
    const struct tensor_store *inputs = writer->contents->inputs;
    bool as_inputs = options->keep_shards && inputs && inputs->is_gguf_shards;
    writer->is_sharded = as_inputs || options->shard_max_tensors || options->shard_max_bytes ||
                         options->first_shard_empty;
    return as_inputs ? divide_as_inputs(writer, error) : divide_by_limits(writer, error);
}

static bool open_shard(struct gguf_writer *writer, size_t index, const char *path,
                       quern_error *error) {
    struct shard *shard = &writer->shards[index];
    const char *extension = strrchr(path, '.');
    size_t prefix =
        extension && !strcmp(extension, ".gguf") ? (size_t)(extension - path) : strlen(path);
    shard->path = writer->is_sharded ? mem_format(error, "%.*s" GGUF_SHARD_SUFFIX, (int)prefix,
                                                  path, index + 1, writer->shard_count)
                                     : mem_format(error, "%s", path);
    if (!shard->path)
        return false;
    if (writer->contents->inputs && store_reads_file(writer->contents->inputs, shard->path))
        return refuse_to_write_over(shard->path, error);
    shard->output = output_open(shard->path, error);
    return shard->output != NULL;
}

static bool label_shard(const struct gguf_writer *writer, size_t index, struct metadata *label,
                        quern_error *error) {
    uint16_t number = (uint16_t)index, count = (uint16_t)writer->shard_count;
    int32_t tensors = (int32_t)writer->contents->tensor_count;
    return meta_set(label, GGUF_SHARD_INDEX_KEY, META_U16, &number, error) &&
           meta_set(label, GGUF_SHARD_COUNT_KEY, META_U16, &count, error) &&
           meta_set(label, GGUF_SHARD_TENSORS_KEY, META_I32, &tensors, error);
}

/* Also flushes the file to the disk, so that naming all the shards then takes no time. */
static bool read_back(const struct shard *shard, quern_error *error) {
    const char *preview = output_preview(shard->output, error);
    if (!preview)
        return false;
    struct metadata meta = {0};
    struct tensor_store store = {0};
    bool ok = gguf_read_file(preview, false, &meta, &store, error) &&
              store_check_unique_names(&store, error);
    if (ok && !os_sync(store.files[0]->input.stream))
        ok = FAIL_FOR_ERRNO(error, "the disk did not take it");
    meta_free(&meta);
    store_free(&store);
    return ok || FAIL_IN(error, "%s was not written, as it did not read back", shard->path);
}

static bool write_shard(struct gguf_writer *writer, size_t index, quern_error *error) {
    static const struct metadata no_keys;
    const struct shard *shard = &writer->shards[index];
    struct gguf_contents file = {
        .meta = index == 0 ? writer->contents->meta : &no_keys,
        .tensors = shard->tensor_count ? writer->contents->tensors + shard->first_tensor : NULL,
        .tensor_count = shard->tensor_count};
    struct metadata label = {0};
    bool ok =
        (!writer->is_sharded || label_shard(writer, index, &label, error)) &&
        gguf_encode(shard->output, &file, &label, &writer->options, &writer->progress, error) &&
        read_back(shard, error);
    meta_free(&label);
    return ok;
}

/* No model loads without its first shard, so old and new shards can never pass for one model. */
static bool commit(const struct gguf_writer *writer, quern_error *error) {
    struct output_file **files = mem_alloc(writer->shard_count, sizeof(void *), error);
    for (size_t i = 0; files && i < writer->shard_count; i++)
        files[i] = writer->shards[i].output;
    bool ok = files && outputs_commit(files, writer->shard_count, error);
    free((void *)files);
    return ok;
}

bool gguf_write(const char *path, const struct gguf_contents *contents,
                const struct gguf_write_options *options, quern_error *error) {
    struct gguf_contents listed = *contents;
    struct tensor_store scales = {0};
    struct gguf_writer writer = {.contents = &listed};
    if (options)
        writer.options = *options;
    if (!writer.options.task)
        writer.options.task = "writing";
    struct pool *own_pool = NULL;
    if (!writer.options.pool)
        writer.options.pool = own_pool = pool_new(1, error);
    bool ok =
        writer.options.pool && gguf_list_scales(&listed, &scales, error) && divide(&writer, error);
    for (size_t i = 0; ok && i < listed.tensor_count; i++)
        writer.progress.total += tensor_bytes(&listed.tensors[i]);
    for (size_t i = 0; ok && i < writer.shard_count; i++)
        ok = open_shard(&writer, i, path, error);
    for (size_t i = 0; ok && i < writer.shard_count; i++)
        ok = write_shard(&writer, i, error);
    ok = ok && commit(&writer, error);
    if (ok)
        report_progress(writer.options.reporter, writer.options.task, writer.progress.total,
                        writer.progress.total);

    for (size_t i = 0; i < writer.shard_count; i++) {
        output_close(writer.shards[i].output);
        free(writer.shards[i].path);
    }
    free(writer.shards);
    store_free(&scales);
    pool_free(own_pool);
    return ok;
}
