#include "service/model_memory.h"

#include "api/model.h"
#include "base/file.h"
#include "model/model.h"
#include "os/machine.h"
#include "tools/fit.h"

/* A model that is loaded beside others should have room for a sequence of this many tokens. */
enum { USEFUL_CONTEXT = 2048 };
enum { BYTES_PER_TOKEN = 200 };
/* Loading holds the file's keys, a tokenizer in the making and each thread's buffers. */
#define LOADING_BYTES ((uint64_t)64 << 20)
/* A folder's tokenizer.json takes about this many times its size while it is parsed. */
enum { JSON_EXPANSION = 16 };

uint64_t tokenizer_bytes(size_t vocabulary) {
    return (uint64_t)vocabulary * BYTES_PER_TOKEN;
}

static uint64_t at_most(uint64_t bytes, uint64_t limit) {
    return bytes < limit ? bytes : limit;
}

static uint64_t opening_bytes(const char *source) {
    char path[OS_PATH_SIZE];
    snprintf(path, sizeof path, "%s/tokenizer.json", source);
    struct os_file_info info;
    return os_path_info(path, &info)     ? info.size * JSON_EXPANSION
           : os_path_info(source, &info) ? at_most(info.size, LOADING_BYTES)
                                         : 0;
}

static bool reserve_for(struct model_host *host, uint64_t *bytes,
                        const struct checkpoint *checkpoint, const quern_model_options *options,
                        const quern_context_options *context, quern_error *error) {
    /* The program is counted elsewhere, and 0 would have it measured. */
    struct fit_request request = {
        .model = options, .context = context, .memory = UINT64_MAX, .program = 1};
    struct fit whole, useful;
    if (!fit_checkpoint(checkpoint, &request, &whole, error))
        return false;
    request.context =
        &(quern_context_options){.context = (int32_t)at_most(whole.asked.context, USEFUL_CONTEXT),
                                 .micro_batch = context->micro_batch,
                                 .key_type = context->key_type,
                                 .value_type = context->value_type};
    const struct memory_needs *needs = &whole.asked.host;
    *bytes += needs->weights + needs->working;
    return fit_checkpoint(checkpoint, &request, &useful, error) &&
           host->reserve(host, *bytes,
                         useful.asked.host.cache + at_most(needs->weights, LOADING_BYTES), error);
}

/* Which layers stay in this process is settled only as they load. */
static quern_model *open_over_ranks(uint64_t *bytes, const char *source,
                                    const quern_model_options *options, quern_error *error) {
    uint64_t before = resident_memory();
    quern_model *model = quern_model_open(source, options, error);
    uint64_t after = resident_memory();
    *bytes += after - at_most(before, after);
    return model;
}

quern_model *open_within_budget(struct model_host *host, uint64_t *bytes, const char *source,
                                const quern_model_options *options,
                                const quern_context_options *context, quern_error *error) {
    if (options->ranks)
        return open_over_ranks(bytes, source, options, error);
    struct checkpoint *checkpoint = host->reserve(host, *bytes, opening_bytes(source), error)
                                        ? model_open_checkpoint(source, options, error)
                                        : NULL;
    if (!checkpoint)
        return NULL;
    quern_model *model = reserve_for(host, bytes, checkpoint, options, context, error)
                             ? model_load(checkpoint, options, error)
                             : NULL;
    if (model)
        *bytes += tokenizer_bytes((size_t)model->info.vocabulary);
    return model_finish_opening(model, checkpoint, source, options, error);
}
