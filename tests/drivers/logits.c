/* logits MODEL OUT [threads=N] [micro_batch=N] [isa=NAME] [cache=TYPE] [context=N] [quant=TYPE]
 *        [gpu_layers=N] [cpu_experts=N] [mpi=1] [split=SHARES] [lora=ADAPTER[:SCALE]]...
 * Reads token ids from standard input, and writes every row of logits as raw floats. */
#include "quern_adapter.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MAX_TOKENS 8192

static const char *text_option(char **argv, const char *prefix) {
    for (argv += 3; *argv; argv++)
        if (strncmp(*argv, prefix, strlen(prefix)) == 0)
            return *argv + strlen(prefix);
    return NULL;
}

static int32_t number_option(char **argv, const char *prefix) {
    const char *text = text_option(argv, prefix);
    return text ? (int32_t)strtol(text, NULL, 10) : 0;
}

static bool write_logits(const char *path, const quern_context *context, size_t vocabulary) {
    FILE *out = fopen(path, "wb");
    bool ok = out != NULL;
    for (size_t row = 0; ok && quern_logits(context, row); row++)
        ok = fwrite(quern_logits(context, row), sizeof(float), vocabulary, out) == vocabulary;
    return out && fclose(out) == 0 && ok;
}

static bool add_adapters(char **argv, const quern_model *model, quern_sequence *sequence,
                         quern_error *error) {
    quern_adapter *sum = NULL;
    for (argv += 3; *argv; argv++) {
        if (strncmp(*argv, "lora=", 5) != 0)
            continue;
        char *colon = strchr(*argv, ':');
        if (colon)
            *colon = '\0';
        quern_adapter *former = sum, *next = quern_adapter_open(model, *argv + 5, NULL, error);
        const quern_scaled_adapter parts[] = {{former, 1},
                                              {next, colon ? strtof(colon + 1, NULL) : 1}};
        sum = next ? quern_adapter_combine(parts, 2, error) : NULL;
        quern_adapter_free(former);
        quern_adapter_free(next);
        if (!sum)
            return false;
    }
    bool ok = quern_sequence_set_adapter(sequence, sum, error);
    quern_adapter_free(sum);
    return ok;
}

static bool evaluate(char **argv, const quern_model_options *model_options,
                     const quern_context_options *context_options, quern_error *error) {
    static quern_token tokens[MAX_TOKENS];
    size_t count = 0;
    for (char word[32]; count < MAX_TOKENS && scanf("%31s", word) == 1;)
        tokens[count++] = (quern_token)strtol(word, NULL, 10);

    quern_model *model = quern_model_open(argv[1], model_options, error);
    quern_context *context = model ? quern_context_new(model, context_options, error) : NULL;
    quern_sequence *sequence = context ? quern_sequence_new(context, error) : NULL;
    bool ok = sequence && add_adapters(argv, model, sequence, error) &&
              quern_step(context, &(quern_input){sequence, tokens, count, count}, 1, error) &&
              write_logits(argv[2], context, (size_t)quern_model_describe(model)->vocabulary);
    quern_sequence_free(sequence);
    quern_context_free(context);
    quern_model_free(model);
    return ok;
}

int main(int argc, char **argv) {
    if (argc < 3)
        return 2;
    quern_model_options model_options = {.isa = text_option(argv, "isa="),
                                         .quant = text_option(argv, "quant="),
                                         .threads = number_option(argv, "threads="),
                                         .gpu_layers = number_option(argv, "gpu_layers="),
                                         .cpu_expert_layers = number_option(argv, "cpu_experts="),
                                         .tensor_split = text_option(argv, "split=")};
    quern_context_options context_options = {.context = number_option(argv, "context="),
                                             .micro_batch = number_option(argv, "micro_batch="),
                                             .key_type = text_option(argv, "cache="),
                                             .value_type = text_option(argv, "cache=")};
    quern_error error = {.message = "cannot write the logits"};
    quern_ranks *ranks = NULL;
    bool ok = !number_option(argv, "mpi=") || (ranks = quern_ranks_join(NULL, &error));
    model_options.ranks = ranks;
    ok = ok &&
         (ranks && quern_rank(ranks) ? quern_ranks_work(ranks, argv[1], &model_options, &error)
                                     : evaluate(argv, &model_options, &context_options, &error));
    if (!ok)
        fprintf(stderr, "%s\n", error.message);
    quern_ranks_free(ranks);
    return ok ? 0 : 1;
}
