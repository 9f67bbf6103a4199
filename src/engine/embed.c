/* Embeddings and a reranker's scores. Each text is a sequence that lasts for one step. */
#include "engine/context.h"

#include "base/memory.h"
#include "base/portable_math.h"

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

/* Writes the step's results, and returns where they end. */
static float *pool_results(const quern_context *context, const quern_input *inputs, size_t count,
                           enum quern_pooling pooling, float *out) {
    size_t width = context->runner.forward.output_width, row = 0;
    for (size_t i = 0; i < (pooling == QUERN_POOLING_MEAN ? count : context->result_count);
         i++, out += width) {
        memcpy(out, quern_logits(context, row++), width * sizeof(float));
        /* A decoder's labels are rival answers, such as yes and no. */
        if (pooling == QUERN_POOLING_RANK && width > 1 && !context->model->info.is_encoder)
            softmax(out, width);
        if (pooling != QUERN_POOLING_MEAN)
            continue;
        for (size_t token = 1; token < inputs[i].count; token++) {
            const float *state = quern_logits(context, row++);
            for (size_t j = 0; j < width; j++)
                out[j] += state[j];
        }
        for (size_t j = 0; j < width; j++)
            out[j] /= (float)inputs[i].count;
    }
    return out;
}

static bool embed_together(quern_context *context, const quern_text *texts, size_t count,
                           enum quern_pooling pooling, float **out, quern_error *error) {
    bool every_token = pooling == QUERN_POOLING_NONE || pooling == QUERN_POOLING_MEAN;
    /* In a decoder only the last token has seen the whole text. */
    bool from_start = pooling == QUERN_POOLING_CLS ||
                      (pooling == QUERN_POOLING_RANK && context->model->info.is_encoder);
    quern_input *inputs = mem_alloc(count, sizeof *inputs, error);
    bool ok = inputs != NULL;
    for (size_t i = 0; ok && i < count; i++) {
        inputs[i] = (quern_input){quern_sequence_new(context, error), texts[i].tokens,
                                  texts[i].count, every_token ? texts[i].count : 1};
        ok = inputs[i].sequence != NULL;
        if (ok)
            inputs[i].sequence->second_start = texts[i].second_start;
    }
    enum forward_result kind = pooling == QUERN_POOLING_RANK   ? RESULT_SCORES
                               : pooling == QUERN_POOLING_NONE ? RESULT_STATES
                                                               : RESULT_STATES_TO_POOL;
    ok = ok && context_step(context, inputs, count, kind, from_start, error);
    if (ok)
        *out = pool_results(context, inputs, count, pooling, *out);
    context->result_count = 0;
    for (size_t i = 0; inputs && i < count; i++)
        quern_sequence_free(inputs[i].sequence);
    free(inputs);
    return ok;
}

bool quern_embed(quern_context *context, const quern_text *texts, size_t count,
                 enum quern_pooling pooling, float *out, quern_error *error) {
    if (!embed_admits(context, texts, count, &pooling, error))
        return false;
    /* However short a text is, it takes a page of each cache and any recurrent state. */
    size_t min = context->model->info.is_encoder ? 1 : PAGE_POSITIONS / 2;
    for (size_t first = 0, end = 0; first < count; first = end) {
        size_t tokens = max_size(texts[end++].count, min);
        while (end < count && (tokens += max_size(texts[end].count, min)) <= context->micro_batch)
            end++;
        if (!embed_together(context, texts + first, end - first, pooling, &out, error))
            return false;
    }
    return true;
}
