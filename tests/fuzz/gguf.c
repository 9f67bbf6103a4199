/* The parts are the shards of a model, or its one file. Zeros stand for weights that are left out.
 * What is read must survive being written, and is then loaded and run. */
#include "formats/gguf/gguf.h"
#include "../unit/same_contents.h"
#include "fuzz.h"
#include "quern.h"

#include <stdio.h>
#include <unistd.h>

enum { MAX_SHARDS = 4, PADDED_BYTES = 1 << 20 };

struct model_file {
    struct metadata meta;
    struct tensor_store store;
};

static void close_file(struct model_file *file) {
    meta_free(&file->meta);
    store_free(&file->store);
}

static bool open_file(const char *path, struct model_file *file) {
    close_file(file);
    *fault.message = '\0';
    return succeeded(gguf_read(path, false, &file->meta, &file->store, &fault));
}

static void check_copy(const struct model_file *file, bool big_endian) {
    const struct tensor_store *store = &file->store;
    struct gguf_contents contents = {&file->meta, store->tensors, store->tensor_count, store};
    struct model_file copy = {0};
    const char *path = scratch_path("copy.gguf");
    CHECK(gguf_write(path, &contents, &(struct gguf_write_options){.big_endian = big_endian},
                     &fault));
    CHECK(open_file(path, &copy) && same_contents(&contents, &copy.meta, &copy.store));
    for (size_t i = 0; i < store->tensor_count; i++)
        free(bytes_of_tensor(&store->tensors[i]).data);
    close_file(&copy);
}

static void run_model(const char *path) {
    static const quern_token tokens[] = {0, 0};
    quern_model *model = quern_model_open(path, &(quern_model_options){.threads = 1}, &fault);
    if (!succeeded(model))
        return;
    quern_context_options options = {.context = 64, .micro_batch = COUNT_OF(tokens)};
    quern_context *context = quern_context_new(model, &options, &fault);
    quern_sequence *sequence = context ? quern_sequence_new(context, &fault) : NULL;
    succeeded(sequence && quern_step(context, &(quern_input){sequence, tokens, COUNT_OF(tokens), 1},
                                     1, &fault));
    quern_sequence_free(sequence);
    quern_context_free(context);
    quern_model_free(model);
}

void fuzz_gguf(struct slice input) {
    struct slice shards[MAX_SHARDS];
    size_t count = 0;
    for (struct slice rest = input; !count || (rest.size && count < MAX_SHARDS);)
        shards[count++] = take_part(&rest);
    const char *path = NULL;
    for (size_t i = 0; i < count; i++) {
        char name[64];
        snprintf(name, sizeof name, "model" GGUF_SHARD_SUFFIX, i + 1, count);
        path = scratch_write(name, shards[i]);
    }
    struct model_file file = {0};
    if (open_file(path, &file)) {
        check_copy(&file, input.size % 2);
        run_model(path);
    } else if (fault_mentions("before the end of the tensor")) {
        CHECK(truncate(path, PADDED_BYTES) == 0);
        *fault.message = '\0';
        run_model(path);
    }
    close_file(&file);
}
