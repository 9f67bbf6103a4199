/* Embeddings and a reranker's scores. Each text is a sequence that lasts until it is pooled. */
#include "engine/embed.h"

#include "base/memory.h"
#include "base/portable_math.h"
#include "engine/memory/footprint.h"

#include <math.h>
#include <string.h>

static bool choose_pooling(const quern_model *model, enum quern_pooling *pooling,
                           quern_error *error) {
    const quern_model_info *info = &model->info;
    if (*pooling == QUERN_POOLING_DEFAULT)
        *pooling = info->pooling;
    if (*pooling == QUERN_POOLING_DEFAULT || *pooling > QUERN_POOLING_RANK)
        return FAIL(error, "the model names no pooling: choose none, mean, cls or last");
    if (*pooling != QUERN_POOLING_RANK)
        return true;
    if (!info->labels)
        return FAIL(error,
                    "this %s model has no classifier head (cls.output.weight), so it cannot rank",
                    info->architecture);
    /* In a Jina reranker's file, the classifier's one row stands in the pooler's place. */
    return !info->is_encoder || model->config.pooled == model->config.width ||
           FAIL(error, "the classifier's pooler is missing, so its scores would be "
                       "wrong; llama.cpp's converter drops it, so use the model's folder");
}

bool embed_admits(const quern_context *context, const quern_text *texts, size_t count,
                  enum quern_pooling *pooling, quern_error *error) {
    if (!choose_pooling(context->model, pooling, error))
        return false;
    for (size_t i = 0; i < count; i++) {
        if (!texts[i].count)
            return FAIL(error, "text %zu has no tokens", i + 1);
        if (texts[i].count > context->limit)
            return FAIL(error, "text %zu, of %zu tokens, exceeds the available context size of %zu",
                        i + 1, texts[i].count, context->limit);
    }
    return true;
}

static void softmax(float *scores, size_t count) {
    double max = scores[0], sum = 0;
    for (size_t i = 1; i < count; i++)
        max = fmax(max, scores[i]);
    for (size_t i = 0; i < count; i++)
        sum += portable_exp(scores[i] - max);
    for (size_t i = 0; i < count; i++)
        scores[i] = (float)(portable_exp(scores[i] - max) / sum);
}

size_t embedding_width(const quern_context *context, enum quern_pooling pooling) {
    const quern_model_info *info = &context->model->info;
    return (size_t)(pooling == QUERN_POOLING_RANK ? info->labels : info->width);
}

/* In a decoder only the last token has seen the whole text. */
static bool pools_first_token(const quern_context *context, enum quern_pooling pooling) {
    return pooling == QUERN_POOLING_CLS ||
           (pooling == QUERN_POOLING_RANK && context->model->info.is_encoder);
}

static size_t tokens_done(const struct embedding_run *run) {
    return run->partial ? run->partial->count : 0;
}

/* What a text takes of the memory for jobs: its sequence, and its states with their copy. */
static uint64_t text_footprint(const quern_context *context, const quern_text *text) {
    return sequence_footprint(context, text->count, 0, text->count) +
           2 * rows_footprint(text->count, context->model->config.width);
}

/* The next piece has a part of the first text, or else the rest of it and other whole ones. Returns
 * how many texts that is. */
static size_t texts_in_piece(const quern_context *context, const struct embedding_run *run,
                             size_t max) {
    /* However short a text is, it takes a page of each cache and any recurrent state. */
    size_t min = context->model->info.is_encoder ? 1 : PAGE_POSITIONS / 2;
    size_t tokens = max_size(run->texts->count - tokens_done(run), min), count = 1;
    uint64_t allowed = context->model->allowance.job_bytes,
             bytes = text_footprint(context, run->texts);
    while (count < run->count && (tokens += max_size(run->texts[count].count, min)) <= max &&
           (!allowed || (bytes += text_footprint(context, &run->texts[count])) <= allowed))
        count++;
    return count;
}

/* With no sequence yet. */
static quern_input input_at(const quern_context *context, const struct embedding_run *run,
                            size_t index, size_t max) {
    const quern_text *text = &run->texts[index];
    size_t first = index ? 0 : tokens_done(run), count = text->count - first;
    count = context->model->info.is_encoder ? count : min_size(count, max);
    bool every_token = run->pooling == QUERN_POOLING_NONE || run->pooling == QUERN_POOLING_MEAN;
    bool has_row = pools_first_token(context, run->pooling) ? !first : first + count == text->count;
    return (quern_input){.tokens = text->tokens + first,
                         .count = count,
                         .logit_rows = every_token ? count : has_row};
}

