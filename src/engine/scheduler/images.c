/* A job's images. It encodes one crop at a time, when its prompt has come to that crop's tokens, in
 * pieces that take the place of its share of prompt tokens. */
#include "engine/scheduler/state.h"

#include "engine/memory/activations.h"

/* Less text than this before a crop waits, and shares a step with the crop's tokens. */
enum { MIN_TEXT_ALONE = 32 };

/* The first span that it has yet to evaluate, or the count if there is none. */
static size_t pending_span(const quern_job *job) {
    size_t done = job->sequence ? job->sequence->count : 0, index = 0;
    while (index < job->spans.count && span_end(&job->spans.items[index]) <= done)
        index++;
    return index;
}

static bool has_pending_images(const quern_job *job) {
    return pending_span(job) < job->spans.count;
}

bool needs_tower(const quern_scheduler *scheduler) {
    for (size_t i = 0; i < scheduler->running_count; i++)
        if (has_pending_images(scheduler->running[i]))
            return true;
    return false;
}

/* An image whose tokens see each other is one batch, even if that is more than a micro-batch. */
uint64_t oversize_footprint(const quern_context *context, size_t tokens) {
    if (!context->model->config.unmasks_images || tokens <= context->micro_batch)
        return 0;
    return (uint64_t)(tokens - context->micro_batch) *
           (activation_bytes(&context->model->config) + context_position_bytes(context));
}

uint64_t images_footprint(const quern_context *context, const quern_job *job, bool with_tower) {
    uint64_t most = 0;
    for (size_t i = pending_span(job); i < job->spans.count; i++) {
        const struct media_span *span = &job->spans.items[i];
        uint64_t bytes =
            encoder_span_bytes(&context->encoder, span) + oversize_footprint(context, span->count);
        most = bytes > most ? bytes : most;
    }
    return most + (most && with_tower ? encoder_tower_bytes(&context->encoder) : 0);
}

void release_encoding(quern_scheduler *scheduler, quern_job *job) {
    encoding_release(&scheduler->context->encoder, job->encoding);
    job->encoding = NULL;
}

bool must_encode(quern_scheduler *scheduler, quern_job *job) {
    size_t index = pending_span(job);
    if (index != job->encoded_span)
        release_encoding(scheduler, job);
    job->encoded_span = index;
    if (index == job->spans.count ||
        job->spans.items[index].first >= job->sequence->count + MIN_TEXT_ALONE)
        return false;
    if (!job->encoding &&
        !(job->encoding = encoding_take(&scheduler->context->encoder, &job->spans.items[index],
                                        job->caching, &job->failure))) {
        job_end(job, QUERN_EVENT_FAILURE);
        return false;
    }
    return !(job->sequence->spans[index].rows = encoding_rows(job->encoding));
}

size_t end_among_images(const quern_job *job, size_t end) {
    bool is_whole = job->sequence->context->model->config.unmasks_images;
    for (size_t i = pending_span(job); i < job->spans.count; i++) {
        const struct media_span *span = &job->spans.items[i];
        if (i != job->encoded_span || !job->encoding || !job->sequence->spans[i].rows)
            return min_size(end, span->first);
        if (is_whole && end > span->first)
            end = max_size(end, span_end(span));
    }
    return end;
}

/* Embeddings are only looked up, and in a small Gemma 4 they are most of the parameters. */
uint64_t token_work(const quern_model *model) {
    const struct model_config *config = &model->config;
    uint64_t idle = config->experts ? config->expert_parameters / config->experts *
                                          (config->experts - config->experts_used)
                                    : 0;
    idle += config->vocabulary * (config->width + config->layer_count * config->layer_input);
    return idle < model->info.parameters ? model->info.parameters - idle : 1;
}
