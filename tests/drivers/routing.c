/* routing MODEL TOKENS random|greedy
 * Prints how a mixture of experts routes one sequence: of arbitrary tokens, as `quern bench` has,
 * or of the model's own likeliest ones. */
#include "base/memory.h"
#include "engine/context.h"

#include <stdio.h>

struct tally {
    size_t experts, token; /* which counts from 1 */
    size_t *uses, *last;   /* [layer][expert]: how often it was chosen, and by which token last */
    size_t choices, repeats;
};

static void observe(void *user, const struct matrix_input *input) {
    struct tally *tally = user;
    if (!strstr(input->tensor_name, ".ffn_down_exps.") || !input->row_count)
        return;
    size_t layer = strtoul(input->tensor_name + strlen("blk."), NULL, 10);
    size_t index = layer * tally->experts + input->expert;
    tally->repeats += tally->uses[index]++ && tally->last[index] + 1 == tally->token;
    tally->last[index] = tally->token;
    tally->choices++;
}

static int descending(const void *a, const void *b) {
    size_t left = *(const size_t *)a, right = *(const size_t *)b;
    return (left < right) - (left > right);
}

static void print_tally(struct tally *tally, size_t layers) {
    size_t busiest = 0;
    for (size_t layer = 0; layer < layers; layer++) {
        size_t *uses = tally->uses + layer * tally->experts;
        qsort(uses, tally->experts, sizeof *uses, descending);
        for (size_t i = 0; i < tally->experts / 4; i++)
            busiest += uses[i];
    }
    printf("choices of the busiest quarter of the experts: %.1f%%\n"
           "choices that the token before made too: %.1f%%\n",
           100 * (double)busiest / (double)tally->choices,
           100 * (double)tally->repeats / (double)tally->choices);
}

static bool route(quern_context *context, struct tally *tally, size_t count, bool is_greedy,
                  quern_error *error) {
    size_t vocabulary = context->model->config.vocabulary;
    quern_sequence *sequence = quern_sequence_new(context, error);
    bool ok = sequence != NULL;
    context_observe_inputs(context, observe, tally);
    for (tally->token = 1; ok && tally->token <= count; tally->token++) {
        const float *logits = is_greedy ? quern_logits(context, 0) : NULL;
        quern_token token = (quern_token)(tally->token * 2654435761U % vocabulary);
        for (size_t i = 0; logits && i < vocabulary; i++)
            token = logits[i] > logits[token] ? (quern_token)i : token;
        ok = quern_step(context, &(quern_input){sequence, &token, 1, is_greedy}, 1, error);
    }
    quern_sequence_free(sequence);
    return ok;
}

int main(int argc, char **argv) {
    size_t count = argc == 4 ? strtoul(argv[2], NULL, 10) : 0;
    if (!count) {
        fputs("usage: routing MODEL TOKENS random|greedy\n", stderr);
        return 2;
    }
    quern_error error;
    quern_model *model = quern_model_open(argv[1], NULL, &error);
    quern_context *context = model ? quern_context_new(model, NULL, &error) : NULL;
    size_t layers = context ? model->config.layer_count : 0;
    struct tally tally = {.experts = context ? model->config.experts : 0};
    bool ok = context && (tally.experts || FAIL(&error, "the model has no experts")) &&
              (tally.uses = mem_alloc(layers * tally.experts, sizeof(size_t), &error)) &&
              (tally.last = mem_alloc(layers * tally.experts, sizeof(size_t), &error)) &&
              route(context, &tally, count, strcmp(argv[3], "greedy") == 0, &error);
    if (ok)
        print_tally(&tally, layers);
    else
        fprintf(stderr, "%s\n", error.message);
    free(tally.uses);
    free(tally.last);
    quern_context_free(context);
    quern_model_free(model);
    return ok ? 0 : 1;
}
