/* Continues a text.
 *
 *     cc generate.c $(pkg-config --cflags --libs quern) -o generate
 *     ./generate HuggingFaceTB/SmolLM2-135M-Instruct "Once upon a time"
 */
#include <quern.h>

#include <stdio.h>
#include <string.h>

enum { MOST_TOKENS = 64 };

static bool generate(quern_model *model, const char *text, quern_error *error) {
    const quern_tokenizer *tokenizer = quern_model_tokenizer(model);
    quern_token *prompt = NULL, next = QUERN_NO_TOKEN;
    size_t count = 0, size = 0;
    if (!quern_tokenize(tokenizer, text, strlen(text), QUERN_ADD_SPECIAL, &prompt, &count, error))
        return false;
    quern_sampler_options sampling = quern_model_sampling(model);
    sampling.seed = 1;
    sampling.reply_start = count;
    quern_sampler *sampler = quern_sampler_new(model, &sampling, error);
    quern_context *context = sampler ? quern_context_new(model, NULL, error) : NULL;
    quern_sequence *sequence = context ? quern_sequence_new(context, error) : NULL;
    bool ok = sequence != NULL;

    quern_input input = {.sequence = sequence, .tokens = prompt, .count = count, .logit_rows = 1};
    for (int i = 0; ok && i < MOST_TOKENS && (ok = quern_step(context, &input, 1, error)); i++) {
        const quern_token *history = quern_sequence_tokens(sequence, &count);
        next = quern_sample(sampler, quern_logits(context, 0), history, count);
        if (quern_token_ends_reply(tokenizer, next))
            break;
        const char *bytes = quern_token_text(tokenizer, next, &size);
        fwrite(bytes, 1, size, stdout);
        fflush(stdout);
        input.tokens = &next;
        input.count = 1;
    }

    quern_free(prompt);
    quern_sequence_free(sequence);
    quern_context_free(context);
    quern_sampler_free(sampler);
    return ok;
}

int main(int argc, char **argv) {
    if (argc != 3) {
        fprintf(stderr, "usage: %s MODEL TEXT\n", argv[0]);
        return 2;
    }
    quern_error error;
    quern_model *model = quern_model_open(argv[1], NULL, &error);
    bool ok = model && generate(model, argv[2], &error);
    quern_model_free(model);
    if (ok)
        putchar('\n');
    else
        fprintf(stderr, "error: %s\n", error.message);
    return ok ? 0 : 1;
}
