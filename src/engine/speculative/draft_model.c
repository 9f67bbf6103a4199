#include "engine/speculative/draft_model.h"

#include "backend/cpu/softmax.h"
#include "base/memory.h"
#include "base/portable_math.h"
#include "tokenizer/encoder.h"

#include <math.h>
#include <string.h>

/* Hopeful, so that a model is tried even where drafts are dear. */
#define FIRST_HIT_RATE 0.8f
/* A model that was given up is tried again, since the text may have changed. */
#define RECOVERY (1.0f / 256)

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

void model_draft_follow(struct model_draft *draft, const quern_token *tokens, size_t count) {
    if (!draft->has_begun) {
        draft->has_begun = true;
        draft->hit_rate = FIRST_HIT_RATE;
        for (size_t i = 0; i < CONFIDENCE_GRADES; i++)
            draft->hit_rates[i] = 0.5f + 0.1f * (float)i;
    }
    if (draft->judged < draft->count) {
        bool was_right = draft->tokens[draft->judged] == tokens[count - 1];
        learn_rate(&draft->hit_rate, was_right);
        learn_rate(&draft->hit_rates[draft->grades[draft->judged]], was_right);
        draft->judged = was_right ? draft->judged + 1 : draft->count;
    } else if (draft->hit_rate < FIRST_HIT_RATE) {
        draft->hit_rate += (FIRST_HIT_RATE - draft->hit_rate) * RECOVERY;
    }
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

/* Evaluates a draft token. If the sequence could not forget it, *fork takes it instead. */
static bool read_draft_token(quern_sequence *sequence, quern_sequence **fork,
                             const quern_token *token, quern_error *error) {
    if (sequence->state && !*fork && !(*fork = quern_sequence_fork(sequence, error)))
        return false;
    return quern_step(sequence->context, &(quern_input){*fork ? *fork : sequence, token, 1, 1}, 1,
                      error);
}

/* Draws the token at `position` as the large model will, with the same random number, so that
 * models that agree pick alike at any temperature. Returns whether it may be drafted. */
static bool draw(struct draft_model *model, struct model_draft *draft, quern_sampler *sampler,
                 quern_token *tokens, size_t position) {
    const quern_context *context = model->options->context;
    memcpy(model->logits, quern_logits(context, 0), model->shared_vocabulary * sizeof(float));
    quern_token token = tokens[position] = quern_sample(sampler, model->logits, tokens, position);
    double probability = portable_exp(model->logits[token] -
                                      log_sum_exp(model->logits, model->shared_vocabulary, NULL));
    if (probability < model->options->least_probability ||
        quern_token_ends_reply(context->model->tokenizer, token))
        return false;
    draft->tokens[draft->count] = token;
    draft->grades[draft->count++] =
        (uint8_t)min_size((size_t)(probability * CONFIDENCE_GRADES), CONFIDENCE_GRADES - 1);
    return true;
}

static bool wants_more(const struct draft_costs *costs, const struct draft_offer *offer,
                       struct step_forecast step) {
    return choose_draft_length(costs, offer, &step) > offer->made;
}

size_t draft_model_propose(struct draft_model *model, struct model_draft *draft,
                           quern_sampler *sampler, quern_token *tokens, size_t count,
                           const struct draft_costs *costs, struct draft_offer offer,
                           struct step_forecast *step) {
    if (draft->has_failed || count + offer.max > model->options->context->limit + 1)
        return 0;
    float chances[QUERN_MAX_DRAFT];
    for (size_t i = 0; i < offer.max; i++)
        chances[i] = draft->hit_rate;
    offer.chances = chances;
    draft->count = draft->judged = 0;
    quern_sequence *fork = NULL;
    quern_error error;
    for (; wants_more(costs, &offer, *step); offer.made++) {
        size_t position = count + offer.made;
        step->overhead += costs->model_step;
        draft->has_failed =
            !(offer.made ? read_draft_token(draft->sequence, &fork, tokens + position - 1, &error)
                         : catch_up(model, draft, tokens, count, &error));
        if (draft->has_failed)
            report_warning(&model->options->reporter,
                           "the reply goes on without the draft model: %s", error.message);
        if (draft->has_failed || draft->sequence->count < count ||
            !draw(model, draft, sampler, tokens, position))
            break;
        chances[offer.made] = draft->hit_rates[draft->grades[offer.made]];
    }
    quern_sequence_free(fork);
    offer.max = offer.made;
    return choose_draft_length(costs, &offer, step);
}