uint64_t embed_growth(const quern_context *context, const struct embedding_run *run, size_t max) {
    uint64_t bytes = 0;
    size_t rows = 0;
    for (size_t i = 0, count = texts_in_piece(context, run, max); i < count; i++) {
        quern_input input = input_at(context, run, i, max);
        bytes += !i && run->partial ? sequence_growth(run->partial, input.count)
                                    : sequence_footprint(context, input.count, 0, input.count);
        rows += input.logit_rows;
    }
    return bytes + rows_footprint(rows, embedding_width(context, run->pooling));
}

/* Adds an input's results, which start at `row`, to its text's. True if that is now complete. */
static bool pool_input(const quern_context *context, struct embedding_run *run,
                       const quern_input *input, size_t row) {
    size_t width = embedding_width(context, run->pooling), count = run->texts->count;
    size_t first = input->sequence->count - input->count;
    bool is_mean = run->pooling == QUERN_POOLING_MEAN;
    size_t stride = run->pooling == QUERN_POOLING_NONE ? width : 0;
    float *out = run->out;
    for (size_t i = 0; i < input->logit_rows; i++) {
        const float *state = quern_logits(context, row + i);
        if (!is_mean || first + i == 0)
            memcpy(out + (first + i) * stride, state, width * sizeof(float));
        for (size_t j = 0; is_mean && first + i > 0 && j < width; j++)
            out[j] += state[j];
    }
    if (input->sequence->count < count)
        return false;
    for (size_t j = 0; is_mean && j < width; j++)
        out[j] /= (float)count;
    /* A decoder's labels are rival answers, such as yes and no. */
    if (run->pooling == QUERN_POOLING_RANK && width > 1 && !context->model->info.is_encoder)
        softmax(out, width);
    run->out += stride ? count * stride : width;
    run->texts++;
    run->count--;
    return true;
}

size_t embed_advance(quern_context *context, struct embedding_run *run, size_t max,
                     quern_error *error) {
    size_t count = texts_in_piece(context, run, max), tokens = 0;
    quern_input *inputs = mem_alloc(count, sizeof *inputs, error);
    if (!inputs)
        return 0;
    bool ok = true;
    for (size_t i = 0; ok && i < count; i++) {
        inputs[i] = input_at(context, run, i, max);
        inputs[i].sequence = !i && run->partial ? run->partial : quern_sequence_new(context, error);
        ok = inputs[i].sequence &&
             quern_sequence_set_adapter(inputs[i].sequence, run->adapter, error);
        if (ok)
            inputs[i].sequence->second_start = run->texts[i].second_start;
        tokens += inputs[i].count;
    }
    run->partial = NULL;
    enum forward_result kind = run->pooling == QUERN_POOLING_RANK   ? RESULT_SCORES
                               : run->pooling == QUERN_POOLING_NONE ? RESULT_STATES
                                                                    : RESULT_STATES_TO_POOL;
    ok = ok && context_step(context, inputs, count, kind, pools_first_token(context, run->pooling),
                            error);
    for (size_t i = 0, row = 0; i < count; row += inputs[i++].logit_rows) {
        if (ok && !pool_input(context, run, &inputs[i], row))
            run->partial = inputs[i].sequence;
        else
            quern_sequence_free(inputs[i].sequence);
    }
    context->result_count = 0;
    free(inputs);
    return ok ? tokens : 0;
}

void embed_pause(struct embedding_run *run) {
    quern_sequence_free(run->partial);
    run->partial = NULL;
}

bool quern_embed_adapted(quern_context *context, const quern_adapter *adapter,
                         const quern_text *texts, size_t count, enum quern_pooling pooling,
                         float *out, quern_error *error) {
    bool ok = embed_admits(context, texts, count, &pooling, error);
    struct embedding_run run = {
        .texts = texts, .count = count, .pooling = pooling, .adapter = adapter};
    run.out = out;
    while (ok && run.count)
        ok = embed_advance(context, &run, context->micro_batch, error) > 0;
    embed_pause(&run);
    return ok;
}

bool quern_embed(quern_context *context, const quern_text *texts, size_t count,
                 enum quern_pooling pooling, float *out, quern_error *error) {
    return quern_embed_adapted(context, NULL, texts, count, pooling, out, error);
}
