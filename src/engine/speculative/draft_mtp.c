#include "engine/speculative/draft_mtp.h"

#include "backend/cpu/softmax.h"
#include "base/memory.h"
#include "engine/mtp/track.h"
#include "tokenizer/encoder.h"

#include <math.h>
#include <string.h>

/* Vocabularies are in order of falling frequency, roughly. The common tokens are as many of the
 * first as cost this share of a step, so a large model gives up fewer. */
#define COMMON_SHARE 0.04
enum { MIN_COMMON_TOKENS = 16384 };

static double output_row_bytes(const quern_model *model) {
    const struct device_weights *weights = &model->weights[HOST];
    size_t bytes = 0;
    for (const struct model_tensor *use = weights->tensors;
         use < weights->tensors + weights->tensor_count; use++)
        if (use->use == USE_MATRIX &&
            (use->role == ROLE_OUTPUT || (use->role == ROLE_EMBEDDING && !bytes)))
            bytes = type_bytes(use->type, use->columns);
    return (double)bytes;
}

static void find_common(struct mtp_drafter *drafter, const quern_model *model) {
    const struct vocabulary *vocabulary = &model->tokenizer->vocabulary;
    bool has_own_output = model->mtp->config.family->assists;
    double row_bytes = output_row_bytes(has_own_output ? model->mtp : model);
    double common = fmin(fmax(COMMON_SHARE * bytes_read(model) / row_bytes, MIN_COMMON_TOKENS),
                         (double)model->config.vocabulary);
    /* An assistant's own bytes count the whole matrix already. */
    drafter->common_bytes =
        (common - (has_own_output ? (double)model->config.vocabulary : 0)) * row_bytes;
    /* SentencePiece puts single characters last, as Gemma's "." and "," are. */
    for (size_t token = 0; token < model->config.vocabulary; token++)
        drafter->is_common[token / SHORTLIST_ROWS] |=
            (double)token < common ||
            (token < (size_t)vocabulary->count &&
             (vocabulary->types[token] == TOKEN_CONTROL ||
              vocabulary->types[token] == TOKEN_USER_DEFINED ||
              string_at(&vocabulary->texts, (quern_token)token).size == 1));
}

bool mtp_drafter_open(struct mtp_drafter *drafter, quern_context *context, quern_error *error) {
    const quern_model *model = context->model;
    size_t vocabulary = model->config.vocabulary;
    drafter->band_count = divide_up(vocabulary, SHORTLIST_ROWS);
    drafter->is_common = mem_alloc(drafter->band_count, sizeof(bool), error);
    drafter->shortlist.bands = mem_alloc(drafter->band_count, sizeof(uint32_t), error);
    drafter->logits = mem_alloc(drafter->band_count * SHORTLIST_ROWS, sizeof(float), error);
    drafter->listed = mem_alloc(vocabulary, sizeof(float), error);
    drafter->row = mem_alloc(model->mtp->config.mtp.hidden_width, sizeof(float), error);
    if (!drafter->is_common || !drafter->shortlist.bands || !drafter->logits || !drafter->listed ||
        !drafter->row || !mtp_feed_join(context, error))
        return false;
    drafter->context = context;
    for (size_t token = 0; token < vocabulary; token++)
        drafter->logits[token] = -INFINITY;
    find_common(drafter, model);
    return true;
}

void mtp_drafter_close(struct mtp_drafter *drafter) {
    if (drafter->context)
        drafter->context->mtp.users--;
    free(drafter->is_common);
    free(drafter->shortlist.bands);
    free(drafter->logits);
    free(drafter->listed);
    free(drafter->row);
}

/* It depends on this reply's text alone, so that no caller learns of another's tokens. */
static bool make_shortlist(struct mtp_drafter *drafter, struct mtp_draft *draft,
                           const struct draft_chain *chain, quern_error *error) {
    if (!draft->is_listed &&
        !(draft->is_listed = mem_alloc(drafter->band_count, sizeof(bool), error)))
        return false;
    for (; draft->seen < chain->count; draft->seen++)
        draft->is_listed[(size_t)chain->tokens[draft->seen] / SHORTLIST_ROWS] = true;
    struct shortlist *list = &drafter->shortlist;
    for (const uint32_t *band = list->bands; band < list->bands + list->count; band++)
        for (size_t i = 0; !drafter->is_common[*band] && i < SHORTLIST_ROWS; i++)
            drafter->logits[*band * SHORTLIST_ROWS + i] = -INFINITY;
    list->count = 0;
    for (uint32_t band = 0; band < drafter->band_count; band++)
        if (drafter->is_common[band] || draft->is_listed[band])
            list->bands[list->count++] = band;
    return true;
}

static bool take_logits(struct mtp_drafter *drafter, struct draft_chain *chain,
                        quern_error *error) {
    const float *logits = quern_logits(drafter->context->mtp.head, 0);
    size_t vocabulary = drafter->context->model->config.vocabulary, listed = 0;
    for (size_t i = 0; i < drafter->shortlist.count; i++) {
        size_t first = drafter->shortlist.bands[i] * SHORTLIST_ROWS;
        size_t count = min_size(SHORTLIST_ROWS, vocabulary - first);
        memcpy(drafter->logits + first, logits + first, count * sizeof *logits);
        memcpy(drafter->listed + listed, logits + first, count * sizeof *logits);
        listed += count;
    }
    if (!all_finite(drafter->listed, listed))
        return FAIL(error, "its logits are not finite, so its weights are damaged or overflow");
    chain->logits = drafter->logits;
    chain->log_total = log_sum_exp(drafter->listed, listed, NULL);
    return true;
}

static bool read_draft_token(struct mtp_drafter *drafter, quern_sequence *sequence,
                             struct draft_chain *chain, quern_error *error) {
    quern_token token = chain->tokens[chain->count + chain->made - 1];
    quern_sequence *own = mtp_is_assistant(drafter->context)
                              ? sequence
                              : chain_sequence(chain, sequence->mtp.sequence, error);
    return own && mtp_predict_further(own, token, drafter->shortlist, drafter->row, error);
}

bool mtp_drafter_predict(struct mtp_drafter *drafter, struct mtp_draft *draft,
                         quern_sequence *sequence, struct draft_chain *chain, quern_error *error) {
    bool ok = chain->made ? read_draft_token(drafter, sequence, chain, error)
                          : make_shortlist(drafter, draft, chain, error) &&
                                mtp_track_predict(sequence, chain->tokens, chain->count,
                                                  drafter->shortlist, drafter->row, error);
    return ok && take_logits(drafter, chain, error);
}
