/* budget MODEL MEGABYTES
 * Reads a prompt within a memory budget. Prints the context's limit, the bytes that are paged and
 * that were read, and the likeliest next token. */
#include <quern.h>

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

enum { TOKENS = 300 };

int main(int argc, char **argv) {
    if (argc != 3)
        return 2;
    const quern_context_options wanted = {.key_type = "f32", .value_type = "f32"};
    const quern_model_options options = {.threads = 2,
                                         .memory_bytes = strtoull(argv[2], NULL, 10) * 1000000,
                                         .memory_context = &wanted};
    quern_token tokens[TOKENS];
    for (quern_token i = 0; i < TOKENS; i++)
        tokens[i] = i;
    quern_error error;
    quern_model *model = quern_model_open(argv[1], &options, &error);
    quern_context *context = model ? quern_context_new(model, &wanted, &error) : NULL;
    quern_sequence *sequence = context ? quern_sequence_new(context, &error) : NULL;
    quern_sampler *sampler = sequence ? quern_sampler_new(model, NULL, &error) : NULL;
    bool ok =
        sampler && quern_step(context, &(quern_input){sequence, tokens, TOKENS, 1}, 1, &error);
    if (ok)
        printf("%d %" PRIu64 " %" PRIu64 " %d\n", quern_context_limit(context),
               quern_model_describe(model)->paged_bytes, quern_model_bytes_read(model),
               quern_sample(sampler, quern_logits(context, 0), tokens, TOKENS));
    else
        fprintf(stderr, "%s\n", error.message);
    quern_sampler_free(sampler);
    quern_sequence_free(sequence);
    quern_context_free(context);
    quern_model_free(model);
    return !ok;
}
