/* mtp_logits MODEL OUT DRAFTS [HEAD [CACHE_TYPE]]
 * Reads token ids from standard input, of which the last DRAFTS stand for draft tokens. For each of
 * the others but the first, it writes as raw floats the MTP head's logits for the token after it.
 * Then it writes those for each draft token, where the head reads its own hidden rows. */
#include "engine/context.h"
#include "engine/mtp/track.h"

#include <stdio.h>
#include <stdlib.h>

#define MAX_TOKENS 8192

static bool write_row(FILE *out, const quern_context *head) {
    size_t vocabulary = head->model->config.vocabulary;
    return fwrite(quern_logits(head, 0), sizeof(float), vocabulary, out) == vocabulary;
}

static bool predict(quern_sequence *sequence, size_t drafts, FILE *out, quern_error *error) {
    static quern_token tokens[MAX_TOKENS];
    size_t count = 0;
    for (char word[16]; count < MAX_TOKENS && scanf("%15s", word) == 1;)
        tokens[count++] = (quern_token)strtol(word, NULL, 10);
    const quern_context *head = sequence->context->mtp.head;
    const struct shortlist all = {0};
    float *row = calloc(head->model->config.mtp.hidden_width, sizeof *row);
    bool ok = row != NULL;
    for (size_t i = 1; ok && i < count; i++) {
        const quern_input input = {.sequence = sequence, .tokens = tokens + i - 1, .count = 1};
        ok = (i + drafts < count
                  ? quern_step(sequence->context, &input, 1, error) &&
                        mtp_track_predict(sequence, tokens, i + 1, all, row, error)
                  : mtp_predict_further(sequence->mtp.sequence ? sequence->mtp.sequence : sequence,
                                        tokens[i], all, row, error)) &&
             write_row(out, head);
    }
    free(row);
    return ok;
}

int main(int argc, char **argv) {
    FILE *out = argc >= 4 ? fopen(argv[2], "wb") : NULL;
    if (!out)
        return 2;
    quern_error error = {.message = "the model has no MTP head"};
    quern_model *model =
        quern_model_open(argv[1], &(quern_model_options){.use_mtp = true, .mtp = argv[4]}, &error);
    const char *type = argc > 5 ? argv[5] : "f32";
    const quern_context_options options = {.key_type = type, .value_type = type};
    quern_context *context =
        model && model->mtp ? quern_context_new(model, &options, &error) : NULL;
    quern_sequence *sequence = context ? quern_sequence_new(context, &error) : NULL;
    bool ok = sequence && mtp_feed_join(context, &error) &&
              predict(sequence, strtoul(argv[3], NULL, 10), out, &error);
    if (!ok)
        fprintf(stderr, "%s\n", error.message);
    quern_sequence_free(sequence);
    quern_context_free(context);
    quern_model_free(model);
    return fclose(out) == 0 && ok ? 0 : 1;
}
