#include "engine/speculative/draft_model.h"

#include "backend/cpu/softmax.h"
#include "base/memory.h"
#include "tokenizer/encoder.h"

#include <math.h>
#include <string.h>

static bool is_plain(const struct vocabulary *vocabulary, quern_token token) {
    return token < vocabulary->count && vocabulary->types[token] == TOKEN_NORMAL;
}

/* Models of one family differ in their padding and in the names of their control tokens. */
static bool check_vocabulary(const quern_tokenizer *large, const quern_tokenizer *small,
                             quern_error *error) {
    for (quern_token token = 0; token < large->vocabulary.count || token < small->vocabulary.count;
         token++) {
        size_t size, small_size;
        const char *text = quern_token_text(large, token, &size);
        const char *small_text = quern_token_text(small, token, &small_size);
        if ((is_plain(&large->vocabulary, token) || is_plain(&small->vocabulary, token)) &&
            (size != small_size || memcmp(text, small_text, size) != 0))
            return FAIL(error,
                        "the draft model has another vocabulary: the token %d is '%.40s' to it, "
                        "and '%.40s' to the main model; use a small model of the same family",
                        token, small_text, text);
    }
    return true;
}

bool draft_model_open(struct draft_model *model, const quern_draft_options *options,
                      const quern_model *large, quern_error *error) {
    const quern_model *small = options->context->model;
    size_t vocabulary = large->config.vocabulary;
    model->options = options;
    model->shared_vocabulary = min_size(vocabulary, small->config.vocabulary);
    if (!context_predicts(options->context, error) ||
        !check_vocabulary(large->tokenizer, small->tokenizer, error) ||
        !(model->logits = mem_alloc(vocabulary, sizeof *model->logits, error)))
        return false;
    for (size_t token = model->shared_vocabulary; token < vocabulary; token++)
        model->logits[token] = -INFINITY;
    return prefix_cache_open(&model->prefix_cache, NULL, error);
}

void draft_model_close(struct draft_model *model) {
    prefix_cache_close(&model->prefix_cache);
    free(model->logits);
}

/* Brings the sequence towards the tokens, by no more than a micro-batch so that the reply is not
 * held up. There are logits if it reaches the last. */
static bool catch_up(struct draft_model *model, struct model_draft *draft,
                     const quern_token *tokens, size_t count, quern_error *error) {
    quern_context *context = model->options->context;
    if (!draft->sequence &&
        !(draft->sequence = prefix_cache_start(&model->prefix_cache, NULL,
                                               text_content(tokens, count - 1), error)))
        return false;
    size_t first = quern_sequence_keep_prefix(draft->sequence, tokens, count - 1);
    size_t limit = min_size(count, first + context->micro_batch);
    size_t checkpoint = context->model->info.rewinds ? 0 : draft->checkpoint;
    for (size_t end; first < limit; first = end) {
        end = checkpoint > first ? min_size(limit, checkpoint) : limit;
        prefix_cache_make_room(&model->prefix_cache, end - first);
        quern_input input = {draft->sequence, tokens + first, end - first, end == count};
        if (!quern_step(context, &input, 1, error))
            return false;
        if (end == checkpoint)
            prefix_cache_keep(&model->prefix_cache, quern_sequence_fork(draft->sequence, NULL));
    }
    return true;
}

static bool read_draft_token(quern_sequence *sequence, struct draft_chain *chain,
                             quern_error *error) {
    const quern_input input = {.sequence = chain_sequence(chain, sequence, error),
                               .tokens = chain->tokens + chain->count + chain->made - 1,
                               .count = 1,
                               .logit_rows = 1};
    return input.sequence && quern_step(sequence->context, &input, 1, error);
}

bool draft_model_predict(struct draft_model *model, struct model_draft *draft,
                         struct draft_chain *chain, quern_error *error) {
    if (!(chain->made ? read_draft_token(draft->sequence, chain, error)
                      : catch_up(model, draft, chain->tokens, chain->count, error)))
        return false;
    if (draft->sequence->count < chain->count)
        return true;
    memcpy(model->logits, quern_logits(model->options->context, 0),
           model->shared_vocabulary * sizeof(float));
    chain->logits = model->logits;
    chain->log_total = log_sum_exp(model->logits, model->shared_vocabulary, NULL);
    return true;
}
