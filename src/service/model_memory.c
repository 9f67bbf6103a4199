#include "service/model_memory.h"

#include "base/file.h"
#include "engine/scheduler/group.h"
#include "os/machine.h"

/* Loading holds the file's keys, a tokenizer in the making and each thread's buffers. */
#define LOADING_BYTES ((uint64_t)64 << 20)
/* A folder's tokenizer.json takes about this many times its size while it is parsed. */
enum { JSON_EXPANSION = 16 };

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

struct hosted_opening {
    struct model_opening opening; /* first, so that it leads to the rest */
    struct model_host *host;
    uint64_t bytes;
};

/* A model that is loaded beside others should have room for a useful context. */
static bool reserve_for(struct model_opening *opening, quern_error *error) {
    struct hosted_opening *hosted = (struct hosted_opening *)opening;
    const struct memory_division *division = &opening->division;
    hosted->bytes += division->needs.weights + division->needs.working;
    uint64_t loading = at_most(division->needs.weights, LOADING_BYTES);
    return hosted->host->reserve(hosted->host, hosted->bytes,
                                 division->useful_cache_bytes + loading, error);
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
                                const quern_model_options *options, struct model_opening *opening,
                                quern_error *error) {
    if (options->ranks)
        return open_over_ranks(bytes, source, options, error);
    struct hosted_opening hosted = {.opening = *opening, .host = host, .bytes = *bytes};
    struct memory_request *request = &hosted.opening.request;
    hosted.opening.approve = reserve_for;
    request->bytes = budget_describe(&host->group->budget).limit;
    request->extra_bytes += request->bytes - host->room + *bytes;
    request->is_served = request->may_cut_context = true;
    quern_model *model = host->reserve(host, *bytes, opening_bytes(source), error)
                             ? model_open(source, options, &hosted.opening, error)
                             : NULL;
    if (!model)
        return NULL;
    *opening = hosted.opening;
    *bytes = hosted.bytes + tokenizer_bytes((size_t)model->info.vocabulary);
    /* The server's own budget bounds its sequences. */
    model->allowance.context = model->allowance.job_bytes = 0;
    return model;
}
